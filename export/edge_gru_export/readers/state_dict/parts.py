"""Groups a checkpoint's tensors into the layers that they came from."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.weights import Child, Weights
from edge_gru_export.readers.untrusted_files.tensors import FLOAT_TYPES, Tensor
from edge_gru_export.steps.language import Step
from edge_gru_export.steps.vocabulary import RECURRENT, SETTINGS, Scalar, Settings, Value, operation

CELL_ROLES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_CELLS = {3: "gru", 4: "lstm", 1: "rnn"}  # by their number of gates
CLASSES = {
    **dict.fromkeys(("GRU", "GRUCell"), "gru"),
    **dict.fromkeys(("LSTM", "LSTMCell"), "lstm"),
    **dict.fromkeys(("RNN", "RNNCell"), "rnn"),
    **dict.fromkeys(("Linear", "NonDynamicallyQuantizableLinear"), "linear"),
    **dict.fromkeys(("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm"), "batch_norm"),
    "Embedding": "embedding",
    "Conv1d": "conv",
    "Conv2d": "conv2d",
    "LayerNorm": "layer_norm",
    "RMSNorm": "rms_norm",
    "PReLU": "prelu",
}
_EMBEDDING_NAME = re.compile(r"emb|wte|token|lookup", re.IGNORECASE)
_HEAD_NAME = re.compile(r"fc|out|head|lin|class|dense|proj|decoder", re.IGNORECASE)
_VECTOR_NAME = re.compile(r"norm|ln|rms|relu", re.IGNORECASE)
_LAYER_NORM_NAME = re.compile(r"layer_?norm|(^|_)ln(orm)?s?(?![a-z])", re.IGNORECASE)
_CONVOLUTION_NAME = re.compile(r"conv|cnn", re.IGNORECASE)
_TRANSPOSED_NAME = re.compile(r"de_?conv|trans|up|(^|_)t_?conv|conv(\dd)?_?t(?![a-z])", re.IGNORECASE)
_MAY_BE_TRANSPOSED = "could be a convolution or a transposed one"
_HAS_NO_STATISTICS = "is an InstanceNorm or a BatchNorm without running statistics"
IS_2D = "is a 2-D convolution"
_SECOND_PARAMETRIZATION = re.compile(r"(.*)\.parametrizations\.\w+\.1")
_OTHER_NORM_NAME = re.compile(r"(^|[._])(gn|bn)\d*$|group|instance|batch", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Part:
    """A layer of the file.

    Besides the kinds in `vocabulary`, there are "tensor" for one that belongs to no layer, "unknown" for a
    module without weights that could do anything, and "unsupported".
    """

    name: str
    kind: str
    tensors: Mapping[str, Tensor] = field(default_factory=dict)  # by role, such as "weight_ih_l0"
    inputs: int | None = None  # None where any width will do
    outputs: int | None = None
    shown: Settings = field(default_factory=dict)  # the settings that a pickled module records
    suffixes: tuple[tuple[str, ...], ...] = ()  # of a recurrent layer's roles, by depth and direction
    problem: str = ""  # why it is unsupported; continues "Layer 'name' ..."
    guessed: bool = False  # its tensors would suit another kind too
    doubt: str = ""  # why a step must state its kind; continues "Layer 'name' ..."
    is_parametrized: bool = False  # by weight_norm, or by a parametrization that has the same tensors

    def doubt_in(self, step: Step, is_first: bool = False) -> str:
        """What is left of `doubt` once the step's settings and widths have ruled out what they can."""
        shape = self.tensors["weight"].shape if "weight" in self.tensors else ()
        if self.doubt == _MAY_BE_TRANSPOSED:
            # A transposed one has its widths swapped. PyTorch's pads only with a number of zeros.
            words = [step.given.get("padding"), step.given.get("padding_mode")]
            has_word = "causal" in step.given or any(isinstance(w, str) and w != "zeros" for w in words)
            if shape[0] != shape[1] * step.count("groups") or (self.guessed and has_word):
                return ""
        is_table = is_first and step.kind == "linear" and self.guessed and shape[0] == shape[1]
        if is_table and not _HEAD_NAME.search(self.name):
            return "could be a Linear without a bias, or an Embedding"
        return self.doubt

    def step(self, **given: Value) -> Step:
        return Step(str(given.get("kind", self.kind)), given, self.name, self.shown)

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values())

    @property
    def is_bidirectional(self) -> bool:
        return bool(self.suffixes) and len(self.suffixes[0]) == 2


