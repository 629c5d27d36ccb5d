"""Decides what an array of integers, or an audio file, means to a model of a signal."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph.nodes import Affine, Fourier, Graph
from edge_gru_export.graph.signals import is_frame
from edge_gru_export.measure.samples import Samples
from edge_gru_kernels.record import SampleForm

LOWEST_AUDIO_RATE = 8000
MOST_GAIN = 32  # past which two signals are in different units
_MOST_CHANNELS = 8
_LOUDEST = 4  # audio that was mixed or resampled may pass 1
_TAKES_ANY = "python_speech_features"  # it takes integers as they are, as a rule from scipy.io.wavfile


def sample_form(graph: Graph, rate: int | None, before: str, is_large: bool) -> SampleForm | None:
    """None where it takes no signal."""
    if not _could_hear(graph):
        return None
    if (rate or 0) >= LOWEST_AUDIO_RATE:
        return "floats" if is_large or _starts(before, _TAKES_ANY) else "pcm"
    is_framed = any(isinstance(node, Fourier) or (before and is_frame(node)) for node in graph.nodes)
    return "floats" if is_framed else None


def takes_large(graph: Graph, samples: Samples | None, before: str, likely: Iterable[ArrayLike] = ()) -> bool:
    """Whether its samples may lie far outside -1 to 1. `likely` are inputs that stand in for data.

    `graph` is not yet simplified, so a division of the source's own still shows.
    """
    if not _could_hear(graph):
        return False
    if samples is not None:
        return is_loud(samples)
    if _starts(before, "multiply"):  # which states the scale
        return False
    users = graph.users[graph.inputs[0].node]
    return (
        _starts(before, _TAKES_ANY)
        or any(isinstance(user, Affine) and abs(user.scale).max() < MOST_GAIN**-2 for user in users)
        or any(np.abs(np.asarray(x, float)).max(initial=0) > MOST_GAIN for x in likely)
    )


def _could_hear(graph: Graph) -> bool:
    port = graph.inputs[0].port
    return not port.tokens and port.is_sequence and port.width <= _MOST_CHANNELS


def _starts(before: str, step: str) -> bool:
    return before.lstrip().lower().startswith(step)


def is_loud(samples: Samples) -> bool:
    return bool(max(samples.inputs[0].max(), -float(samples.inputs[0].min())) > _LOUDEST)
