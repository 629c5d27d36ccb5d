"""A model as it lies in flash, and the operations that it needs."""

from __future__ import annotations

from edge_gru_export.writer.container import container
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.model import Model

ALL_OPERATIONS = 0xFFFFFFFF
_FOR_PYTHON = ("META", "RCRD")


def flash_image(model: Model) -> bytes:
    """The file, without the sections that only Python reads."""
    header = model.runtime.handle.header
    sections: tuple[dict[str, bytes], ...] = {}, {}
    for section in ffi.cast("egru_section_record *", header + 1)[0 : header.section_count]:
        tag = section.tag.to_bytes(4, "little").decode(errors="replace")
        if tag.isascii() and tag not in _FOR_PYTHON:
            sections[not section.required][tag] = model.data[section.offset : section.offset + section.size]
    return container(*sections)


def paired(image: bytes) -> bytes:
    return image


def operations_of(model: Model) -> int:
    """Bit n stands for the egru_code n."""
    handle = model.runtime.handle
    return sum({1 << op.code for op in handle.ops[0 : handle.summary.op_count]})


def operation_names(operations: int) -> list[str]:
    codes = (code for code in range(lib.EGRU_OP_COUNT) if operations >> code & 1)
    return [str(ffi.string(ffi.cast("egru_code", code))) for code in codes]
