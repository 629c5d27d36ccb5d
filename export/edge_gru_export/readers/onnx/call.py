"""What the rule for an operator is given, beside the operator's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx.constants import Constant

if TYPE_CHECKING:
    from edge_gru_export.readers.onnx.follow import Follower

# A rule's parameters are the inputs in order and the attributes by name. What one operator set has as an
# attribute and another as an input is then the same parameter.
Rules = dict[str, Callable[..., Any]]
Integers = Sequence[int] | Constant


@dataclass(frozen=True)
class Call:
    node: onnx.NodeProto
    layer: str
    follower: Follower

    @property
    def run(self) -> s.Run:
        return self.follower.run

    def is_computed(self, place: int) -> bool:
        """Whether an input is worked out as the model runs, and so may follow the sequence's length."""
        return place < len(self.node.input) and self.node.input[place] not in self.follower.program.constants


def stored(value: s.Operand, role: str = "weights") -> Constant:
    if isinstance(value, s.Symbolic):
        raise s.Unsupported(f"computes its {role} from the data")
    return value


def integers(values: Integers | s.Symbolic) -> list[int]:
    array = stored(values, "sizes or positions") if isinstance(values, s.Symbolic) else values
    return [int(value) for value in np.ravel(array)]
