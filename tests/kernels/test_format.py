"""docs/format.md says enough: a runtime written from it gives the C runtime's bits."""

import numpy as np
import pytest

from bits import as_tuple, assert_matches_reference, assert_same_bits, given, harsh_rows
from edge_gru import backends, load
from networks import FAMILIES, STREAMING, file_of, network
from random_graphs import band_extremes, extremes, random_graph
from reference_runtime import Runtime


def assert_both_runtimes_agree(graph, rng, lengths):
    file, rows = file_of(graph, rng), harsh_rows(graph, rng, len(lengths), max(lengths))
    first, *others = (load(file, backend).run_rows(rows, lengths) for backend in backends())
    assert_matches_reference(file, rows, lengths, first)
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.parametrize("hidden", [1, 20, 300])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_operation_is_as_documented(family, hidden):
    rng = np.random.default_rng([hidden, len(family)])
    assert_both_runtimes_agree(network(family, rng, hidden=hidden), rng, [0, 1, 2, 6 if hidden > 20 else 60])


@pytest.mark.parametrize("seed", range(40))
def test_graphs_wired_at_random_are_as_documented(seed):
    assert_both_runtimes_agree(random_graph(seed), np.random.default_rng(seed), [3, 0, 11])


@pytest.mark.parametrize("width", [1, 3, 1500])
def test_extreme_operands_are_as_documented(width):
    rng = np.random.default_rng(width)
    assert_both_runtimes_agree(extremes(rng, width), rng, [40 if width > 3 else 300, 1, 2])


@pytest.mark.parametrize("width", [2, 35])
def test_extreme_operands_of_bands_and_fused_cells_are_as_documented(width):
    rng = np.random.default_rng(width)
    assert_both_runtimes_agree(band_extremes(rng, width), rng, [80, *[2] * 20])


@pytest.mark.parametrize("family", STREAMING)
def test_the_state_carries_over_as_documented(family):
    rng = np.random.default_rng(0)
    graph = network(family, rng)
    file = file_of(graph, rng)
    stream, reference = load(file).stream(), Runtime(file)
    for steps in (2, 5, 1):
        rows = harsh_rows(graph, rng, 1, steps)
        inputs = [port.from_rows(x, batched=False) for port, x in zip(stream.model.inputs, rows, strict=True)]
        results = as_tuple(stream.feed(given(inputs)))
        assert_same_bits([np.atleast_2d(y) for y in results], reference.run([x[0] for x in rows]))
