"""Follows one PyTorch function, by the rule for its name.

A rule takes the function's arguments, with tensors as Symbolic or NumPy arrays. It may also take `name`,
for the layer's, and `call`, for the FunctionCall.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from edge_gru_export import tracing as s
from edge_gru_export.readers.pytorch import (
    attention_rules,
    layer_rules,
    maths_rules,
    shape_rules,
    signal_rules,
)
from edge_gru_export.readers.pytorch.function_call import FunctionCall
from edge_gru_export.readers.pytorch.nested import leaves
from edge_gru_export.tracing.complex_numbers import PHASE_AS_NUMBER, Phase, is_complex

RULES = s.spellings(
    shape_rules.RULES | maths_rules.RULES | layer_rules.RULES | attention_rules.RULES | signal_rules.RULES
)
COMPLEX_RULES = s.spellings(signal_rules.COMPLEX_RULES)
_RENAMED = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "eps": "epsilon"}
# These say where or how a result is stored, and not what it is.
_STORAGE = {"inplace", "out", "memory_format", "sparse_grad", "_stacklevel"}


def follow_function(call: FunctionCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    operands = leaves((args, kwargs))
    gives_complex = isinstance(call.result, Tensor) and call.result.is_complex()
    rules = COMPLEX_RULES if gives_complex or any(map(is_complex, operands)) else RULES
    if call.function not in rules:
        if any(isinstance(operand, Phase) for operand in operands):
            raise s.Unsupported(PHASE_AS_NUMBER)
        raise s.Unsupported(f"calls {call.function}()" + " on complex numbers" * (rules is not RULES))
    settings = {_RENAMED.get(key, key): value for key, value in kwargs.items() if key not in _STORAGE}
    if "input" in settings:
        args = (settings.pop("input"), *args)
    if settings.pop("dtype", None) is not None:
        shape_rules.check_type(call, args[0])
    try:
        return s.apply_rule(rules[call.function], args, settings, call=call, name=call.layer)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise s.Unsupported(f"calls {call.function}() with arguments of an unusual kind") from error
