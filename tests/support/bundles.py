"""Small models to bundle, and programs built from bundles."""

import numpy as np

import rate_networks
from edge_gru_export.passes import simplify
from edge_gru_export.passes.streams import stream_windows
from edge_gru_kernels.model import load
from networks import file_of, network, plain_gru

AUDIO = {"record": {"sample_rate": 16000, "samples": "pcm"}}


def small_model(seed=0, inputs=5, hidden=20, outputs=3, **extras):
    return load(file_of(plain_gru(np.random.default_rng(seed), inputs, hidden, outputs), **extras))


def family_model(family, **extras):
    rng = np.random.default_rng(0)
    return load(file_of(network(family, rng), rng, **extras))


def rate_model(name):
    graph = getattr(rate_networks, name)(np.random.default_rng(0))
    extras = AUDIO if graph.inputs[0].node.width == 1 else {}
    return load(file_of(stream_windows(simplify(graph)), **extras))


def runtime_objects(toolchain, folder, flags=()):
    return toolchain.compile(sorted(folder.glob("runtime/*.c")), flags, folder)


def run_program(toolchain, folder, main, runtime=None, flags=()):
    """Links `main` with the folder's models, and returns the lines that it prints."""
    source = folder.parent / "main.c"
    source.write_text(f"#include <stdio.h>\n#include <string.h>\n{main}\n")
    inputs = [source, *sorted(folder.glob("*.c")), *(runtime or runtime_objects(toolchain, folder, flags))]
    result = toolchain.run(toolchain.link(inputs, folder.parent / "main", flags, folder))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
