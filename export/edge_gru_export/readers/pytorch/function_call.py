"""One call of a PyTorch function, for the rules that need more than its arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from edge_gru_export.tracing.rolling import Roller


@dataclass(frozen=True)
class FunctionCall:
    function: str  # without the underscores of in-place and special methods
    layer: str  # the owner of the weights, or else the module that is running
    result: Any  # what PyTorch gave
    given_type: torch.dtype  # of the first tensor among the arguments
    roller: Roller
