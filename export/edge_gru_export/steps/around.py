"""--before and --after: steps around any source, as part of its graph and of its own runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edge_gru_export.graph.clocks import Clock, ExpandedClock, InputClock, ResampledClock, is_sequence
from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.graph.gathers import take
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.layers import concat
from edge_gru_export.graph.nodes import Array, Delay, Input, Interpolate, Node, Repeat, Unpack, Window
from edge_gru_export.graph.signals import fewest_samples
from edge_gru_export.measure.samples import Samples
from edge_gru_export.source import Source
from edge_gru_export.steps import libraries, operations, signal_steps
from edge_gru_export.steps.language import Parser, Step, with_arguments
from edge_gru_export.steps.signal_vocabulary import (
    FRAMING,
    LIBRARIES,
    PLAIN,
    signal_step,
    with_flat_melkwargs,
)
from edge_gru_export.steps.spectra import Signal, complex_parts, in_halves
from edge_gru_export.steps.vocabulary import OPERATIONS, SOFTMAXES
from edge_gru_export.tracing.refusals import blame
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Axes
from edge_gru_kernels.record import AroundRecord, NormalizeRecord

# These speak of a source's own layers, or of an order of axes.
_ONLY_IN_LAYERS = ("h_n", "sum_directions", "channels_first", "unused", "identity")
_REBUILDING = ("istft", "overlap_add")


class AroundParser(Parser):
    operations = (*PLAIN, *LIBRARIES, *(kind for kind in OPERATIONS if kind not in _ONLY_IN_LAYERS))

    def parse(self, text: str) -> list[Step]:
        return super().parse(with_flat_melkwargs(text))

    def steps_of(self, name: str, arguments: str) -> list[Step]:
        if known := signal_step(name):
            return [with_arguments(Step(known), arguments)]
        steps = super().steps_of(name, arguments)
        if any(kind in _ONLY_IN_LAYERS for step in steps for kind in (step.kind, *step.readouts)):
            raise EdgeGruError(f"'{name}' has a meaning in --layers only. Take it out of {self.option}.")
        return steps


@dataclass(frozen=True)
class Front:
    """The steps before a source, built."""

    raw: Terminal
    signal: Signal  # as the source takes it


class Wrapper:
    """Puts the steps before a source's first input, and after its first output.

    Sources that share nodes still do once wrapped, so that evaluating many costs little.
    """

    def __init__(self, around: AroundRecord) -> None:
        self._before = AroundParser("--before").parse(around.get("before", ""))
        self._after = AroundParser("--after").parse(around.get("after", ""))
        self._window = around.get("window", 0)
        self._scaling: list[Step] = []
        if scaling := around.get("normalize"):
            self._scaling = [_by("subtract", scaling["mean"]), _by("divide", scaling["std"])]
        self._frames = any(step.kind in FRAMING for step in self._before)
        self._has_front = bool(self._before or self._scaling)
        if scaling := around.get("denormalize"):
            self._after[:0] = _unscaling(scaling)
        self._fronts: dict[Terminal, Front] = {}
        self._moved: dict[Node, Node] = {}

    def features(self) -> Signal | None:
        """What --before makes of samples, if it frames them. That does not depend on the source."""
        start = Input((), 1)
        return _applied(self._before, Signal(start, start), "--before") if self._frames else None

    def wrap(self, source: Source) -> Source:
        if not self._has_front and not self._after:
            return source
        first = source.graph.inputs[0]
        if first not in self._fronts:
            self._fronts[first] = self._front(first)
        front = self._fronts[first]
        inner = self._behind(front, source.graph) if self._has_front else source.graph
        run, bind, graph = source.run, source.bind, self._ended(front, inner)
        fewest = source.fewest_steps and _raw_steps(front.signal.x.clock, source.fewest_steps, 0)
        answers_once = not all(output.port.is_sequence for output in graph.outputs)
        return replace(
            source,
            graph=graph,
            layout_unstated=source.layout_unstated and not self._frames,
            fewest_steps=max(fewest, fewest_samples(graph, answers_once)),
            run=run and partial(self._run, front, inner, run),
            bind=bind and (lambda samples, threads: bind(_prepared(front, inner, samples), threads)),
        )

    def _front(self, first: Terminal) -> Front:
        given = first.node
        assert isinstance(given, Input)
        if not self._has_front:
            return Front(first, Signal(given, given))
        if given.tokens or given.exact:
            takes = "token ids" if given.tokens else "a value that marks padding, for its Masking layer"
            raise EdgeGruError(
                f"--before would change the input, and this model takes {takes}. Leave it out."
            )
        front = self._chained(first, given.time)
        end = front.signal.x
        if isinstance(given.time, InputClock) and given.time.required and end.clock != given.time:
            required = _raw_steps(end.clock, given.time.required, self._window)
            return self._chained(first, replace(given.time, required=required))
        return front

    def _chained(self, first: Terminal, clock: Clock) -> Front:
        start = Input((), self._raw_width(first.node.width), clock, name=first.name)
        is_rebuilt = any(step.kind in _REBUILDING for step in self._after)
        signal = _applied(self._before, Signal(start, start, is_rebuilt), "--before")
        end = signal.x
        if (end.width, is_sequence(end.clock)) != (first.node.width, first.port.is_sequence):
            each = "at each step" if is_sequence(end.clock) else "for a whole sequence"
            what = f"features ({end.width // 2} complex bins)" if signal.is_complex else "features"
            raise EdgeGruError(
                f"--before gives {end.width} {what} {each}, and the source takes {first.port.describe()}. "
                "Give the steps and settings that training used."
            )
        if signal.is_complex and in_halves(first.port.features, signal.parts, "stft"):
            signal = signal.real(concat(complex_parts(end)))
        if deltas := [step for step in self._before if step.kind == "deltas"]:
            signal = _beside_slopes(signal, 1 + deltas[-1].count("order"), first.port.features)
        raw = replace(first, node=start, axes=(BATCH, TIME) if signal.framing else _axes(first, start))
        return Front(raw, _applied(self._scaling, signal.real(signal.x), "--before"))

    def _raw_width(self, width: int) -> int:
        if self._frames:
            return 1
        for step in self._before:
            width //= 1 + step.count("order") if step.kind == "deltas" else 1
        return max(width, 1)

    def _behind(self, front: Front, graph: Graph) -> Graph:
        """The graph, reading the front's result where it read its first input."""
        moved, first, end = self._moved, graph.inputs[0].node, front.signal.x
        if end.clock != first.clock and any(other.node.clock == first.clock for other in graph.inputs[1:]):
            raise EdgeGruError(
                "--before changes the first input's length, and the source takes another input beside it, "
                "step by step. Put those steps in the model itself."
            )
        moved[first] = end
        new = [node for node in graph.nodes if node not in moved]
        for node in new:
            copy = replace(node, sources=tuple(moved[source] for source in node.sources))
            if isinstance(copy, Delay | Interpolate | Repeat | Unpack):
                copy = replace(copy, time=_rebased(copy.time, first.clock, end.clock))
            moved[node] = copy
        for node in new:
            if isinstance(node, Delay) and isinstance(copy := moved[node], Delay):
                copy.connect(moved[node.feed])
        ends = [replace(each, node=moved[each.node]) for each in (*graph.inputs, *graph.outputs)]
        return Graph((front.raw, *ends[1 : len(graph.inputs)]), tuple(ends[len(graph.inputs) :]))

    def _ended(self, front: Front, graph: Graph) -> Graph:
        output, *others = graph.outputs
        given = replace(front.signal, x=output.node, is_complex=False, shape=output.port.features)
        x = _applied(self._after, given, "--after").x
        is_audio = any(step.kind in _REBUILDING for step in self._after) and is_sequence(x.clock)
        axes = (BATCH, TIME) if is_audio and x.width == 1 else _axes(output, x)
        if front.signal.framing:  # audio has its batch first
            return Graph(graph.inputs, tuple(map(_batch_first, (Terminal(output.name, x, axes), *others))))
        return Graph(graph.inputs, (Terminal(output.name, x, axes), *others))

    def _run(
        self, front: Front, inner: Graph, run: Callable[[Samples], Sequence[Array]], samples: Samples
    ) -> Sequence[Array]:
        """The steps in floating point, around the source's own run."""
        rows, *others = run(_prepared(front, inner, samples))
        output = inner.outputs[0]
        assert output.node.clock is not None
        given = replace(output, node=Input((), output.node.width, output.node.clock))
        rest = self._ended(front, Graph((*inner.inputs, given), (given,)))
        return [*evaluate(rest, (*samples.inputs, rows), samples.lengths), *others]


