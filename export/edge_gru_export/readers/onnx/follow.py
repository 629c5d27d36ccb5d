"""Runs an ONNX graph's operators on symbolic tensors, and on arrays where no data is involved."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import onnx

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx import ids, layer_rules, loops, maths_rules, recurrent, shape_rules
from edge_gru_export.readers.onnx.call import Call
from edge_gru_export.readers.onnx.constants import Budget, fold
from edge_gru_export.readers.onnx.names import layer_name
from edge_gru_export.readers.onnx.program import Program, attributes, initializers, is_foldable, needed
from edge_gru_export.tracing import Operand, Symbolic, Unsupported
from edge_gru_export.tracing.rolling import picked_step
from edge_gru_export.tracing.trials import Trial
from edge_gru_kernels.errors import EdgeGruError

RULES = shape_rules.RULES | maths_rules.RULES | layer_rules.RULES | recurrent.RULES | loops.RULES
_SURELY_A_LOOP = 8  # steps, picked one by one
_ON_INTEGERS = ("Quant", "Dequant", "QLinear", "Integer", "NBits")


@dataclass
class Follower:
    program: Program
    run: s.Run
    trial: Trial
    budget: Budget
    values: ChainMap[str, Operand] = field(default_factory=ChainMap)
    _picked: dict[int, str] = field(default_factory=dict)  # the layer that picks each of the first steps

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
        call = Call(node, next(known, None) or layer_name(node), self)
        try:
            results = self._results(call, inputs)
        except Unsupported as problem:
            raise s.refusal(call.layer, f"({node.op_type}) {problem}") from None
        except (EdgeGruError, MemoryError):
            raise
        except Exception as error:  # most often, the axes were not the ones that this attempt took them for
            shapes = ", ".join(
                str(x.axes if isinstance(x, Symbolic) else x.shape) for x in inputs if x is not None
            )
            raise s.refusal(
                call.layer, f"({node.op_type}) gets inputs that do not fit it: {shapes}"
            ) from error
        if any(node.output[len(results) :]) and node.op_type != "Dropout":
            raise s.refusal(call.layer, f"({node.op_type}) gives indices or statistics beside its result")
        self.values.update(zip(node.output, results, strict=False))
        self.trial.progress += 1
        return results

    def _results(self, call: Call, inputs: Sequence[Any]) -> list[Operand]:
        node = call.node
        if is_foldable(node) and not any(isinstance(x, Symbolic) for x in inputs):
            return list(fold(node, inputs, self.program.opset, self.budget))
        if not node.domain and node.op_type in ids.ELEMENTWISE and (tabulated := ids.tabulate(inputs)):
            return [ids.apply(node, *tabulated, self.program.opset, self.budget)]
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
        rule, settings = RULES[node.op_type], attributes(node)
        defaults = _defaults(rule)
        given = [
            default if x is None else x
            for x, default in zip(inputs, defaults + [None] * len(inputs), strict=False)
        ]
        self.budget.spend(sum(x.size for x in inputs if x is not None and not isinstance(x, Symbolic)))
        try:
            result = rule(call, *given, **settings)
        except TypeError as error:
            if unknown := [key for key in settings if f"unexpected keyword argument '{key}'" in str(error)]:
                raise Unsupported(f"has the attribute {unknown[0]}") from error
            raise
        results = result if isinstance(result, list) else [result]
        for x in results:
            if isinstance(x, Symbolic):
                self.budget.spend(x.columns.size)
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
            self.trial.progress += len(self.program.nodes)
            raise EdgeGruError(
                f"Layer '{self._picked[1]}' takes a sequence apart step by step: a loop was unrolled when "
                f"{self.program.path} was written, so the file is wrong at any other length. Export the "
                "PyTorch checkpoint with --model FILE.py:NAME, which follows the loop itself, or write "
                "one step to ONNX, with its state as an input and an output. For nn.RNN, use dynamo=False."
            )


@cache
def _defaults(rule: Callable[..., Any]) -> list[Any]:
    """What stands for each input that a node leaves out."""
    parameters = list(inspect.signature(rule).parameters.values())[1:]
    return [None if entry.default is entry.empty else entry.default for entry in parameters]
