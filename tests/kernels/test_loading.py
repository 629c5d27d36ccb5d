"""Files that are damaged, or come from a later release. Offsets here are those of docs/format.md."""

import json
import struct
import zlib

import numpy as np
import pytest

from bits import assert_same_bits
from edge_gru import EdgeGruError, load
from networks import file_of, plain_gru
from reference_runtime import sections_of

X = np.random.default_rng(0).normal(size=(6, 2))


@pytest.fixture(scope="module")
def file():
    return file_of(plain_gru(np.random.default_rng(0), 2, 3, 2), classes=["no", "是"], record={"notes": []})


def assemble(sections, version=1):
    table, body = struct.pack("<I", len(sections)), b""
    for tag, (required, data) in sections.items():
        table += struct.pack("<4s3I", tag.encode(), required, 20 + 16 * len(sections) + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    return (
        struct.pack("<4s3I", b"EGRU", version, 16 + len(table + body), zlib.crc32(table + body))
        + table
        + body
    )


def with_word(file, tag, index, word):
    sections = sections_of(file)
    words = np.frombuffer(sections[tag][1], "<u4").copy()
    words[index] = word
    return assemble({**sections, tag: (1, words.tobytes())})


def test_the_container_is_as_documented(file):
    assert assemble(sections_of(file)) == file


def test_a_path_and_bytes_give_the_same_model(file, tmp_path):
    path = tmp_path / "模型 1.egru"
    path.write_bytes(file)
    for source in path, str(path), bytearray(file), memoryview(b"\0" + file)[1:], file + b"\xff" * 7:
        assert_same_bits(load(source).run(X), load(file).run(X))
    assert load(path).classes == ("no", "是")


def test_a_model_does_not_change_with_the_buffer_that_it_came_from(file):
    buffer = bytearray(file)
    model = load(buffer, "scalar")
    buffer[:] = bytes(len(file))
    assert_same_bits(model.run(X), load(file).run(X))


def test_every_truncation_is_refused(file):
    for size in range(len(file)):
        with pytest.raises(EdgeGruError, match="cut short" if size >= 4 else r"not an \.egru file"):
            load(file[:size])


def test_every_flipped_bit_is_refused(file):
    for bit in range(8 * len(file)):
        damaged = bytearray(file)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(EdgeGruError):
            load(damaged)


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "model.pth").write_bytes(b"PK\x03\x04" + bytes(100))
    with pytest.raises(EdgeGruError, match=r"model\.pth.*edge-gru export"):
        load(tmp_path / "model.pth")
    for path in tmp_path / "missing.egru", tmp_path:
        with pytest.raises(EdgeGruError, match=path.name):
            load(path)
    with pytest.raises(EdgeGruError, match="path"):
        load(3)


def test_a_newer_version_says_to_upgrade(file):
    with pytest.raises(EdgeGruError, match=r"format 2.*Upgrade"):
        load(assemble(sections_of(file), version=2))


def test_an_unknown_operation_is_refused_by_name(file):
    sections = sections_of(with_word(file, "OPER", 2 * 9, 77))
    with pytest.raises(EdgeGruError, match=r"number 77.*Upgrade"):
        load(assemble(sections))
    manifest = json.loads(sections["META"][1])
    manifest["operations"]["attention"] = 77
    with pytest.raises(EdgeGruError, match=r"attention.*Upgrade"):
        load(assemble({**sections, "META": (0, json.dumps(manifest).encode())}))


def test_an_unknown_layout_says_to_upgrade(file):
    with pytest.raises(EdgeGruError, match=r"laid out.*Upgrade"):
        load(with_word(file, "MATX", 0, 16))


def test_an_unknown_section_is_skipped_unless_it_is_required(file):
    assert_same_bits(load(assemble({"NEXT": (0, b"abcde"), **sections_of(file)})).run(X), load(file).run(X))
    with pytest.raises(EdgeGruError, match=r"section.*Upgrade"):
        load(assemble({**sections_of(file), "NEXT": (1, b"abcde")}))


def test_a_longer_summary_is_accepted(file):
    sections = sections_of(file)
    longer = assemble({**sections, "SUMM": (1, sections["SUMM"][1] + b"more")})
    assert_same_bits(load(longer).run(X), load(file).run(X))


@pytest.mark.parametrize("tag", ["SUMM", "PORT", "CLCK", "VALU", "MATX", "OPER", "DATA", "META"])
def test_a_missing_or_short_section_is_refused(file, tag):
    sections = sections_of(file)
    required, data = sections.pop(tag)
    for damaged in sections, {**sections, tag: (required, data[:-4])}:
        with pytest.raises(EdgeGruError, match="inconsistent"):
            load(assemble(damaged))
