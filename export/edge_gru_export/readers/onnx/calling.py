"""Calls the file itself with rows, whether it takes whole sequences or one step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Graph
from edge_gru_export.readers.onnx.constants import Constant
from edge_gru_export.readers.onnx.plans import Plan
from edge_gru_export.readers.onnx.program import Program
from edge_gru_export.readers.onnx.session import Session
from edge_gru_export.tracing.original import Lengths, Rows, as_rows
from edge_gru_kernels.ports import BATCH, TIME, Port


@dataclass(frozen=True)
class Caller:
    program: Program
    plan: Plan
    graph: Graph
    tensors: Mapping[str, s.Symbolic]  # the file's inputs and outputs, as they were followed
    states: Mapping[str, str] = field(default_factory=dict)  # the output that each input of a step takes next
    # The shapes that are frozen in the file, each with the tensor that it gives.
    thawed: Mapping[str, tuple[Constant, s.Symbolic]] = field(default_factory=dict)

    @cached_property
    def session(self) -> Session:
        return Session(self.program, self.thawed, 2**31)

    def sequences(self, inputs: Rows, lengths: Lengths | None) -> Rows:
        plan, batch = self.plan, len(inputs[self.plan.main])
        steps = {clock: inputs[name].shape[1] for name, clock in plan.clocks.items()}
        feed = self._feed(inputs, batch)
        if plan.lengths and lengths is not None:
            feed[plan.lengths] = lengths
        shapes = {
            name: own if steps == plan.steps else replace(x, run=s.Run(batch, {**steps})).shape
            for name, (own, x) in self.thawed.items()
        }
        results = self.session.run(feed, shapes)
        return {end.name: as_rows(end.port, results[end.name], batch) for end in self.graph.outputs}

    def steps(self, inputs: Rows, lengths: Lengths | None = None) -> Rows:
        batch, steps, _ = inputs[self.plan.main].shape
        ports = {end.name: self.tensors[end.name].terminal(end.name).port for end in self.graph.outputs}
        history: dict[str, list[Constant]] = {name: [] for name in ports}
        state: dict[str, Constant] = {}
        for step in range(steps):
            frames = {name: rows[:, step : step + 1] for name, rows in inputs.items()}
            results = self.session.run(self._feed(frames, batch) | state)
            state = {old: results[new] for old, new in self.states.items()}
            for name, port in ports.items():
                history[name].append(as_rows(port, results[name], batch))
        return {name: np.concatenate(rows, 1) for name, rows in history.items()}

    def _feed(self, inputs: Rows, batch: int) -> dict[str, Constant]:
        """The rows in the shapes that the file takes, with zeros for the inputs that are left out."""
        feed = {}
        for name, axes in self.plan.axes.items():
            absent = [axis for axis in (BATCH, TIME) if axis not in axes]
            port = Port(name, (*absent, *axes))
            array = port.from_rows(inputs[name] if name in inputs else np.zeros((batch, 1, port.width)))
            feed[name] = array.reshape(array.shape[len(absent) :])
        return feed
