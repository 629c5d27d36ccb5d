"""Checks a followed graph against its source, at other sizes and on both sides of each branch on a size."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from edge_gru_export import limits
from edge_gru_export.graph.clocks import Clock
from edge_gru_export.graph.evaluate import Lengths, evaluate, real_steps
from edge_gru_export.graph.signals import fewest_samples, frame_of
from edge_gru_export.measure.samples import Samples
from edge_gru_export.tracing.branches import Margins, RunSizes, lengths_near_wraps, untried_sizes
from edge_gru_export.tracing.broadcast import STEP_COUNT
from edge_gru_export.tracing.original import Original, Rows, WrongShape
from edge_gru_export.tracing.padding import falling_lengths
from edge_gru_export.tracing.refusals import DoesNotRun, LengthRequired
from edge_gru_export.tracing.tensor import Run
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import Port

SHORT, MEDIUM = 6, 131  # lengths to check at, besides the one that was followed
_MANY = 9  # sequences: enough for padding to show, and the most that are compared
_MAX_RUNS, _MAX_STEPS, _MAX_VALUES = 64, 2**17, 2**27
_LONG, _LONG_WORK = 2_600, 2**33  # the steps of a long check, if the model is small enough
_TOLERANCE = 1e-3  # of an output's spread; FP32 rounding stays far below, and INT8 rounding above
_ROUNDING = 2e-5  # of an output's size, for one that hardly varies
_CAUSES = "It may depend on the length, on the batch size, on padding, on chance or on other sequences."
_PADDING_LEAKS = (
    "Padding changes its result, as it does in a mean, a maximum or a last step that is not masked, and in "
    "a bidirectional layer whose input is not packed. Keep the padding out, or export it without lengths."
)
_RARE_VALUES = (
    "The input had large values or low ids. It may treat those in code that cannot be followed, such as an "
    "extension's, or replace what is not finite."
)
_MENDS_SILENCE = "The input had zeros, and it replaces the NaN or infinity that they cause. Add an epsilon."
_LOUD, _SPECIAL_IDS = 32, 4
_Change = Callable[[Port, NDArray[Any]], NDArray[Any]]
Checked = TypeVar("Checked", bound=Original)


class Mismatch(EdgeGruError):
    """The graph does not compute what the source does."""


def check(
    original: Checked, steps: Mapping[Clock, int], any_length: bool, example: Samples | None = None
) -> Checked:
    """The source, with what the check found of its batch size. Raises DoesNotRun if it fails at `steps`."""
    checker, lengths = _Checker(original, tuple(steps)), tuple(steps.values())
    any_length &= bool(lengths)
    batch = original.batch or 2
    if any_length:
        checker.find_fewest_steps(batch)
    short, medium = checker.lasting(SHORT), checker.lasting(MEDIUM)
    # A file may state a length that would take long to check.
    is_long = any_length and max(lengths) > 2 * medium[0]
    if is_long and checker.holds((batch, *medium)) and checker.holds((batch, *short)):
        lengths = medium
    elif not checker.holds((batch, *lengths)):
        if original.batch or not checker.holds((1, *lengths)):
            raise DoesNotRun(checker.failure)
        return check(replace(original, batch=1), steps, any_length, example)
    longer = tuple(size // 8 * 10 + 38 for size in lengths)
    others = [checker.holds((batch, *other)) for other in (short, medium, longer) if any_length]
    if any_length and not any(others):
        raise LengthRequired(f"{original.name} only runs at one length")
    counts = any(node.name == STEP_COUNT for node in original.graph.nodes)
    if counts and not checker.margins((batch, *lengths)).makes_range:
        raise LengthRequired(f"{original.name} has a table of positions, which may not count evenly for ever")
    if any_length and checker.hop > 1:
        checker.hold_around_a_hop(batch)
    checker.holds((1, *lengths))
    few = short if any_length and others[0] else lengths
    checker.holds((1, *few))
    checker.holds((_MANY, *few))
    checker.take_every_branch(range(1 + len(lengths) * any_length))
    if any_length:
        checker.pass_hidden_limits((batch, *short), (batch, *longer))
        if checker.runs[(batch, *short)].hidden.seen != checker.runs[(batch, *longer)].hidden.seen:
            checker.compare_long(batch)
    checker.pass_hidden_limits((1, *few), (_MANY, *few))
    checker.compare_rare_values((batch, *few))
    if any_length and checker.hop == 1 and len(lengths) == 1 and not checker.fewest:
        checker.try_fewer_steps(batch)
    if example is not None:  # the user's own values reach parts that random ones may saturate or miss
        checker.compare(example)
    return replace(original, fewest_steps=max(checker.fewest, fewest_samples(original.graph) * any_length))


def random_rows(ports: Sequence[Port], batch: int, steps: Sequence[int], seed: int) -> list[NDArray[Any]]:
    random, inputs = np.random.default_rng(seed), list[NDArray[Any]]()
    for port, length in zip(ports, steps, strict=True):
        shape = (batch, length if port.is_sequence else 1, port.width)
        if port.tokens:
            inputs.append(random.integers(port.tokens, size=shape))
            inputs[-1].flat[0] = port.tokens - 1  # one_hot() counts its classes from the ids
        else:
            inputs.append(random.standard_normal(shape, np.float32))
    return inputs


def is_close(ours: NDArray[Any], wanted: NDArray[Any]) -> bool:
    spread = wanted.std(dtype=np.float64) if wanted.size else 0
    return bool(_error(ours, wanted) <= _TOLERANCE * spread + _ROUNDING * np.abs(wanted).max(initial=0.1))


@dataclass
class _Checker:
    original: Original
    clocks: tuple[Clock, ...]
    failure: str = ""  # why the source first failed to run
    runs: dict[RunSizes, Margins] = field(default_factory=dict)
    held: dict[RunSizes, bool] = field(default_factory=dict)
    fewest: int = 0  # steps, below which the model will refuse to run

    @cached_property
    def hop(self) -> int:
        return frame_of(self.original.graph)[0]

    def lasting(self, frames: int) -> tuple[int, ...]:
        """A length for each clock. Where steps are samples, it ends inside a hop."""
        steps = self.fewest + frames * self.hop + frame_of(self.original.graph)[1] - 1 + self.hop // 3
        return tuple(range(steps, steps + len(self.clocks)))

    def hold_around_a_hop(self, batch: int) -> None:
        """Lengths at which one more frame fits, for frames that are centred, causal or not padded."""
        size = frame_of(self.original.graph)[1]
        whole = (SHORT + size // self.hop) * self.hop
        for steps in {whole + start + offset for start in (0, size % self.hop) for offset in (-1, 0, 1)}:
            self.holds((batch, *[steps] * len(self.clocks)))

    def holds(self, sizes: RunSizes) -> bool:
        """False if the source does not run at these sizes. Raises Mismatch if it runs and differs."""
        if sizes not in self.held:
            self.margins(sizes)
            self.held[sizes] = max(sizes[1:], default=0) >= self.fewest and self.compare(self._samples(sizes))
        return self.held[sizes]

    def margins(self, sizes: RunSizes) -> Margins:
        if sizes not in self.runs:
            self.runs[sizes] = self.original.margins(*self._arguments(self._samples(sizes)))
        return self.runs[sizes]

    def take_every_branch(self, axes: Sequence[int]) -> None:
        for sizes in [*self.runs]:  # some have only been watched so far
            self.holds(sizes)
        while untried := untried_sizes(self.runs, axes):
            # Where a margin bends, as a logarithm's does, the nearest guesses only creep up on its zero.
            self.holds(self._checkable((min if len(self.runs) < _MAX_RUNS // 5 else max)(untried)))

    def find_fewest_steps(self, batch: int) -> None:
        """Below some length, the bound in x[:, steps - 3 :] turns negative and counts from the end."""
        runs = {sizes[0]: self.margins((batch, *sizes)) for sizes in map(self.lasting, (SHORT, MEDIUM))}
        fewest, near = 0, lengths_near_wraps(runs)
        # A slice may be empty just below the turn, and differ only further down.
        for steps in near + [max(min(near) // part, 1) for part in (2, 4) if near]:
            try:
                self.holds(self._checkable((batch, *[steps] * len(self.clocks))))
            except Mismatch:
                if not fewest or len(self.clocks) > 1:
                    raise
                self.fewest = fewest
                return
            fewest = max(steps, min(near))

    def pass_hidden_limits(self, small: RunSizes, large: RunSizes) -> None:
        """Where the code may limit a size that differs between these, and leave no record of a comparison."""
        first, second = self.margins(small).hidden, self.margins(large).hidden
        cuts_lists = any(run.hidden.cuts_lists for run in self.runs.values())  # on any branch
        if replace(first, cuts_lists=cuts_lists).is_exposed(second):
            numbers = set.intersection(*(self.runs[sizes].hidden.numbers for sizes in self._ran))
            pasts = {max(math.ceil(1.25 * number), MEDIUM) for number in numbers}
            for past in sorted(pasts, reverse=True):  # a table of positions may end before the first
                shortest = min(sizes[1:] for sizes in self._ran)
                sizes = (past, *shortest) if small[0] != large[0] else (small[0], *self.lasting(past))
                if self.compare(
                    self._samples(self._checkable(sizes, "may cut a list or an array at a limit"))
                ):
                    break

    def compare_rare_values(self, sizes: RunSizes) -> None:
        """A net for what was done out of the reader's sight, and changes no usual value."""
        extreme = self._samples(sizes, _extreme)
        with suppress(DoesNotRun):  # a source that overflows is not to be trusted just before it does
            if all(np.isfinite(rows).all() for rows in self.original.call(*self._arguments(extreme))):
                self.compare(extreme, _RARE_VALUES)
        if any(run.mends_values for run in self.runs.values()):
            self.compare(self._samples(sizes, _silent), _MENDS_SILENCE)

    def try_fewer_steps(self, batch: int) -> None:
        """At a step or two, squeeze() takes an axis too many, and a pooled length rounds to none."""
        for steps in range(SHORT - 1, 0, -1):
            try:
                self.compare(self._samples((batch, steps), shortest=steps))
                if self.original.takes_lengths:
                    self.compare(self._samples((batch, 2 * SHORT), shortest=steps))
            except Mismatch:
                self.fewest = steps + 1
                return

    def compare_long(self, batch: int) -> None:
        """A last net, for code that knows the length."""
        width = self.original.graph.total_width * self.hop
        steps = min(_LONG, _LONG_WORK // (min(batch, _MANY) * width**2))

        def fails(length: int) -> bool:
            return not self.compare(self._samples((batch, *self.lasting(length))))

        if steps > MEDIUM and self._values((batch, *self.lasting(steps))) <= _MAX_VALUES and fails(steps):
            # A table of positions ends somewhere below, and the search compares on its way there.
            bisect.bisect(range(MEDIUM, steps), False, key=fails)

    @property
    def _ran(self) -> list[RunSizes]:
        return [sizes for sizes, held in self.held.items() if held]

    def _checkable(self, sizes: RunSizes, habit: str = "compares a size with a limit") -> RunSizes:
        if (
            len(self.runs) >= _MAX_RUNS
            or max(sizes) > _MAX_STEPS * self.hop
            or self._values(sizes) > _MAX_VALUES
        ):
            raise Mismatch(
                f"{self.original.name} {habit}, and what it does on a batch of {sizes[0]} with "
                f"{max(sizes[1:], default=1):,} steps would take too long to check. "
                "Take that out for the export."
            )
        return sizes

    def compare(self, samples: Samples, cause: str = _CAUSES) -> bool:
        original = self.original
        batch, steps, _ = samples.inputs[0].shape
        try:
            problem = self._difference(samples)
        except DoesNotRun as error:
            self.failure = self.failure or str(error)
            return False
        if problem:
            padded = "" if samples.lengths is None else "padded "
            cause = _PADDING_LEAKS if self._holds_unpadded(samples) else cause
            raise Mismatch(
                f"{original.name} could not be followed exactly: on a {padded}batch of {batch} with {steps} "
                f"steps, {problem}. {cause} {original.way_forward}"
            )
        return True

    def _holds_unpadded(self, samples: Samples) -> bool:
        if samples.lengths is None:
            return False
        inputs, _ = self.original.padded(replace(samples, lengths=samples.lengths.min(keepdims=True)))
        try:
            return not self._difference(Samples(tuple(inputs.values())))
        except DoesNotRun:
            return False

    def _arguments(self, samples: Samples) -> tuple[Rows, Lengths | None]:
        """Unlike a run on the user's data, a check keeps the steps that are padding in every sequence."""
        inputs, full = self.original.padded(replace(samples, lengths=None))
        return inputs, full if samples.lengths is None else samples.lengths

    def _difference(self, samples: Samples) -> str | None:
        original, graph = self.original, self.original.graph
        try:
            expected = original.call(*self._arguments(samples))
            if not all(np.isfinite(rows).all() for rows in expected):  # it may take roots of its inputs
                samples = replace(samples, inputs=tuple(map(np.abs, samples.inputs)))
                expected = original.call(*self._arguments(samples))
        except WrongShape as error:
            if original.is_single and len(samples) > 1:
                raise
            return str(error)
        if not all(rows.size for rows in expected):
            raise DoesNotRun("there are too few steps")
        chosen = np.unique(np.linspace(0, len(samples) - 1, _MANY).astype(np.intp))
        few = samples.take(chosen)
        results = evaluate(graph, few.inputs, few.lengths)
        for place, (end, result, rows) in enumerate(zip(graph.outputs, results, expected, strict=True)):
            real, steps = real_steps(graph, end.node, few.inputs, few.lengths), rows.shape[1]
            if steps > result.shape[1] or real[:, steps:].any():
                if original.is_single and len(samples) > 1:
                    raise DoesNotRun("it takes one sequence")
                return f"'{end.name}' has {steps} steps, where {result.shape[1]} were expected"
            counted = real[:, :steps, None] & np.isfinite(rows[chosen])
            ours, wanted = result[:, :steps][counted], rows[chosen][counted]
            if not is_close(ours, wanted):
                # A sensitive model amplifies FP32 rounding, in our evaluation as in theirs.
                rough = evaluate(graph, few.inputs, few.lengths, dtype=np.float32)[place]
                if not _error(ours, wanted) <= 30 * _error(rough, result) < np.inf:
                    return f"'{end.name}' is off by {_error(ours, wanted):.2g}"
        return None

    def _values(self, sizes: RunSizes) -> int:
        """In the widest tensor of a run."""
        run = Run(sizes[0], dict(zip(self.clocks, sizes[1:], strict=True)))
        return run.batch * max(run.steps(node.clock) * node.width for node in self.original.graph.nodes)

    def _samples(self, sizes: RunSizes, change: _Change = lambda _, x: x, shortest: int = 0) -> Samples:
        original, ends = self.original, self.original.graph.inputs
        remedy = "Export it with a smaller or an open batch size and length."
        limits.check_limit(
            f"One run of {original.name}", self._values(sizes), _MAX_VALUES, "values in a tensor", remedy
        )
        batch, by_clock = sizes[0], dict[Clock | None, int](zip(self.clocks, sizes[1:], strict=True))
        steps = [by_clock.get(end.node.clock, 1) for end in ends]
        drawn = random_rows([end.port for end in ends], batch, steps, sum(sizes))
        inputs = [
            1 * (x > 0) if end.name in original.flags else change(end.port, x)
            for end, x in zip(ends, drawn, strict=True)
        ]
        if not original.takes_lengths:
            return Samples(tuple(inputs))
        first, lengths = inputs[0], falling_lengths(steps[0], batch)
        if original.padding_id is not None:
            first[first == original.padding_id] = (original.padding_id + 1) % ends[0].port.tokens
        if batch > 1 or steps[0] == SHORT:
            # Random steps soon take each feature above zero, which hides a maximum that takes in padding.
            steady = (lengths <= np.median(lengths)) & (first[:, 0] != original.padding).any(-1)
            first[steady] = first[steady, :1]
        elif self.held:  # a lone sequence is padded too, once the source has been seen to run
            lengths -= lengths // 3
        lengths[-1] = shortest or lengths[-1]
        first[np.arange(steps[0]) >= lengths[:, None]] = original.padding
        return Samples(tuple(inputs), lengths)


def _extreme(port: Port, rows: NDArray[Any]) -> NDArray[Any]:
    """Large values, or the low ids that stand for padding and unknown words."""
    if not port.tokens:
        return np.asarray(rows * _LOUD)
    return np.hstack([rows[:, :1], rows[:, 1:] % _SPECIAL_IDS])


def _silent(port: Port, rows: NDArray[Any]) -> NDArray[Any]:
    """Zeros throughout the first sequence, and here and there in the others."""
    return rows if port.tokens else np.concatenate([0 * rows[:1], rows[1:].clip(0)])


def _error(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    return float(np.nan_to_num(np.abs(ours - theirs).max(initial=0), nan=np.inf, posinf=np.inf))
