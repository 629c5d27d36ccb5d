"""Turns text into a model's input, through the vocabulary that the model holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.data.limits import ARRAY_BYTES
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import Port
from edge_gru_kernels.vocabulary import Vocabulary


def encode(lines: Sequence[str], vocab: Sequence[str], port: Port) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Rows and lengths, a sequence for each line: ids, or one-hot vectors for a model without an embedding.

    A blank line is a sequence of no steps, so that each result stays on its own line's row.
    """
    words = Vocabulary(vocab)
    sequences = [words.encode(line) for line in lines]
    if all(index == words.unknown for sequence in sequences for index in sequence):
        raise EdgeGruError("The text has none of the model's tokens. Give one sequence on each line.")
    return as_rows(sequences, port)


def as_rows(
    sequences: Sequence[Sequence[int] | NDArray[np.int32]], port: Port
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    lengths = np.array([len(sequence) for sequence in sequences], np.int64)
    shape = len(lengths), int(lengths.max()), port.width
    if 4 * shape[0] * shape[1] * shape[2] > ARRAY_BYTES:
        raise EdgeGruError(
            f"{shape[0]:,} lines padded to {shape[1]:,} tokens would pass the limit of {ARRAY_BYTES >> 20:,} "
            "MiB. Split the text into several files, or break its longest lines."
        )
    rows = np.zeros(shape, np.int32 if port.tokens else np.float32)
    for row, sequence in zip(rows, sequences, strict=True):
        if port.tokens:
            row[: len(sequence), 0] = sequence
        else:
            row[np.arange(len(sequence)), np.array(sequence, np.intp)] = 1
    return rows, lengths
