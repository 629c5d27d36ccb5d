"""Format 1 is frozen: these files open, and give these bits, in every release and on every backend."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from bits import as_tuple, assert_matches_reference, assert_same_bits
from edge_gru import backends, load
from edge_gru_kernels._native import ffi, lib
from reference_runtime import ABSENT, OPERATIONS, Runtime, operations, records, sections_of

FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in FOLDER.glob("*.egru"))


def golden(name):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        inputs, outputs = ([arrays[key] for key in arrays if key[0] == letter] for letter in "xy")
        return (FOLDER / f"{name}.egru").read_bytes(), inputs, arrays["lengths"], outputs


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize("name", NAMES)
def test_a_golden_file_gives_its_exact_outputs(name, backend):
    file, inputs, lengths, outputs = golden(name)
    assert_same_bits(load(file, backend).run_rows(inputs, lengths), outputs)


@pytest.mark.parametrize("name", NAMES)
def test_the_documented_arithmetic_gives_them_too(name):
    assert_matches_reference(*golden(name))


@pytest.mark.parametrize("name", ["strided", "unpadded", "look_ahead", "centred"])
def test_a_stream_at_several_rates_gives_the_documented_bits(name):
    file, (x,), _, _ = golden(name)
    streams, reference = [load(file, backend).stream() for backend in backends()], Runtime(file)
    for piece in np.split(x[1], [1, 2, 13, 14, 40, 41, 47, 70]):
        expected = reference.feed([piece])
        for stream in streams:
            found = as_tuple(stream.feed(piece))
            assert_same_bits([y.reshape(e.shape) for y, e in zip(found, expected, strict=True)], expected)


def test_names_are_read_as_they_were_written():
    model = load(FOLDER / "per_tensor.egru")
    assert (model.vocab, model.classes, model.record) == (("我", "a b", "*/"), ("no", "yes"), {"notes": []})


def test_the_state_is_shown_as_it_was():
    file, inputs, lengths, outputs = golden("cells")
    _, state = load(file).run(inputs[0], lengths, return_state=True)
    assert state.shape == (3, 4, 4)
    np.testing.assert_array_equal(state[-1, 1], outputs[0][1, -1])


def across_files(read, *arguments):
    return [item for name in NAMES for item in read(golden(name)[0], *arguments)]


def arguments_seen(operation, index):
    return {arguments[index] for name, *_, arguments in across_files(operations) if name == operation}


def test_the_files_use_every_operation():
    assert {name for name, *_ in across_files(operations)} == set(OPERATIONS) - {None}
    assert len(OPERATIONS) == lib.EGRU_OP_COUNT


@pytest.mark.parametrize(
    ("operation", "index", "enumeration"),
    [
        ("gru", 2, "egru_reset_kind"),
        ("band_gru", 2, "egru_reset_kind"),
        ("relu_gru", 2, "egru_reset_kind"),
        ("combine", 0, "egru_combination"),
        ("reduce", 0, "egru_reduction"),
        ("window", 3, "egru_padding"),
        ("window", 4, "egru_anchor"),
        ("frames", 3, "egru_padding"),
        ("interpolate", 0, "egru_interpolation"),
    ],
)
def test_the_files_use_every_kind_of_each_operation(operation, index, enumeration):
    assert arguments_seen(operation, index) == set(ffi.typeof(enumeration).elements)


@pytest.mark.parametrize(
    ("operation", "index", "plain"),
    [
        ("scan", 2, 0),
        ("embedding", 1, 0),
        ("dense", 1, 0),
        ("dense", 2, 0),
        ("gru", 3, -(2**31)),
        ("gru", 4, 2**31 - 1),
        ("recall", 1, 1),
        ("normalize", 0, 0),
        ("window", 0, 1),
        ("window", 1, 1),
        ("window", 2, 0),
        ("gather", 2, 0),
        ("band_dense", 1, 0),
        ("lstm", 1, ABSENT),
        ("band_gru", 1, ABSENT),
        ("band_function", 0, 0),
        ("hypot", 0, 0),
        ("sine", 0, 0),
        ("reduce", 1, 0),
        ("frames", 4, 0),
        ("filterbank", 3, 0),
    ],
)
def test_the_files_use_each_option_both_ways(operation, index, plain):
    assert arguments_seen(operation, index) > {plain}


def test_the_files_hold_every_kind_of_record_and_section():
    matrices, clocks = across_files(records, "MATX"), across_files(records, "CLCK")
    either = {(first, second) for first in (0, 1) for second in (0, 1)}
    assert {(m.layout, m.factor_step) for m in matrices} > either
    assert {(m.layout, m.residual_rows > 0) for m in matrices} > either
    assert {m.layout % 256 // 2 for m in matrices} == {0, *range(2, 8)}
    assert {m.layout // 256 for m in matrices} == {0, 1, 2, 3}
    assert any(m.residual_start > 0 for m in matrices)
    assert {m.bias == ABSENT for m in matrices} == {m.headroom > 0 for m in matrices} == {False, True}
    assert {(clock.kind - 1, clock.limit > 0) for clock in clocks if clock.kind in (1, 2)} == either
    assert {(clock.kind - 3, clock.limit > 0) for clock in clocks if clock.kind > 2} == either
    assert any(clock.kind == 0 and clock.limit > 1 for clock in clocks)
    assert any(value.column for value in across_files(records, "VALU"))
    summaries = across_files(records, "SUMM")
    assert {s.start_state == ABSENT for s in summaries} == {0, 1}
    assert {s.can_stream for s in summaries} == {0, 1, 2}
    assert set(across_files(sections_of)) >= {"META", "RCRD", "VOCB", "CLAS"}


def test_the_script_writes_what_is_missing_and_replaces_nothing(tmp_path):
    script = runpy.run_path(str(FOLDER / "write.py"))
    assert sorted(script["MODELS"]) == NAMES
    (tmp_path / "cells.egru").write_bytes(b"kept")
    for name in ("cells", "residuals"):
        script["write"](name, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"cells.egru", "residuals.egru", "residuals.npz"}
    assert (tmp_path / "cells.egru").read_bytes() == b"kept"
