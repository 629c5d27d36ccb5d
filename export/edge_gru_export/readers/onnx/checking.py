"""Checks a followed graph against ONNX Runtime, at sizes that it was not followed at."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.graph.clocks import Clock, FixedClock, InputClock
from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.graph.nodes import Graph, Terminal
from edge_gru_export.readers.onnx.constants import Constant
from edge_gru_export.readers.onnx.plans import Plan
from edge_gru_export.readers.onnx.program import Program
from edge_gru_export.readers.onnx.session import Session
from edge_gru_export.tracing.agreement import (
    MEDIUM,
    SHORT,
    DoesNotRun,
    allowed_error,
    falling_lengths,
    filler,
    pad,
)
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

ROUNDING = 2e-5  # of an output's size, for one that hardly varies
MAX_COMPARED = 3  # sequences of a batch
MAX_VALUES = 2**27  # in the widest tensor of a run at the sizes that the file states


@dataclass(frozen=True)
class Checker:
    program: Program
    plan: Plan
    graph: Graph

    def check_sequences(self, thawed: Mapping[str, tuple[Constant, s.Symbolic]]) -> None:
        """`thawed` holds the shapes that are frozen in the file, each with the tensor that it gives."""
        plan = self.plan
        stated: dict[Clock, int] = {
            clock: plan.stated(TIME, name) or plan.steps[clock] for name, clock in plan.clocks.items()
        }
        longer = {clock: size // 2 * 2 + 38 for clock, size in plan.steps.items()}
        short, medium = (
            {clock: size + place for place, clock in enumerate(stated)} for size in (SHORT, MEDIUM)
        )
        turns = [node.clock.steps for node in self.graph.nodes if isinstance(node.clock, FixedClock)]
        session = self._session(thawed, 2 * max(*longer.values(), *turns, MEDIUM))

        def holds(steps: Mapping[Clock, int]) -> bool:
            try:
                return self._compare(session, thawed, steps)
            except DoesNotRun:
                return False

        is_long = max(stated.values()) > 2 * MEDIUM
        if is_long and not plan.is_fixed and holds(short) and holds(medium):
            return
        try:
            self._compare(session, thawed, stated)
        except DoesNotRun as error:
            raise self._does_not_run(error) from None
        if plan.is_fixed and not plan.is_guess:
            return
        if not (holds(longer) | holds(short) or plan.is_fixed):
            raise s.LengthRequired(f"{self.program.path} only runs at one length")

    def check_steps(self, states: Mapping[str, str], start: Mapping[str, s.Symbolic]) -> None:
        """Runs the file step by step, and on several steps at once if it takes them."""
        plan, session = self.plan, self._session({}, SHORT)
        batch = plan.stated(BATCH) or min(plan.batch, 2)
        chunk = plan.stated(TIME) or SHORT
        rows = self._random_rows(batch, {InputClock(): max(chunk, SHORT)})
        shapes = {name: replace(x, run=s.Run(batch, {})).shape for name, x in start.items()}
        state = {name: np.zeros(shapes[name]) for name in states}
        history = []
        try:
            for step in range(rows[0].shape[1]):
                frames = {
                    end.name: self._shaped(end, x[:, step : step + 1]).reshape(shapes[end.name])
                    for end, x in zip(self.graph.inputs, rows, strict=True)
                }
                history.append(session.run(frames | state))
                state = {old: history[-1][new] for old, new in states.items()}
            expected = {
                end.name: np.stack(
                    [self._step_rows(results[end.name], start[end.name], batch) for results in history], 1
                )
                for end in self.graph.outputs
            }
            self._require_equal(
                rows, None, {e.name: e.port.from_rows(expected[e.name]) for e in self.graph.outputs}
            )
            if chunk > 1:
                main = self.graph.inputs[0]
                zeros = {name: np.zeros(shapes[name]) for name in states}
                whole = session.run({main.name: self._shaped(main, rows[0][:, :chunk])} | zeros)
                for name, steps in expected.items():
                    # Which of the output's axes is time is not known, so the order is left aside.
                    ours, theirs = np.sort(steps[:, :chunk], None), np.sort(whole[name], None)
                    if ours.shape != theirs.shape or _error(ours, theirs) > allowed_error(theirs, ROUNDING):
                        raise self._mismatch(f"'{name}' is not the same in steps as in chunks")
        except (DoesNotRun, KeyError) as error:
            raise self._does_not_run(error) from None

    def _step_rows(self, result: Constant, like: s.Symbolic, batch: int) -> Constant:
        return (np.moveaxis(result, like.axes.index(BATCH), 0) if BATCH in like.axes else result).reshape(
            batch, -1
        )

    def _session(self, thawed: Mapping[str, object], max_turns: int) -> Session:
        try:
            return Session(self.program, thawed, max_turns)
        except DoesNotRun as error:
            raise self._does_not_run(error) from None

    def _compare(
        self, session: Session, thawed: Mapping[str, tuple[Constant, s.Symbolic]], steps: Mapping[Clock, int]
    ) -> bool:
        """At the file's batch size, or else the first at which it runs. False if there are too few steps."""
        plan = self.plan
        batches = [plan.stated(BATCH)] if plan.stated(BATCH) else [3, 1]
        for batch in batches:
            rows, lengths = self._random_rows(batch, steps), None
            inputs = {}
            if plan.lengths:
                full = rows[0].shape[1]
                lengths = np.roll(falling_lengths(full, max(batch, 2)), 1)[:batch]
                pad(rows[0], lengths, filler(self.graph))
                inputs[plan.lengths] = lengths
            inputs |= {end.name: self._shaped(end, x) for end, x in zip(self.graph.inputs, rows, strict=True)}
            run = s.Run(batch, steps)
            shapes = {
                name: own if steps == plan.steps else replace(x, run=run).shape
                for name, (own, x) in thawed.items()
            }
            try:
                expected = session.run(inputs, shapes)
            except DoesNotRun:
                if batch == batches[-1]:
                    raise
            else:
                # A file may take roots of its inputs.
                if not all(np.isfinite(result).all() for result in expected.values()):
                    rows = [np.abs(x) for x in rows]
                    expected = session.run({name: np.abs(x) for name, x in inputs.items()}, shapes)
                self._require_equal(rows, lengths, expected)
                break
        return all(result.size for result in expected.values())

    def _random_rows(self, batch: int, steps: Mapping[Clock, int]) -> list[Constant]:
        run = s.Run(batch, steps)
        size = batch * max(run.steps(node.clock) * node.width for node in self.graph.nodes)
        remedy = "Export it with a smaller or an open batch size and length."
        limits.check_limit(f"One run of {self.program.path}", size, MAX_VALUES, "values in a tensor", remedy)
        random, rows = np.random.default_rng(size), list[Constant]()
        for end in self.graph.inputs:
            port, kind = end.port, self.plan.inputs[end.name].dtype.kind
            shape = (batch, run.steps(end.node.clock), port.width)
            if port.tokens or kind in "iub":
                rows.append(random.integers(port.tokens or 2, size=shape))
            else:
                rows.append(random.standard_normal(shape, np.float32))
        return rows

    def _shaped(self, end: Terminal, rows: Constant) -> Constant:
        """Rows in the shape that the file takes."""
        axes = self.plan.axes[end.name]
        whole = (*[name for name in (BATCH, TIME) if name not in axes], *axes)
        array = replace(end, axes=whole).port.from_rows(rows)
        return array.reshape(array.shape[len(whole) - len(axes) :])

    def _require_equal(
        self, rows: Sequence[Constant], lengths: Constant | None, expected: Mapping[str, Constant]
    ) -> None:
        graph, rough, batch = self.graph, None, len(rows[0])
        where = f"on {rows[0].shape[1]} steps"
        rows, lengths = [x[:MAX_COMPARED] for x in rows], None if lengths is None else lengths[:MAX_COMPARED]
        for place, (end, result) in enumerate(
            zip(graph.outputs, evaluate(graph, rows, lengths), strict=True)
        ):
            shape = end.port.shape(batch, result.shape[1])
            if expected[end.name].size != math.prod(shape):
                raise self._mismatch(f"{where}, '{end.name}' has the shape {expected[end.name].shape}")
            wanted = end.port.to_rows(expected[end.name].reshape(shape))[:MAX_COMPARED]
            counted = real_steps(graph, end.node, rows, lengths)[..., None] & np.isfinite(wanted)
            ours, wanted = result[counted], wanted[counted]
            if (error := _error(ours, wanted)) > allowed_error(wanted, ROUNDING):
                # A sensitive model amplifies FP32 rounding, in our evaluation as in theirs.
                rough = rough or evaluate(graph, rows, lengths, dtype=np.float32)
                if not error <= 30 * _error(rough[place], result) < np.inf:
                    raise self._mismatch(f"{where}, '{end.name}' is off by {error:.2g}")

    def _mismatch(self, problem: str) -> EdgeGruError:
        return EdgeGruError(
            f"{self.program.path} could not be followed exactly: {problem}, against ONNX Runtime. "
            f"It may depend on the length, on padding or on other sequences of the batch. "
            f"{self.program.way_forward}"
        )

    def _does_not_run(self, error: Exception) -> EdgeGruError:
        reason = " ".join(str(error).split())[:300]
        return EdgeGruError(
            f"{self.program.path} does not run on ONNX Runtime, so it cannot be checked ({reason}). "
            "Export it again."
        )


def _error(ours: Constant, theirs: Constant) -> float:
    return float(np.nan_to_num(np.abs(ours - theirs).max(initial=0), nan=np.inf, posinf=np.inf))
