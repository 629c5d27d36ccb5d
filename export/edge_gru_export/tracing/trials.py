"""What the readers of whole graphs share: such a file does not say which axes and inputs mean what."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Array, Delay, Graph, Gru, Input
from edge_gru_export.source import Layout
from edge_gru_export.tracing.mirrors import drop_mirrors
from edge_gru_kernels.errors import EdgeGruError

Plan = TypeVar("Plan")
Result = TypeVar("Result")
MAX_PLANS = 256


class _TokensFound(EdgeGruError):
    pass


@dataclass
class Trial:
    """One attempt to follow a model."""

    tokens: dict[str, int]  # the vocabulary's size, for each input that is known to hold ids
    progress: int = 0  # layers followed so far

    def embedding(self, ids: s.Symbolic, table: Array, name: str) -> s.Symbolic:
        """The first look-up shows that an input holds ids, and the attempt starts again knowing that."""
        is_news = isinstance(ids.node, Input) and ids.node.name and not 0 < ids.node.tokens <= len(table)
        if is_news and self.tokens.get(ids.node.name) != len(table):
            self.tokens[ids.node.name] = len(table)
            raise _TokensFound
        return s.embedding(ids, table, name)


def first_that_holds(path: Path, plans: Iterable[Plan], follow: Callable[[Plan, Trial], Result]) -> Result:
    """Follows each plan in turn. If none holds, the refusal is that of the one that came furthest."""
    tokens: dict[str, int] = {}
    furthest: EdgeGruError | None = None
    best = 0, False
    for plan in islice(plans, MAX_PLANS):
        while True:
            trial = Trial(tokens)
            try:
                return follow(plan, trial)
            except _TokensFound:
                continue
            except EdgeGruError as error:
                rank = trial.progress, not isinstance(error, s.LengthRequired)
                if furthest is None or rank > best:  # each error holds all that its attempt built
                    furthest, best = error, rank
                break
    assert furthest is not None
    if isinstance(furthest, s.LengthRequired):
        raise EdgeGruError(
            f"{path} treats steps as features, so it holds at one length only, but it does not say which. "
            "Save it with a fixed sequence length."
        )
    raise furthest


def finish(path: Path, graph: Graph) -> Graph:
    graph = drop_mirrors(s.fuse_grus(s.fold_constants(graph)))
    if not any(isinstance(node, Gru | Delay) for node in graph.nodes):
        raise EdgeGruError(
            f"{path} has no GRU, LSTM or other recurrent layer. Check that it is the model that you meant."
        )
    return graph


def own_states(graph: Graph) -> Graph:
    """Makes the model's own the states that the source takes as inputs and hands back as outputs."""
    given = len(graph.inputs)
    for name in [terminal.name for terminal in graph.inputs]:
        terminal = next(terminal for terminal in graph.inputs if terminal.name == name)
        if not terminal.port.is_sequence and len(graph.inputs) > 1:
            graph = s.absorb_start(graph, terminal) or graph
    if len(graph.inputs) == given:
        return graph
    results = tuple(output for output in graph.outputs if not s.is_final_state(graph, output.node))
    return Graph(graph.inputs, results or graph.outputs[:1])


def check_layout(owner: object, graph: Graph, layout: Layout | None) -> None:
    port = graph.inputs[0].port
    if layout and port.is_sequence and port.is_time_first != (layout == "time-first"):
        raise EdgeGruError(f"{owner} takes {port.describe()}, which is not {layout}. Leave out --layout.")


def state_notes(inputs: Sequence[str], graph: Graph) -> list[str]:
    kept = {terminal.name for terminal in graph.inputs}
    if states := ", ".join(name for name in inputs if name not in kept):
        return [f"The model keeps its own state in place of {states}. It starts at zero; state= sets it."]
    return []
