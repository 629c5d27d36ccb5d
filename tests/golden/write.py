"""Writes the golden files that are missing: `PYTHONPATH=tests/support python tests/golden/write.py`.

A file that exists is a promise to everyone who has exported a model, so it is never written again. To cover a
new operation, add a new name to MODELS.

NAME.npz holds `lengths`, the inputs x0, x1, ... and the outputs y0, y1, ..., each as (batch, time, width).
"""

import zlib
from functools import partial
from pathlib import Path

import numpy as np

from bits import assert_matches_reference, harsh_rows
from edge_gru import load
from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import InputClock
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.writer import serialize
from edge_gru_export.writer.stored_matrices import Int8Matrix, representable
from networks import FAMILIES, dense, file_of, graph_of, gru, network
from random_graphs import band_extremes, extremes
from rate_networks import rate_file

AT_RATES = "strided", "unpadded", "look_ahead", "centred", "refined", "spectra", "magnitudes", "nearest"


def family_file(family, rng):
    graph = network(family, rng, inputs=3, hidden=4)
    return graph, file_of(graph, rng)


def per_tensor_file(rng):
    """One scale for each matrix, no residual, a product wide enough to need headroom, and every section."""
    ids = g.Input((), 1, tokens=3)
    states = gru(rng, g.Embedding((ids,), rng.normal(size=(3, 2))), 17)
    signs = rng.choice([-1, 1], (2, 17 * 18)) / 50
    graph = graph_of([ids], [layers.dense(layers.concat([states] * 18), signs)])
    quantized = []
    for matrix in matrices(graph):
        scales = representable(np.full(len(matrix.weight), np.abs(matrix.weight).max() / 127))
        quantized.append(Int8Matrix(np.rint(matrix.weight / scales[:, None]).astype(np.int8), scales))
    return graph, serialize(graph, quantized, {"notes": []}, ["我", "a b", "*/"], ["no", "yes"])


def residuals_file(rng):
    ids = g.Input((), 1, InputClock(required=6), tokens=5)
    graph = graph_of([ids], [dense(rng, gru(rng, g.Embedding((ids,), rng.normal(size=(5, 3))), 4), 2)])
    return graph, file_of(graph)


def extremes_file(build, rng):
    graph = build(rng, 3)
    return graph, file_of(graph, rng)


MODELS = {
    **{family: partial(family_file, family) for family in FAMILIES},
    "extremes": partial(extremes_file, extremes),
    "band_extremes": partial(extremes_file, band_extremes),
    "float_memory": partial(extremes_file, band_extremes),
    **{name: partial(rate_file, name) for name in AT_RATES},
    "per_tensor": per_tensor_file,
    "residuals": residuals_file,
}


def write(name, folder):
    model_path, arrays_path = folder / f"{name}.egru", folder / f"{name}.npz"
    if model_path.exists() or arrays_path.exists():
        return
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    graph, file = MODELS[name](rng)
    required = graph.inputs[0].node.clock.required
    lengths = (
        np.full(2, required)
        if required
        else np.array(
            [
                7,
                {"extremes": 100, "band_extremes": 50, "float_memory": 50}.get(
                    name, 83 if name in AT_RATES else 12
                ),
                0,
                1,
            ]
        )
    )
    inputs = harsh_rows(graph, rng, len(lengths), lengths.max())
    if name == "extremes":  # the tables' last segments, and floats about to become denormal
        inputs[0][1, 60:] = rng.uniform(-25, 25, (40, 3))
        inputs[0][1, 90:] *= 2.0 ** np.arange(-72, -62)[:, None]
    if name in AT_RATES:  # a frame shares one exponent, so a huge sample would hide its neighbours
        inputs[0][1, :60] = rng.normal(size=inputs[0][1, :60].shape)
    outputs = load(file, "scalar").run_rows(inputs, lengths)
    assert_matches_reference(file, inputs, lengths, outputs)
    arrays = {f"x{at}": x for at, x in enumerate(inputs)} | {f"y{at}": y for at, y in enumerate(outputs)}
    model_path.write_bytes(file)
    np.savez_compressed(arrays_path, lengths=lengths, **arrays)


if __name__ == "__main__":
    for name in MODELS:
        write(name, Path(__file__).parent)
