"""Private copies of a user's module, which run on the CPU whatever device its code names."""

from __future__ import annotations

import copy
import io
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edge_gru_export.readers.pytorch.nested import leaves, mapped

Module = TypeVar("Module", bound=nn.Module)
Attribute = tuple[str, str]  # a module's name, and the attribute's
_MODULE_FIELDS = frozenset(vars(nn.Module()))


class OnCpu(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func.__name__ == "cuda":
            return args[0]
        if func.__name__ == "to":
            args = ["cpu" if isinstance(arg, str | torch.device) else arg for arg in args]
        options = {key: "cpu" if key == "device" else value for key, value in (kwargs or {}).items()}
        # What is made in inference mode does not count its changes, by which the tracer knows of them.
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
            return func(*args, **options)


@contextmanager
def contained() -> Iterator[None]:
    """The user's code is run many times, and what it prints must not end up among a command's results."""
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")
        with torch.inference_mode(False), torch.no_grad(), OnCpu(), _one_thread():
            yield


@contextmanager
def _one_thread() -> Iterator[None]:
    """PyTorch's threads wait for each other at every step, which is many times slower on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def copy_module(module: Module) -> Module:
    """A deep copy that also gets past states left over from training, and attributes such as open files."""
    memo: dict[int, Any] = {}
    for child in module.modules():
        for leaf in leaves([*vars(child).values()]):
            if isinstance(leaf, Tensor):
                if not leaf.is_leaf:
                    memo[id(leaf)] = leaf.detach().clone()
            elif not _is_copied(leaf):
                memo[id(leaf)] = leaf
    return copy.deepcopy(module, memo)


def fresh_copy(module: nn.Module, cleared: Sequence[Attribute] = ()) -> nn.Module:
    """A copy for one run, with these kept states at zero. It shares parameters and foreign objects."""
    made: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if type(value) in (dict, OrderedDict):
            return type(value)((key, copied(item)) for key, item in value.items()) if value else type(value)()
        if type(value) in (list, tuple):
            return type(value)(map(copied, value))
        if isinstance(value, nn.Module):
            if id(value) not in made:
                made[id(value)] = object.__new__(type(value))
                vars(made[id(value)]).update(copied(vars(value)))
            return made[id(value)]
        if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
            return MethodType(value.__func__, copied(value.__self__))
        return value.clone() if type(value) is Tensor else value

    result: nn.Module = copied(module)
    for path, name in cleared:
        owner = result.get_submodule(path)
        setattr(owner, name, mapped(torch.zeros_like, getattr(owner, name)))
    return result


def kept_tensors(module: nn.Module) -> dict[Attribute, list[Tensor]]:
    """The buffers and plain attributes that hold floats: where a module may keep a state between calls."""
    found = {}
    for path, child in module.named_modules():
        plain = {name: value for name, value in vars(child).items() if name not in _MODULE_FIELDS}
        for name, value in {**plain, **dict(child.named_buffers(recurse=False))}.items():
            parts = leaves(value)
            if parts and all(type(part) is Tensor and part.is_floating_point() for part in parts):
                found[path, name] = parts
    return found


def _is_copied(value: object) -> bool:
    if callable(value) or isinstance(value, int | float | str | set | None):
        return not isinstance(value, torch.ScriptFunction)
    try:
        copy.deepcopy(value)
    except Exception:  # each class fails in its own way
        return False
    return True
