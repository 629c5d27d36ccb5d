"""Decides what an array of integers means to a model of a signal."""

from __future__ import annotations

from typing import Literal

from edge_gru_export.graph.nodes import Fourier, Graph
from edge_gru_export.graph.signals import is_frame
from edge_gru_export.measure.samples import Samples
from edge_gru_kernels.record import AroundRecord

LOWEST_AUDIO_RATE = 8000
_MOST_CHANNELS = 8
_LOUDEST = 4  # audio that was mixed or resampled may pass 1


def sample_form(
    graph: Graph, samples: Samples | None, rate: int | None, around: AroundRecord
) -> Literal["floats", "pcm"] | None:
    """ "pcm" for audio from -1 to 1, "floats" for any other signal, and None where it takes no signal."""
    port, before = graph.inputs[0].port, around.get("before", "")
    if port.tokens or not port.is_sequence or port.width > _MOST_CHANNELS:
        return None
    if (rate or 0) < LOWEST_AUDIO_RATE:
        is_framed = any(isinstance(node, Fourier) or (before and is_frame(node)) for node in graph.nodes)
        return "floats" if is_framed else None
    if before.lstrip().lower().startswith("python_speech_features"):  # which takes integers as they are
        return "floats"
    is_unit = samples is None or max(samples.inputs[0].max(), -float(samples.inputs[0].min())) <= _LOUDEST
    return "pcm" if is_unit else "floats"
