"""Signal-to-noise ratio: 10 log10(variance / mean squared error), pooled over one output tensor.

40 dB is an RMS error of 1% of the output's spread. A model's figure is its worst output's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

DEFAULT_MIN_SNR = 40.0
SAMPLING_DB = 2  # how far under the floor other data than the export's may fall by chance
LIMIT_DB = 150.0  # beyond float32; it keeps an exact match, and an overflow, finite for JSON
CONSTANT_SPREAD = 1e-5  # of the mean: float32 could not hold a smaller spread to 40 dB
IDLE_SPREAD = 0.03  # of the range that a value could have: the least that a saturated or idle one counts for
_HIDDEN_SPREAD = 0.1  # of an output's spread: pooling would flatter a smaller feature by over 20 dB
_DEAD_SPREAD = 1e-9  # of 1, or of the largest feature if less: what weight decay leaves of an untrained one
FEWEST_ROWS = 8  # that a feature's spread can be told from


class SnrMeter:
    """Accumulates one output's error, chunk by chunk.

    Two kinds of output have no spread worth the name. A constant one is judged against its own size, or
    against 1 if it is zero. One that stays at an end of its `bounds` is judged against 3% of that range.
    """

    def __init__(self, bounds: Sequence[float] | None = None) -> None:
        self.bounds = bounds
        self.count = 0
        self.max_error = 0.0
        self._mean = self._deviation = self._error = 0.0

    def add(
        self, reference: NDArray[Any], actual: NDArray[Any], real: NDArray[np.bool_] | None = None
    ) -> None:
        """`real` masks the leading axes, such as (batch, time), and is false for padding."""
        if real is not None:
            reference, actual = reference[real], actual[real]
        if not reference.size:
            return
        reference = reference.astype(np.float64)
        error = np.abs(actual - reference)
        mean, total = float(reference.mean()), self.count + reference.size
        # Merging deviations, not raw squares, keeps a small spread on a large offset.
        gap = mean - self._mean
        self._deviation += (
            float(reference.var()) * reference.size + gap * gap * self.count * reference.size / total
        )
        self._mean += gap * reference.size / total
        self._error += float(np.square(error).sum())
        self.max_error = max(self.max_error, float(error.max()))
        self.count = total

    @property
    def signal(self) -> float:
        """The power that the error is compared with: as a rule, the variance."""
        variance = self._deviation / max(self.count, 1)
        if self.bounds is not None:
            least = IDLE_SPREAD * (self.bounds[1] - self.bounds[0])
            if min(abs(self._mean - bound) for bound in self.bounds) < least:
                return max(variance, least**2)
        power = self._mean * self._mean
        return variance if variance > CONSTANT_SPREAD**2 * power else power or 1.0

    @property
    def noise(self) -> float:
        """The mean squared error."""
        return self._error / max(self.count, 1)

    @property
    def db(self) -> float:
        return decibels(self.noise / self.signal)


class FeatureMeter:
    """Accumulates the error of each feature of one output, whose features may be in different units.

    Beside a pressure of 101,325 ± 30, a pooled SNR says nothing of a humidity of 0.5 ± 0.1. So each is judged
    against its own spread, or a constant one against its size. Where they have a `shared_unit`, as class
    scores do, only those that pooling would hide are. `idle` features, such as a ReLU that is nearly always
    off, have no spread worth the name.
    """

    def __init__(self, shared_unit: bool = False, idle: Sequence[int] = ()) -> None:
        self._shared_unit, self._idle = shared_unit, list(idle)
        self._count = 0
        self._mean = self._deviation = self._error = np.zeros(1)

    def add(self, reference: NDArray[Any], actual: NDArray[Any]) -> None:
        """Both are (rows, features)."""
        if not len(reference):
            return
        reference = reference.astype(np.float64)
        gap, share = reference.mean(0) - self._mean, len(reference) / (self._count + len(reference))
        self._deviation = self._deviation + reference.var(0) * len(reference) + gap**2 * self._count * share
        self._mean = self._mean + gap * share
        self._error = self._error + np.square(actual - reference).sum(0)
        self._count += len(reference)

    @property
    def signals(self) -> NDArray[np.float64]:
        """The power that each feature's error is compared with; infinite where it does not count."""
        if self._count < FEWEST_ROWS:
            return np.full(len(self._mean), np.inf)
        variances, powers = self._deviation / self._count, np.square(self._mean)
        signals = np.where(variances > CONSTANT_SPREAD**2 * powers, variances, powers)
        counts = signals > _DEAD_SPREAD**2 * min(signals.max(), 1)
        if self._shared_unit:
            counts &= signals < _HIDDEN_SPREAD**2 * (variances.mean() + self._mean.var())
        counts[self._idle] = False
        return np.where(counts, signals, np.inf)

    @property
    def worst(self) -> tuple[int, float] | None:
        """The feature with the lowest SNR, and that SNR, if any feature counts."""
        if not np.isfinite(signals := self.signals).any():
            return None
        shares = self._error / self._count / signals
        return int(shares.argmax()), decibels(shares.max())

    def note(self, output: str) -> str | None:
        """Only where pooling hides a feature."""
        pooled = (self._deviation / max(self._count, 1)).mean() + self._mean.var()
        if (worst := self.worst) is None or self.signals.min() >= _HIDDEN_SPREAD**2 * pooled:
            return None
        return (
            f"The features of '{output}' differ in size or offset, which flatters its SNR. Against its own "
            f"spread, the worst has {worst[1]:.1f} dB (feature {worst[0]}, from 0)."
        )


def decibels(noise_share: float) -> float:
    """The SNR at which noise has this share of the signal's power."""
    if not math.isfinite(noise_share):
        return -LIMIT_DB
    return max(-10 * math.log10(max(noise_share, 10 ** (-LIMIT_DB / 10))), -LIMIT_DB)


def noise_share(snr: float) -> float:
    return float(10 ** (-snr / 10))


def snr_db(
    reference: NDArray[Any],
    actual: NDArray[Any],
    real: NDArray[np.bool_] | None = None,
    bounds: Sequence[float] | None = None,
) -> float:
    meter = SnrMeter(bounds)
    meter.add(reference, actual, real)
    return meter.db
