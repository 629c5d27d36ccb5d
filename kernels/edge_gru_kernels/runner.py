"""Whole sequences, for any number of threads at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from edge_gru_kernels.arrays import as_inputs
from edge_gru_kernels.errors import out_of_memory
from edge_gru_kernels.layouts import ShapeCheck
from edge_gru_kernels.plans import Plans
from edge_gru_kernels.ports import Port
from edge_gru_kernels.runtime import Runtime
from edge_gru_kernels.states import State, States


class _Resuming(Plans):
    _states: States | None = None

    def states_for(self, batch: int) -> States:
        if not self._states or len(self._states.words) != batch:
            self._plans.clear()
            self._states = self._runtime.states(batch)
        return self._states


class Runner:
    """Runs a model on arrays shaped as `ports` say: the inputs, then the outputs."""

    def __init__(self, runtime: Runtime, ports: Sequence[Port], check: ShapeCheck | None = None) -> None:
        self._settings = runtime, ports, check
        self._inputs = tuple(ports[: len(runtime.inputs)])
        # A thread takes a set of plans out while it uses it. A list's pop is atomic, and cheaper than a lock.
        self._fresh: list[Plans] = []
        self._resuming: list[Plans] = []

    def run(self, x: Any, lengths: Any, threads: int) -> Any:
        inputs = as_inputs(x, self._inputs)
        try:
            plans = self._fresh.pop()
        except IndexError:
            plans = Plans(*self._settings)
        try:
            return plans.find(inputs, threads).run(inputs, lengths)
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            self._fresh.append(plans)

    def resume(
        self, x: Any, lengths: Any, threads: int, state: State, exact: bool = True
    ) -> tuple[Any, State]:
        """Starts from `state`, if it is not None, and returns the last one too: see `States.read`."""
        inputs = as_inputs(x, self._inputs)
        try:
            plans = self._resuming.pop()
        except IndexError:
            plans = _Resuming(*self._settings)
        try:
            plan = plans.find(inputs, threads)
            states = plan.states
            assert states
            if state is None:
                states.reset()
            else:
                states.write(state)
            return plan.run(inputs, lengths), states.read(plan.batched, exact)
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            self._resuming.append(plans)