def _applied(steps: Sequence[Step], signal: Signal, option: str) -> Signal:
    for step in steps:
        with blame(step.label, f"Take it out of {option}."):
            if step.kind in PLAIN or step.kind in LIBRARIES:
                signal = (signal_steps if step.kind in PLAIN else libraries).apply(step, signal)
                continue
            if step.kind not in ("multiply", "divide"):
                signal_steps.require_real(step, signal)
            if step.kind in SOFTMAXES and sum(size > 1 for size in signal.shape) > 1:
                raise EdgeGruError(
                    f"'{step.label}' could take any axis of an output of {signal.shape}. Put it in the model."
                )
            x = operations.apply(step, signal.x, signal.start)
            signal = replace(signal, x=x) if x.width == signal.x.width else signal.real(x)
    return signal


def _beside_slopes(signal: Signal, count: int, shape: tuple[int, ...]) -> Signal:
    """A source that stacks features and their slopes on its last axis takes each feature's together."""
    sizes = [size for size in shape if size > 1]
    if sizes == [count, count]:
        raise EdgeGruError(
            f"The shape {shape} does not tell which axis holds the deltas. Put them in the model."
        )
    if sizes[1:] != [count]:
        return signal
    return signal.real(take(signal.x, np.arange(signal.x.width).reshape(count, -1).T))


