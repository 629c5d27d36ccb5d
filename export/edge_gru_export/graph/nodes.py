"""The nodes of the float graph that every reader lowers to.

A node is a vector of `width` numbers at each step of its `clock`. Build nodes with `layers` and `cells`,
which settle broadcasting, gate order and biases.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import (
    PER_SEQUENCE,
    Clock,
    InputClock,
    ResampledClock,
    is_sequence,
)
from edge_gru_kernels.errors import EdgeGruError

Array = NDArray[np.floating[Any]]
Columns = NDArray[np.intp]
ActivationKind = Literal[
    "relu", "sigmoid", "tanh", "exp", "elu", "gelu", "gelu_tanh", "mish", "silu", "softplus", "step"
]
CombineKind = Literal["add", "subtract", "multiply", "divide", "maximum", "minimum"]
ReduceKind = Literal["last", "first", "sum", "max", "count"]
Reset = Literal["after", "before", "none"]
Padding = Literal["zeros", "replicate", "reflect", "circular"]
Interpolation = Literal["nearest", "linear", "corners", "nearest_product", "nearest_quotient"]
Anchor = Literal["start", "end", "centre", "mirror"]
MAX_POWER = 16

SMALLEST_OFFSET = 2.0**-100  # a smaller one could leave a denormal, which only some CPUs flush to zero

_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    sources: tuple[Node, ...]
    name: str = field(default="", kw_only=True)  # the layer's name in the source model
    serial: int = field(default_factory=_serials.__next__, kw_only=True)  # orders states as they were built
    width: int = field(init=False)
    clock: Clock | None = field(init=False)  # None for a constant, which suits any clock

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", self._width())
        object.__setattr__(self, "clock", self._clock())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, width={self.width})"

    @property
    def source(self) -> Node:
        return self.sources[0]

    @property
    def label(self) -> str:
        return self.name or type(self).__name__

    def _width(self) -> int:
        return self.source.width

    def _clock(self) -> Clock | None:
        clocks = {source.clock for source in self.sources} - {None}
        self._require(len(clocks) <= 1, "combines sequences of different lengths")
        return next(iter(clocks), None)

    def _require(self, holds: bool, problem: str) -> None:
        if not holds:
            raise EdgeGruError(f"Layer '{self.label}' {problem}. Check the order of the model's layers.")


@dataclass(frozen=True, eq=False, repr=False)
class Input(Node):
    """(x - offset) * 2**shift of the caller's floats, or ids in a vocabulary of size `tokens`."""

    columns: int
    time: Clock = field(default_factory=InputClock)
    tokens: int = 0
    offset: NDArray[np.float32] | None = None
    shift: NDArray[np.int64] | None = None
    exact: bool = False  # the model compares it with a value, so nothing may shift or scale it first
    keeps_tiny: bool = False  # and that value may be 0, so the smallest normal float32 must not round to it

    def conditioning(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The offset and the shift, with the zeros written out."""
        return (
            np.zeros(self.width, np.float32) if self.offset is None else self.offset,
            np.zeros(self.width, np.int64) if self.shift is None else self.shift,
        )

    def _width(self) -> int:
        return self.columns

    def _clock(self) -> Clock:
        return self.time


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Node):
    value: Array

    def _width(self) -> int:
        return len(self.value)


@dataclass(frozen=True, eq=False, repr=False)
class Embedding(Node):
    table: Array

    def _width(self) -> int:
        self._require(
            isinstance(self.source, Input) and self.source.tokens > 0, "needs token ids as its input"
        )
        return int(self.table.shape[1])


@dataclass(frozen=True, eq=False, repr=False)
class Product(Node):
    """A node that multiplies by weights. Given a `basis`, each row of them is a mix of its few rows, and the
    runtime multiplies by the basis and then by the mixes."""

    basis: Array | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False, repr=False)
class Dense(Product):
    """weight @ x + bias. `gates` names equal runs of rows; each is a tensor with a scale of its own."""

    weight: Array
    bias: Array
    gates: tuple[str, ...] = ()

    def _width(self) -> int:
        rows, columns = self.weight.shape
        self._require(columns == self.source.width, f"takes {columns} features but gets {self.source.width}")
        self._require(self.bias.shape == (rows,), f"has {rows} rows but a bias of shape {self.bias.shape}")
        return int(rows)


@dataclass(frozen=True, eq=False, repr=False)
class BandDense(Product):
    """weight @ window + bias for each of `bands` windows, which start `stride` apart in the source.

    It is a Linear for each band, or a convolution along them. Each band's results lie together.
    """

    weight: Array
    bias: Array
    bands: int
    stride: int
    gates: tuple[str, ...] = ()

    @property
    def windows(self) -> Columns:
        return np.add.outer(np.arange(self.bands) * self.stride, np.arange(self.weight.shape[1]))

    def _width(self) -> int:
        return self.bands * len(self.weight)


@dataclass(frozen=True, eq=False, repr=False)
class Depthwise(Node):
    """For each window, as in BandDense, and each channel: the sum over its taps of weight * x.

    `weight` is (taps, channels), and so is a window.
    """

    weight: Array
    bands: int
    stride: int

    @property
    def windows(self) -> Columns:
        inside = np.arange(self.weight.size).reshape(self.weight.shape)
        return np.add.outer(np.arange(self.bands) * self.stride, inside)

    def _width(self) -> int:
        return self.bands * int(self.weight.shape[1])


@dataclass(frozen=True, eq=False, repr=False)
class MatMul(Node):
    """Each matrix of the first source, (rows, depth), times its own of the second, (depth, columns)."""

    rows: int
    depth: int
    columns: int

    def _width(self) -> int:
        return self.source.width // self.depth * self.columns

    def operands(self, left: Array, right: Array) -> tuple[Array, Array]:
        """The sources' values, with their last axis as a stack of matrices."""
        count = self.width // (self.rows * self.columns)
        return (
            left.reshape(*left.shape[:-1], count, self.rows, self.depth),
            right.reshape(*right.shape[:-1], count, self.depth, self.columns),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Gru(Product):
    """The recurrent half of a GRU with sigmoid gates and a tanh candidate: h = z*h + (1 - z)*n.

    The first source is a Dense or Embedding of its own that gives the input's share of r, z and n (z and n
    where `reset` is "none"), with every bias but the candidate's recurrent one. A second source is the start
    state: a constant, or a value per sequence.
    """

    gate_weight: Array
    candidate_weight: Array
    candidate_bias: Array
    reset: Reset = "after"
    reverse: bool = False
    clamp: tuple[float, float] | None = None  # bounds on z

    def _width(self) -> int:
        return len(self.candidate_weight)

    def _clock(self) -> Clock | None:
        return self.source.clock


@dataclass(frozen=True, eq=False, repr=False)
class GruStep(Product):
    """One step of a GRU, for each band, from its projection and its old state. Otherwise as `Gru`.

    With a third source the candidate is a ReLU, and that source is the input's share of it.
    """

    gate_weight: Array
    candidate_weight: Array
    candidate_bias: Array
    reset: Reset = "after"
    clamp: tuple[float, float] | None = None

    @property
    def has_relu(self) -> bool:
        return len(self.sources) > 2

    def _width(self) -> int:
        return self.sources[1].width


@dataclass(frozen=True, eq=False, repr=False)
class LstmGates(Product):
    """An LSTM's pre-activations i, f, g and o for each band: its projection plus weight @ the old h.

    With the LstmMemory and LstmOutput that read it, it runs as one operation.
    """

    weight: Array


@dataclass(frozen=True, eq=False, repr=False)
class LstmMemory(Node):
    """The new c, from the gates and the old c."""

    def _width(self) -> int:
        return self.sources[1].width


@dataclass(frozen=True, eq=False, repr=False)
class LstmOutput(Node):
    """The new h, from the gates and the new c."""

    def _width(self) -> int:
        return self.sources[1].width


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Node):
    """A GRU or an LSTM that runs across the bands of one step, from zero. The source is its projection.

    `weight` holds every gate's recurrent rows. Only a GRU has a `candidate_bias`.
    """

    weight: Array
    candidate_bias: Array | None = None
    reset: Reset = "after"
    clamp: tuple[float, float] | None = None

    def _width(self) -> int:
        return self.source.width // len(self.weight) * int(self.weight.shape[1])


@dataclass(frozen=True, eq=False, repr=False)
class Delay(Node):
    """What `feed` was `steps` steps ago. Create it, use it, then `connect` it: that is how loops are made.

    A source, if any, is the start state. Delays of one `group` and size stack into one array of the model's
    state, as PyTorch stacks layers and directions. So do GRUs of one width, which are stored in another form.
    """

    columns: int
    time: Clock
    steps: int = 1
    reverse: bool = False
    group: str = "h"
    _feed: list[Node] = field(default_factory=list, init=False)

    @property
    def feed(self) -> Node:
        return self._feed[0]

    def connect(self, feed: Node) -> None:
        self._require((feed.width, feed.clock) == (self.width, self.clock), "changes the shape of its state")
        self._feed.append(feed)

    def _width(self) -> int:
        return self.columns

    def _clock(self) -> Clock:
        return self.time


@dataclass(frozen=True, eq=False, repr=False)
class Activation(Node):
    kind: ActivationKind


@dataclass(frozen=True, eq=False, repr=False)
class Rectify(Node):
    """x where it is positive, and otherwise x * slopes."""

    slopes: Array


@dataclass(frozen=True, eq=False, repr=False)
class Log(Node):
    """The natural logarithm. `at_zero` stands for that of zero, of less, and of what rounds to zero."""

    at_zero: float = -149 * math.log(2)  # that of the least float32


@dataclass(frozen=True, eq=False, repr=False)
class Power(Node):
    """x ** exponent, and zero where x is not positive."""

    exponent: float


@dataclass(frozen=True, eq=False, repr=False)
class Sine(Node):
    """sin(x + phase)"""

    phase: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Hypot(Node):
    """The 2-norm or the 4-norm of two sources, feature by feature. It stores no square."""

    order: int = 2


@dataclass(frozen=True, eq=False, repr=False)
class Affine(Node):
    """x * scale + shift, feature by feature."""

    scale: Array
    shift: Array


@dataclass(frozen=True, eq=False, repr=False)
class Combine(Node):
    """Two sources, feature by feature. One of width 1 is spread over the other."""

    kind: CombineKind

    def _width(self) -> int:
        narrow, wide = sorted(source.width for source in self.sources)
        self._require(narrow in (1, wide), f"combines {narrow} features with {wide}")
        return wide


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Node):
    def _width(self) -> int:
        return sum(source.width for source in self.sources)


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Node):
    """The features that `picks` names, of the sources side by side."""

    picks: Columns

    def _width(self) -> int:
        return len(self.picks)


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Node):
    start: int
    stop: int

    def _width(self) -> int:
        self._require(0 <= self.start < self.stop <= self.source.width, "takes features that do not exist")
        return self.stop - self.start


