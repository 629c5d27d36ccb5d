"""Decides what an array of integers, or an audio file, means to a model of a signal."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import length_on
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.signals import frame_of, is_frame, takes_signal
from edge_gru_export.measure.samples import Samples
from edge_gru_export.source import Source
from edge_gru_kernels.record import SampleForm

LOWEST_AUDIO_RATE = 8000
MOST_GAIN = 32  # past which two signals are in different units
LARGER_SAMPLES = (
    "Audio is read from -1 to 1, and this model may take larger samples, such as 16-bit integers. "
    "Give an array of floats as in training. Or export with multiply(32768) first in --before, and "
    "with data from -1 to 1; multiply(1) says that training's audio was so too."
)
_FRAMES = 32
_PAST_LOUDEST = 0.08  # of the way to integers: 7 dB
_MOST_CHANNELS = 8
_LOUDEST = 4  # audio that was mixed or resampled may pass 1
_TAKES_ANY = "python_speech_features"  # it takes integers as they are, as a rule from scipy.io.wavfile


def sample_form(graph: Graph, rate: int | None, before: str, is_large: bool) -> SampleForm | None:
    """None where it takes no signal."""
    if not could_hear(graph):
        return None
    if (rate or 0) >= LOWEST_AUDIO_RATE:
        return "floats" if is_large or _starts(before, _TAKES_ANY) else "pcm"
    is_framed = any(isinstance(node, g.Fourier) or (before and is_frame(node)) for node in graph.nodes)
    return "floats" if is_framed else None


def takes_large(source: Source, before: str, reach: float) -> bool:
    """Whether its samples may lie far outside -1 to 1. `reach` is how far its likely inputs go.

    The source's graph is not yet simplified, so a division of its own still shows.
    """
    graph = source.graph
    if _starts(before, "multiply"):  # which states the scale
        return False
    users = graph.users[graph.inputs[0].node]
    return (
        source.reads_integers
        or _starts(before, _TAKES_ANY)
        or any(isinstance(user, g.Affine) and abs(user.scale).max() < MOST_GAIN**-2 for user in users)
        or reach > MOST_GAIN
        or _has_loud_means(graph)
    )


def _has_loud_means(graph: Graph) -> bool:
    """Whether it takes from its logarithms means that lie far above those of the loudest audio file."""
    centred = _centred_logarithms(graph)
    if not centred or len(graph.inputs) > 1 or not takes_signal(graph):
        return False
    front = Graph(graph.inputs, (replace(graph.outputs[0], node=centred),))
    steps = length_on(
        graph.inputs[0].node.clock, lambda given: given.required or _FRAMES * max(frame_of(graph))
    )
    noise = np.random.default_rng(0).standard_normal((1, int(steps), 1))
    loudest, integers = (evaluate(front, [noise * gain])[0].mean((0, 1)) for gain in (1, 2**15))
    rise = integers - loudest
    return bool(rise @ rise > 1 and -loudest @ rise > _PAST_LOUDEST * (rise @ rise))


def _centred_logarithms(graph: Graph) -> g.Node | None:
    """The first node to shift each by its own amount, as a scaler or a BatchNorm does."""
    logarithms = set[g.Node]()
    for node in graph.nodes:
        follows = logarithms & {*node.sources} and not isinstance(node, g.Weighted | g.Activation)
        if follows and isinstance(node, g.Affine) and np.ptp(node.shift):
            return node
        if follows or isinstance(node, g.Log):
            logarithms.add(node)
    return None


def could_hear(graph: Graph) -> bool:
    port = graph.inputs[0].port
    return not port.tokens and port.is_sequence and port.width <= _MOST_CHANNELS


def _starts(before: str, step: str) -> bool:
    return before.lstrip().lower().startswith(step)


def is_loud(samples: Samples) -> bool:
    return bool(max(samples.inputs[0].max(), -float(samples.inputs[0].min())) > _LOUDEST)
