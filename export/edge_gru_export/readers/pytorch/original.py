"""Calls a copy of the user's module with rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import nn

from edge_gru_export.graph.evaluate import Lengths
from edge_gru_export.readers.pytorch.convention import (
    Convention,
    Counts,
    Steps,
    arguments,
    forward_call,
    run_forward,
    tensors_in,
)
from edge_gru_export.readers.pytorch.copies import Attribute, contained, fresh_copy
from edge_gru_export.readers.pytorch.sizes import mark, mark_settings, watch_sizes
from edge_gru_export.tracing.branches import Margins
from edge_gru_export.tracing.checking import Mismatch
from edge_gru_export.tracing.original import (
    Original,
    Rows,
    WrongShape,
    as_rows,
    failing_as_source,
)
from edge_gru_export.tracing.refusals import DoesNotRun
from edge_gru_kernels.ports import BATCH


@dataclass(frozen=True, kw_only=True)
class OriginalModule(Original):
    """Its graph has the shapes in which `run_forward` takes and gives its tensors."""

    module: nn.Module
    convention: Convention
    results: Sequence[int]  # the place of each output among the tensors that `run_forward` returns
    cleared: Sequence[Attribute]  # states that the module keeps between calls

    def call(self, inputs: Rows, lengths: Lengths | None) -> list[NDArray[Any]]:
        with contained(), failing_as_source():
            copy, values = self._prepared(inputs, lengths)
            tensors = tensors_in(run_forward(copy, self.convention, values, lengths)[0])
        if len(tensors) <= max(self.results):
            raise WrongShape("it returns fewer tensors")
        batch = len(inputs[self.graph.inputs[0].name])
        return [
            as_rows(end.port, tensors[place].detach().double().numpy(), batch)
            for end, place in zip(self.graph.outputs, self.results, strict=True)
        ]

    def margins(self, inputs: Rows, lengths: Lengths | None) -> Margins:
        def watched() -> None:
            copy, values = self._prepared(inputs, lengths)
            mark_settings(copy)
            for name, role in self.convention.roles.items():
                if isinstance(role, Counts | Steps):
                    values[name] = mark(values[name])
            run_forward(copy, self.convention, values, lengths)

        margins, error = watch_sizes(watched)
        if error is None:
            return margins
        try:
            self.call(inputs, lengths)
        except DoesNotRun:
            return margins
        raise Mismatch(
            f"{self.name} uses a size in a way that cannot be followed ({type(error).__name__}: {error}). "
            f"{self.way_forward}"
        )

    def bare_call(self, inputs: Rows, lengths: Lengths | None, threads: int) -> Callable[[], object]:
        copy, values = self._prepared(inputs, lengths)
        for name in self.convention.data if self.convention.feedback else ():
            if len(values[name]) > 1:
                raise DoesNotRun("it computes one step")
            values[name] = values[name][0]
        return forward_call(copy, self.convention, values, lengths)

    def _prepared(self, inputs: Rows, lengths: Lengths | None) -> tuple[nn.Module, dict[str, Any]]:
        data = self.convention.data
        if any(BATCH not in role.axes and len(inputs[name]) > 1 for name, role in data.items()):
            raise DoesNotRun("it takes one sequence")
        states = {end.name: end.port.from_rows(inputs[end.name]) for end in self.graph.inputs[len(data) :]}
        copy = fresh_copy(self.module, self.cleared)
        return copy, arguments(copy, self.convention, {**inputs, **states}, lengths)
