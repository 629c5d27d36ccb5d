"""Turns --before, --after and the scalers beside them into steps around a source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from edge_gru.data.scaling import load_scaling, load_target_scaling
from edge_gru.data.selection import Columns, Selection
from edge_gru_export.passes.requested import describe_normalization, describe_scaling
from edge_gru_export.source import Source
from edge_gru_export.steps.around import AroundParser, Wrapper
from edge_gru_export.undecided import TrialAnswer
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.record import AroundRecord


@dataclass
class Wrapping:
    before: str
    after: str
    normalize: object
    denormalize: object
    targets: Columns | None
    selection: Selection
    # A scaler is fitted to the widths of the source's ends.
    _made: dict[object, tuple[AroundRecord, Wrapper]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.targets is not None and self.denormalize is None:
            raise EdgeGruError("--targets chooses columns of a scaler. Give --denormalize FILE too.")
        before, after = AroundParser("--before").parse(self.before), AroundParser("--after").parse(self.after)
        # --normalize is the source's own, so it waits for the steps that need the input as it is.
        self.scales_inside = bool(before) or any(step.kind == "add_input" for step in after)
        self.features = Wrapper({"before": self.before}).features()

    def record(self, source: Source) -> AroundRecord:
        return self._fitted(source)[0]

    def wrap(self, source: Source) -> Source:
        return self._fitted(source)[1].wrap(source)

    def wrap_each(self, candidates: Sequence[TrialAnswer]) -> list[TrialAnswer]:
        """Those that the steps suit."""
        wrapped, failures = [], []
        for candidate in candidates:
            try:
                wrapped.append(replace(candidate, source=self.wrap(candidate.source)))
            except EdgeGruError as error:
                failures.append(error)
        if not wrapped:
            raise failures[0]
        return wrapped

    def _fitted(self, source: Source) -> tuple[AroundRecord, Wrapper]:
        graph, decimal = source.graph, self.selection.decimal
        takes, gives = widths = graph.inputs[0].node.width, graph.outputs[0].port.features
        if widths not in self._made:
            around: AroundRecord = {}
            if self.before:
                around["before"] = self.before
            if self.before and self.selection.window:
                around["window"] = self.selection.window
            if self.after:
                around["after"] = self.after
            if self.normalize is not None and self.scales_inside:
                mean, std, _ = load_scaling(self.normalize, takes, decimal)
                around["normalize"] = describe_normalization(graph, mean, std)
            if self.denormalize is not None:
                mean, std, _ = load_target_scaling(self.denormalize, gives, self.targets, decimal)
                around["denormalize"] = describe_scaling(mean, std, "--denormalize")
            self._made[widths] = around, Wrapper(around)
        return self._made[widths]
