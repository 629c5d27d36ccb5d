"""The file's outer form: header, section table and checksum. Records are the C headers' own structs."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.errors import EdgeGruError

_WORD = 4
_MOST_BYTES = 2**31


def records(struct: str, fields: Iterable[Mapping[str, Any]]) -> bytes:
    return bytes(ffi.buffer(ffi.new(f"{struct}[]", list(fields))))


def layout(encoding: int) -> int:
    """Of a matrix that is multiplied, and has no marks."""
    return 2 * encoding


def parameters_of(op: Any) -> dict[str, int]:
    """Those of an `egru_op` in a loaded model, by name."""
    name = ffi.typeof("egru_code").elements[op.code].removeprefix("EGRU_OP_").lower()
    own = getattr(getattr(op, "as"), name, None)
    return {field: getattr(own, field) for field in dir(own)} if own is not None else {}


def whole_words(data: bytes) -> bytes:
    return data + bytes(-len(data) % _WORD)


def container(required: Mapping[str, bytes], skippable: Mapping[str, bytes]) -> bytes:
    """DATA comes last, so that a host can drop the weights at its end once it has packed them."""
    sections = dict(sorted({**required, **skippable}.items(), key=lambda section: section[0] == "DATA"))
    offset = ffi.sizeof("egru_header") + len(sections) * ffi.sizeof("egru_section_record")
    table = []
    for tag, data in sections.items():
        table.append(
            {"tag": _tag(tag), "required": int(tag in required), "offset": offset, "size": len(data)}
        )
        offset += len(data) + -len(data) % _WORD
    if offset >= _MOST_BYTES:
        raise EdgeGruError("The model would be larger than 2 GiB. Export a part of it with --only.")
    header = {
        "magic": _tag("EGRU"),
        "version": lib.EGRU_FORMAT_VERSION,
        "size": offset,
        "section_count": len(table),
    }
    parts = [
        records("egru_header", [header]),
        records("egru_section_record", table),
        *map(whole_words, sections.values()),
    ]
    return with_checksum(b"".join(parts))


def with_checksum(file: bytes) -> bytes:
    start = ffi.offsetof("egru_header", "checksum")
    checked = memoryview(file)[start + _WORD :]
    return b"".join([file[:start], zlib.crc32(checked).to_bytes(_WORD, "little"), checked])


def _tag(letters: str) -> int:
    return int.from_bytes(letters.encode(), "little")
