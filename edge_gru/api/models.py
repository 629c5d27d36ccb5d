"""What the commands ask of a loaded model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.data.samples import Signature
from edge_gru.paths import PathLike
from edge_gru_export.measure.metrics import Form
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.layouts import check_for_runs
from edge_gru_kernels.model import Model, load

BATCHES = (1, 16, 32, 64, 128)
SCALED_PROBABILITIES = (
    "The output is made of probabilities but is not from 0 to 1, so it shows no class's share."
)
_SIGNAL_BATCHES = (1, 4, 16)
_USUAL_LENGTH = 100

ModelLike = Model | PathLike | bytes


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def floor_of(model: Model) -> float:
    """The SNR that the export was asked to hold."""
    return model.record.get("min_snr", DEFAULT_MIN_SNR)


def frame_hop(model: Model) -> int:
    """How many steps of the input make a frame, if it is a signal; or else 1."""
    return model.runtime.manifest.get("frame_hop", 1)


def usual_batches(model: Model) -> Sequence[int]:
    return BATCHES if frame_hop(model) == 1 else _SIGNAL_BATCHES


def usual_length(model: Model) -> int:
    """The steps to time or to size a call for, where the user names none."""
    return model.runtime.required_steps(0) or model.window or _USUAL_LENGTH * frame_hop(model)


def as_counts(name: str, given: int | Sequence[int]) -> list[int]:
    counts = np.atleast_1d(given)
    if not counts.size or counts.dtype.kind not in "iu" or counts.min() < 1:
        raise EdgeGruError(f"`{name}` is {given!r}. Give whole numbers from 1.")
    return [int(count) for count in counts]


def as_argument(inputs: Sequence[NDArray[Any]]) -> Any:
    """One array, or a tuple of several, as `Model.run` takes them."""
    return inputs[0] if len(inputs) == 1 else tuple(inputs)


def signature_of(model: Model) -> Signature:
    record = model.record
    check, columns = check_for_runs(model.runtime.manifest), record.get("columns")
    names, padding_id = (model.vocab, model.classes), model.runtime.manifest.get("padding_id")
    rate, is_large = record.get("sample_rate"), record.get("takes_large", False)
    return Signature(
        model.inputs, model.outputs, *names, check, columns, padding_id, rate, model.window, is_large
    )


def output_names(model: Model) -> tuple[str, ...] | None:
    """What the first output's entries stand for: classes, or the tokens of a model that predicts them."""
    predicts_tokens = model.vocab and len(model.vocab) == model.outputs[0].width
    return model.classes or (model.vocab if predicts_tokens else None)


def stated_form(model: Model) -> Form | None:
    """Of the first output, where the file shows it. A lone logit from 0 to 1 would pass for a probability."""
    scores = np.full(model.outputs[0].width, 2, np.float32)  # which the runtime takes only for logits
    buffer = ffi.new("egru_buffer *", (ffi.from_buffer(scores), scores.nbytes))
    if lib.egru_likeliest(model.runtime.handle, buffer, ffi.new("egru_class *"), 1):
        return "probabilities"
    return "logits" if model.outputs[0].width == 1 else None


def real_output_steps(model: Model, index: int, rows: NDArray[Any], samples: Samples) -> NDArray[np.bool_]:
    """Which (batch, time) rows of an output are not padding."""
    if samples.lengths is None or model.runtime.manifest["outputs"][index]["follows"]:
        return np.ones(rows.shape[:2], bool)
    lengths, places = np.unique(samples.lengths, return_inverse=True)
    steps = np.array([length and model.runtime.output_steps(index, length) for length in lengths.tolist()])
    return np.arange(rows.shape[1]) < steps[places, None]
