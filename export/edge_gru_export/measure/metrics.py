"""The task's own metric, from a model's outputs and the labels.

Outputs are rows, (batch, time, width), and `real` marks the (batch, time) steps that are not padding.
Labels are batch first: class numbers, one-hot rows or target values, for each step or for each sequence.
Labels for each sequence are compared with its last real step. A negative class or a NaN means "no label".
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.functions import log_softmax
from edge_gru_kernels.errors import EdgeGruError

Metric = Literal["accuracy", "perplexity", "rmse", "mae"]
Form = Literal["logits", "probabilities"]  # log-probabilities are logits too
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

_FOR_VALUES: tuple[Metric, ...] = ("rmse", "mae")
_SMALLEST_PROBABILITY = 1e-12
_ROUNDING = 1e-3  # how far rounding may take a probability outside [0, 1], or their sum from 1


@dataclass(frozen=True)
class Task:
    """What the labels ask of the outputs: one of several classes, yes or no for each, or values."""

    kind: Literal["classes", "binary", "values"]
    form: Form
    each_step: bool

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The metrics that apply, the usual one first."""
        return _FOR_VALUES if self.kind == "values" else ("accuracy", "perplexity")

    def terms(
        self, metric: Metric, outputs: NDArray[Any], labels: NDArray[Any], real: Mask | None = None
    ) -> tuple[Floats, Mask]:
        """Each prediction's share of the metric (see `from_mean`) and whether it counts: (batch, time)."""
        outputs, real = _compared(outputs, real, self.each_step)
        targets = labels.reshape(*outputs.shape[:2], -1).astype(np.float64)
        counted = real & ~np.isnan(targets).any(-1)
        if self.kind != "values":
            counted &= (targets >= 0).all(-1)
        if self.kind == "classes" and targets.shape[-1] > 1:
            counted &= targets.any(-1)
            targets = targets.argmax(-1, keepdims=True)
        targets = np.where(counted[..., None], targets, 0)
        return np.where(counted, self._terms(metric, outputs.astype(np.float64), targets), 0), counted

    def score(
        self, metric: Metric, outputs: NDArray[Any], labels: NDArray[Any], real: Mask | None = None
    ) -> float:
        terms, counted = self.terms(metric, outputs, labels, real)
        return float(from_mean(metric, terms.sum() / max(counted.sum(), 1)))

    def _terms(self, metric: Metric, outputs: Floats, targets: NDArray[Any]) -> NDArray[Any]:
        if self.kind == "values":
            errors = np.abs(outputs - targets)
            return np.asarray((errors**2 if metric == "rmse" else errors).mean(-1))
        outputs = two_classes(outputs, self.form) if self.kind == "binary" else outputs[..., None, :]
        classes = targets.astype(np.intp)
        if metric == "accuracy":
            return np.asarray((outputs.argmax(-1) == classes).mean(-1))
        chosen = np.take_along_axis(log_probabilities(outputs, self.form), classes[..., None], -1)
        return np.asarray(-chosen[..., 0].mean(-1))


def identify_task(
    outputs: NDArray[Any],
    labels: NDArray[Any],
    real: Mask | None = None,
    metric: Metric | None = None,
    form: Form | None = None,
) -> Task:
    """Work out the task from FP32 outputs. `labels` may go on past them, if the outputs are a first part.

    A `metric` of "rmse" or "mae" says that labels of 0 and 1 are values, not classes.
    """
    task = _usual_task(outputs, labels, real)
    is_each_alone = (task.kind, task.form, form) == ("classes", "logits", "probabilities")
    if is_each_alone and _has_empty_rows(outputs, labels, real, task.each_step):
        task = replace(task, kind="binary")
    if form:  # which the values alone may not show
        task = replace(task, form=form)
    if metric in _FOR_VALUES and labels[0].size == (outputs[0] if task.each_step else outputs[0, 0]).size:
        return replace(task, kind="values")
    if metric is not None and metric not in task.metrics:
        raise EdgeGruError(f"These labels have no {metric}. Choose {' or '.join(task.metrics)}.")
    return task


