"""A tensor of the source framework, as a graph node and the meaning of each axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_gru_export.graph import layers
from edge_gru_export.graph.cells import Function
from edge_gru_export.graph.clocks import (
    Clock,
    FixedClock,
    InputClock,
    is_sequence,
    length_on,
    root_of,
)
from edge_gru_export.graph.gathers import resolve, take
from edge_gru_export.graph.graph import Terminal
from edge_gru_export.graph.nodes import Columns, Node, Rearranging, Reduce, Window
from edge_gru_export.tracing.ancestry import constant_value
from edge_gru_export.tracing.refusals import MIXES_BATCH, Budget, LengthRequired, Unsupported
from edge_gru_kernels.ports import BATCH, TIME, Axes

MERGED = "*"  # joins the names of axes that a reshape has merged, as in "batch*time" or "batch*33"


@dataclass(frozen=True, eq=False)
class Run:
    """The sizes at which a model is followed. Choose ones above 1 that it uses for nothing else.

    A model that only takes one sequence is followed with `batch` 1, and its tensors have no BATCH axis.
    """

    batch: int
    input_steps: Mapping[Clock, int]
    lengths: NDArray[np.int64] | None = None  # on the first clock: all different, the first of them full
    budget: Budget = field(default_factory=Budget)
    clocks: dict[Clock, None] = field(default_factory=dict)  # of the sequences so far, in order

    def steps(self, clock: Clock | None) -> int:
        return int(length_on(clock, self.input_steps.__getitem__))

    def clock_of(self, steps: int) -> Clock:
        """The clock that an axis of this size is taken to follow."""
        return next((clock for clock, size in self.input_steps.items() if size == steps), FixedClock(steps))

    def tensor(self, node: Node, axes: Sequence[str | int]) -> Symbolic:
        """The node's features, in order, laid over the feature axes."""
        if self.batch == 1:
            axes = [1 if axis == BATCH else axis for axis in axes]
        return Symbolic(node, tuple(axes), np.arange(node.width).reshape(feature_shape(axes)), self)


