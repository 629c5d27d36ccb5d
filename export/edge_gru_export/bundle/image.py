"""A model as it lies in flash, and the operations that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.writer.container import container, layout, parameters_of, with_checksum
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.model import Model

ALL_OPERATIONS = 2**64 - 1
_UNPAIRED, _ONE_COLUMN, _SHORT_ROWS = 1 << 63, 1 << 59, 1 << 57  # as egru_backend.h names them
_FOR_PYTHON = ("META", "RCRD")
_RECORDS = ("header", "summary", "ports", "clocks", "values", "matrices", "ops", "data")
_MOST_INLINED = 16  # operations, each of which costs flash
_FEW_WEIGHTS = 86  # for each operation, on average
_LOOP_WIDTHS = range(16, 257)  # what egru_tall_groups.h can reach
_REPAYS_A_LOOP = 16_384  # weights, beside which its code is small


def flash_image(model: Model) -> bytes:
    """The file, without the sections that only Python reads."""
    header, file = model.runtime.handle.header, model.data
    sections: tuple[dict[str, bytes], ...] = {}, {}
    for section in ffi.cast("egru_section_record *", header + 1)[0 : header.section_count]:
        tag = section.tag.to_bytes(4, "little").decode(errors="replace")
        if tag.isascii() and tag not in _FOR_PYTHON:
            sections[not section.required][tag] = file[section.offset : section.offset + section.size]
    return container(*sections)


def paired(image: bytes) -> bytes:
    """The same file with EGRU_PAIRED weights, where a matrix allows them."""
    file = np.frombuffer(image, np.uint8).copy()
    model = ffi.new("egru_model *")
    lib.egru_load(model, ffi.from_buffer(file), len(file))
    data = file[model.data - ffi.cast("uint8_t *", model.header) :]
    matrices = model.matrices[0 : model.summary.matrix_count]
    # Equal bytes are stored once, so a matrix keeps its order if anything else reads them.
    readers = Counter(_data_offsets(model))
    for matrix in matrices:
        start, end = matrix.residual_start, matrix.residual_start + matrix.residual_rows
        on_words = all(row % 2 == 0 and row * matrix.columns % 4 == 0 for row in {start, end} - {matrix.rows})
        is_shared = readers[matrix.weights] > 1 or (end > start and readers[matrix.residual] > 1)
        if _is_plain(matrix) and on_words and start < matrix.rows and not is_shared:
            matrix.layout += layout(lib.EGRU_PAIRED)
            for first, last in pairwise((0, start, end, matrix.rows)):
                _pair(data[matrix.weights + first * matrix.columns :], last - first, matrix.columns)
            _pair(data[matrix.residual :], end - start, matrix.columns)
    return with_checksum(file.tobytes())


def _is_plain(matrix: Any) -> bool:
    """Whether it is multiplied and lies row by row, whatever its marks."""
    return bool(matrix.layout % lib.EGRU_TAKES_BYTES == layout(lib.EGRU_ROW_MAJOR))


def _data_offsets(model: Any) -> Iterator[int]:
    """Where each thing that the model reads from DATA begins."""
    yield from (model.summary.start_state, model.summary.sigmoid_table)
    for matrix in model.matrices[0 : model.summary.matrix_count]:
        yield from (matrix.weights, matrix.factors, matrix.bias)
        if matrix.residual_rows:
            yield matrix.residual
    for op in model.ops[0 : model.summary.op_count]:
        yield from (value for name, value in parameters_of(op).items() if name.endswith("_at"))


def _pair(weights: NDArray[np.uint8], rows: int, columns: int) -> None:
    """Reorders each whole group of four rows in place. A 16-bit word is 256 * odd row + (even row + 128)."""
    groups, blocked = rows // 4, columns - columns % 4
    span = weights[: groups * 4 * columns].reshape(groups, 4 * columns)
    pairs = span.reshape(groups, 2, 2, columns) ^ np.array([[0x80], [0]], np.uint8)
    blocks = pairs[..., :blocked].reshape(groups, 2, 2, blocked // 2, 2).transpose(0, 3, 1, 4, 2)
    span[:, : 4 * blocked] = blocks.reshape(groups, 4 * blocked)
    span[:, 4 * blocked :] = pairs[..., blocked:].transpose(0, 3, 1, 2).reshape(groups, 4 * (columns % 4))


def _loaded(image: bytes) -> Any:
    model = ffi.new("egru_model *")
    lib.egru_load_trusted(model, ffi.from_buffer(image))
    return model


def operations_of(paired_image: bytes) -> int:
    """The bits of EGRU_COMPILED_OPS for a model."""
    model = _loaded(paired_image)
    matrices = model.matrices[0 : model.summary.matrix_count]
    is_unpaired = any(_is_plain(m) and m.rows >= 4 for m in matrices)
    has_column = any(m.columns == 1 for m in matrices)
    is_short = any(m.columns in range(4, 41, 4) and m.rows >= 64 for m in matrices)
    variants = _UNPAIRED * is_unpaired | _ONE_COLUMN * has_column | _SHORT_ROWS * is_short
    return int(lib.egru_operations(model)) | variants


def width_bits(image: bytes) -> int:
    """Bits past those of the operations, one for each width whose matrices hold many weights."""
    model = _loaded(image)
    weights: Counter[int] = Counter()
    for matrix in filter(_is_plain, model.matrices[0 : model.summary.matrix_count]):
        weights[matrix.columns] += (matrix.rows - matrix.residual_rows) // 16 * 16 * matrix.columns
    return sum(1 << (64 + width) for width in _LOOP_WIDTHS if weights[width] >= _REPAYS_A_LOOP)


def common_widths(bits: int) -> list[int]:
    return [width for width in _LOOP_WIDTHS if bits >> (64 + width) & 1]


def records_to_inline(image: bytes) -> dict[str, int]:
    """The word at which each table of records begins, if the model is so small that finding its way through
    them would take much of a step."""
    model = _loaded(image)
    sizes = [matrix.rows * matrix.columns for matrix in model.matrices[0 : model.summary.matrix_count]]
    count = model.summary.op_count
    if not sizes or count > _MOST_INLINED or sum(sizes) > _FEW_WEIGHTS * count:
        return {}
    start = ffi.cast("uint32_t *", model.header)
    return {field: ffi.cast("uint32_t *", getattr(model, field)) - start for field in _RECORDS}


def operation_names(operations: int) -> list[str]:
    codes = ffi.typeof("egru_code").elements
    return [codes[code] for code in sorted(codes) if code < lib.EGRU_OP_COUNT and operations >> code & 1]
