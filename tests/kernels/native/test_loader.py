"""The loader refuses what backends, or its own two ways of finding a section, would read differently."""

import struct
import zlib

import numpy as np
import pytest

from edge_gru import EdgeGruError, load
from native_programs import model_files
from reference_runtime import sections_of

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
        (SCALES + 16, "<f", [2.0**-40, 2.0**40], [2.0**-41, 2.0**41, 1.5, -1, 0, np.nan]),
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
