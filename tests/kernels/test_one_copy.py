"""A backend that packs its weights lets go of the file's, and can still give the file back."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

from bits import assert_same_bits
from edge_gru import load
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.writer import serialize
from edge_gru_export.writer.container import with_checksum
from edge_gru_export.writer.stored_matrices import LowBitMatrix
from edge_gru_kernels.runtime import backends
from networks import FAMILIES, file_of, network, plain_gru, round_matrix
from reference_runtime import records, sections_of

pytestmark = pytest.mark.parametrize("backend", [name for name in backends() if name != "scalar"])
X = np.random.default_rng(0).normal(size=(6, 5))


def low_bit_file(bits):
    graph, rng, most = plain_gru(np.random.default_rng(0), 5, 21), np.random.default_rng(1), 2 ** (bits - 1)
    stored = [
        LowBitMatrix(
            rng.integers(-most, most, matrix.weight.shape, np.int8),
            round_matrix(matrix.weight, slice(0, 0)).scales,
            bits=bits,
        )
        for matrix in matrices(graph)
    ]
    return serialize(graph, stored)


def assert_dropped(file, backend):
    """All from the first multiplied matrix's weights on."""
    model, multiplied = load(file, backend), [m for m in records(file, "MATX") if m.layout % 2 == 0]
    dropped = len(sections_of(file)["DATA"][1]) - min(matrix.weights for matrix in multiplied)
    assert (model.memory().weights, model.file_size, model.data) == (len(file) - dropped, len(file), file)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_network_gives_its_file_back(family, backend):
    rng = np.random.default_rng(0)
    assert_dropped(file_of(network(family, rng), rng), backend)


@pytest.mark.parametrize("bits", range(2, 8))
def test_low_bit_weights_come_back(bits, backend):
    assert_dropped(low_bit_file(bits), backend)


def test_a_large_model_holds_its_weights_once_as_it_reports(backend, tmp_path):
    graph, path = plain_gru(np.random.default_rng(0), 128, 256), tmp_path / "large.egru"
    path.write_bytes(serialize(graph, [round_matrix(m.weight, slice(0, 0)) for m in matrices(graph)]))
    tracemalloc.start()
    try:
        model = load(path, backend)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    reported = model.memory().weights + model.memory().packed
    assert reported <= held < reported + 20_000
    assert reported < 0.28 * 4 * sum(matrix.weight.size for matrix in matrices(graph))


def test_a_model_outlives_its_file(backend, tmp_path):
    file, path = low_bit_file(4) + b"more", tmp_path / "model.egru"
    path.write_bytes(file)
    model = load(path, backend)
    path.write_bytes(bytes(len(file)))
    path.unlink()
    gc.collect()
    copy = pickle.loads(pickle.dumps(model))
    assert model.data == copy.data == file
    assert_same_bits(model.run(X), load(file, "scalar").run(X))


def test_whatever_lies_among_the_weights_comes_back(backend):
    """Such as padding that is not zeros, which no backend packs."""
    file = low_bit_file(3)
    for at in range(load(file, backend).memory().weights, len(file)):
        changed = with_checksum(file[:at] + bytes([file[at] ^ 0x40]) + file[at + 1 :])
        assert load(changed, backend).data == changed


def test_weights_that_something_else_reads_in_place_are_kept(backend):
    file = low_bit_file(4)
    summary, table = sections_of(file)["SUMM"][1], records(file, "MATX")[0].weights
    changed = with_checksum(file.replace(summary, summary[:40] + table.to_bytes(4, "little") + summary[44:]))
    model = load(changed, backend)
    assert model.memory().weights == len(file)
    assert_same_bits(model.run(X), load(changed, "scalar").run(X))