def find_parts(weights: Weights) -> list[Part]:
    """In the order of the file."""
    grouped: dict[str, dict[str, Tensor]] = {}
    loose = []
    for key, tensor in weights.tensors.items():
        if found := keys.split_key(key):
            grouped.setdefault(found[0], {})[found[1]] = tensor
        elif len(tensor.shape) == 2 and "." not in key and _EMBEDDING_NAME.search(key):
            grouped[key] = {"weight": tensor}
        elif not keys.is_bookkeeping(key):
            loose.append(Part(key, "tensor", {"": tensor}))
    # weight_norm is the first of a tensor's parametrizations, and a state dict shows any that follow it.
    stacked = {
        second[1][1:]
        for name in weights.children
        if (second := _SECOND_PARAMETRIZATION.fullmatch(f".{name}"))
    }
    parts = _find_embeddings(
        [
            _layer(name, roles if name in stacked else _restored(roles), weights.children.get(name, Child()))
            for name, roles in grouped.items()
        ]
    )
    parametrized = {key.partition("parametrizations.")[0] for key in weights.tensors}
    parts = [
        part
        if weights.children.get(part.name, Child()).origin
        else replace(with_doubt(part, part.name), is_parametrized=f"{part.name}.".lstrip(".") in parametrized)
        for part in parts
    ]
    if weights.is_module:
        parents = {name.rpartition(".")[0] for name in weights.children if name}
        layers = {part.name: part for part in parts}
        parts = [
            layers.pop(name) if name in layers else _weightless(name, child)
            for name, child in weights.children.items()
            if name in layers or name not in parents
        ] + list(layers.values())
    return [part if part.name else replace(part, name=part.kind) for part in parts] + loose


def as_kind(part: Part, kind: str) -> Part:
    """A lone matrix is a Linear or an Embedding; a lone vector is one of the norms or a PReLU."""
    shape = part.tensors["weight"].shape
    inputs, outputs = {"linear": (shape[-1], shape[0]), "embedding": (None, shape[-1])}.get(
        kind, (shape[0],) * 2
    )
    if shape == (1,) and kind == "prelu":
        return replace(part, kind=kind, inputs=None, outputs=None, guessed=False)
    return replace(part, kind=kind, inputs=inputs, outputs=outputs, guessed=False)


def other_kinds(part: Part) -> tuple[str, ...]:
    """The kinds that a lone matrix or a norm's vectors would suit."""
    rank = len(part.tensors["weight"].shape) if "weight" in part.tensors else 0
    if part.problem == _HAS_NO_STATISTICS:
        return ()
    if set(part.tensors) == {"weight"} and rank in (1, 2):
        return ("layer_norm", "rms_norm", "prelu") if rank == 1 else ("linear", "embedding")
    return ("layer_norm",) if (rank, set(part.tensors)) == (1, {"weight", "bias"}) else ()


def suited_kinds(part: Part) -> tuple[str, ...]:
    """Those that a step may state."""
    kind = "conv2d" if part.problem == IS_2D else part.kind
    return other_kinds(part) or ((kind,) if part.tensors and kind in CLASSES.values() else ())


def with_doubt(part: Part, name: str) -> Part:
    """Where the framework has another layer with the same tensors, and `name` does not say which it is."""
    word = re.sub(r"[.\d]+$", "", name).rpartition(".")[2]
    has_bias = "bias" in part.tensors
    if part.kind == "layer_norm" and not has_bias:
        return replace(part, doubt="could be an RMSNorm, or a LayerNorm without a bias")
    if part.kind == "layer_norm" and not _LAYER_NORM_NAME.search(word):
        return replace(part, doubt="could be a LayerNorm, or another norm such as a GroupNorm")
    is_named_plain = _CONVOLUTION_NAME.search(word) and not _TRANSPOSED_NAME.search(word)
    if (part.kind == "conv" or part.problem == IS_2D) and not is_named_plain:
        return replace(part, doubt=_MAY_BE_TRANSPOSED, guessed=True)
    return replace(part, doubt="")


