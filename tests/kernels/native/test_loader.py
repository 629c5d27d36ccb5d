"""The loader refuses what backends, or its own two ways of finding a section, would read differently."""

import struct
import zlib

import numpy as np
import pytest

from edge_gru import EdgeGruError, load
from native_programs import model_files
from reference_runtime import OPERATIONS, operations, sections_of

FILE = model_files()[0]
SECTIONS = {tag: data for tag, (_, data) in sections_of(FILE).items()}
DATA = FILE.index(SECTIONS["DATA"])
OFFSETS, SCALES = np.frombuffer(SECTIONS["OPER"], "<u4").reshape(-1, 9)[1, 5:7] + DATA
FACTORS = np.frombuffer(SECTIONS["MATX"], "<u4")[7] + DATA


def changed(place, layout, value, original=FILE):
    file = bytearray(original)
    struct.pack_into(layout, file, place, value)
    struct.pack_into("<I", file, 12, zlib.crc32(file[16:]))
    return bytes(file)


@pytest.mark.parametrize(
    ("place", "layout", "accepted", "refused"),
    [
        (SCALES + 16, "<f", [2.0**-46, 2.0**46], [2.0**-47, 2.0**47, 1.5, -1, 0, np.nan]),
        (OFFSETS + 16, "<f", [0, -0.0, -(2.0**-100), 3e38], [2.0**-101, -1e-45, np.inf, np.nan]),
        (FACTORS + 2, "<h", [0, 32767], [-1, -32768]),
    ],
)
def test_numbers_outside_the_format_are_refused(place, layout, accepted, refused):
    for value in accepted:
        load(changed(place, layout, value))
    for value in refused:
        with pytest.raises(EdgeGruError, match="inconsistent"):
            load(changed(place, layout, value))


def test_a_second_copy_of_a_section_is_refused():
    ports, classes = FILE.index(b"PORT"), FILE.index(b"CLAS")
    with pytest.raises(EdgeGruError, match="inconsistent"):
        load(changed(classes, "16s", FILE[ports : ports + 16]))


def test_no_operation_may_name_an_output_that_does_not_exist():
    for file in model_files():
        program = sections_of(file)["OPER"][1]
        start = file.index(program)
        for place in range(start + 4, start + len(program), 36):
            with pytest.raises(EdgeGruError, match="inconsistent"):
                load(changed(place, "<I", 1 << 20, file))


def first_of(operation):
    """A file that uses it, the place of its record, and its arguments."""
    for file in model_files(3):
        for index, (name, *_, arguments) in enumerate(operations(file)):
            if name == operation:
                return file, file.index(sections_of(file)["OPER"][1]) + 36 * index, arguments
    raise LookupError(operation)


@pytest.mark.parametrize("code", [30, 31, len(OPERATIONS)])
def test_a_number_that_is_no_code_is_refused(code):
    file, place, _ = first_of("step")
    with pytest.raises(EdgeGruError, match=r"(?i)upgrade"):
        load(changed(place, "<I", code, file))


@pytest.mark.parametrize(
    ("operation", "index", "refused"),
    [
        ("gather", 0, [0, 1 << 20]),
        ("band_dense", 2, [16]),
        ("band_dense", 3, [1000, -1]),
        ("depthwise", 1, [0, 1000, -1]),
        ("depthwise", 2, [0, 2]),
        ("depthwise", 3, [1000]),
        ("matmul", 0, [0, 2, 10, -1]),
        ("matmul", 1, [0, 4, -1]),
        ("matmul", 2, [0, 1, -1]),
        ("lstm", 1, [-1, 1 << 20]),
        ("lstm", 2, [-1, 1 << 20]),
        ("band_gru", 1, [-1, 1 << 20]),
        ("relu_gru", 1, [-1]),
        ("relu_gru", 2, [3]),
        ("band_function", 3, [14, 34, 64 + 22]),
        ("band_function", 4, [0, 2]),
        ("affine", 1, [2, 1 << 30]),
        ("magnitudes", 0, [0, 24, 32, 112, 1 << 17]),
        ("magnitudes", 1, [2, 1 << 30]),
        ("magnitudes", 2, [2, 1 << 30]),
        ("magnitudes", 3, [901]),
        ("power", 0, [2**30 + 1, -(2**31)]),
    ],
)
def test_an_argument_that_reaches_too_far_is_refused(operation, index, refused):
    file, place, _ = first_of(operation)
    for value in refused:
        with pytest.raises(EdgeGruError, match="inconsistent"):
            load(changed(place + 16 + 4 * index, "<i", value, file))


@pytest.mark.parametrize(
    ("operation", "index", "refused"),
    [
        ("gather", 1, {0: 1 << 20, 1: 1000, 2: 1000, 3: 0, 4: 0, 5: -1000, 6: 1000}),
        ("magnitudes", 1, {0: 2**30 + 4, 15: 2}),
        ("magnitudes", 2, {0: 9, 1: 16, 8: -1}),
        ("rectify", 0, {0: -31, 1: 8}),
        ("affine", 0, {0: 901, 1: 1 << 20}),
    ],
)
def test_a_table_that_reaches_too_far_is_refused(operation, index, refused):
    file, _, arguments = first_of(operation)
    table = file.index(sections_of(file)["DATA"][1]) + arguments[index]
    for word, value in refused.items():
        with pytest.raises(EdgeGruError, match="inconsistent"):
            load(changed(table + 4 * word, "<i", value, file))
