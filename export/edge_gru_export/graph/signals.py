"""Builds the layers that go from samples to spectra and back."""

from __future__ import annotations

import math
from bisect import bisect_left

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import length_on, period_of
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.limits import check_limit
from edge_gru_kernels._native import lib

LEAST_FRAME = 16  # steps, from which a window on one feature is taken for a frame of a signal
_LEAST_HOP = 32  # with less, a wide window is taken for a convolution
_LARGEST_SLOW_SIZE = 1024


def radices(points: int) -> list[int]:
    """The passes of a complex transform, in the runtime's order. Empty where it has other factors."""
    found = [2] * ((points & -points).bit_length() % 2 == 0)
    points >>= len(found)
    for radix in (5, 3, 4):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    return found if points == 1 else []


def spectrum(frame: Node, size: int, name: str = "") -> tuple[Node, Node]:
    """The real and imaginary parts of numpy.fft.rfft(frame, size)."""
    frame = layers.columns(frame, 0, min(size, frame.width))
    if _is_fast(size, name):
        both: Node = g.Fourier((frame,), size, name=name)
    else:
        both = g.Filterbank((frame,), fourier_matrix(size)[:, : frame.width], name=name)
    real, imaginary = layers.split(both, 2)
    return real, imaginary


def inverse_spectrum(real: Node, imaginary: Node, size: int, name: str = "") -> Node:
    """numpy.fft.irfft of size // 2 + 1 bins."""
    both = layers.concat([real, imaginary])
    if _is_fast(size, name):
        return layers.affine(g.InverseFourier((both,)), 1 / size, name=name)
    mirrored = np.where(2 * np.arange(real.width) % size, 2, 1)
    return g.Filterbank((both,), fourier_matrix(size).T * np.tile(mirrored, 2) / size, name=name)


def overlap_add(frames: Node, hop: int, to_the_end: bool) -> Node:
    """The `hop` samples that each frame completes. `to_the_end` adds steps for the last frame's tail."""
    if frames.width <= hop:
        return lengthened(frames, hop)
    if to_the_end:
        frames = g.Window((frames,), after=(frames.width - 1) // hop)
    assert frames.clock
    tail = g.Delay((), frames.width - hop, frames.clock, group="overlap")
    total = layers.combine("add", frames, lengthened(tail, frames.width))
    tail.connect(layers.columns(total, hop, total.width))
    return layers.columns(total, 0, hop)


def delayed(x: Node, steps: int) -> Node:
    """As long as x, with zeros first. Frames of it, as for pre-emphasis, are read straight from the input."""
    return g.Window((x,), before=steps, after=-steps)


def is_framed(graph: Graph, node: Node) -> bool:
    """Whether it is an input of samples that only frames read."""
    users = graph.users[node]
    return (
        isinstance(node, g.Input)
        and not node.tokens
        and all(is_frame(user) for user in users)
        and len(users) > 0
        and all(output.node is not node for output in graph.outputs)
    )


def samples_a_frame(graph: Graph) -> int:
    """How many steps of the input pass for each of its frames; 1 where it has none."""
    return int(min((period_of(node.clock) for node in graph.nodes if is_frame(node)), default=1)) or 1


def takes_signal(graph: Graph) -> bool:
    """Whether its first input is samples that it cuts into frames."""
    first = graph.inputs[0]
    is_samples = first.node.width == 1 and not first.port.tokens
    return is_samples and samples_a_frame(graph) >= _LEAST_HOP


def frame_of(graph: Graph) -> tuple[int, int]:
    """The input steps between two of the slowest steps, and in the widest frame. Ones if it has no frames."""
    frames = [node.width for node in graph.nodes if is_frame(node) and period_of(node.clock) > 1]
    if not frames:
        return 1, 1
    return math.ceil(max(period_of(node.clock) for node in graph.nodes)), max(frames)


def fewest_samples(graph: Graph, needs_a_frame: bool = True) -> int:
    """Under which a signal is too short to be mirrored at its ends, or to fill a frame; 0 if it has none."""
    if not takes_signal(graph):
        return 0
    windows = [node for node in graph.nodes if isinstance(node, g.Window)]
    needs = [(node.clock, 1) for node in windows if needs_a_frame]
    needs += [
        (node.source.clock, max(node.before, node.after) + 1) for node in windows if node.padding == "reflect"
    ]

    def suffices(samples: int) -> bool:
        return all(length_on(clock, lambda _: samples) >= steps for clock, steps in needs)

    return bisect_left(range(lib.EGRU_MAX_STEPS), True, key=suffices)


def is_frame(node: Node) -> bool:
    return (
        isinstance(node, g.Window)
        and node.width == node.kernel >= LEAST_FRAME
        and (node.dilation, node.anchor) == (1, "start")
    )


def _is_fast(size: int, name: str) -> bool:
    layer = f"Layer '{name}'"
    check_limit(layer, size, lib.EGRU_MAX_FOURIER, "points in its FFT")
    if size % 2 == 0 and radices(size // 2):
        return True
    remedy = "Give it an even size with no prime factor above 5."
    check_limit(layer, size, _LARGEST_SLOW_SIZE, "points in an FFT that is odd or has a large factor", remedy)
    return False


def fourier_matrix(size: int) -> Array:
    turns = np.exp(-2j * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(size)) / size)
    return np.vstack([turns.real, turns.imag])


def lengthened(x: Node, width: int) -> Node:
    return x if x.width == width else layers.concat([x, layers.constant(np.zeros(width - x.width))])
