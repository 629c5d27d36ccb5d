"""Whether a graph can run on a stream, and if not, why."""

from __future__ import annotations

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, ExpandedClock, InputClock, root_of
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Node
from edge_gru_export.graph.rates import Rates, has_rates, is_signal_model, signal_lags

# The nodes that a library's keyword brings are named after it.
_CONVENTIONS = {
    "top_db": "top_db needs the whole clip's peak; train and export with top_db=None to stream",
    "ref": "ref=np.max needs the whole clip's peak; train and export with ref=1.0 to stream",
    "pad_mode": (
        "pad_mode=reflect pads the start with later samples; train and export with pad_mode=constant or "
        "center=False to stream"
    ),
}


def stream_obstacle(graph: Graph) -> str | None:
    """Why the output would depend on how the input is cut into calls."""
    ended: set[Node] = set()  # values that take the last step to be the sequence's end
    rates, may_wait = Rates(graph), is_signal_model(graph)
    for node in graph.nodes:
        if isinstance(node, g.Reduce) or ended.intersection(node.sources):
            ended.add(node)
        if problem := _problem(node, ended) or _rate_problem(node, graph, rates, may_wait):
            users = graph.users[node]
            name = node.name or next((user.name for user in users if user.name), type(node).__name__.lower())
            return _CONVENTIONS.get(name, f"layer '{name}' {problem}")
    if len(signal_lags(graph)) > 1:
        return "its outputs of samples would lag by different amounts; return one, or frame them alike"
    clocks = {terminal.node.clock for terminal in graph.inputs} - {PER_SEQUENCE}
    return None if len(clocks) == 1 else "its inputs do not advance together, one step at a time"


def keeps_pace(graph: Graph) -> bool:
    """Whether it streams, with a step out for each step in."""
    return not has_rates(graph) and stream_obstacle(graph) is None


def is_causal(graph: Graph) -> bool:
    """Whether the outputs for the start of a sequence are the same without the rest."""
    return keeps_pace(graph) and all(end.port.is_sequence for end in graph.outputs)


def _problem(node: Node, ended: set[Node]) -> str | None:
    if isinstance(node, g.Gru | g.Delay) and node.reverse:
        return "is bidirectional or runs backwards, so it needs the whole sequence"
    if isinstance(node, g.Gru | g.Delay) and g.is_seeded(node):
        return "starts from a state that the model computes for each sequence"
    if isinstance(node, g.Reduce) and node.kind != "last":
        return "takes the first step" if node.kind == "first" else "pools over the whole sequence"
    if isinstance(node, g.Repeat) and (node in ended or not isinstance(root_of(node.clock), InputClock)):
        return "gives every step a value that comes from the whole sequence"
    root = root_of(node.clock)
    if isinstance(root, InputClock) and root.required and isinstance(node, g.Weighted | g.Window):
        return f"is part of a model for exactly {root.required} steps"
    return None


def _rate_problem(node: Node, graph: Graph, rates: Rates, may_wait: bool) -> str | None:
    """Only a model of a signal may wait for later steps: it has no step-for-step promise to break."""
    match node:
        case g.Window() if node.before > 0 and node.padding != "zeros":
            return f"pads the start with later steps ({node.padding}); zeros would let it stream"
        case g.Window():
            waits = not rates.is_in_time(node) or (node.after > 0 and not may_wait)
            if waits or node.anchor != "start" or node.limit:
                return "looks at later steps or counts from the sequence's end"
        case g.Interpolate():
            return "stretches the sequence to a length that only its end tells"
        case g.Unpack() if not is_unpacked_output(graph, node):
            return "makes samples that further layers read; put those before it"
        case g.Reduce() if rates.held_back(node.source.clock):
            return "takes a last step that depends on the padding at the sequence's end"
    return None


def is_unpacked_output(graph: Graph, node: Node) -> bool:
    """Whether the runtime can write these samples straight to the caller."""
    if not isinstance(node, g.Unpack) or graph.users[node]:
        return False
    parent, clock = node.source.clock, node.clock
    if isinstance(clock, ExpandedClock):
        return (clock.parent, clock.stride) == (parent, node.hop) and clock.grow <= -node.before
    return clock == root_of(parent) and isinstance(clock, InputClock)
