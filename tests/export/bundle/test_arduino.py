"""A library for Arduino, built by Arduino's own builder for a minimal Cortex-M4 core."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from bundles import family_model, small_model, snapshot
from edge_gru_export.bundle import write_bundle
from edge_gru_export.bundle.targets import words
from edge_gru_kernels.errors import EdgeGruError
from toolchains import check, require, require_programs

CLASSES = ["low", "middle", "high"]


@pytest.mark.slow
def test_each_example_sketch_builds_and_runs(tmp_path):
    require_programs("arduino-builder")
    m4, library, build = require("cortex-m4"), tmp_path / "libraries/gru", tmp_path / "build"
    streaming, whole = small_model(classes=CLASSES), family_model("decoder")
    write_bundle(streaming, library, "net", kind="arduino")
    write_bundle(whole, library, "whole", kind="arduino", max_steps=9)
    shutil.copytree(Path(__file__).with_name("arduino_core"), tmp_path / "hardware/test/arm")
    build.mkdir()

    def run_example(name):
        check([
            "arduino-builder", "-compile", "-fqbn", "test:arm:m4",
            "-hardware", "/usr/share/arduino-builder", "-hardware", tmp_path / "hardware",
            "-tools", tmp_path / "hardware", "-libraries", library.parent, "-build-path", build,
            "-prefs", f"cpu_flags={m4.cflags}", "-prefs", f"board_flags={shlex.join(words(m4.ldflags))}",
            library / f"examples/{name}_example/{name}_example.ino",
        ])  # fmt: skip
        return m4.run(build / "sketch.elf").stdout.splitlines()

    assert run_example("net") == [
        f"{CLASSES[y.argmax()]}: y[{y.argmax()}] = {y.max():.4f} in 0 us"
        for y in streaming.run(np.zeros((2, 5), np.float32))
    ]
    first, second = run_example("whole")
    assert first == second and first.startswith("y0[")


def test_a_folder_keeps_its_kind(tmp_path):
    write_bundle(small_model(), tmp_path, "net")
    before = snapshot(tmp_path)
    with pytest.raises(EdgeGruError, match="not for arduino"):
        write_bundle(small_model(), tmp_path, "net", kind="arduino")
    with pytest.raises(EdgeGruError, match="Choose one of: c, arduino"):
        write_bundle(small_model(), tmp_path, "net", kind="avr")
    assert snapshot(tmp_path) == before
