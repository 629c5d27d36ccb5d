"""Computes the operators that depend on no data, such as those that rearrange weights or work out shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from edge_gru_export.tracing import Budget, Unsupported

AnyArray = NDArray[Any]
# Each gives the same result every time, and its size is known before it is computed.
FOLDABLE = frozenset(
    """Abs Add And ArgMax Cast CastLike Ceil Clip Concat Constant ConstantOfShape Cos CumSum Div Equal Exp
    BlackmanWindow HammingWindow HannWindow
    Expand EyeLike Flatten Floor Gather GatherElements GatherND Gemm Greater GreaterOrEqual Identity Less
    LessOrEqual Log MatMul Max Min Mod Mul Neg Not OneHot Or Pad Pow Range Reciprocal ReduceL2 ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Round ScatterElements ScatterND Shape Sigmoid Sign
    Sin Size Slice Softmax Softplus Split Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose Trilu Unsqueeze
    Where""".split()  # noqa: SIM905
)
ELEMENTWISE = frozenset(
    "Abs Add And Cast Clip Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Not Or Sub Where".split()  # noqa: SIM905
)
_SHAPE_SIZED = 4096  # larger constants do not decide a result's shape


def fold(
    node: onnx.NodeProto, inputs: Sequence[AnyArray | None], opset: int, budget: Budget
) -> list[AnyArray]:
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if value is not None}
    budget.spend(_result_size(node, given, opset))
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    ends = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (given, node.output))
    graph = helper.make_graph([node], "folded", next(ends), next(ends))
    return [np.asarray(result) for result in ReferenceEvaluator(graph, opsets={"": opset}).run(None, given)]


def _result_size(node: onnx.NodeProto, given: Mapping[str, AnyArray], opset: int) -> int:
    if node.op_type in ELEMENTWISE:  # onnx 1.17 cannot infer the size of all of these
        return math.prod(np.broadcast_shapes(*(value.shape for value in given.values())))
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in given.items()
    }
    data = {name: numpy_helper.from_array(v) for name, v in given.items() if v.size <= _SHAPE_SIZED}
    schema = onnx.defs.get_schema(node.op_type, opset)
    results = shape_inference.infer_node_outputs(
        schema, node, types | {"": onnx.TypeProto()}, data, opset_imports=[helper.make_opsetid("", opset)]
    )
    tensors = [result.tensor_type for result in results.values()]
    if not tensors or not all(
        tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
        for tensor in tensors
    ):
        raise Unsupported("gives a result whose size cannot be told in advance")
    return sum(abs(math.prod(dim.dim_value for dim in tensor.shape.dim)) for tensor in tensors)
