"""One output's error, gathered chunk by chunk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.accuracy.paired import span_starts
from edge_gru.accuracy.results import Excerpt, OutputError, TimeError
from edge_gru_kernels.snr import SnrMeter, decibels

_TIME_SPANS = 48
_EXCERPT_STEPS = 400
_EXCERPT_SEQUENCES = 100


class Tally:
    def __init__(self, name: str, bounds: Sequence[float] | None = None) -> None:
        self.name = name
        self.meter = SnrMeter(bounds)
        self.excerpt = Excerpt(None, 0, 0, np.empty(0), np.empty(0))
        self._sequences = self._worst_sequence = 0
        self._step_noise: Any = 0.0
        self._step_counts: Any = 0

    def add(self, fp32: NDArray[Any], int8: NDArray[Any], real: NDArray[np.bool_]) -> None:
        errors = np.where(real[..., None], np.abs(int8 - fp32.astype(np.float64)), 0)
        if real.any() and (not self.meter.count or errors.max() > self.meter.max_error):
            sequence, step, entry = map(int, np.unravel_index(errors.argmax(), errors.shape))
            self._worst_sequence = self._sequences + sequence
            if fp32.shape[1] > 1:
                start = max(step - _EXCERPT_STEPS // 2, 0)
                shown: Any = (
                    sequence,
                    slice(start, min(start + _EXCERPT_STEPS, int(real[sequence].sum()))),
                    entry,
                )
                self.excerpt = Excerpt(self._worst_sequence, start, entry, *_copies(shown, fp32, int8))
            else:
                start = max(sequence - _EXCERPT_SEQUENCES // 2, 0)
                shown = slice(start, start + _EXCERPT_SEQUENCES), 0, entry
                self.excerpt = Excerpt(None, self._sequences + start, entry, *_copies(shown, fp32, int8))
        self.meter.add(fp32, int8, real)
        self._step_noise += np.square(errors).mean(2).sum(0)
        self._step_counts += real.sum(0)
        self._sequences += len(fp32)

    def error(self) -> OutputError:
        return OutputError(self.name, self.meter.db, self.meter.max_error, self._worst_sequence)

    def along_time(self) -> TimeError | None:
        """Each span's noise against the whole output's spread, so that a quiet span does not look bad."""
        steps = int(np.count_nonzero(self._step_counts))
        if steps < 2:
            return None
        starts = span_starts(steps, _TIME_SPANS)
        noise = np.add.reduceat(self._step_noise, starts) / np.add.reduceat(self._step_counts, starts)
        levels = tuple(decibels(share) for share in (noise / self.meter.signal).tolist())
        return TimeError(self.name, tuple(starts.tolist()), levels, steps)


def _copies(index: Any, fp32: NDArray[Any], int8: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    return fp32[index].copy(), int8[index].copy()
