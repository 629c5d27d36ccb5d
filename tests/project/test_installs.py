"""Builds the project, installs it in new environments, and uses it from another folder.

An environment gets links to the declared dependencies, and to nothing else, from the one that runs the tests.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import edge_gru

pytestmark = pytest.mark.slow
PACKAGES = {"edge_gru": ".", "edge_gru_export": "export", "edge_gru_kernels": "kernels"}
FIRST_PYTHON = 10
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}


def call(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, env=CLEAN, stdin=subprocess.DEVNULL, text=True)


@pytest.fixture(scope="module")
def checkout(root, tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=root).split("\0"):
        if (root / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name)
    call("git", "init", "-q", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=",
        "commit",
        "--no-gpg-sign",
        "-qm",
        "Copy",
        cwd=folder,
    )
    return folder


@pytest.fixture(scope="module")
def dist(checkout):
    call(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--wheel", cwd=checkout)
    return checkout / "dist"


@pytest.fixture(scope="module")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


def needed(package, extras=()):
    """The installed distributions that a package needs, however indirectly."""
    for requirement in map(Requirement, package.requires or ()):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield (found := distribution(requirement.name))
            yield from needed(found, requirement.extras)


def declared(wheel, *extras):
    return list(needed(next(iter(Distribution.discover(path=[str(wheel)]))), extras))


def install(folder, requirement, linked=(), python=sys.executable):
    """Returns the new environment's `edge-gru`. With nothing linked, dependencies come from the index."""
    call(python, "-m", "venv", "--without-pip", folder)
    (site,) = folder.glob("lib/*/site-packages")
    tops = {file.parts[0]: package for package in linked for file in package.files}
    for top in tops.keys() - {"..", "__pycache__"}:
        (site / top).symlink_to(tops[top].locate_file(top))
    offline = ["--no-index", "--no-build-isolation"] if linked else []
    call(sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", *offline, requirement)
    return folder / "bin/edge-gru"


def other_pythons():
    """The oldest and the newest others, on PATH or installed beside this one."""
    folders = [*map(Path, os.get_exec_path()), *Path(sys.base_prefix).parent.glob("*/bin")]
    found = {}
    for path in (path for folder in folders for path in folder.glob("python3.*")):
        match = re.fullmatch(r"python3\.(\d+)", path.name)
        minor = int(match[1]) if match else 0
        # A version manager's shim may stand for a version that is not switched on.
        if minor >= FIRST_PYTHON and minor != sys.version_info.minor and path.parent.name != "shims":
            found.setdefault(minor, path)
    return sorted({found[choose(found)] for choose in (min, max) if found})


@pytest.fixture
def unoptimised(tmp_path, monkeypatch):
    """pip's own builds compile quickly. The wheel has been built with the real flags."""
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\nexec {sysconfig.get_config_var("CC")} "$@" -O0\n')
    compiler.chmod(0o755)
    monkeypatch.setitem(CLEAN, "CC", str(compiler))


@pytest.fixture
def exported(user_folder):
    return edge_gru.export(user_folder / "model.pth", user_folder / "model.egru", layers="gru,last,fc")


def assert_runs_as_here(command, folder):
    call(command, "run", "model.egru", "sample.npz", "-o", "y.npy", cwd=folder)
    here = edge_gru.load(folder / "model.egru").run(np.load(folder / "sample.npz")["x"])
    np.testing.assert_array_equal(np.load(folder / "y.npy"), here)


def assert_bundles(command, folder):
    call(command, "bundle", "model.egru", "-o", "firmware", cwd=folder)
    call("make", "-C", "firmware", "test", "CFLAGS=-O0", cwd=folder)
    for kind, file in ("arduino", "examples/model_example/model_example.ino"), ("web", "model.wasm.deflate"):
        call(command, "bundle", "model.egru", "-o", kind, "--for", kind, cwd=folder)
        assert (folder / kind / file).stat().st_size


def test_one_small_wheel_serves_every_python(wheel):
    platform = re.sub(r"[-.]", "_", sysconfig.get_platform())
    assert wheel.name == f"edge_gru-{edge_gru.__version__}-cp310-abi3-{platform}.whl"
    with zipfile.ZipFile(wheel) as archive:
        runtime = [
            member for member in archive.infolist() if not member.filename.startswith("edge_gru_export/")
        ]
    assert sum(member.file_size for member in runtime) < 2_000_000
    assert wheel.stat().st_size < 2_000_000


def test_the_wheel_holds_the_three_packages_whole_and_nothing_else(wheel, checkout):
    expected = {"edge_gru_kernels/_native.abi3.so", *(f"{package}/py.typed" for package in PACKAGES)}
    for package, parent in PACKAGES.items():
        expected |= set(call("git", "ls-files", package, cwd=checkout / parent).splitlines())
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_building_leaves_the_checkout_clean(dist, checkout):
    assert not call("git", "status", "--porcelain", cwd=checkout)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_exports_runs_reports_and_bundles(kind, wheel, dist, checkout, user_folder, tmp_path):
    (sdist,) = dist.glob("*.tar.gz")
    # pip 23 refuses a git+file URL that names no host.
    url = {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+file://localhost{checkout}"}[kind]
    builders = [] if kind == "wheel" else [distribution("setuptools")]
    command = install(tmp_path / "venv", f"edge-gru[export] @ {url}", declared(wheel, "export") + builders)

    call(command, "export", "model.pth", "--data", "sample.npz", cwd=user_folder)
    assert_runs_as_here(command, user_folder)
    call(command, "report", "model.egru", "--data", "sample.npz", "-o", "report.html", cwd=user_folder)
    assert "</html>" in (user_folder / "report.html").read_text("utf-8")
    assert_bundles(command, user_folder)


def test_the_base_install_runs_models_and_says_what_export_needs(wheel, exported, user_folder, tmp_path):
    command = install(tmp_path / "venv", wheel, declared(wheel))
    assert_runs_as_here(command, user_folder)
    assert_bundles(command, user_folder)
    checked = call(command, "check", "model.egru", "--data", "sample.npz", "--json", cwd=user_folder)
    assert json.loads(checked)["snr_db"] > 40

    for arguments in (
        ["export", "model.pth"],
        ["report", "model.egru", "--data", "sample.npz", "-o", "r.html"],
    ):
        refused = subprocess.run(
            [command, *arguments], cwd=user_folder, env=CLEAN, capture_output=True, text=True
        )
        assert refused.returncode == 2
        assert "edge-gru[export]" in refused.stderr
    assert (user_folder / "model.egru").read_bytes() == exported.data


@pytest.mark.parametrize("python", other_pythons(), ids=lambda path: path.name)
def test_the_same_wheel_gives_the_same_bits_on_another_python(python, wheel, exported, user_folder, tmp_path):
    assert_runs_as_here(install(tmp_path / "venv", wheel, python=python), user_folder)
