"""Audio in a comparison: a stretch to listen to, and long recordings in parts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.measure.samples import Samples, real_lengths
from edge_gru_export.sample_form import LOWEST_AUDIO_RATE

_SECONDS, _MOST_SAMPLES = 8, 1 << 19
_MOST_CHANNELS = 2
LONGEST_PART = 1 << 21  # samples, whose frames FP32 holds all at once


@dataclass(frozen=True, eq=False)
class Sound:
    """The stretch around an audio output's largest error. Each track is (samples, channels)."""

    rate: int
    sequence: int
    start: int
    error: float
    tracks: dict[str, NDArray[np.float32]]


def sound_in(
    part: Samples, first: int, fp32: NDArray[Any], int8: NDArray[Any], rate: int | None
) -> Sound | None:
    """None unless the output is audio. `first` is the number of the part's first sequence."""
    x, (_, steps, channels) = part.inputs[0], int8.shape
    if not rate or rate < LOWEST_AUDIO_RATE or channels > _MOST_CHANNELS or 2 * steps <= x.shape[1]:
        return None
    lengths = real_lengths(part) * steps // x.shape[1]
    errors = np.where(np.arange(steps) < lengths[:, None], np.abs(fp32 - int8).max(2), -1)
    sequence, step = map(int, np.unravel_index(errors.argmax(), errors.shape))
    if not (count := int(min(_SECONDS * rate, _MOST_SAMPLES, lengths[sequence]))):
        return None
    start = int(np.clip(step - count // 2, 0, lengths[sequence] - count))
    given = {"Input": x[..., :channels]} if steps <= x.shape[1] else {}
    tracks = {
        name: np.array(rows[sequence, start : start + count], np.float32)
        for name, rows in {**given, "FP32": fp32, "INT8": int8}.items()
    }
    return Sound(rate, first + sequence, start, float(errors[sequence, step]), tracks)


def in_parts(samples: Samples) -> Samples:
    """Each sequence as several of about one length."""
    x, lengths = samples.inputs[0], real_lengths(samples)
    parts = [
        part
        for rows, length in zip(x, lengths, strict=True)
        for part in np.array_split(rows[:length], max(-(-length // LONGEST_PART), 1))
    ]
    counts = np.array([len(part) for part in parts])
    padded = np.zeros((len(parts), counts.max(), x.shape[2]), x.dtype)
    for target, part in zip(padded, parts, strict=True):
        target[: len(part)] = part
    return Samples((padded,), counts)
