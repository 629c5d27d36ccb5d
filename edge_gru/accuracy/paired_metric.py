"""A task metric before and after quantization, with an interval for the change.

Both models see the same data, so only their differences count as noise. Steps of one sequence are not
independent, so whole sequences are the samples; where those are few, long spans of them are.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.accuracy.results import MetricChange
from edge_gru_export.measure.metrics import Metric, Task, from_mean, higher_is_better
from edge_gru_kernels.errors import EdgeGruError

_ENOUGH_SAMPLES = 32
_SMALL_T = (12.706, 4.303, 3.182, 2.776)  # Student's t at 97.5%, for 1 to 4 degrees of freedom


class PairedMetric:
    """Accumulates chunk by chunk."""

    def __init__(self, task: Task, metric: Metric, sequences: int) -> None:
        self._task, self._metric = task, metric
        self._spans = math.ceil(_ENOUGH_SAMPLES / sequences)
        self._sums: list[NDArray[np.float64]] = []

    def add(
        self, fp32: NDArray[Any], int8: NDArray[Any], labels: NDArray[Any], real: NDArray[np.bool_]
    ) -> None:
        before, counted = self._task.terms(self._metric, fp32, labels, real)
        after, _ = self._task.terms(self._metric, int8, labels, real)
        starts = span_starts(counted.shape[1], self._spans)
        self._sums.append(np.add.reduceat(np.stack([before, after, counted]), starts, axis=2).reshape(3, -1))

    def change(self) -> MetricChange:
        sums = np.concatenate(self._sums, axis=1)
        before, after, counts = sums[:, sums[2] > 0]
        if not len(counts):
            raise EdgeGruError(
                "Every label is negative or NaN, which means none. Correct or remove `labels`."
            )
        mean_before, mean_after = before.sum() / counts.sum(), after.sum() / counts.sum()
        fp32, int8 = (float(from_mean(self._metric, mean)) for mean in (mean_before, mean_after))
        interval = None
        if (freedom := len(counts) - 1) > 0:
            residuals = after - before - (mean_after - mean_before) * counts
            error = math.sqrt(np.square(residuals).sum() * len(counts) / freedom) / counts.sum()
            ends = np.maximum(mean_after + np.array([-1, 1]) * _student(freedom) * error, 0)
            low, high = sorted(self._drop(fp32, float(end)) for end in from_mean(self._metric, ends))
            interval = low, high
        return MetricChange(self._metric, fp32, int8, self._drop(fp32, int8), interval)

    def _drop(self, fp32: float, int8: float) -> float:
        loss = fp32 - int8 if higher_is_better(self._metric) else int8 - fp32
        if not fp32:
            return math.copysign(math.inf, loss) if loss else 0.0
        return 100 * loss / fp32


def span_starts(steps: int, spans: int) -> NDArray[np.intp]:
    """Where each of at most `spans` nearly equal spans begins."""
    count = min(steps, spans)
    return np.arange(count) * steps // count


def _student(freedom: int) -> float:
    if freedom <= len(_SMALL_T):
        return _SMALL_T[freedom - 1]
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.56 / freedom**3  # the Cornish-Fisher series
