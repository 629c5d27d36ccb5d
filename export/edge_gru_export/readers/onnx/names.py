"""Names each operator after the layer that it came from, as far as the exporter recorded that."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

import onnx

RECURRENT = ("GRU", "LSTM", "RNN")


def layer_name(node: onnx.NodeProto) -> str:
    """'encoder.gru' from PyTorch's '/encoder/gru/GRU_1', or from the scopes that its newer exporter notes."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and (
            scopes := re.findall("'([^']*)'", entry.value)[1:-1]
        ):
            return str(scopes[-1])
    if node.name.startswith("/") and node.name.count("/") > 1:
        levels = node.name.split("/")[1:-1]
        # A container's child repeats the container's name: '/head/head.0/Gemm'.
        inner = [*levels[1:], ""]
        return ".".join(
            level for level, child in zip(levels, inner, strict=True) if not child.startswith(f"{level}.")
        )
    if "/" in node.name[1:]:  # TensorFlow's 'model/gru/while/gru_cell/MatMul'
        return re.split("/while|/Tensordot|/[^/]*$", node.name)[0].replace("/", ".")
    return node.name or f"{node.op_type}_{next(filter(None, node.output), '')}"


def recurrent_layers(nodes: Iterable[onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    """The levels of a stack, which share a layer's name, are told apart as 'gru.l0' and 'gru.l1'."""
    named = [(layer_name(node), node) for node in nodes if node.op_type in RECURRENT]
    totals, seen = Counter(name for name, _ in named), Counter[str]()
    found = {}
    for name, node in named:
        found[f"{name}.l{seen[name]}" if totals[name] > 1 else name] = node
        seen[name] += 1
    return found
