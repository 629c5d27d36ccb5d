"""Puts back together the layers that older operator sets spell out, such as LayerNorm and GELU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from edge_gru_export.readers.onnx.constants import AnyArray

NORMALIZE = "edge_gru.Normalize"  # takes x, epsilon, any scale and the axes
# An operator and patterns for its first inputs; a name, for one tensor wherever it stands; or a number.
Pattern = tuple[Any, ...] | str | float
_Found = dict[str, str]


def _normalized(x: Pattern, mean: str) -> Iterator[Pattern]:
    for square in (("Pow", x, 2.0), ("Mul", x, x)):
        root = ("Sqrt", ("Add", (mean, square), "epsilon"))
        yield ("Div", x, root)
        yield ("Mul", x, ("Reciprocal", root))
        yield ("Mul", x, ("Mul", ("Reciprocal", root), "scale"))


def _gelu(curve: Pattern) -> list[Pattern]:
    gate = ("Add", curve, 1.0)
    return [("Mul", ("Mul", a, b), c) for a, b, c in (("x", gate, 0.5), ("x", 0.5, gate), (gate, 0.5, "x"))]


_CUBES = (("Pow", "x", 3.0), ("Mul", "x", ("Mul", "x", "x")))
_TANH_CURVES = [("Tanh", ("Mul", math.sqrt(2 / math.pi), ("Add", "x", ("Mul", 0.044715, c)))) for c in _CUBES]
_ERF_CURVES = [("Erf", ("Div", "x", math.sqrt(2))), ("Erf", ("Mul", "x", math.sqrt(0.5)))]
_SCALED = ("Mul", "v", "beta")
_GROUP_NORM = ("Reshape", ("InstanceNormalization", ("Reshape", "x", "groups"), "scale", "bias"))
_LAYERS: list[tuple[str, dict[str, Any], list[Pattern]]] = [
    (NORMALIZE, {}, [*_normalized(("Sub", "x", ("ReduceMean", "x")), "ReduceMean")]),
    (
        NORMALIZE,
        {"axes": [-1]},
        [*_normalized(("Sub", "x", ("GlobalAveragePool", "x")), "GlobalAveragePool")],
    ),
    (NORMALIZE, {"centre": 0}, [*_normalized("x", "ReduceMean")]),
    ("Gelu", {}, [form for curve in _ERF_CURVES for form in _gelu(curve)]),
    ("Gelu", {"approximate": "tanh"}, [form for curve in _TANH_CURVES for form in _gelu(curve)]),
    ("Swish", {}, [("Mul", "x", ("Sigmoid", "x"))]),
    ("Softplus", {}, [("Where", ("Greater", "x", 20.0), "x", ("Softplus", "x"))]),
    ("Identity", {}, [("Where", ("Greater", _SCALED, 20.0), "v", ("Div", ("Softplus", _SCALED), "beta"))]),
    ("Mish", {}, [("Mul", "x", ("Tanh", ("Softplus", "x")))]),
]


def fuse_layers(nodes: Sequence[onnx.NodeProto], constants: Mapping[str, AnyArray]) -> list[onnx.NodeProto]:
    """Each layer's last operator is replaced. The others stay, for whatever else reads them."""
    matcher = _Matcher({name: node for node in nodes for name in node.output}, constants)
    return [matcher.fused(node) or node for node in nodes]


@dataclass(frozen=True)
class _Matcher:
    producers: Mapping[str, onnx.NodeProto]
    constants: Mapping[str, AnyArray]

    def fused(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        for operator, settings, forms in _LAYERS:
            if found := next(filter(None, (self._match(form, node.output[0], {}) for form in forms)), None):
                inputs = [
                    found["Div" if operator == "Identity" else "x"],  # the curve alone will do
                    *([found["epsilon"], found.get("scale", "")] if operator == NORMALIZE else []),
                ]
                fused = helper.make_node(operator, inputs, node.output, node.name, **settings)
                fused.metadata_props.extend(node.metadata_props)
                if inner := self.producers.get(found.get("ReduceMean", "")):
                    fused.input.extend(inner.input[1:])
                    fused.attribute.extend(entry for entry in inner.attribute if entry.name == "axes")
                return fused
        return self._group_norm(node)

    def _group_norm(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        """PyTorch merges each group's channels with its steps, for an instance norm."""
        found = self._match(_GROUP_NORM, node.output[0], {})
        sizes = self.constants.get(found["groups"]) if found else None
        if not found or sizes is None or sizes.shape != (3,) or sizes[::2].tolist() != [0, -1]:
            return None
        inputs = [found[name] for name in ("x", "scale", "bias")]
        fused = helper.make_node("GroupNormalization", inputs, node.output, node.name, num_groups=sizes[1])
        fused.attribute.extend(self.producers[found["InstanceNormalization"]].attribute)
        return fused

    def _match(self, pattern: Pattern, name: str, found: _Found) -> _Found | None:
        """The tensor for each name in the pattern, and the last result of each operator in it."""
        if pattern == "epsilon" and (name not in self.constants or self.constants[name].size != 1):
            return None
        if isinstance(pattern, str):
            return found | {pattern: name} if found.get(pattern, name) == name else None
        if not isinstance(pattern, tuple):
            value = self.constants.get(name)
            is_equal = (
                value is not None and value.size == 1 and math.isclose(value.item(), pattern, rel_tol=1e-4)
            )
            return found if is_equal else None
        operator, *parts = pattern
        node = self.producers.get(name)
        if node is None or node.op_type != operator:
            return None
        if operator == "ReduceMean" and self._along(found.get(operator, name)) != self._along(name):
            return None  # the mean and the variance are taken along different axes
        for inputs in (node.input, node.input[::-1])[: 1 + (operator in ("Add", "Mul"))]:
            result: _Found | None = found | {operator: name}
            for part, source in zip(parts, inputs, strict=False):
                result = result and self._match(part, source, result)
            if result:
                return result
        return None

    def _along(self, mean: str) -> list[Any]:
        node = self.producers[mean]
        axes = [self.constants[name].tolist() if name in self.constants else name for name in node.input[1:]]
        return [*axes, *(entry.ints for entry in node.attribute if entry.name == "axes")]
