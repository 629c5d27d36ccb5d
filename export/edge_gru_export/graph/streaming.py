"""Whether a graph can run a step at a time, and if not, why."""

from __future__ import annotations

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, InputClock
from edge_gru_export.graph.nodes import Graph, Node


def stream_obstacle(graph: Graph) -> str | None:
    """Why the output would depend on how the input is cut into calls."""
    ended: set[Node] = set()  # values that take the last step to be the sequence's end
    for node in graph.nodes:
        if isinstance(node, g.Reduce) or ended.intersection(node.sources):
            ended.add(node)
        if problem := _problem(node, ended):
            users = graph.users[node]
            name = node.name or next((user.name for user in users if user.name), type(node).__name__.lower())
            return f"layer '{name}' {problem}"
    clocks = {terminal.node.clock for terminal in graph.inputs} - {PER_SEQUENCE}
    return None if len(clocks) == 1 else "its inputs do not advance together, one step at a time"


def is_causal(graph: Graph) -> bool:
    """Whether the outputs for the start of a sequence are the same without the rest."""
    return stream_obstacle(graph) is None and all(end.port.is_sequence for end in graph.outputs)


def _problem(node: Node, ended: set[Node]) -> str | None:
    if isinstance(node, g.Gru | g.Delay) and node.reverse:
        return "is bidirectional or runs backwards, so it needs the whole sequence"
    if isinstance(node, g.Gru | g.Delay) and g.is_seeded(node):
        return "starts from a state that the model computes for each sequence"
    if isinstance(node, g.Window):
        return "looks at later steps or changes the sequence's length"
    if isinstance(node, g.Reduce) and node.kind != "last":
        return "takes the first step" if node.kind == "first" else "pools over the whole sequence"
    if isinstance(node, g.Repeat) and (node in ended or not isinstance(node.clock, InputClock)):
        return "gives every step a value that comes from the whole sequence"
    if isinstance(node.clock, InputClock) and node.clock.required and isinstance(node, g.Weighted):
        return f"is part of a model for exactly {node.clock.required} steps"
    return None
