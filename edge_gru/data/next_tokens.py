"""A text file for a model that predicts its own tokens: each token is the label of the one before."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from edge_gru.data import files, limits
from edge_gru.data.selection import Selection
from edge_gru.data.tokens import as_rows
from edge_gru_export.measure.samples import Samples
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.generation import predicts_own_tokens
from edge_gru_kernels.model import Model
from edge_gru_kernels.vocabulary import Vocabulary

_SEQUENCE_SCORES = 1 << 22  # a text with more is cut, and each part begins afresh
_LEAST_PART = 256
_NO_LABEL = -1


def is_own_text(model: Model, data: object, selection: Selection) -> bool:
    """Whether the data is text, of which the model predicts every token."""
    if not (isinstance(data, str | os.PathLike) and model.vocab and predicts_own_tokens(model)):
        return False
    # One that gives every step and cannot stream has seen the token that it is to predict.
    gives_each = model.keeps_pace if model.outputs[0].is_sequence else bool(model.window or selection.window)
    return gives_each and files.is_prose(Path(data))


def next_token_samples(model: Model, path: Path, selection: Selection) -> Samples:
    """Each line is a sequence, unless the vocabulary has the line break. The first token is not scored."""
    words = Vocabulary(model.vocab or ())
    text = files.read_text(path, limits.TABLE_BYTES)
    passages = [text] if "\n" in words.ids and not words.separator else text.split("\n")
    sequences = [ids for passage in passages if len(ids := np.array(words.encode(passage), np.int32)) > 1]
    if not sequences or all((ids == words.unknown).all() for ids in sequences):
        raise EdgeGruError(f"{path} has no two of the model's tokens in a row. Give a longer text.")
    output = model.outputs[0]
    if output.is_sequence:
        size = selection.window or max(_SEQUENCE_SCORES // output.width, _LEAST_PART)
        stride = selection.stride or size
        parts = [ids[at : at + size + 1] for ids in sequences for at in range(0, len(ids) - 1, stride)]
    else:
        size, stride = min(filter(None, (selection.window, model.window))), selection.stride or 1
        first = size if model.runtime.required_steps(0) else 1
        if len(text) // stride * size * model.inputs[0].width * 4 > limits.ARRAY_BYTES:
            raise EdgeGruError(
                f"{path} has too many windows to hold. Give a shorter text, or a larger --stride."
            )
        parts = [
            ids[max(at - size, 0) : at + 1] for ids in sequences for at in range(first, len(ids), stride)
        ]
    if not parts:
        raise EdgeGruError(f"The model needs {size + 1} tokens in a row. Give a longer text than {path}.")
    rows, lengths = as_rows([part[:-1] for part in parts], model.inputs[0])
    labels = np.full((len(parts), rows.shape[1] if output.is_sequence else 1), _NO_LABEL, np.int64)
    for row, part in zip(labels, parts, strict=True):
        row[: len(part) - 1] = part[1:] if output.is_sequence else part[-1]
    return Samples((rows,), lengths if (lengths < rows.shape[1]).any() else None, labels=labels)
