"""A signal on its way through the steps: cut into frames, transformed, and put together again."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph import layers, signals
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import ExpandedClock, is_sequence
from edge_gru_export.graph.gathers import on_clock, take
from edge_gru_export.graph.nodes import Array, Input, Node, Padding
from edge_gru_kernels.errors import EdgeGruError

_LEAST_COVER = 1e-8  # of the most that the squared windows add up to


@dataclass(frozen=True)
class Framing:
    size: int
    hop: int
    before: int = 0
    after: int = 0
    padding: Padding = "zeros"

    @property
    def is_causal(self) -> bool:
        """Whether the first sample is in as many frames as any other."""
        return self.before == self.size - self.hop and self.padding == "zeros"


@dataclass(frozen=True, eq=False)
class Signal:
    """A step's result, and what later steps must know of how it was made."""

    x: Node
    start: Input
    is_rebuilt: bool = False  # --after makes samples again, so frames go on until the last one is whole
    is_complex: bool = False  # real and imaginary parts are in pairs
    shape: tuple[int, ...] = ()  # of a step of the source's output, while `x` is still arranged so
    parts: str = "auto"  # how the source arranges complex numbers, where its shapes do not tell
    framing: Framing | None = None
    window: Array | None = None
    fft: int = 0
    spectrum: Node | None = None
    rate: float = 0  # in Hz, where a step states it

    def real(self, x: Node) -> Signal:
        return replace(self, x=x, is_complex=False, shape=self.shape if x.width == self.x.width else ())

    def complex(self, real: Node, imaginary: Node) -> Signal:
        both = layers.concat([real, imaginary])
        return replace(self, x=take(both, np.arange(both.width).reshape(2, -1).T), is_complex=True, shape=())


def complex_parts(pairs: Node) -> tuple[Node, Node]:
    return take(pairs, np.arange(0, pairs.width, 2)), take(pairs, np.arange(1, pairs.width, 2))


def in_halves(shape: tuple[int, ...], parts: str, step: str) -> bool:
    """Whether a source that has this shape keeps all real parts before all imaginary ones."""
    sizes = [size for size in shape if size != 1]
    if len(sizes) == 2 and sizes.count(2) == 1:
        return sizes[0] == 2
    if 2 in sizes[1:-1] and 2 not in (sizes[0], sizes[-1]):
        raise EdgeGruError(f"The shape {shape} has its axis of 2 between others. Put {step} in the model.")
    if parts == "auto":
        raise EdgeGruError(
            f"The shape {shape} does not tell where real and imaginary parts are. Give {step}(parts=pairs) "
            f"if they alternate, or {step}(parts=halves) if the real ones come first."
        )
    return parts == "halves"