def _batch_first(end: Terminal) -> Terminal:
    return replace(end, axes=(BATCH, *(axis for axis in end.axes if axis != BATCH)))


def _prepared(front: Front, inner: Graph, samples: Samples) -> Samples:
    """As the source takes them."""
    end = front.signal.x
    if end is front.raw.node:
        return samples
    graph = Graph(inner.inputs, (replace(front.raw, node=end),))
    (rows,) = evaluate(graph, samples.inputs, samples.lengths)
    real = real_steps(graph, end, samples.inputs, samples.lengths)
    return Samples((rows, *samples.inputs[1:]), None if samples.lengths is None else real.sum(1))


def _by(kind: str, values: Sequence[float]) -> Step:
    return Step(kind, {"by": tuple(values)})


def _unscaling(scaling: NormalizeRecord) -> list[Step]:
    return [_by("multiply", scaling["std"]), _by("add", scaling["mean"])]


def _rebased(clock: Clock, old: Clock | None, new: Clock | None) -> Clock:
    """The clock that stands to `new` as this one stands to `old`."""
    if clock == old and new:
        return new
    if isinstance(clock, ExpandedClock):
        return replace(clock, parent=_rebased(clock.parent, old, new))
    if not isinstance(clock, ResampledClock):
        return clock
    parent = Input((), 1, _rebased(clock.parent, old, new))
    same = Window((parent,), stride=clock.stride, after=clock.grow + 1 - clock.stride, limit=clock.limit)
    assert same.clock
    return same.clock


def _raw_steps(clock: Clock | None, steps: int, window: int) -> int:
    """How long the raw input is where this clock has `steps`: the window, or else the least that will do."""
    least = most = steps
    while isinstance(clock, ResampledClock):
        least, most = least * clock.stride - clock.grow, (most + 1) * clock.stride - 1 - clock.grow
        clock = clock.parent
    if window and not least <= window <= most:
        raise EdgeGruError(
            f"The source takes exactly {steps} steps, which --before makes of {least} to {most}. "
            "Give a --window in that range."
        )
    return window or least


def _axes(output: Terminal, node: Node) -> Axes:
    """The output's own, as far as they still hold."""
    axes = tuple(axis for axis in output.axes if axis != TIME or is_sequence(node.clock))
    if node.width == output.node.width:
        return axes
    return (*(axis for axis in axes if axis in (BATCH, TIME)), node.width)
