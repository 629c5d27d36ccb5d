"""One call of an ONNX operator, for the rules that need more than its inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from edge_gru_export.readers.onnx.program import Program
from edge_gru_export.tracing import Operand, Run


@dataclass(frozen=True)
class OperatorCall:
    node: onnx.NodeProto
    layer: str
    program: Program
    run: Run
    subgraph: Callable[[onnx.GraphProto, Sequence[Operand]], list[Operand]]  # follows one, on these inputs

    def is_computed(self, place: int) -> bool:
        """Whether an input is worked out as the model runs, and so may follow the sequence's length."""
        return place < len(self.node.input) and self.node.input[place] not in self.program.constants
