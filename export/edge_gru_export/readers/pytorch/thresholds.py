"""Finds the lengths at which a forward() may change course, as in `if x.size(1) > 512`."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from types import FunctionType

from torch import nn

_LENGTH = re.compile(r"(?i)len|max|step|window|context|frames|block|chunk|segment|bptt")
_CUTS = ("min", "max", "range", "split")


def thresholds(module: nn.Module) -> Iterator[int]:
    """The whole numbers in the user's methods that compare or cut, and their settings named like a length."""
    for child in module.modules():
        own = [kind for kind in type(child).__mro__ if not kind.__module__.startswith("torch.")]
        methods = [value for kind in own for name, value in vars(kind).items() if name != "__init__"]
        for method in methods:
            if isinstance(method, FunctionType) and _compares(method):
                names = filter(_LENGTH.search, method.__code__.co_names)
                settings = [getattr(child, name, method.__globals__.get(name)) for name in names]
                yield from (value for value in (*method.__code__.co_consts, *settings) if type(value) is int)


def _compares(method: FunctionType) -> bool:
    return any(
        step.opname == "COMPARE_OP" or (step.opname.startswith("LOAD_") and step.argval in _CUTS)
        for step in dis.get_instructions(method)
        if step.opname != "LOAD_CONST"
    )
