"""Runs a module's real forward(), and mirrors each operation on its inputs with symbolic tensors."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial, partialmethod
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.graph.nodes import Node
from edge_gru_export.readers.pytorch.aliases import Write, storage_of
from edge_gru_export.readers.pytorch.function_call import FunctionCall
from edge_gru_export.readers.pytorch.nested import leaves, mapped
from edge_gru_export.readers.pytorch.rules import follow_function
from edge_gru_export.readers.pytorch.sizes import function_name, tests_finiteness
from edge_gru_export.tracing import LengthRequired, Run, Symbolic, Unsupported, refusal
from edge_gru_export.tracing.broadcast import name_axes
from edge_gru_export.tracing.complex_numbers import PHASE_AS_NUMBER, Complex, Phase
from edge_gru_export.tracing.indexing import FromEnd
from edge_gru_export.tracing.padding import counted_id
from edge_gru_export.tracing.refusals import WAY_FORWARD
from edge_gru_export.tracing.rolling import Roller
from edge_gru_export.tracing.tensor import MERGED, constant_tensor
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

_IN_PLACE = {"iadd", "isub", "imul", "idiv", "itruediv", "iand", "ior", "ipow"}
_READS_VALUES = {
    *("item", "bool", "int", "float", "complex", "index", "tolist", "numpy", "array", "dlpack"),
    *("equal", "allclose", "contains", "is_nonzero"),
}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_MAKES_STATE = {"zeros", "ones", "full", "empty", "expand", "repeat", "tile", "expand_as", "FloatTensor"}
_JOINS = {"stack", "cat", "concat", "concatenate", "hstack", "vstack"}
_RETURNS_COMPLEX = "returns complex numbers without torch.view_as_real()"
_LENGTHS_FROM_DATA = (
    "uses lengths that were counted from the input's padding. Let forward() take them as a `lengths` "
    "argument, which becomes the model's."
)


@dataclass(frozen=True)
class Refused:
    """Stands for a tensor that could not be followed. It only matters if an output depends on it."""

    error: EdgeGruError
    progress: float  # how many operations had been followed


class Tracer(TorchFunctionMode):
    def __init__(self, module: nn.Module, run: Run, padding_id: int | None = None) -> None:
        super().__init__()
        self.run = run
        self.progress = 0
        self.fatal: Refused | None = None
        self.used: dict[str, int] = {}  # the size of each parameter that forward() touched
        self._roller = Roller(run)
        self.counted: dict[Node, int] = {}  # the id that forward() counted in each input
        self._padding_id = padding_id
        # Holding a tensor keeps its id its own.
        self._values: dict[int, tuple[Tensor, Symbolic | Complex | Refused | None, int]] = {}
        self._writes: dict[int, list[Write]] = defaultdict(list)  # by storage; a value counts those it knows
        self._arrays: dict[Hashable, tuple[Tensor, NDArray[Any]]] = {}
        self._parameters = {id(parameter): name for name, parameter in module.named_parameters()}
        self._running = [""]
        self._root = type(module).__name__
        self._results: dict[Hashable, list[Node]] = defaultdict(list)  # by the place in the code
        self._places: dict[Node, tuple[list[Node], int]] = {}
        for name, child in module.named_modules():
            child.register_forward_pre_hook(partial(self._enter, name))
            child.register_forward_hook(self._leave)

    @contextmanager
    def following(self) -> Iterator[None]:
        """TorchScript runs out of a mode's sight, so its calls are watched too."""

        def watched(call: Callable[..., Any], script: Any, *args: Any, **kwargs: Any) -> Any:
            tensors = (leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor))
            if any(_is_live(self._value(tensor)) for tensor in tensors):
                problem = Unsupported(f"calls the TorchScript function {script.name}()")
                self.fatal = self.fatal or self._refused(self._running[-1], problem)
            return call(script, *args, **kwargs)

        with ExitStack() as patches, self:
            for kind in (torch.ScriptFunction, torch.ScriptMethod):
                patches.enter_context(
                    patch.object(kind, "__call__", partialmethod(partial(watched, kind.__call__)))
                )
            yield

    def bind(self, tensor: Tensor, value: Symbolic | Complex | Refused | None) -> None:
        """None is for a tensor that depends on no input, whose own numbers will do."""
        self._values[id(tensor)] = (tensor, value, len(self._writes[storage_of(tensor)]))

    def bind_constant(self, tensor: Tensor) -> None:
        """Follows what may be a start state, so that a loop's first step has the shape of the others."""
        axis = batch_axis(tensor.shape, self.run.batch)
        if axis is not None and tensor.is_floating_point() and tensor.numel():
            value = constant_tensor(self._array(tensor).copy(), self.run)
            try:
                self.bind(tensor, name_axes(value, {axis: BATCH}) if self.run.batch > 1 else value)
            except Unsupported:
                return  # it differs between sequences, which only matters if it meets the data

    def result(self, tensor: Tensor) -> Symbolic | Refused | None:
        value = self._value(tensor)
        if isinstance(value, Complex):
            problem = PHASE_AS_NUMBER if isinstance(value, Phase) else _RETURNS_COMPLEX
            return self._refused("", Unsupported(problem))
        return self._after_loop(value) if isinstance(value, Symbolic) else value

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        function = function_name(func)
        function = function[1:] if function in _IN_PLACE else function
        tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        owned = {self._parameters[id(t)]: t.numel() for t in tensors if id(t) in self._parameters}
        if function == "call_onnx":
            self.used[str(args[0].path)] = args[0].program.parameters()
        if function == "setitem":
            self._forget_augmented_write(*args)
        followed = [value for tensor in tensors if (value := self._value(tensor))]
        # The runtime refuses inputs that are not finite, and the check looks for such values further in.
        makes_new = (
            function.endswith("_like") or function.startswith("new") or tests_finiteness(function, args)
        )
        makes_new &= not any(
            _is_live(self._value(tensor)) for tensor in tensors[1:] if tensor is not tensors[0]
        )
        # Arguments are read first, since the function may overwrite them.
        given = mapped(self._operand, (args, kwargs)) if followed and not makes_new else None
        versions = [tensor._version for tensor in tensors]
        result = func(*args, **kwargs)
        if (
            function in ("size", "shape")
            and followed
            and isinstance(x := followed[0], Symbolic)
            and TIME in x.axes
        ):
            return mapped(lambda size: FromEnd(size) if size == x.steps else size, result)
        changed = args[0] if function in ("setitem", "set_data") else result
        produced = [leaf for leaf in leaves(changed) if isinstance(leaf, Tensor)]
        if produced and not makes_new:
            self.used |= owned
        live = [*filter(_is_live, followed)]
        if live and function in ("sum", "count_nonzero") and self._gives_lengths(live[0], result):
            return result
        layer = _owner(next(iter(owned))) if owned else self._running[-1]
        if given is None:
            if function.removeprefix("new_").removesuffix("_like") in _MAKES_STATE:
                for tensor in produced:
                    self.bind_constant(tensor)
        elif not produced:
            if live and function in _READS_VALUES and not self.fatal:
                problem = Unsupported("takes values out of a tensor, to branch on them or to use elsewhere")
                self.fatal = self._refused(layer, problem)
        else:
            call = FunctionCall(function, layer, result, tensors[0].dtype, self._roller)
            refused = [value for value in followed if isinstance(value, Refused)]
            values = [min(refused, key=lambda r: r.progress)] if refused else self._follow(call, *given)
            self._record(call, produced, values, bool(live))
            if live and isinstance(values[0], Refused) and self._is_sized_by_values(function, tensors):
                self.fatal = self.fatal or values[0]  # its size alone may choose a branch
        for tensor, version in zip(tensors, versions, strict=True):
            if tensor._version != version and any(tensor is each for each in produced):
                self._note_write(tensor, tensor[args[1]] if function == "setitem" else tensor)
        return result

    def _is_sized_by_values(self, function: str, tensors: Sequence[Tensor]) -> bool:
        masks = (tensor for tensor in tensors[1:] if function == "getitem" and tensor.dtype is torch.bool)
        is_search = function in _SIZED_BY_VALUES or (function == "where" and len(tensors) == 1)
        return is_search or any(_is_live(self._value(mask)) for mask in masks)

    def _forget_augmented_write(self, whole: Tensor, key: Any, part: object) -> None:
        """x[key] += y changes a view and then assigns it, which is the easier of the two to follow."""
        writes = self._writes[storage_of(whole)]
        if writes and writes[-1].tensor is part and whole[key].is_set_to(writes[-1].tensor):
            writes.pop()

    def _note_write(self, tensor: Tensor, part: Tensor) -> None:
        value, storage = self._value(tensor), storage_of(tensor)
        part = part if storage_of(part) == storage else tensor
        self._writes[storage].append(Write(tensor, part.detach(), value))  # which keeps the address taken
        self.bind(tensor, value)

    def _gives_lengths(self, summed: Symbolic | Complex | Refused, total: Tensor) -> bool:
        """Whether this counts the padding or the real steps, which the graph takes from its lengths."""
        counted = counted_id(summed.node) if isinstance(summed, Symbolic) else None
        if counted is None:
            return False
        source, token = counted
        self.counted[source] = token
        lengths = self.run.lengths
        if token != self._padding_id or lengths is None:
            return False
        return total.flatten().tolist() in (lengths.tolist(), (lengths[0] - lengths).tolist())

    def _follow(self, call: FunctionCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """What the call's results stand for."""
        site = (call.layer, _call_stack(inspect.currentframe()))

        def attempt(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
            return leaves(follow_function(call, args, kwargs))

        try:
            values = attempt(args, kwargs) if call.function in _JOINS else []
            is_rolled = values and is_sequence(values[0].node.clock) and len(leaves((args, kwargs))) > 3
            if (site, 0) not in self._results and not is_rolled:
                values = attempt(*mapped(self._after_loop, (args, kwargs)))
            values = values or attempt(args, kwargs)
        except (Unsupported, EdgeGruError) as problem:
            return [self._refused(call.layer, problem)]
        for position, value in enumerate(values):
            if isinstance(value, Symbolic):
                results = self._results[site, position]
                self._places.setdefault(value.node, (results, len(results)))
                results.append(value.node)
        return values

    def _record(self, call: FunctionCall, produced: Sequence[Tensor], values: list[Any], live: bool) -> None:
        self.progress += live and isinstance(values[0], Symbolic | Complex)
        for tensor, value in zip(produced, values * len(produced), strict=False):
            if isinstance(value, Symbolic | Complex) and not _has_shape(value, tensor):
                value = Unsupported(f"calls {call.function}() in a way that depends on the length")
            if isinstance(value, Unsupported):
                value = self._refused(call.layer, value)
            is_followed = isinstance(value, Symbolic | Complex) or (live and isinstance(value, Refused))
            self.bind(tensor, value if is_followed else None)

    def _after_loop(self, value: Any) -> Any:
        """A loop's last value as the last step of a sequence, which holds at any length."""
        if not isinstance(value, Symbolic) or is_sequence(value.node.clock) or value.node not in self._places:
            return value
        results, position = self._places[value.node]
        for steps in dict.fromkeys((*self.run.input_steps.values(), len(results))):
            loops, left = divmod(len(results), steps)
            # One line of code may serve several layers, one after the other or turn by turn.
            for members in (
                () if left else (results[: position + 1][-steps:], results[position % loops :: loops])
            ):
                if (
                    len(members) == steps
                    and members[-1] is value.node
                    and (node := self._roller.final(members))
                ):
                    return replace(value, node=node)
        return value

    def _refused(self, layer: str, problem: Exception) -> Refused:
        name = layer or f"{self._root}.forward"
        if isinstance(problem, LengthRequired):
            return Refused(LengthRequired(f"Layer '{name}' treats the steps as features"), self.progress)
        if self.counted and "values" in str(problem):
            return Refused(EdgeGruError(f"Layer '{name}' {_LENGTHS_FROM_DATA} {WAY_FORWARD}"), self.progress)
        return Refused(
            problem if isinstance(problem, EdgeGruError) else refusal(name, problem), self.progress
        )

    def _value(self, tensor: Tensor) -> Symbolic | Complex | Refused | None:
        _, value, known = self._values.get(id(tensor), (None, None, 0))
        for write in self._writes[storage_of(tensor)][known:]:
            if write.reaches(tensor) and not isinstance(value, Refused):
                value = self._written(tensor, value, write)
            self.bind(tensor, value)
        return value

    def _written(self, tensor: Tensor, old: object, write: Write) -> Symbolic | Refused | None:
        if isinstance(write.value, Refused):
            return write.value
        if not (_is_live(old) or _is_live(write.value)):
            return None
        problem = Unsupported("changes part of a tensor in place, through a view of it")
        return write.applied(tensor, old) or self._refused(self._running[-1], problem)

    def _operand(self, leaf: Any) -> Any:
        return self._value(leaf) or self._array(leaf) if isinstance(leaf, Tensor) else leaf

    def _array(self, tensor: Tensor) -> NDArray[Any]:
        """Converted once, so that all steps of a loop share their weights."""
        view = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor._version)
        if view not in self._arrays:
            plain = tensor.detach().to(
                torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True
            )
            self._arrays[view] = (tensor, plain.numpy(force=True))
        return self._arrays[view][1]

    def _enter(self, name: str, module: nn.Module, args: Any) -> None:
        self._running.append(name)

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self._running.pop()


def batch_axis(shape: Sequence[int], batch: int) -> int | None:
    """Where a state has its batch: (layers, batch, hidden) by choice, or else the first that fits."""
    places = [place for place, size in enumerate(shape) if size == batch and len(shape) > 1]
    return len(shape) - 2 if len(shape) - 2 in places else next(iter(places), None)


def _is_live(value: Any) -> bool:
    """Whether it depends on an input."""
    return isinstance(value, Refused) or (value is not None and value.node.clock is not None)


def _has_shape(value: Symbolic | Complex, tensor: Tensor) -> bool:
    if isinstance(value, Complex):
        return value.shape == tuple(tensor.shape)
    is_packed = value.run.lengths is not None and any(MERGED in str(axis) for axis in value.axes)
    return is_packed or value.shape == tuple(tensor.shape)


def _owner(parameter: str) -> str:
    """The layer of 'fc.weight' is 'fc'. A parameter with a name of its own is its own layer."""
    owner, _, name = parameter.rpartition(".")
    return owner if name.startswith(("weight", "bias")) else parameter


def _call_stack(frame: FrameType | None) -> Hashable:
    places = []
    while frame:
        places.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return tuple(places)
