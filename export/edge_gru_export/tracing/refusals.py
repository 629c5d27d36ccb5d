"""How a symbolic operation says that it cannot be done, and how a reader adds the layer's name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from edge_gru_kernels.errors import EdgeGruError

WAY_FORWARD = (
    "Export one recurrent layer at a time with --only NAME, or keep the model in PyTorch and run its GRUs "
    "on edge-gru with edge_gru.torch.convert(module)."
)
MIXES_BATCH = "mixes the sequences of a batch"


class Unsupported(Exception):
    """The message continues "Layer 'name' ..."."""


class LengthRequired(EdgeGruError):
    """The model holds at one length only. Follow it again with `InputClock.required` set."""


def refusal(layer: str, problem: object) -> EdgeGruError:
    return EdgeGruError(f"Layer '{layer}' {problem}, which edge-gru cannot run. {WAY_FORWARD}")


@contextmanager
def blame(layer: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as problem:
        raise refusal(layer, problem) from None
