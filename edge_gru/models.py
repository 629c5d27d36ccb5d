"""What the commands ask of a loaded model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from edge_gru.data.samples import Signature
from edge_gru.paths import PathLike
from edge_gru_kernels.model import Model, load
from edge_gru_kernels.record import Record
from edge_gru_kernels.samples import Samples

DEFAULT_MIN_SNR = 40.0

ModelLike = Model | PathLike | bytes
Progress = Callable[[str, int, int], None]  # what is being done, how much is done, and of how much


def no_progress(what: str, done: int, total: int) -> None:
    """The default for functions that report progress."""


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def record_of(model: Model) -> Record:
    """The record's section is optional, so read its keys with `get`."""
    return cast(Record, model.record)


def floor_of(model: Model) -> float:
    """The SNR that the export was asked to hold."""
    return record_of(model).get("min_snr", DEFAULT_MIN_SNR)


def usual_length(model: Model) -> int:
    return 100


def signature_of(model: Model) -> Signature:
    layout_assumed = record_of(model).get("layout_assumed", False)
    return Signature(model.inputs, model.outputs, model.vocab, model.classes, layout_assumed)


def output_names(model: Model) -> tuple[str, ...] | None:
    """What the first output's entries stand for: classes, or the tokens of a model that predicts them."""
    predicts_tokens = model.vocab and len(model.vocab) == model.outputs[0].width
    return model.classes or (model.vocab if predicts_tokens else None)


def real_output_steps(rows: NDArray[Any], is_sequence: bool, samples: Samples) -> NDArray[np.bool_]:
    """Which (batch, time) rows of an output are not padding."""
    if samples.lengths is None:
        return np.ones(rows.shape[:2], bool)
    if not is_sequence:
        return samples.lengths[:, None] > 0
    if rows.shape[1] == samples.inputs[0].shape[1]:
        return np.arange(rows.shape[1]) < samples.lengths[:, None]
    # After a stride or a crop, the padding shows as the zeros that end a sequence.
    return np.logical_or.accumulate(rows.any(-1)[:, ::-1], axis=1)[:, ::-1]
