"""Calls the file itself with rows, whether it takes whole sequences or one step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.clocks import FixedClock
from edge_gru_export.graph.evaluate import Lengths
from edge_gru_export.graph.graph import Graph
from edge_gru_export.readers.onnx.constants import AnyArray
from edge_gru_export.readers.onnx.program import Program
from edge_gru_export.readers.onnx.readings import Reading
from edge_gru_export.readers.onnx.session import Session
from edge_gru_export.readers.onnx.sizes import compared_sizes, inner_limits
from edge_gru_export.tracing.branches import Margins
from edge_gru_export.tracing.checking import MEDIUM, SHORT, Mismatch, is_close, random_rows
from edge_gru_export.tracing.original import Original, Rows, as_rows, failing_as_source
from edge_gru_export.tracing.refusals import DoesNotRun
from edge_gru_kernels.ports import BATCH, TIME, Port

Thawed = Mapping[str, tuple[AnyArray, s.Symbolic]]  # shapes that are frozen, each with the tensor it gives


@dataclass(frozen=True, kw_only=True)
class OriginalFile(Original):
    program: Program
    reading: Reading
    session: Session
    outputs: Mapping[str, s.Symbolic]  # as they were followed
    thawed: Thawed
    compared: Sequence[tuple[str, str]]
    states: Mapping[str, str] = field(default_factory=dict)  # the output that each input of a step takes next

    def call(self, inputs: Rows, lengths: Lengths | None) -> list[AnyArray]:
        batch, steps, _ = inputs[self.reading.main].shape
        ends = self.graph.outputs
        if not self.states:
            results = self._run(self.program.outputs, self._feed(inputs, lengths))
            return [as_rows(end.port, results[end.name], batch) for end in ends]
        ports = [self.outputs[end.name].terminal(end.name).port for end in ends]
        history, state = [], dict[str, AnyArray]()
        for step in range(steps):
            results = self._run(self.program.outputs, self._feed(self._frames(inputs, step)) | state)
            state = {old: results[new] for old, new in self.states.items()}
            history.append([as_rows(port, results[port.name], batch) for port in ports])
        return [np.concatenate(rows, 1) for rows in zip(*history, strict=True)]

    def margins(self, inputs: Rows, lengths: Lengths | None) -> Margins:
        margins, known = Margins(), {"": np.zeros(()), **self.program.constants}
        margins.makes_range = any(node.op_type == "Range" for node in self.program.nodes)
        for limit in inner_limits(self.program):
            for name, axis in ((name, axis) for name in inputs for axis in (0, 1) if limit > SHORT):
                margins.record((limit, name, axis), inputs[name].shape[axis] - limit)
        if watched := _watched(self.program, self.compared):
            with suppress(DoesNotRun):
                feed = self._feed(self._frames(inputs, 0) if self.states else inputs, lengths)
                known |= self._run(watched, feed)
                for first, second in self.compared:
                    margin = known[first].astype(float) - known[second]
                    (margins.record if second else margins.record_cut)((first, second), margin)
        return margins

    def bare_call(self, inputs: Rows, lengths: Lengths | None, threads: int) -> Callable[[], object]:
        if self.states and inputs[self.reading.main].shape[1] > 1:
            raise DoesNotRun("it computes one step")
        session = Session(self.program, self.thawed, (), threads)
        return self._bound(session, self.program.outputs, self._feed(inputs, lengths))

    def check_chunks(self) -> None:
        """A file that takes several steps at once must give the same as it does step by step."""
        main, chunk = self.graph.inputs[0], self.reading.stated(TIME) or SHORT
        if chunk == 1:
            return
        inputs = {main.name: random_rows([main.port], self.batch or 2, [chunk], 0)[0]}
        whole = self._run(self.program.outputs, self._feed(inputs))
        for end, steps in zip(self.graph.outputs, self.call(inputs, None), strict=True):
            # Which of the output's axes is time is not known, so the order is left aside.
            ours, theirs = np.sort(steps, None), np.sort(whole[end.name], None)
            if ours.shape != theirs.shape or not is_close(ours, theirs):
                raise Mismatch(
                    f"{self.name} could not be followed exactly: '{end.name}' is not the same in steps as "
                    f"in chunks. {self.way_forward}"
                )

    def _frames(self, inputs: Rows, step: int) -> Rows:
        return {name: x if name in self.states else x[:, step : step + 1] for name, x in inputs.items()}

    def _feed(self, inputs: Rows, lengths: Lengths | None = None) -> dict[str, AnyArray]:
        """The rows in the shapes that the file takes, with zeros for the inputs that are left out."""
        reading, batch = self.reading, len(inputs[self.reading.main])
        if batch != (reading.stated(BATCH) or batch) and not self.shows_mixing():
            raise DoesNotRun(f"it takes a batch of {reading.stated(BATCH)}")
        feed = {reading.lengths: lengths} if reading.lengths and lengths is not None else {}
        for name, axes in reading.axes.items():
            absent = [axis for axis in (BATCH, TIME) if axis not in axes]
            port = Port(name, (*absent, *axes))
            array = port.from_rows(inputs[name] if name in inputs else np.zeros((batch, 1, port.width)))
            feed[name] = array.reshape(array.shape[len(absent) :])
        return feed

    def shows_mixing(self) -> bool:
        """Whether a file frozen at one sequence means, on a larger batch, what its source meant.

        It does not if a stored shape such as (1, -1, 8) takes the other sequences in.
        """
        shapes = [
            self.program.constants.get(n.input[1]) for n in self.program.nodes if n.op_type == "Reshape"
        ]
        absorbs = any(shape is not None and {1, -1} <= set(shape.flat) for shape in shapes)
        has_batch = all(BATCH in axes for axes in self.reading.axes.values())
        return self.batch == 1 and has_batch and not absorbs

    def _run(self, outputs: Sequence[str], feed: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
        call = self._bound(self.session, outputs, feed)
        with failing_as_source():
            return dict(zip(outputs, call(), strict=True))

    def _bound(
        self, session: Session, outputs: Sequence[str], feed: Mapping[str, AnyArray]
    ) -> Callable[[], list[AnyArray]]:
        reading, axes = self.reading, self.reading.axes
        batch = (
            feed[reading.main].shape[axes[reading.main].index(BATCH)] if BATCH in axes[reading.main] else 1
        )
        run = s.Run(batch, {clock: feed[n].shape[axes[n].index(TIME)] for n, clock in reading.clocks.items()})
        is_stated = run.input_steps == reading.steps and batch == (self.batch or batch)
        shapes = {
            name: own if is_stated else replace(x, run=run).shape for name, (own, x) in self.thawed.items()
        }
        turns = [node.clock.steps for node in self.graph.nodes if isinstance(node.clock, FixedClock)]
        return session.bind(outputs, feed, shapes, 2 * max([MEDIUM, *turns, *run.input_steps.values()]))


def original_file(
    program: Program,
    reading: Reading,
    graph: Graph,
    outputs: Mapping[str, s.Symbolic],
    thawed: Thawed,
) -> OriginalFile:
    compared = list(compared_sizes(program, reading.lengths))
    return OriginalFile(
        name=str(program.path),
        graph=graph,
        batch=reading.stated(BATCH) or int(reading.batch == 1),
        is_single=reading.stated(BATCH) == 1,
        takes_lengths=bool(reading.lengths),
        flags=frozenset(
            end.name
            for end in graph.inputs
            if reading.inputs[end.name].dtype.kind in "iub" and not end.port.tokens
        ),
        way_forward=program.way_forward,
        program=program,
        reading=reading,
        session=Session(program, thawed, _watched(program, compared)),
        outputs=outputs,
        thawed=thawed,
        compared=compared,
    )


def _watched(program: Program, compared: Sequence[tuple[str, str]]) -> list[str]:
    return sorted({name for pair in compared for name in pair if name} - program.constants.keys())