def _usual_task(outputs: NDArray[Any], labels: NDArray[Any], real: Mask | None) -> Task:
    _, steps, width = outputs.shape
    if labels.dtype.kind not in "biuf":
        raise EdgeGruError("The labels are not numbers. Save class numbers or target values as `labels`.")
    size = labels[0].size
    known = labels[~np.isnan(labels)]
    whole = bool((known == np.round(known)).all())
    yes_or_no = whole and known.max(initial=0) <= 1
    as_wide = size in (width, steps * width)
    # (batch, n) with n == steps == width is one class for each step, unless it is one-hot or not classes.
    as_ids = width > 1 and whole and size in (1, steps) and not (as_wide and yes_or_no)
    if not as_ids and not as_wide:
        raise EdgeGruError(
            f"The labels have shape {labels.shape}, which does not suit {width} outputs at each of {steps} "
            f"step(s). Give a class number, or {width} target value(s), for each sequence or for each step."
        )
    each_step = steps > 1 and size == (steps if as_ids else steps * width)
    if as_ids and known.max(initial=0) >= width:
        raise EdgeGruError(
            f"The labels reach {known.max():g}, but the model has {width} classes. Number them from 0."
        )
    compared, real = _compared(outputs, real, each_step)
    form = output_form(compared[real])
    if as_ids:
        return Task("classes", form, each_step)
    # Among yes and no, only PyTorch's ignore_index is taken for "no label": -1 and 1 are values.
    if not (yes_or_no and np.isin(known, (0, 1, -100)).all()):
        return Task("values", form, each_step)
    if width > 1 and labels.reshape(-1, width).sum(-1).max() <= 1:
        return Task("classes", form, each_step)
    return Task("binary", "probabilities" if _within_unit(compared[real]) else "logits", each_step)


def _has_empty_rows(outputs: NDArray[Any], labels: NDArray[Any], real: Mask | None, each_step: bool) -> bool:
    """Whether a real step has a no for every class. Sigmoids can say that, and a choice of one cannot."""
    outputs, real = _compared(outputs, real, each_step)
    targets = labels[: len(outputs)].reshape(*real.shape, -1)
    return targets.shape == outputs.shape and not targets[real].any(-1).all()


def from_mean(metric: Metric, mean: Any) -> Any:
    """The metric, given the mean of its terms."""
    with np.errstate(over="ignore"):
        return np.sqrt(mean) if metric == "rmse" else np.exp(mean) if metric == "perplexity" else mean


def higher_is_better(metric: Metric) -> bool:
    return metric == "accuracy"


def output_form(outputs: NDArray[Any], stated: Form | None = None) -> Form:
    """The values must bear out probabilities that are `stated`, though each may stand alone."""
    could_be = stated or outputs.shape[-1] == 1 or np.allclose(outputs.sum(-1), 1, atol=_ROUNDING)
    return "probabilities" if stated != "logits" and could_be and _within_unit(outputs) else "logits"


def two_classes(outputs: NDArray[Any], form: Form) -> NDArray[Any]:
    """Each yes-or-no output as scores for no and for yes, along a new last axis."""
    return np.stack([1 - outputs if form == "probabilities" else np.zeros_like(outputs), outputs], -1)


def log_probabilities(outputs: NDArray[Any], form: Form) -> Floats:
    if form == "probabilities":
        return np.asarray(np.log(np.maximum(outputs, _SMALLEST_PROBABILITY)))
    return np.asarray(log_softmax(outputs))


def top1(outputs: NDArray[Any], form: Form) -> NDArray[np.intp]:
    """The class that each prediction picks. One output is a yes (1) or a no (0)."""
    if outputs.shape[-1] > 1:
        return np.asarray(outputs.argmax(-1))
    return np.asarray(outputs[..., 0] > (0.5 if form == "probabilities" else 0), np.intp)


def top1_agreement(reference: NDArray[Any], outputs: NDArray[Any], real: Mask | None = None) -> float:
    """The share of predictions in which both pick the same class."""
    if real is not None:
        reference, outputs = reference[real], outputs[real]
    form = output_form(reference)
    return float(np.mean(top1(reference, form) == top1(outputs, form)))


def _within_unit(outputs: NDArray[Any]) -> bool:
    return bool(outputs.min(initial=0) >= -_ROUNDING and outputs.max(initial=0) <= 1 + _ROUNDING)


def _compared(outputs: NDArray[Any], real: Mask | None, each_step: bool) -> tuple[NDArray[Any], Mask]:
    """The steps that have labels: all of them, or each sequence's last."""
    real = np.ones(outputs.shape[:2], bool) if real is None else real
    if each_step:
        return outputs, real
    last = np.arange(len(outputs)), np.maximum(real.sum(1) - 1, 0)
    return outputs[last][:, None], real[last][:, None]
