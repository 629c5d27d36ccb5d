"""Numbers that a file works out from a sequence's length, such as the n / (n - 1) of a variance.

They are followed twice: as arrays, which serve as sizes, and as tensors, which hold at any length.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from edge_gru_export import tracing as s
from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.readers.onnx.program import attributes
from edge_gru_export.tracing import Operand, Symbolic
from edge_gru_kernels.ports import TIME

_ARITHMETIC: dict[str, s.Rule] = {"Add": s.add, "Sub": s.subtract, "Mul": s.multiply, "Div": s.divide}
_ON_EACH: dict[str, s.Rule] = _ARITHMETIC | {
    "Sqrt": s.square_root,
    "Reciprocal": lambda size: s.divide(1, size),
    "Max": s.maximum,
}
_SAME_NUMBERS = ("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze")


@dataclass
class LengthNumbers:
    _numbers: dict[str, list[Any]] = field(default_factory=dict)  # each is plain, or a tensor of rank 0

    def beside_data(self, node: onnx.NodeProto, inputs: list[Operand | None]) -> list[Operand | None]:
        """The inputs, with the tensor in place of any such number that meets the data."""
        if node.op_type not in _ARITHMETIC or not any(isinstance(x, Symbolic) for x in inputs):
            return inputs
        return [self._tensor(name, x) for name, x in zip(node.input, inputs, strict=True)]

    def note(self, node: onnx.NodeProto, inputs: Sequence[Any], result: Operand) -> None:
        numbers = [] if isinstance(result, Symbolic) else self._followed(node, inputs, result)
        self._numbers[node.output[0]] = numbers if any(isinstance(n, Symbolic) for n in numbers) else []

    def _tensor(self, name: str, value: Any) -> Any:
        numbers = self._numbers.get(name, [])
        return numbers[0].reshape(value.shape) if len(numbers) == 1 else value

    def _followed(self, node: onnx.NodeProto, inputs: Sequence[Any], result: Any) -> list[Any]:
        operator, settings = node.op_type, attributes(node)
        if operator == "Shape" and isinstance(x := inputs[0], Symbolic) and is_sequence(x.node.clock):
            sizes = [s.step_count(x) if axis == TIME else x.size(axis) for axis in x.axes]
            return sizes[settings.get("start") : settings.get("end")]
        known = [self._numbers.get(name) for name in node.input]
        if not any(known):
            return []
        first = known[0] or []
        if operator in _SAME_NUMBERS and (result.dtype.kind == "f" or inputs[0].dtype.kind != "f"):
            return first
        if operator == "Gather" and first and inputs[0].ndim == 1 and not known[1]:
            return [first[place] for place in s.integers(inputs[1])]
        if operator == "Slice" and first and inputs[0].ndim == 1 and len(inputs) > 2 and not any(known[1:]):
            return first[slice(*(bound.item() for bound in (*inputs[1:3], *inputs[4:]) if bound is not None))]
        if operator == "ReduceProd" and first and result.size == 1:
            return [s.multiply(*first)]
        rounds = operator == "Div" and result.dtype.kind != "f"
        if operator in _ON_EACH and result.size == 1 and not rounds:
            return [_ON_EACH[operator](*map(self._tensor, node.input, inputs)).reshape(())]
        return []