@dataclass(frozen=True, eq=False, repr=False)
class Normalize(Node):
    """LayerNorm without its weights; RMSNorm where `centre` is false."""

    epsilon: float
    centre: bool = True
    bands: int = 1  # equal parts, each normalised alone


@dataclass(frozen=True, eq=False, repr=False)
class Softmax(Node):
    log: bool = False
    bands: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """One vector from a sequence's real steps; zero for an empty one. "count" is the length, at least 1."""

    kind: ReduceKind

    def _width(self) -> int:
        return 1 if self.kind == "count" else self.source.width

    def _clock(self) -> Clock:
        self._require(is_sequence(self.source.clock), "needs a sequence but gets one vector")
        return PER_SEQUENCE


@dataclass(frozen=True, eq=False, repr=False)
class Repeat(Node):
    """A value per sequence, at every step of a clock."""

    time: Clock

    def _clock(self) -> Clock:
        return self.time


@dataclass(frozen=True, eq=False, repr=False)
class Window(Node):
    """`kernel` steps of the source side by side, earliest first: what a convolution or a pool sees.

    Step t starts at source step t*stride - before. Negative padding crops, and `limit` keeps that many
    steps at most. Other anchors move the windows within each sequence: "end" makes the last one end on the
    last step, "centre" splits the overhang evenly (the odd step after), "mirror" reads time backwards.
    """

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    padding: Padding = "zeros"
    anchor: Anchor = "start"
    limit: int = 0
    lag: int = 0  # each step that is not padding is read so many earlier, with zeros before the first
    late: int = 0  # that of its clock, where it is later than its source

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def is_plain(self) -> bool:
        """Whether padding and stride alone place the windows."""
        return self.anchor == "start" and not (self.limit or self.lag or self.late)

    @property
    def may_read_zeros(self) -> bool:
        return self.lag > 0 or (self.padding == "zeros" and max(self.before, self.after) > 0)

    @property
    def only_pads(self) -> bool:
        """Whether it does no more than lengthen or shorten the sequence."""
        return self.is_plain and self.kernel == self.stride == 1

    @property
    def only_crops(self) -> bool:
        return self.only_pads and max(self.before, self.after) <= 0

    def _width(self) -> int:
        return self.kernel * self.source.width

    def _clock(self) -> Clock:
        parent = self.source.clock
        self._require(is_sequence(parent), "needs a sequence but gets one vector")
        assert parent is not None
        grow = self.before + self.after - self.span + self.stride
        # Padding and then convolving, or convolving and then cropping, is one change of length.
        late = self.late
        match parent:
            case ResampledClock(parent=earlier, grow=grown, stride=1, limit=0, late=waited) if (
                grown >= 0 or grow < self.stride
            ):
                parent, grow, late = earlier, grow + grown, (late or waited) * (self.stride == 1)
        if (grow, self.stride, self.limit, late) == (0, 1, 0, 0):
            return parent
        return ResampledClock(parent, grow, self.stride, self.limit, late)


