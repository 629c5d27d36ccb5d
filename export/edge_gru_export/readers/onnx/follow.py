"""Runs an ONNX graph's operators on symbolic tensors, and on arrays where no data is involved.

A rule takes the operator's inputs in order and its attributes by name, so what one operator set has as an
attribute and another as an input is one parameter. It may also take `name`, for the layer's, and `call`.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx import (
    ids,
    layer_rules,
    loops,
    maths_rules,
    recurrent,
    shape_rules,
    signal_rules,
)
from edge_gru_export.readers.onnx.constants import ELEMENTWISE, fold
from edge_gru_export.readers.onnx.lengths import LengthNumbers
from edge_gru_export.readers.onnx.names import layer_name
from edge_gru_export.readers.onnx.operator_call import OperatorCall
from edge_gru_export.readers.onnx.program import (
    FROM_KERAS,
    Program,
    attributes,
    initializers,
    is_foldable,
    needed,
)
from edge_gru_export.tracing import Operand, Symbolic, Unsupported
from edge_gru_export.tracing.rolling import picked_step
from edge_gru_export.tracing.search import Attempt
from edge_gru_kernels.errors import EdgeGruError

RULES = s.spellings(
    shape_rules.RULES
    | maths_rules.RULES
    | layer_rules.RULES
    | recurrent.RULES
    | loops.RULES
    | signal_rules.RULES
)
_SURELY_A_LOOP = 8  # steps, picked one by one
_FROM_PYTORCH = (
    "Export the PyTorch checkpoint with --model FILE.py:NAME, which follows the loop itself, or write "
    "one step to ONNX, with its state as an input and an output. For nn.RNN, use dynamo=False."
)
_ON_INTEGERS = ("Quant", "Dequant", "QLinear", "Integer", "NBits")


@dataclass
class Follower:
    program: Program
    run: s.Run
    attempt: Attempt
    values: ChainMap[str, Operand] = field(default_factory=ChainMap)
    _picked: dict[int, str] = field(default_factory=dict)  # the layer that picks each of the first steps
    _lengths: LengthNumbers = field(default_factory=LengthNumbers)

    def __post_init__(self) -> None:
        self.run = replace(self.run, budget=s.Budget(self.program.allowance))

    def outputs(self, inputs: dict[str, Operand]) -> dict[str, Operand]:
        self.values = ChainMap({**self.program.constants, **inputs})
        for node in self.program.nodes:
            self._note_picked_steps(node, self._apply(node))
            self._refuse_unrolled_loop(_SURELY_A_LOOP)
        self._refuse_unrolled_loop(2)
        return {name: self.values[name] for name in self.program.outputs}

    def subgraph(self, graph: onnx.GraphProto, inputs: Sequence[Operand]) -> list[Operand]:
        given = dict(zip((entry.name for entry in graph.input), inputs, strict=True))
        self.values = self.values.new_child({**initializers(graph), **given})
        outputs = [output.name for output in graph.output]
        for node in needed(graph.node, outputs):
            self._apply(node)
        results = [self.values[name] for name in outputs]
        self.values = self.values.parents
        return results

    def _apply(self, node: onnx.NodeProto) -> list[Operand]:
        inputs = [self.values[name] if name else None for name in node.input]
        known = (name for name, layer in self.program.recurrent.items() if layer is node)
        call = OperatorCall(
            node, next(known, None) or layer_name(node), self.program, self.run, self.subgraph
        )
        refusal = partial(s.refusal, call.layer, way_forward=self.program.way_forward)
        try:
            results = self._results(call, self._lengths.beside_data(node, inputs))
            self._lengths.note(node, inputs, results[0])
        except Unsupported as problem:
            raise refusal(f"({node.op_type}) {problem}") from None
        except (EdgeGruError, MemoryError):
            raise
        except Exception as error:  # most often, the axes were not the ones that this attempt took them for
            shapes = (str(x.axes if isinstance(x, Symbolic) else x.shape) for x in inputs if x is not None)
            raise refusal(f"({node.op_type}) gets inputs that do not fit it: {', '.join(shapes)}") from error
        if any(node.output[len(results) :]) and node.op_type != "Dropout":
            raise refusal(f"({node.op_type}) gives indices or statistics beside its result")
        self.values.update(zip(node.output, results, strict=False))
        self.attempt.progress += 1
        return results

    def _results(self, call: OperatorCall, inputs: Sequence[Any]) -> list[Operand]:
        node = call.node
        if is_foldable(node) and not any(isinstance(x, Symbolic) for x in inputs):
            return list(fold(node, inputs, self.program.opset, self.run.budget))
        if not node.domain and node.op_type in ELEMENTWISE and (tabulated := ids.tabulate(inputs)):
            return [ids.apply(node, *tabulated, self.program.opset)]
        if any(word in node.op_type for word in _ON_INTEGERS):
            raise EdgeGruError(
                f"Layer '{call.layer}' ({node.op_type}) shows that weights were already cast to integers. "
                "Export the model as it was before quantization."
            )
        if node.domain.startswith("com.microsoft"):
            raise EdgeGruError(
                f"Layer '{call.layer}' ({node.op_type}) is one of ONNX Runtime's own operators. "
                "Give the file as it was before ONNX Runtime optimised it."
            )
        if node.domain not in ("", "ai.onnx") or node.op_type not in RULES:
            raise Unsupported("is a kind of operator")
        self.run.budget.spend(sum(x.size for x in inputs if x is not None and not isinstance(x, Symbolic)))
        result = s.apply_rule(RULES[node.op_type], inputs, attributes(node), call=call, name=call.layer)
        results = result if isinstance(result, list) else [result]
        for x in results:
            if isinstance(x, Symbolic):
                self.run.budget.spend(x.columns.size)
                limits.check_limit(f"Layer '{call.layer}'", x.node.width, limits.MAX_WIDTH, "features")
        return results

    def _note_picked_steps(self, node: onnx.NodeProto, results: Iterable[Operand]) -> None:
        for x in results:
            pick = picked_step(x.node, self.run) if isinstance(x, Symbolic) else None
            if pick and pick[1] < self.run.steps(pick[0].clock) - 1:
                self._picked[pick[1]] = layer_name(node)

    def _refuse_unrolled_loop(self, steps: int) -> None:
        """Such a file reads only as many steps as it was exported with, whatever length it declares."""
        if all(step in self._picked for step in range(steps)):
            self.attempt.progress += len(self.program.nodes)
            raise EdgeGruError(
                f"Layer '{self._picked[1]}' takes a sequence apart step by step: a loop was unrolled when "
                f"{self.program.path} was written, so the file is wrong at any other length. "
                + (FROM_KERAS if self.program.is_from_tensorflow else _FROM_PYTORCH)
            )
