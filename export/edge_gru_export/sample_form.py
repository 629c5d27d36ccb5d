"""Decides what an array of integers, or an audio file, means to a model of a signal."""

from __future__ import annotations

from edge_gru_export.graph.nodes import Fourier, Graph
from edge_gru_export.graph.signals import is_frame
from edge_gru_export.measure.samples import Samples
from edge_gru_kernels.record import AroundRecord, SampleForm

LOWEST_AUDIO_RATE = 8000
MOST_GAIN = 32  # past which an output is in another unit than its input
_MOST_CHANNELS = 8
_LOUDEST = 4  # audio that was mixed or resampled may pass 1


def sample_form(
    graph: Graph, samples: Samples | None, rate: int | None, around: AroundRecord
) -> SampleForm | None:
    """None where it takes no signal."""
    port, before = graph.inputs[0].port, around.get("before", "")
    if port.tokens or not port.is_sequence or port.width > _MOST_CHANNELS:
        return None
    is_audio = (rate or 0) >= LOWEST_AUDIO_RATE
    if not (
        is_audio or any(isinstance(node, Fourier) or (before and is_frame(node)) for node in graph.nodes)
    ):
        return None
    # That library takes integers as they are, and is as a rule given those of scipy.io.wavfile.
    takes_any = before.lstrip().lower().startswith("python_speech_features")
    if takes_any if samples is None else is_loud(samples):
        return "counts"
    return "pcm" if is_audio and not takes_any else "floats"


def is_loud(samples: Samples) -> bool:
    return bool(max(samples.inputs[0].max(), -float(samples.inputs[0].min())) > _LOUDEST)
