"""LiteRT, on flatbuffers written by hand: it has no GRU operator. Steps loop in Python, or are unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from racing.cache import Cache
from racing.cells import STEPS, Cell, Floats
from racing.peers.base import Run, quantize_rows


@dataclass(frozen=True)
class LiteRt:
    quantized: bool
    unrolled: bool

    def enters(self, cell: Cell) -> bool:
        return not (self.unrolled and cell.streamed)

    def load(self, cell: Cell, cache: Cache) -> Run:
        steps, (inputs, hidden, layers) = STEPS if self.unrolled else 1, cell.shape
        name = f"{cell}-{'int8' if self.quantized else 'fp32'}-{steps}.tflite"
        path = cache.peer_file(name, lambda: _Graph(cell, self.quantized).write(steps))
        net = Interpreter(str(path), num_threads=1)
        net.allocate_tensors()
        x_in, *states_in = [end["index"] for end in net.get_input_details()]
        outputs = [end["index"] for end in net.get_output_details()]
        zeros = [np.zeros((cell.batch, hidden), np.float32)] * layers

        def invoke(x: Floats, state: Any) -> tuple[Floats, Any]:
            net.set_tensor(x_in, x[0])
            for index, values in zip(states_in, state or zeros):  # noqa: B905 (strict is slower)
                net.set_tensor(index, values)
            net.invoke()
            state = [net.get_tensor(index) for index in outputs]
            return state[-1], state

        def loop(x: Floats, state: Any) -> tuple[Floats, Any]:
            y = np.empty((STEPS, cell.batch, hidden), np.float32)
            for step in range(STEPS):
                y[step], state = invoke(x[step : step + 1], state)
            return y, state

        if self.unrolled:
            return lambda x, state: invoke(x.reshape(1, -1, inputs), state)
        return invoke if cell.streamed else loop


class _Graph:
    """Inputs are x, then each layer's state. Outputs are the states, then y if there are several steps."""

    def __init__(self, cell: Cell, quantized: bool) -> None:
        self.cell, self.quantized, self.state_size = cell, quantized, (cell.batch, cell.shape.hidden)
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []

    def write(self, steps: int) -> bytes:
        graph, (batch, hidden) = self.graph, self.state_size
        x = self._tensor((steps * batch, self.cell.shape.inputs))
        graph.inputs, graph.outputs = [x], []
        for layer in self.cell.shape.weights():
            projected = self._linear(layer.input_weight, layer.input_bias)(x, steps * batch)
            recurrent = self._linear(layer.hidden_weight, layer.hidden_bias)
            states = [self._tensor(self.state_size)]
            for step in range(steps):
                fresh, size = projected, (batch, 3 * hidden)
                if steps > 1:
                    (fresh,) = self._op(
                        "SLICE", [projected, self._ints([step * batch, 0]), self._ints(size)], size
                    )
                states.append(self._step(fresh, recurrent(states[-1], batch), states[-1]))
            graph.inputs.append(states[0])
            graph.outputs.append(x := states[-1])
            if steps > 1:
                (x,) = self._op("CONCATENATION", states[1:], (steps * batch, hidden), "ConcatenationOptions")
        if steps > 1:
            graph.outputs.append(x)
        builder = flatbuffers.Builder(0)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _step(self, fresh: int, carried: int, state: int) -> int:
        def op(kind: str, *inputs: int) -> int:
            options = f"{kind}Options" if len(inputs) == 2 else None
            return self._op(kind.upper(), inputs, self.state_size, options)[0]

        (x_reset, x_update, x_candidate), (h_reset, h_update, h_candidate) = (
            self._op("SPLIT", [self._ints(1), gates], self.state_size, "SplitOptions", count=3, numSplits=3)
            for gates in (fresh, carried)
        )
        reset, update = (
            op("Logistic", op("Add", x_reset, h_reset)),
            op("Logistic", op("Add", x_update, h_update)),
        )
        candidate = op("Tanh", op("Add", x_candidate, op("Mul", reset, h_candidate)))
        return op("Add", candidate, op("Mul", update, op("Sub", state, candidate)))

    def _linear(self, weight: Floats, bias: Floats) -> Callable[[int, int], int]:
        """A function of a tensor and its number of rows."""
        parameters = [
            self._constant(*quantize_rows(weight)) if self.quantized else self._constant(weight),
            self._constant(bias),
        ]
        return lambda x, rows: self._op(
            "FULLY_CONNECTED",
            [x, *parameters],
            (rows, len(bias)),
            "FullyConnectedOptions",
            asymmetricQuantizeInputs=self.quantized,
        )[0]

    def _op(
        self,
        kind: str,
        inputs: Sequence[int],
        size: Sequence[int],
        options: str | None = None,
        count: int = 1,
        **attributes: object,
    ) -> list[int]:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, kind)
        outputs = [self._tensor(size) for _ in range(count)]
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self.graph.operators), inputs, outputs
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")()
            vars(operator.builtinOptions).update(attributes)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def _ints(self, values: int | Sequence[int]) -> int:
        return self._constant(np.array(values, np.int32))

    def _constant(self, values: NDArray[Any], scale: Floats | None = None) -> int:
        index, buffer = self._tensor(values.shape), schema.BufferT()
        tensor = self.graph.tensors[index]
        tensor.type, tensor.buffer = (
            getattr(schema.TensorType, values.dtype.name.upper()),
            len(self.model.buffers),
        )
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = scale, np.zeros(len(scale), np.int64)
        return index

    def _tensor(self, size: Sequence[int]) -> int:
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"tensor{len(self.graph.tensors)}", list(size)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1
