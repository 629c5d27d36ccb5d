"""An ONNX file that a PyTorch module calls: ONNX Runtime runs it, and an export takes in its operators.

A file that was saved for a batch of one is given one sequence at a time. Inputs that the caller leaves out
are states. The file must then compute one step, and is run along the second axis.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.nodes import Input
from edge_gru_export.readers.onnx.constants import AnyArray
from edge_gru_export.readers.onnx.files import open_model
from edge_gru_export.readers.onnx.follow import Follower
from edge_gru_export.readers.onnx.program import prepare
from edge_gru_export.readers.onnx.session import Session
from edge_gru_export.readers.onnx.streaming import pair_states
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.tracing.original import failing_as_source
from edge_gru_export.tracing.refusals import DoesNotRun
from edge_gru_export.tracing.search import Attempt
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

_MAX_TURNS = 2**24
_TRIED_STEPS = 16


class CalledFile:
    def __init__(self, path: Path, states: Mapping[str, str] | None = None) -> None:
        self.path, self._given_states = path, dict(states or {})
        with refusing_damage(path):
            self.program = prepare(path, open_model(path)[0])
        self.inputs = {entry.name: entry for entry in self.program.inputs()}
        for old, new in self._given_states.items():
            if old not in self.inputs or new not in self.program.outputs:
                raise EdgeGruError(f"states= names '{old}' and '{new}', but {self._ports()}.")
        try:
            self._session = Session(self.program, (), (), threads=1)
        except DoesNotRun as error:
            raise EdgeGruError(f"{path} does not load in ONNX Runtime ({error}). Export it again.") from None
        self._states: dict[frozenset[str], dict[str, str]] = {}

    def __deepcopy__(self, memo: object) -> CalledFile:
        return self

    def __reduce__(self) -> tuple[type, tuple[Path, dict[str, str]]]:
        return CalledFile, (self.path, self._given_states)

    def named(self, *values: object, **others: object) -> dict[str, object]:
        """Values in the order of the file's inputs, or by their names."""
        given = dict(
            zip((name for name in self.inputs if name not in self._given_states), values, strict=False)
        )
        if len(given) < len(values) or not (given or others) or others.keys() - (self.inputs.keys() - given):
            raise EdgeGruError(f"The arguments do not match the file's inputs: {self._ports()}.")
        return given | others

    def run(self, given: Mapping[str, AnyArray]) -> list[AnyArray]:
        run = self._run_steps if self._states_beside(given) else self._run_once
        try:
            with failing_as_source():
                if self._takes_batches(given):
                    return self._run_once(given)
                batch = len(next(iter(given.values())))
                rows = [run({name: x[row : row + 1] for name, x in given.items()}) for row in range(batch)]
                if batch > 1 and any(y.shape[:1] != (1,) for y in rows[0]):
                    raise DoesNotRun("it takes one sequence, and an output does not start with the batch")
        except DoesNotRun as error:
            shapes = ", ".join(f"'{name}' {x.shape}" for name, x in given.items())
            raise EdgeGruError(f"{self.path} does not run on {shapes} ({error}): {self._ports()}.") from None
        return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def follow(self, given: Mapping[str, s.Operand], run: s.Run) -> list[s.Operand]:
        """What `run` gives, for tensors."""
        if self._takes_batches(given):
            return [*Follower(self.program, run, Attempt()).outputs({**given}).values()]
        leading = [BATCH if run.batch > 1 else 1, *[TIME] * bool(self._states_beside(given))]
        for name, x in given.items():
            if isinstance(x, s.Symbolic) and [*x.axes[: len(leading)]] != leading:
                raise s.Unsupported(
                    f"gives {self.path.name} an input '{name}' that does not start with {leading}"
                )
        if TIME in leading:
            return self._follow_steps(given, run)
        follower = Follower(self.program, replace(run, batch=1, lengths=None), Attempt())
        alone: dict[str, s.Operand] = {
            name: replace(x, axes=(1, *x.axes[1:]), run=follower.run) if isinstance(x, s.Symbolic) else x[:1]
            for name, x in given.items()
        }
        results = [*follower.outputs(alone).values()]
        if any(y.shape[:1] != (1,) for y in results):
            raise s.Unsupported(f"gets an output from {self.path.name} that does not start with the batch")
        return [
            replace(y, axes=(leading[0], *y.axes[1:]), run=run) if isinstance(y, s.Symbolic) else y
            for y in results
        ]

    def _takes_batches(self, given: Mapping[str, object]) -> bool:
        """Whether it takes the inputs as they are. Their first axis may then be time, or a state's layers."""
        return not self._states_beside(given) and any(x.dims[:1] != (1,) for x in self.inputs.values())

    def _run_once(self, given: Mapping[str, AnyArray]) -> list[AnyArray]:
        return self._session.bind(self.program.outputs, given, {}, _MAX_TURNS)()

    def _run_steps(self, given: Mapping[str, AnyArray]) -> list[AnyArray]:
        states, history = self._states_beside(given), []
        carried = {old: np.zeros(self._step_shape(old)) for old in states}
        for name, x in given.items():
            if len(frame := _frame(x.shape[2:])) > 1 and frame != _frame(self._step_shape(name)):
                raise DoesNotRun(f"a step of '{name}' has its axes in another order")
        for step in zip(*(x[0] for x in given.values()), strict=True):
            frames = {name: x.reshape(self._step_shape(name)) for name, x in zip(given, step, strict=True)}
            results = dict(zip(self.program.outputs, self._run_once(frames | carried), strict=True))
            carried = {old: results.pop(new) for old, new in states.items()}
            history.append([y.reshape(_frame(y.shape)) for y in results.values()])
        return [np.stack(steps)[None] for steps in zip(*history, strict=True)]

    def _follow_steps(self, given: Mapping[str, s.Operand], run: s.Run) -> list[s.Operand]:
        states, (inputs, outputs) = self._states_beside(given), self._step()
        sequences = {inputs[name].node: x.vector() for name, x in given.items() if isinstance(x, s.Symbolic)}
        clocks = {node.clock for node in sequences.values()}
        if len(sequences) < len(given) or len(clocks) > 1 or not (clock := clocks.pop()):
            raise s.Unsupported(f"gives {self.path.name} inputs that are not steps of one sequence")
        carried = [
            s.Carried(
                inputs[old].node, outputs.pop(new).vector(), layers.constant(np.zeros(inputs[old].node.width))
            )
            for old, new in states.items()
        ]
        nodes = s.over_time([y.vector() for y in outputs.values()], sequences, carried, clock)
        return [
            run.tensor(node, (BATCH, TIME, *_frame(y.shape)))
            for node, y in zip(nodes, outputs.values(), strict=True)
        ]

    def _step(self) -> tuple[dict[str, s.Symbolic], dict[str, s.Symbolic]]:
        """One step's inputs, as placeholders, and its outputs."""
        follower = Follower(self.program, s.Run(1, {}), Attempt())
        inputs = {
            name: follower.run.tensor(Input((), math.prod(shape), PER_SEQUENCE, name=name), shape)
            for name, shape in zip(self.inputs, map(self._step_shape, self.inputs), strict=True)
        }
        outputs = follower.outputs({**inputs})
        return inputs, {name: y for name, y in outputs.items() if isinstance(y, s.Symbolic)}

    def _states_beside(self, given: Mapping[str, object]) -> dict[str, str]:
        """The output that feeds each input that is not given."""
        left = frozenset(self.inputs.keys() - given.keys())
        if left not in self._states:
            pairs = {old: new for old, new in self._given_states.items() if old in left}
            if left and not pairs:
                inputs, outputs = self._step()
                pairs = pair_states({name: x for name, x in inputs.items() if name in left}, outputs)
            if missing := sorted(left - pairs.keys()):
                raise EdgeGruError(
                    f"The input '{missing[0]}' of {self.path} is not given, and no output feeds it. "
                    "Give it, or name each state's input and output, as in states={'h_in': 'h_out'}."
                )
            if pairs and self._takes_sequences(pairs):
                raise EdgeGruError(
                    f"{self.path} takes whole sequences, and may give other results a step at a time. Give "
                    f"'{min(pairs)}' and any other state too, as zeros: {self._ports()}."
                )
            self._states[left] = pairs
        return self._states[left]

    def _takes_sequences(self, states: Mapping[str, str]) -> bool:
        """Whether a free axis is time, and not the batch, which would change the states' shapes."""
        zeros = {name: np.zeros(self._step_shape(name)) for name in self.inputs}
        for axis in range(max(len(x.dims) for x in self.inputs.values())):
            longer = {
                name: zeros[name].repeat(_TRIED_STEPS, axis)
                for name, x in self.inputs.items()
                if name not in states and x.dims[axis : axis + 1] == (0,)
            }
            with suppress(DoesNotRun), failing_as_source():
                results = dict(zip(self.program.outputs, self._run_once(zeros | longer), strict=True))
                if longer and all(results[new].shape == zeros[old].shape for old, new in states.items()):
                    return True
        return False

    def _step_shape(self, name: str) -> list[int]:
        return [size or 1 for size in self.inputs[name].dims]

    def _ports(self) -> str:
        inputs = ", ".join(f"'{name}' {[size or '?' for size in x.dims]}" for name, x in self.inputs.items())
        return f"{self.path.name} takes {inputs} and gives {', '.join(self.program.outputs)}"


def _frame(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1] or [1]
