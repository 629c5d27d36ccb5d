"""How a symbolic operation says that it cannot be done, and how a reader adds the layer's name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edge_gru_kernels.errors import EdgeGruError

ONE_LAYER = "Export one recurrent layer at a time with --only NAME."
WAY_FORWARD = (  # for PyTorch's sources
    "Export one recurrent layer at a time with --only NAME, or keep the model in PyTorch and run its GRUs "
    "on edge-gru with edge_gru.torch.convert(module)."
)
NODE_SIZE = 256  # what one node of the graph counts for in a Budget
STEPS_AS_FEATURES = "takes the steps for its features"
MIXES_BATCH = "mixes the sequences of a batch"


class Unsupported(Exception):
    """The message continues "Layer 'name' ..."."""


class TooShort(Exception):
    """The sequences that are being followed are shorter than a slice from their end."""


class DoesNotRun(Exception):
    """The source itself failed, so it does not take these inputs."""


class LengthRequired(EdgeGruError):
    """The model holds at one length only. Follow it again with `InputClock.required` set."""


@dataclass
class Budget:
    """How many more numbers may be made. A small file can ask for any amount."""

    left: float = math.inf

    def spend(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise Unsupported(f"needs {count:,} more numbers, far beyond what the file holds")


def refusal(layer: str, problem: object, way_forward: str = WAY_FORWARD) -> EdgeGruError:
    return EdgeGruError(f"Layer '{layer}' {problem}, which edge-gru cannot run. {way_forward}")


def no_such_layer(owner: object, name: str, names: Iterable[str]) -> EdgeGruError:
    choices = ", ".join(names)
    remedy = f"Give --only one of: {choices}." if choices else "It has none that could be taken out."
    return EdgeGruError(f"{owner} has no recurrent layer '{name}'. {remedy}")


@contextmanager
def blame(layer: str, way_forward: str = WAY_FORWARD) -> Iterator[None]:
    try:
        yield
    except Unsupported as problem:
        raise refusal(layer, problem, way_forward) from None
