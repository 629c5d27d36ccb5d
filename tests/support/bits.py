"""Compares results bit for bit, and makes inputs that are hard on fixed-point arithmetic."""

import numpy as np

from networks import rows_for
from reference_runtime import Runtime


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def assert_same_bits(actual, expected):
    for ours, theirs in zip(as_tuple(actual), as_tuple(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        words = f"u{ours.itemsize}"
        np.testing.assert_array_equal(ours.view(words), theirs.view(words))


def assert_matches_reference(file, inputs, lengths, outputs):
    """Checks a padded batch's rows against the runtime that follows docs/format.md."""
    for index, length in enumerate(lengths):
        expected = Runtime(file).run([inputs[0][index, :length], *(x[index] for x in inputs[1:])])
        assert_same_bits([y[index, : len(e)] for y, e in zip(outputs, expected, strict=True)], expected)


def harsh_rows(graph, rng, batch, steps):
    """Each step is plain, zero, one-hot, tiny, huge or at a rounding edge."""

    def harsh(x):
        shape = (*x.shape[:2], 1)
        one_hot = np.arange(x.shape[2]) == rng.integers(0, x.shape[2], shape)
        edges = np.sign(x) * rng.choice([1, 1 - 2.0**-24, 1 - 2.0**-16], shape)
        scaled = x * 10.0 ** rng.integers(-44, 37, shape)
        uneven = x * 10.0 ** rng.integers(-6, 6, x.shape)
        choices = [x, x, x, 0 * x, one_hot, edges, scaled, uneven]
        return np.choose(rng.integers(0, len(choices), shape), choices).astype(np.float32)

    return [harsh(x) if x.dtype == np.float32 else x for x in rows_for(graph, rng, batch, steps)]


def inputs_for(graph, rng, batch, steps):
    """`harsh_rows`, in the ports' shapes."""
    rows = harsh_rows(graph, rng, batch, steps)
    return [terminal.port.from_rows(x) for terminal, x in zip(graph.inputs, rows, strict=True)]


def given(inputs):
    """The inputs as `run`, `feed` and `step` take them."""
    return inputs[0] if len(inputs) == 1 else tuple(inputs)