def as_complex(signal: Signal, parts: str, step: str) -> tuple[Node, Node]:
    """The parts of a spectrum that a step or the source has made."""
    x = signal.x
    if not signal.is_complex and (x.width % 2 or (signal.fft and x.width != signal.fft // 2 * 2 + 2)):
        raise EdgeGruError(
            f"'{step}' takes a real and an imaginary part for each bin, and gets {x.width} numbers. "
            "If they are gains for the spectrum, put mask before it."
        )
    parts = signal.parts if parts == "auto" else parts
    if signal.is_complex or not in_halves(signal.shape or (x.width,), parts, step):
        return complex_parts(x)
    real, imaginary = layers.split(x, 2)
    return real, imaginary


def as_bins(signal: Signal, parts: str, step: str) -> Signal:
    """As complex numbers, where the user or the spectrum of --before shows that the source gives those."""
    if signal.is_complex or parts == "none":
        return signal
    has_axis = 2 in signal.shape and signal.x.width > 2
    fits = signal.shape and signal.fft and signal.x.width == signal.fft // 2 * 2 + 2
    # Picking features suits two real masks as well.
    if parts != "auto" or (fits and step != "features" and (has_axis or signal.parts != "auto")):
        return signal.complex(*as_complex(replace(signal, fft=0), parts, step))
    if has_axis or fits:
        raise EdgeGruError(
            f"An output of {signal.shape} may hold complex numbers. Give {step}(parts=pairs) if real and "
            f"imaginary parts alternate, parts=halves if the real ones come first, or else parts=none."
        )
    return signal


def framed(signal: Signal, framing: Framing, name: str) -> Signal:
    x = signal.x
    if x.width != 1 or not is_sequence(x.clock):
        raise EdgeGruError(f"'{name}' cuts single samples into frames. Put it first in --before.")
    after = framing.size - 1 if signal.is_rebuilt and framing.is_causal else framing.after
    frames = g.Window(
        (x,),
        framing.size,
        framing.hop,
        before=framing.before,
        after=after,
        padding=framing.padding,
        name=name,
    )
    return replace(signal.real(frames), framing=framing)


def emphasised(signal: Signal, coefficient: float, name: str) -> Signal:
    if signal.framing or not is_sequence(signal.x.clock):
        raise EdgeGruError(f"'{name}' works on samples. Put it before the frames.")
    earlier = layers.affine(signals.delayed(signal.x, 1), coefficient)
    return signal.real(layers.combine("subtract", signal.x, earlier, name)) if coefficient else signal


def windowed(signal: Signal, window: Array) -> Signal:
    x = signal.x if (window == 1).all() else layers.affine(signal.x, window)
    return replace(signal.real(x), window=window)


def transformed(signal: Signal, size: int, name: str) -> Signal:
    result = signal.complex(*signals.spectrum(signal.x, size, name))
    return replace(result, fft=size, spectrum=result.x)


def magnitude(signal: Signal, exponent: float, name: str) -> Signal:
    size = g.Hypot(complex_parts(signal.x)) if signal.is_complex else layers.activation(signal.x, "abs")
    return signal.real(raised(size, exponent, name))


def raised(x: Node, exponent: float, name: str) -> Node:
    if exponent == 2:
        return layers.combine("multiply", x, x, name)
    return x if exponent == 1 else g.Power((x,), exponent, name=name)


def masked(signal: Signal, real: Node, imaginary: Node | None, name: str) -> Signal:
    """The spectrum from --before, times these gains."""
    if signal.spectrum is None:
        raise EdgeGruError(f"'{name}' multiplies the spectrum of the input. Put stft or rfft in --before.")
    a, b = complex_parts(signal.spectrum)
    if (real.width, real.clock) != (a.width, a.clock):
        raise EdgeGruError(
            f"'{name}' needs a gain for each of the {a.width} bins of each frame, and gets {real.width} "
            f"{'a frame' if real.clock == a.clock else 'at another rate'}. A mask with real and imaginary "
            "parts is a complex_mask."
        )
    products = [layers.combine("multiply", part, real) for part in (a, b)]
    if imaginary:
        products[0] = layers.combine("subtract", products[0], layers.combine("multiply", b, imaginary))
        products[1] = layers.combine("add", products[1], layers.combine("multiply", a, imaginary))
    return signal.complex(*products)


def inverted(signal: Signal, parts: str, name: str) -> Signal:
    real, imaginary = as_complex(signal, parts, name)
    size = signal.fft or 2 * real.width - 2
    if size < 2:
        raise EdgeGruError(f"'{name}' needs two bins at least. Check what the source gives.")
    frames = signals.inverse_spectrum(real, imaginary, size, name)
    return signal.real(layers.columns(frames, 0, min(signal.framing.size if signal.framing else size, size)))


def overlapped(signal: Signal, hop: int, name: str, window: Array | None = None) -> Signal:
    """Samples again, aligned with any that were framed. With a `window`, it undoes that one."""
    x, framing = signal.x, signal.framing
    if signal.is_complex or not is_sequence(x.clock):
        raise EdgeGruError(f"'{name}' adds up frames of samples. For a spectrum, give istft.")
    hop = hop or (framing.hop if framing else 0)
    if not 0 < hop <= x.width:
        raise EdgeGruError(f"'{name}' needs a hop from 1 to its frames' {x.width}. Give {name}(hop=...).")
    if framing and (hop != framing.hop or x.width not in (framing.size, *[hop] * framing.is_causal)):
        raise EdgeGruError(
            f"'{name}' gets {x.width} samples for every {hop}, which do not line up with the frames of "
            f"{framing.size} every {framing.hop} from --before. Give the settings that training used."
        )
    is_steady = framing is None or framing.is_causal
    if window is not None:
        cover = np.pad(window**2, (0, -len(window) % hop)).reshape(-1, hop).sum(0)
        if cover.min() <= _LEAST_COVER * cover.max():
            raise EdgeGruError(f"'{name}' cannot undo windows that leave gaps. Give a shorter hop.")
        x = layers.affine(x, window / np.resize(cover, len(window)))
    hops = signals.overlap_add(x, hop, not is_steady)
    if window is not None and not is_steady:  # fewer frames cover the ends
        shares = on_clock(layers.constant(window**2 / np.resize(cover, len(window))), x.clock)
        covered = layers.clip(signals.overlap_add(shares, hop, True), _LEAST_COVER, None)
        hops = layers.combine("divide", hops, covered)
    assert hops.clock
    if framing is None:
        return signal.real(g.Unpack((hops,), hop, 0, ExpandedClock(hops.clock, hop), name=name))
    before = framing.before - (framing.size - x.width)
    return replace(signal.real(g.Unpack((hops,), hop, before, signal.start.time, name=name)), framing=None)
