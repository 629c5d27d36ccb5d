"""Runs a float graph on arrays in its source's shapes, for the tests of the file readers."""

import gzip
from pathlib import Path

import numpy as np

from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.nodes import Delay, Gru
from edge_gru_export.readers import read
from edge_gru_export.source import ReadOptions

FIXTURES = Path(__file__).parents[1] / "export" / "readers" / "fixtures"


def read_graph(path, **options):
    return read(path, ReadOptions(**options)).graph


def run_graph(graph, *inputs, lengths=None):
    rows = [terminal.port.to_rows(np.asarray(x)) for terminal, x in zip(graph.inputs, inputs, strict=True)]
    results = evaluate(graph, rows, lengths)
    return [terminal.port.from_rows(y) for terminal, y in zip(graph.outputs, results, strict=True)]


def assert_outputs(actual, expected, tolerance=1e-4):
    assert [y.shape for y in actual] == [tuple(y.shape) for y in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


def count_states(graph):
    """How many fused GRUs and how many plain delays the graph has."""
    return tuple(sum(isinstance(node, kind) for node in graph.nodes) for kind in (Gru, Delay))


def unpack_fixture(name, folder):
    """A file that Keras or tf2onnx wrote, with any input and outputs that TensorFlow left for it."""
    path = folder / name
    path.write_bytes(gzip.decompress((FIXTURES / f"{name}.gz").read_bytes()))
    with np.load(FIXTURES / "outputs.npz") as arrays:
        outputs = [arrays[key] for key in sorted(arrays) if key.startswith(f"{path.stem}.y")]
        return path, arrays.get(f"{path.stem}.x"), outputs


def snr(expected, actual):
    """Against the variance, as the floors are stated."""
    assert actual.shape == expected.shape
    return 10 * np.log10(expected.var() / np.mean((expected - actual) ** 2))
