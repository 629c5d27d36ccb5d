"""One output's error, gathered chunk by chunk."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.accuracy.paired_metric import span_starts
from edge_gru.accuracy.results import Excerpt, OutputError, TimeError
from edge_gru_export.measure.snr import FeatureMeter, SnrMeter, decibels

_BLOCK_VALUES = 1 << 16  # so that the float64 copies stay in the cache
_TIME_BINS = 4096
_TIME_SPANS = 48
_EXCERPT_STEPS = 400
_EXCERPT_SEQUENCES = 100


def time_blocks(rows: NDArray[Any]) -> Iterator[slice]:
    size = max(_BLOCK_VALUES // (len(rows) * rows.shape[2]), 1)
    return (slice(start, start + size) for start in range(0, rows.shape[1], size))


class Tally:
    def __init__(
        self, name: str, bounds: Sequence[float] | None = None, features: FeatureMeter | None = None
    ) -> None:
        self.name = name
        self.meter = SnrMeter(bounds)
        self.features = features
        self.excerpt = Excerpt(None, 0, 0, np.empty(0), np.empty(0))
        self._sequences = self._worst_sequence = self._longest = 0
        self._bin_steps = 1
        self._noise, self._counts = np.zeros(_TIME_BINS), np.zeros(_TIME_BINS)

    def add(self, fp32: NDArray[Any], int8: NDArray[Any], real: NDArray[np.bool_]) -> None:
        """Every chunk is padded to the same length."""
        self._bin_steps = max(math.ceil(fp32.shape[1] / _TIME_BINS), 1)
        for span in time_blocks(fp32):
            theirs, ours, counted = fp32[:, span], int8[:, span], real[:, span]
            if not counted.any():
                continue
            errors = np.abs(np.subtract(ours, theirs, dtype=np.float64))
            errors[~counted] = 0
            if not self.meter.count or errors.max() > self.meter.max_error:
                sequence, step, entry = map(int, np.unravel_index(errors.argmax(), errors.shape))
                self._keep_excerpt(
                    fp32[..., entry], int8[..., entry], real, (sequence, span.start + step, entry)
                )
            self.meter.add(theirs, ours, None if counted.all() else counted)
            if self.features:
                self.features.add(theirs[counted], ours[counted])
            counts = counted.sum(0)
            bins = (span.start + np.arange(len(counts))) // self._bin_steps
            self._noise += np.bincount(
                bins, np.einsum("btw,btw->t", errors, errors) / fp32.shape[2], _TIME_BINS
            )
            self._counts += np.bincount(bins, counts, _TIME_BINS)
            self._longest = max(self._longest, span.start + int(np.count_nonzero(counts)))
        self._sequences += len(fp32)

    def error(self) -> OutputError:
        feature = (self.features and self.features.worst) or (None, None)
        return OutputError(self.name, self.meter.db, self.meter.max_error, self._worst_sequence, *feature)

    def along_time(self) -> TimeError | None:
        """Each span's noise against the whole output's spread, so that a quiet span does not look bad."""
        if self._longest < 2:
            return None
        starts = span_starts(math.ceil(self._longest / self._bin_steps), _TIME_SPANS)
        noise = np.add.reduceat(self._noise, starts) / np.add.reduceat(self._counts, starts)
        levels = tuple(decibels(share) for share in (noise / self.meter.signal).tolist())
        return TimeError(self.name, tuple((starts * self._bin_steps).tolist()), levels, self._longest)

    def _keep_excerpt(
        self, fp32: NDArray[Any], int8: NDArray[Any], real: NDArray[np.bool_], worst: tuple[int, int, int]
    ) -> None:
        sequence, step, entry = worst
        self._worst_sequence = self._sequences + sequence
        shown: tuple[int | slice, int | slice]
        if fp32.shape[1] > 1:
            start = _start_around(step, _EXCERPT_STEPS, length := int(np.count_nonzero(real[sequence])))
            shown = sequence, slice(start, min(start + _EXCERPT_STEPS, length))
            self.excerpt = Excerpt(self._worst_sequence, start, entry, fp32[shown].copy(), int8[shown].copy())
        else:
            start = _start_around(sequence, _EXCERPT_SEQUENCES, len(fp32))
            shown = slice(start, start + _EXCERPT_SEQUENCES), 0
            self.excerpt = Excerpt(
                None, self._sequences + start, entry, fp32[shown].copy(), int8[shown].copy()
            )


def _start_around(middle: int, size: int, total: int) -> int:
    return max(min(middle - size // 2, total - size), 0)
