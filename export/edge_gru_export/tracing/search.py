"""Searches for the way in which a model is called: no source says which axes and inputs mean what."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from edge_gru_export.tracing.checking import Mismatch
from edge_gru_export.tracing.refusals import ONE_LAYER, DoesNotRun, LengthRequired
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Axes

Calling = TypeVar("Calling")  # one way to call a source
Result = TypeVar("Result")
MAX_WAYS = 256
LONGEST = 30_000  # of the lengths at which a model is followed, if it states none


@dataclass
class Attempt:
    """One attempt to follow a model."""

    progress: float = 0  # layers followed so far
    doubt: int = 0  # why a far-fetched way fails says little about the model
    inputs: str = ""  # the shapes that it took them to have


@dataclass
class CallSearch:
    """Tries ways to call a source, and keeps the refusal that says most about why none holds."""

    refusal: EdgeGruError | None = None
    refused: Attempt | None = None  # the attempt that gave it
    refusals: int = 0
    has_mismatch: bool = False  # under a way that is as likely as any that was refused
    failure: str = ""  # the source's own error, under the first way in which it did not run

    def holding(
        self, ways: Iterable[Calling], follow: Callable[[Calling, Attempt], Result]
    ) -> Iterator[Result]:
        """What `follow` gives for each way that it neither refuses nor fails to run."""
        for way in ways:
            attempt = Attempt()
            try:
                yield follow(way, attempt)
            except DoesNotRun as error:
                self.failure = self.failure or str(error)
            except EdgeGruError as error:
                self._note(attempt, error)

    def _note(self, attempt: Attempt, error: EdgeGruError) -> None:
        self.refusals += 1
        # Only one is kept, as each error holds all that its attempt built.
        if not self.refused or _rank(attempt, error) > _rank(self.refused, self.refusal):
            self.refusal, self.refused = error, attempt
        self.has_mismatch |= isinstance(error, Mismatch) and attempt.doubt == self.refused.doubt


def _rank(attempt: Attempt, error: EdgeGruError | None) -> tuple[int, float, bool]:
    return -attempt.doubt, attempt.progress, not isinstance(error, LengthRequired)


def first_that_holds(
    path: Path, ways: Iterable[Calling], follow: Callable[[Calling, Attempt], Result]
) -> Result:
    search = CallSearch()
    for result in search.holding(islice(ways, MAX_WAYS), follow):
        return result
    if isinstance(search.refusal, LengthRequired):
        raise EdgeGruError(
            f"{path} treats steps as features, so it holds at one length only, but it does not say which. "
            "Save it with a fixed sequence length."
        )
    raise search.refusal or EdgeGruError(f"{path} cannot be followed: {search.failure}. {ONE_LAYER}")


def unused_primes(used: Iterable[int], start: int) -> Iterator[int]:
    """Batch sizes and lengths to follow a model at, which none of its own sizes can be mistaken for."""
    sizes = np.array([size for size in set(used) if 0 < size < 2**24], np.int64)
    primes = (n for n in count(start) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
    return (prime for prime in primes if (sizes % prime).all())


def named_axes(shape: Sequence[int], batch: int | None, time: int | None) -> Axes:
    """A shape, with its batch and time at these places."""
    return tuple(BATCH if place == batch else TIME if place == time else n for place, n in enumerate(shape))


def has_features_first(axes: Axes) -> bool:
    """Before its batch. A batch of a set size can pass for bands, with another axis as a batch of one."""
    leading = axes[: axes.index(BATCH)] if BATCH in axes else axes[:1]
    return any(isinstance(axis, int) and axis > 1 for axis in leading)


def long_enough(windows: Iterable[tuple[int, int]]) -> int:
    """A length of which several steps are left after convolutions and pools of these spans and strides."""
    reach = jump = 1
    for span, stride in windows:
        reach, jump = reach + max(span - 1, 0) * jump, min(jump * stride, LONGEST)
    return min(reach + 8 * jump, LONGEST)