@dataclass(frozen=True, eq=False)
class Symbolic:
    """`columns` tells which of the node's features each element is; batch and time count as size 1 in it.

    So rearranging features makes no nodes until something is computed from them.
    """

    node: Node
    axes: Axes
    columns: Columns
    run: Run

    def __post_init__(self) -> None:
        names = [name for axis in self.axes for name in factors(axis)]
        if names.count(BATCH) > 1:
            raise Unsupported(MIXES_BATCH)
        if names.count(TIME) > 1:
            raise Unsupported("relates every step to every other step")
        if self.node.clock and is_sequence(self.node.clock):
            self.run.clocks.setdefault(self.node.clock)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def steps(self) -> int:
        return self.run.steps(self.node.clock)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.size(axis) for axis in self.axes)

    def size(self, axis: str | int) -> int:
        if isinstance(axis, int):
            return axis
        sizes = {BATCH: self.run.batch, TIME: self.steps}
        return math.prod(part if isinstance(part, int) else sizes[part] for part in factors(axis))

    def vector(self) -> Node:
        """The features of one step, flattened in the order of the axes."""
        return take(self.node, self.columns)

    def holding(self, node: Node) -> Symbolic:
        """A tensor with these axes, whose `vector()` is the node."""
        return self.run.tensor(node, self.axes)

    def rearranged(self, columns: Columns, axes: Sequence[str | int] | None = None) -> Symbolic:
        """Other features of the same node. The sizes of the feature axes are taken from `columns`."""
        named = zip(self.axes if axes is None else axes, columns.shape, strict=True)
        sized = tuple(axis if isinstance(axis, str) else size for axis, size in named)
        return replace(self, axes=sized, columns=columns)

    def terminal(self, name: str, batch_position: int = 0) -> Terminal:
        """The tensor as an output. Merged axes come apart, since the caller chooses their sizes.

        With no BATCH axis, the axis of size 1 nearest to `batch_position` becomes it, or a new one does.
        """
        axes = [name for axis in self.axes for name in factors(axis) or [axis]]
        if BATCH not in axes:
            if units := [place for place, axis in enumerate(axes) if axis == 1]:
                axes[min(units, key=lambda place: abs(place - batch_position))] = BATCH
            else:
                axes.insert(0, BATCH)
        return Terminal(name, self.vector(), tuple(axes))

    def permute(self, order: Sequence[int] | None = None) -> Symbolic:
        """Reverses the axes by default."""
        order = range(self.ndim)[::-1] if order is None else order
        return self.rearranged(self.columns.transpose(order), [self.axes[place] for place in order])

    def transpose(self, first: int, second: int) -> Symbolic:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def move(self, source: int, destination: int) -> Symbolic:
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.permute(order)

    def unsqueeze(self, axis: int) -> Symbolic:
        axis %= self.ndim + 1
        return self.rearranged(np.expand_dims(self.columns, axis), (*self.axes[:axis], 1, *self.axes[axis:]))

    def squeeze(self, axes: int | Sequence[int] | None = None) -> Symbolic:
        """Drops those of the axes that have size 1."""
        chosen = range(self.ndim) if axes is None else [axis % self.ndim for axis in integers(axes)]
        return self.reshape([n for place, n in enumerate(self.shape) if n != 1 or place not in chosen])

    def reshape(self, shape: Sequence[int]) -> Symbolic:
        """One size may be -1. Merging time with features ties the model to one length."""
        total = math.prod(self.shape)
        sizes = [total // -math.prod(shape) if size == -1 else int(size) for size in shape]
        if math.prod(sizes) != total:
            raise Unsupported(f"reshapes {self.shape} to {tuple(shape)}")
        if (axes := self._regrouped(sizes)) is not None:
            return replace(self, axes=axes, columns=self.columns.reshape(feature_shape(axes)))
        unrolled = self._unrolled()
        if unrolled is None or unrolled._regrouped(sizes) is None:
            raise Unsupported(f"{MIXES_BATCH} with their features, by reshaping {self.axes}")
        return self.time_as_features().reshape(sizes)

    def require_one_length(self) -> None:
        clock = root_of(self.node.clock)
        if isinstance(clock, InputClock) and not clock.required:
            raise LengthRequired("The model treats steps as features. Give an example of the right length.")

    def time_as_features(self) -> Symbolic:
        """All steps side by side, which only holds at one length."""
        self.require_one_length()
        unrolled = self._unrolled()
        assert unrolled is not None
        return unrolled

    def _unrolled(self) -> Symbolic | None:
        if not is_sequence(self.node.clock):
            return None
        x = self.run.tensor(self.vector(), [name for axis in self.axes for name in factors(axis) or [axis]])
        axes = tuple(x.steps if axis == TIME else axis for axis in x.axes)
        offsets = np.arange(x.steps).reshape([-1 if axis == TIME else 1 for axis in x.axes]) * x.node.width
        return Symbolic(Reduce((Window((x.node,), x.steps),), "first"), axes, x.columns + offsets, x.run)

    def _regrouped(self, sizes: Sequence[int]) -> Axes | None:
        """The axes after a reshape, if batch and time each stay whole, and no sequence becomes features."""
        named: dict[int, str] = {}  # by the number of elements that one pass over the earlier axes has
        outer = 1
        for axis in self.axes:
            for name in factors(axis) or [axis]:
                if isinstance(name, str):
                    named[outer] = name
                outer *= self.size(name)
        axes: list[str | int] = []
        outer = 1
        for place, size in enumerate(sizes):
            parts: list[str | int] = []
            end = outer * size
            for start in [start for start in named if outer <= start < end]:
                name = named.pop(start)
                if start % outer or end % (start * self.size(name)):
                    return None
                parts += [start // outer] * (start > outer) + [name]
                outer = start * self.size(name)
            parts += [end // outer] * (end > outer)
            axis = MERGED.join(map(str, parts)) if any(isinstance(part, str) for part in parts) else size
            has_bands = any(isinstance(part, int) for part in factors(axis))
            if has_bands and axis not in self.axes and not self._may_fold(parts, place, len(sizes)):
                return None
            axes.append(axis)
            outer = end
        return None if named else tuple(axes)

    def _may_fold(self, parts: Sequence[str | int], place: int, rank: int) -> bool:
        """Whether bands may join this axis, as they do for a layer that treats each like a sequence."""
        clocks = self.run.input_steps
        is_open = not any(isinstance(clock, InputClock) and clock.required for clock in clocks)
        if BATCH not in parts:  # otherwise steps are being flattened into features
            return is_open and (rank > 2 or place < rank - 1)
        return parts[0] == BATCH and place < rank - 1


Operand = Symbolic | NDArray[Any]
Value = Operand | float


def is_data(x: object) -> bool:
    return isinstance(x, Symbolic) and x.node.clock is not None


def stored(value: Value, role: str = "weights") -> NDArray[Any]:
    """The numbers of what must not depend on the data."""
    if not isinstance(value, Symbolic):
        return np.asarray(value)
    if value.node.clock is not None:
        raise Unsupported(f"computes its {role} from the data")
    return constant_value(value.node)[value.columns]


def integers(values: Value | Sequence[int]) -> list[int]:
    array = stored(values, "sizes or positions") if isinstance(values, Symbolic) else values
    return [int(value) for value in np.ravel(array)]


def factors(axis: str | int) -> list[str | int]:
    """The batch, the time and any bands that are merged in this axis; none for features alone."""
    return (
        [int(part) if part.isdigit() else part for part in axis.split(MERGED)]
        if isinstance(axis, str)
        else []
    )


def feature_shape(axes: Sequence[str | int]) -> list[int]:
    return [math.prod(part for part in factors(axis) or [axis] if isinstance(part, int)) for axis in axes]


def constant_tensor(array: NDArray[Any], run: Run) -> Symbolic:
    return run.tensor(layers.constant(array), array.shape)


def along_features(x: Symbolic, axis: int, doing: str) -> Symbolic:
    """The same tensor, with features on that axis. `doing` words the refusal, as in "sums"."""
    if x.axes[axis] == TIME and not any(MERGED in str(other) for other in x.axes):
        return x.time_as_features()
    if TIME in factors(x.axes[axis]) and BATCH not in factors(x.axes[axis]):
        x.require_one_length()
    if isinstance(x.axes[axis], str):
        raise Unsupported(f"{doing} along the batch axis, and so {MIXES_BATCH}")
    return x


def storage_order(node: Node, columns: Columns) -> Columns:
    """An order of the flattened columns in which little has to be moved, now or by the next layer.

    Features of one node stay as they lie. Those of several are interleaved, band by band.
    """
    if np.squeeze(columns).ndim < 2 or not isinstance(node, Rearranging):
        return np.argsort(columns, None, kind="stable")
    origins, picks = resolve(node, columns)
    if len(origins) == 1:
        return np.argsort(picks, None, kind="stable")
    middle = [size // 2 for size in picks.shape]
    lines = [picks[(*middle[:axis], slice(None), *middle[axis + 1 :])] for axis in range(picks.ndim)]
    steps = [float(np.median(np.diff(np.sort(line)).astype(float))) if len(line) > 1 else 0 for line in lines]
    places = np.arange(picks.size).reshape(picks.shape)[
        np.ix_(*(np.argsort(line, kind="stable") for line in lines))
    ]
    return places.transpose(np.argsort(np.negative(steps), kind="stable")).reshape(-1)


def pointwise(x: Symbolic, function: Function) -> Symbolic:
    """Applies a function that treats every feature alike."""
    used, columns = np.unique(x.columns, return_inverse=True)
    if len(used) == x.columns.size:
        return each_feature(x, function)
    return replace(x, node=function(take(x.node, used)), columns=columns.reshape(x.columns.shape))


def each_feature(x: Symbolic, function: Callable[..., Node], *arrays: ArrayLike) -> Symbolic:
    """Applies a function to the features in the order in which they lie, with each one's array values."""
    order = storage_order(x.node, x.columns)
    values = (np.broadcast_to(array, x.columns.shape).reshape(-1)[order] for array in arrays)
    node = function(take(x.node, x.columns.reshape(-1)[order]), *values)
    return replace(x, node=node, columns=np.argsort(order).reshape(x.columns.shape))


def over_bands(
    x: Symbolic, axes: Sequence[int], function: Callable[[Node, Columns], Node], doing: str
) -> Symbolic:
    """Each vector that the axes span is a band. One last axis, of each band's results, replaces them.

    The function gets a node and a row of its columns for each band, in the order in which the bands lie.
    """
    places = [axis % x.ndim for axis in axes]
    for place in places:
        x = along_features(x, place, doing)
    x = x.permute([place for place in range(x.ndim) if place not in places] + places)
    leading = x.columns.shape[: -len(places)]
    rows = x.columns.reshape(math.prod(leading), -1)
    order = np.argsort(rows.min(1), kind="stable")
    node = function(x.node, rows[order])
    columns = np.arange(node.width).reshape(len(rows), -1)[np.argsort(order)].reshape(*leading, -1)
    return replace(x, node=node).rearranged(columns, (*x.axes[: -len(places)], 0))