def _restored(roles: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights that weight normalisation and pruning each keep as two tensors."""
    restored = dict(roles)
    for role, tensor in roles.items():
        base, _, suffix = role.rpartition("_")
        partner = {"v": f"{base}_g", "orig": f"{base}_mask"}.get(suffix, "")
        if (
            partner in roles
            and tensor.dtype in FLOAT_TYPES
            and _broadcasts(roles[partner].shape, tensor.shape)
            and (suffix == "orig" or sum(size > 1 for size in roles[partner].shape) <= 1)
        ):
            restored[base] = _product(restored.pop(role), restored.pop(partner), normalise=suffix == "v")
    return restored


def _broadcasts(small: Sequence[int], large: Sequence[int]) -> bool:
    return not small or (
        len(small) == len(large) and all(a in (1, b) for a, b in zip(small, large, strict=True))
    )


def _product(tensor: Tensor, factor: Tensor, normalise: bool) -> Tensor:
    def load() -> Array:
        if not normalise:
            return tensor.floats * factor.floats
        axes = tuple(axis for axis, size in enumerate(factor.shape or [1] * len(tensor.shape)) if size == 1)
        return np.asarray(
            tensor.floats * factor.floats / np.sqrt((tensor.floats**2).sum(axes, keepdims=True))
        )

    return Tensor(tensor.shape, tensor.dtype if factor.dtype in FLOAT_TYPES else factor.dtype, load)


def _layer(name: str, roles: dict[str, Tensor], child: Child) -> Part:
    part = Part(name, "unsupported", roles)
    if any(0 in tensor.shape for tensor in roles.values()):
        return replace(part, problem="has an empty tensor")
    if any(role.startswith("parametrizations.") or role.endswith(("_g", "_v", "_orig")) for role in roles):
        return replace(part, problem=f"has an unknown parametrization ({keys.listed(sorted(roles), 4)})")
    is_recurrent = any(re.match(r"(weight|bias)_(ih|hh)", role) for role in roles)
    part = _with_settings(_recurrent(part), child) if is_recurrent else _plain(part)
    if child.version == 2 and "layer_norm" in other_kinds(part):
        return replace(part, kind="unsupported", problem=_HAS_NO_STATISTICS)
    if child.is_custom and part.kind not in ("tensor", "unsupported"):
        return replace(part, doubt=f"is a {child.origin}, whose forward() the file does not record")
    if is_recurrent or not child.torch_class or child.torch_class.endswith("Loss"):
        return part
    kind = CLASSES.get(child.torch_class)
    if kind in other_kinds(part):
        part = as_kind(part, kind)
    if kind != part.kind or child.attributes.get("max_norm") is not None:
        return replace(part, kind="unsupported", problem=f"is a kind of {child.torch_class}")
    return _with_settings(part, child)


def _plain(part: Part) -> Part:
    roles = set(part.tensors)
    shapes = {role: tensor.shape for role, tensor in part.tensors.items()}
    if {"running_mean", "running_var"} <= roles <= {"running_mean", "running_var", "weight", "bias"}:
        shape = shapes["running_mean"]
        if len(shape) == 1 and set(shapes.values()) == {shape}:
            return replace(part, kind="batch_norm", inputs=shape[0], outputs=shape[0])
    shape = shapes.get("weight", ())
    if not shape or not roles <= {"weight", "bias"} or shapes.get("bias", shape[:1]) != shape[:1]:
        return replace(part, problem=f"has an unusual set of tensors ({keys.listed(sorted(roles))})")
    if len(shape) == 1:
        if _OTHER_NORM_NAME.search(part.name):
            return replace(
                part, problem="is a group or batch norm by its name (if not, add (kind=layer_norm))"
            )
        if "bias" not in roles and shape != (1,) and not _VECTOR_NAME.search(part.name):
            return replace(part, kind="tensor")  # a loss's class weights, perhaps
        is_slope = "bias" not in roles and (shape == (1,) or "relu" in part.name.lower())
        kind = "prelu" if is_slope else "rms_norm" if "rms" in part.name.lower() else "layer_norm"
        return replace(as_kind(part, kind), guessed=not is_slope)
    if len(shape) == 2:
        return replace(as_kind(part, "linear"), guessed="bias" not in roles)
    if len(shape) == 3:
        return replace(part, kind="conv", inputs=shape[1], outputs=shape[0])
    return replace(part, problem=f"is a {len(shape) - 2}-D convolution")


def _recurrent(part: Part) -> Part:
    shapes = {role: tensor.shape for role, tensor in part.tensors.items()}
    if any(role.startswith("weight_hr") for role in shapes):
        return replace(part, problem="is an LSTM with a projection (proj_size)")
    directions = ("", "_reverse") if any(role.endswith("_reverse") for role in shapes) else ("",)
    depths = sorted({found[0] for role in shapes if (found := re.search(r"_l\d+", role))})
    levels = [f"_l{depth}" for depth in range(len(depths))] or [""]
    suffixes = tuple(tuple(level + direction for direction in directions) for level in levels)
    names = CELL_ROLES if any(role.startswith("bias") for role in shapes) else CELL_ROLES[:2]
    wanted = {name + suffix for suffix in itertools.chain(*suffixes) for name in names}
    if missing := wanted - shapes.keys():
        return replace(part, problem=f"lacks {keys.listed(sorted(missing))}")
    if extra := shapes.keys() - wanted:
        return replace(part, problem=f"has unusual tensors ({keys.listed(sorted(extra))})")
    match shapes[f"weight_ih{levels[0]}"], shapes[f"weight_hh{levels[0]}"]:
        case (_, inputs), (rows, hidden) if rows % hidden == 0 and rows // hidden in _CELLS:
            outputs = hidden * len(directions)
        case _:
            return replace(part, problem="has shapes that are not those of PyTorch's GRU, LSTM or RNN")
    for depth, level in enumerate(suffixes):
        right = {"weight_ih": (rows, outputs if depth else inputs), "weight_hh": (rows, hidden)}
        for suffix, name in itertools.product(level, names):
            if shapes[name + suffix] != right.get(name, (rows,)):
                return replace(part, problem=f"has a {name + suffix} whose shape does not fit the others")
    return replace(part, kind=_CELLS[rows // hidden], inputs=inputs, outputs=outputs, suffixes=suffixes)


def _find_embeddings(parts: list[Part]) -> list[Part]:
    """An Embedding's tensor looks like that of a Linear without a bias; its name and neighbours tell."""
    recurrent = [part for part in parts if part.kind in RECURRENT]
    taken = {part.inputs for part in parts if part.kind in (*RECURRENT, "conv")}
    given = {part.outputs for part in parts}

    def settled(part: Part) -> Part:
        if not (part.kind == "linear" and part.guessed and recurrent):
            return part
        feeds_as_linear = part.outputs in taken and part.inputs not in taken
        if _EMBEDDING_NAME.search(part.name) and not feeds_as_linear:
            return as_kind(part, "embedding")
        could_be_head = part.inputs in given
        if (
            part.inputs not in taken
            or part.outputs in taken
            or (could_be_head and _HEAD_NAME.search(part.name))
        ):
            return part
        if could_be_head and parts.index(part) > parts.index(recurrent[0]):
            return part
        return replace(as_kind(part, "embedding"), guessed=could_be_head)

    return [settled(part) for part in parts]


def _weightless(name: str, child: Child) -> Part:
    kind = operation(child.torch_class)
    attributes = child.attributes
    if (
        child.torch_class in ("AdaptiveAvgPool1d", "AdaptiveMaxPool1d")
        and _setting(attributes.get("output_size")) == 1
    ):
        kind = "mean" if "Avg" in child.torch_class else "max"
    elif child.torch_class in ("LayerNorm", "RMSNorm") and _setting(attributes.get("normalized_shape")):
        kind = CLASSES[child.torch_class]
    elif child.torch_class.startswith("Dropout"):
        kind = "identity"
    elif (kind, attributes.get("start_dim", 1), attributes.get("threshold", 20)) != (kind, 1, 20):
        kind = None
    return _with_settings(Part(name, kind or "unknown"), child)


def _with_settings(part: Part, child: Child) -> Part:
    values = {name: _setting(child.attributes.get(name)) for name in SETTINGS.get(part.kind, {})}
    shown = {name: value for name, value in values.items() if value is not None}
    groups = shown.get("groups")
    return replace(
        part,
        shown=shown,
        inputs=part.inputs * groups if part.inputs and isinstance(groups, int) else part.inputs,
    )


def _setting(value: object) -> Value | None:
    """PyTorch keeps a 1-D layer's sizes as tuples of one."""
    single = value[0] if isinstance(value, list) and len(value) == 1 else value
    return single if isinstance(single, Scalar) else None
