"""Turns text into a model's input, through the vocabulary that the model holds."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.data.limits import ARRAY_BYTES
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import Port

_UNKNOWN = ("<unk>", "[unk]", "<oov>", "<unknown>")


def encode(lines: Sequence[str], vocab: Sequence[str], port: Port) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Rows and lengths, a sequence for each line: ids, or one-hot vectors for a model without an embedding.

    A vocabulary of single characters (markers such as <pad> aside) reads characters; another reads words.
    A blank line is a sequence of no steps, so that each result stays on its own line's row.
    """
    ids = {unicodedata.normalize("NFC", token): index for index, token in reversed(list(enumerate(vocab)))}
    unknown = next((index for token, index in ids.items() if token.lower() in _UNKNOWN), None)
    by_character = all(len(token) <= 1 or token[0] + token[-1] in ("<>", "[]") for token in ids)
    sequences = []
    for line in (unicodedata.normalize("NFC", line) for line in lines):
        tokens = list(line if " " in ids else "".join(line.split())) if by_character else line.split()
        missing = [token for token in tokens if token not in ids]
        if missing and unknown is None:
            raise EdgeGruError(
                f"'{missing[0]}', in '{line[:40]}', is not in the model's vocabulary. Use only its tokens"
                + ("." if by_character else ", with spaces between them.")
            )
        sequences.append([ids.get(token, unknown or 0) for token in tokens])
    if all(index == unknown for sequence in sequences for index in sequence):
        raise EdgeGruError("The text has none of the model's tokens. Give one sequence on each line.")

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
