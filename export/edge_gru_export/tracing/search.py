"""Searches for the way in which a model is called: no source says which axes and inputs mean what."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Array, BandDense, Delay, Graph, Gru, Input, Terminal
from edge_gru_export.source import Layout
from edge_gru_export.tracing.checking import Mismatch
from edge_gru_export.tracing.mirrors import drop_mirrors
from edge_gru_export.tracing.refusals import DoesNotRun
from edge_gru_export.tracing.states import in_source_order
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Axes

Way = TypeVar("Way")
Result = TypeVar("Result")
MAX_WAYS = 256
LONGEST = 30_000  # of the lengths at which a model is followed, if it states none


class _TokensFound(EdgeGruError):
    pass


@dataclass
class Attempt:
    """One attempt to follow a model."""

    tokens: dict[str, int]  # the vocabulary's size, for each input that is known to hold ids
    progress: float = 0  # layers followed so far
    doubt: int = 0  # why a far-fetched way fails says little about the model
    inputs: str = ""  # the shapes that it took them to have

    def embedding(self, ids: s.Symbolic, table: Array, name: str) -> s.Symbolic:
        """The first look-up shows that an input holds ids, and the attempt starts again knowing that."""
        is_news = isinstance(ids.node, Input) and ids.node.name and not 0 < ids.node.tokens <= len(table)
        if is_news and self.tokens.get(ids.node.name) != len(table):
            self.tokens[ids.node.name] = len(table)
            raise _TokensFound
        return s.embedding(ids, table, name)


@dataclass
class Search:
    """Tries ways to call a source, and keeps the refusal that says most about why none holds."""

    refusal: EdgeGruError | None = None
    refused: Attempt | None = None  # the attempt that gave it
    refusals: int = 0
    has_mismatch: bool = False  # under a way that is as likely as any that was refused
    failure: str = ""  # the source's own error, under the first way in which it did not run
    _tokens: dict[str, int] = field(default_factory=dict)

    def holding(self, ways: Iterable[Way], follow: Callable[[Way, Attempt], Result]) -> Iterator[Result]:
        """What `follow` gives for each way that it neither refuses nor fails to run."""
        for way in ways:
            while True:
                attempt = Attempt(self._tokens)
                try:
                    yield follow(way, attempt)
                except _TokensFound:
                    continue
                except DoesNotRun as error:
                    self.failure = self.failure or str(error)
                except EdgeGruError as error:
                    self._note(attempt, error)
                break

    def _note(self, attempt: Attempt, error: EdgeGruError) -> None:
        self.refusals += 1
        # Only one is kept, as each error holds all that its attempt built.
        if not self.refused or _rank(attempt, error) > _rank(self.refused, self.refusal):
            self.refusal, self.refused = error, attempt
        self.has_mismatch |= isinstance(error, Mismatch) and attempt.doubt == self.refused.doubt


def _rank(attempt: Attempt, error: EdgeGruError | None) -> tuple[int, float, bool]:
    return -attempt.doubt, attempt.progress, not isinstance(error, s.LengthRequired)


def first_that_holds(path: Path, ways: Iterable[Way], follow: Callable[[Way, Attempt], Result]) -> Result:
    search = Search()
    for result in search.holding(islice(ways, MAX_WAYS), follow):
        return result
    if isinstance(search.refusal, s.LengthRequired):
        raise EdgeGruError(
            f"{path} treats steps as features, so it holds at one length only, but it does not say which. "
            "Save it with a fixed sequence length."
        )
    raise search.refusal or EdgeGruError(f"{path} cannot be followed: {search.failure}. {s.ONE_LAYER}")


def unused_primes(used: Iterable[int], start: int) -> Iterator[int]:
    """Batch sizes and lengths to follow a model at, which none of its own sizes can be mistaken for."""
    sizes = np.array([size for size in set(used) if 0 < size < 2**24], np.int64)
    primes = (n for n in count(start) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
    return (prime for prime in primes if (sizes % prime).all())


def named_axes(shape: Sequence[int], batch: int | None, time: int | None) -> Axes:
    """A shape, with its batch and time at these places."""
    return tuple(BATCH if place == batch else TIME if place == time else n for place, n in enumerate(shape))


def long_enough(windows: Iterable[tuple[int, int]]) -> int:
    """A length of which several steps are left after convolutions and pools of these spans and strides."""
    reach = jump = 1
    for span, stride in windows:
        reach, jump = reach + max(span - 1, 0) * jump, min(jump * stride, LONGEST)
    return min(reach + 8 * jump, LONGEST)


def finish(path: Path, graph: Graph) -> Graph:
    if not any(isinstance(node, Gru | Delay) for node in graph.nodes):
        raise EdgeGruError(
            f"{path} has no GRU, LSTM or other recurrent layer. Check that it is the model that you meant."
        )
    return drop_mirrors(s.tidy(graph))


def takes_batch_for_bands(graph: Graph, lacks_batch: bool) -> bool:
    """A recurrent layer for each band, of an input without a batch axis, is most likely a misread batch."""
    return lacks_batch and any(isinstance(node, BandDense) for node in graph.projections)


def own_states(graph: Graph) -> Graph:
    """Makes the model's own the states that the source takes as inputs and hands back as outputs."""
    given, graph = len(graph.inputs), in_source_order(graph, [end.node for end in graph.inputs])
    for name in [terminal.name for terminal in graph.inputs]:
        terminal = next(terminal for terminal in graph.inputs if terminal.name == name)
        if not terminal.port.is_sequence and len(graph.inputs) > 1:
            graph = s.absorb_start(graph, terminal) or graph
    if len(graph.inputs) == given:
        return graph
    results = tuple(output for output in graph.outputs if not s.is_final_state(graph, output.node))
    return Graph(graph.inputs, results or graph.outputs[:1])


def with_step_axes(graph: Graph, time_first: bool) -> Graph:
    """A step's model takes and gives whole sequences, whatever axes of size 1 the step itself has."""

    def shaped(end: Terminal) -> Terminal:
        features = [size for size in end.port.features if size > 1]
        is_scalar = not features and bool(end.port.features) and not end.port.tokens
        leading = (TIME, BATCH) if time_first else (BATCH, TIME)
        return replace(end, axes=(*leading, *features, *[1] * is_scalar)) if end.port.is_sequence else end

    return Graph(tuple(map(shaped, graph.inputs)), tuple(map(shaped, graph.outputs)))


def check_layout(owner: object, graph: Graph, layout: Layout | None) -> None:
    port = graph.inputs[0].port
    if layout and port.is_sequence and port.is_time_first != (layout == "time-first"):
        raise EdgeGruError(f"{owner} takes {port.describe()}, which is not {layout}. Leave out --layout.")


def state_notes(inputs: Sequence[str], graph: Graph) -> list[str]:
    kept = {terminal.name for terminal in graph.inputs}
    if states := ", ".join(name for name in inputs if name not in kept):
        return [f"The model keeps its own state in place of {states}. It starts at zero; state= sets it."]
    return []