@dataclass(frozen=True, eq=False, repr=False)
class Unpack(Node):
    """Each step of the source as `hop` steps, less the first `before`, for as long as `time` lasts.

    Zeros follow where the source ends sooner.
    """

    hop: int
    before: int
    time: Clock

    def _width(self) -> int:
        return self.source.width // self.hop

    def _clock(self) -> Clock:
        return self.time


@dataclass(frozen=True, eq=False, repr=False)
class Interpolate(Node):
    """The source, stretched to the length of `time`. "corners" is linear, with the end steps aligned.

    "nearest" places steps exactly. In float32, a product places them as PyTorch does, and a quotient as ONNX
    Runtime does.
    """

    kind: Interpolation
    time: Clock

    def _clock(self) -> Clock:
        return self.time


@dataclass(frozen=True, eq=False, repr=False)
class Fourier(Node):
    """The real FFT of a step, with zeros after it up to `size`: the bins' real parts, then the imaginary."""

    size: int

    def _width(self) -> int:
        return self.size + 2


@dataclass(frozen=True, eq=False, repr=False)
class InverseFourier(Node):
    """Undoes `Fourier`, but for a factor of its size."""

    def _width(self) -> int:
        return self.source.width - 2


@dataclass(frozen=True, eq=False, repr=False)
class Filterbank(Node):
    """weight @ x in 30 bits, for fixed weights that are mostly zero; or the 2-norm of each row's products."""

    weight: Array
    is_norm: bool = False

    def _width(self) -> int:
        rows, columns = self.weight.shape
        self._require(columns == self.source.width, f"takes {columns} features but gets {self.source.width}")
        return int(rows)


Weighted = Dense | BandDense | Embedding | Gru | GruStep | LstmGates | Sweep
FusedCell = Gru | GruStep | LstmGates | Sweep
Retiming = Window | Unpack | Interpolate
Rearranging = Concat | Gather | Slice
# A function of its sources at one step, which may as well be taken at fewer steps.
Stepwise = (
    Activation
    | Affine
    | BandDense
    | Combine
    | Dense
    | Depthwise
    | Filterbank
    | Fourier
    | Hypot
    | InverseFourier
    | Log
    | MatMul
    | Normalize
    | Power
    | Rearranging
    | Rectify
    | Sine
    | Softmax
)


def needs(node: Node) -> tuple[Node, ...]:
    return (*node.sources, node.feed) if isinstance(node, Delay) else node.sources


def start_state(node: Gru | Delay) -> Node | None:
    return next(iter(node.sources[1:] if isinstance(node, Gru) else node.sources), None)


def is_seeded(node: Gru | Delay) -> bool:
    """Whether the model computes this state's start itself, as an encoder does for a decoder."""
    return not isinstance(start_state(node), Constant | None)
