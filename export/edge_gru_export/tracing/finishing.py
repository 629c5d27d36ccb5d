"""Makes a model of a followed graph, and refuses what only the whole graph shows to be wrong."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.inputs import float_inputs
from edge_gru_export.graph.nodes import Node, start_state
from edge_gru_export.passes.fusion import fuse_grus
from edge_gru_export.source import Layout
from edge_gru_export.tracing.ancestry import constant_value
from edge_gru_export.tracing.maths import MODERATED
from edge_gru_export.tracing.recurrence import UNKEPT
from edge_gru_export.tracing.refusals import ONE_LAYER, DoesNotRun, refusal
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

_NOT_ALONG_TIME = (
    "runs along an axis that is not time, or along steps that were made features "
    "(as a table of positions does)"
)


def tidy(graph: Graph, way_forward: str = ONE_LAYER) -> Graph:
    """Finishes a followed graph. A sweep with no recurrence over time shows that time was taken for bands."""
    _refuse_moderated_values(graph)
    for end in graph.inputs:
        users = graph.users[end.node] if end.port.tokens else ()
        if not all(isinstance(user, g.Embedding) for user in users):
            raise refusal(end.name, "holds token ids, and is used as numbers too", way_forward)
    sweeps = [node for node in graph.nodes if isinstance(node, g.Sweep)]
    once = [node for node in sweeps if not is_sequence(node.clock)]
    if once and graph.inputs[0].port.is_sequence:
        raise refusal(once[0].name, _NOT_ALONG_TIME, way_forward)
    if sweeps and not any(isinstance(node, g.Gru | g.Delay) for node in graph.nodes):
        raise DoesNotRun(f"'{sweeps[0].name}' runs across features, and no layer runs along time")
    if unkept := next((node.name for node in graph.nodes if node.name.endswith(UNKEPT)), None):
        problem = "is an LSTM across the bands of a step whose last cell state is used"
        raise refusal(unkept.removesuffix(UNKEPT), problem, "Use its outputs or its last h alone.")
    return fuse_grus(_fold_constants(graph))


def finish(path: Path, graph: Graph, has_layer: bool = False) -> Graph:
    """As `tidy`, for a file, which must hold a recurrent layer. One that it names may run for one step."""
    if not any(isinstance(node, g.Gru | g.Delay) for node in graph.nodes):
        if sweep := next((node for node in graph.nodes if isinstance(node, g.Sweep)), None):
            raise refusal(sweep.name, _NOT_ALONG_TIME, ONE_LAYER)
        if not has_layer:
            raise EdgeGruError(
                f"{path} has no GRU, LSTM or other recurrent layer. "
                "Check that it is the model that you meant."
            )
    return tidy(graph).rewrite(lambda _, node: _without_mirror(node))


def with_step_axes(graph: Graph, time_first: bool) -> Graph:
    """A step's model takes and gives whole sequences, whatever axes of size 1 the step itself has."""

    def shaped(end: Terminal) -> Terminal:
        features = [size for size in end.port.features if size > 1]
        is_scalar = not features and bool(end.port.features) and not end.port.tokens
        leading = (TIME, BATCH) if time_first else (BATCH, TIME)
        return replace(end, axes=(*leading, *features, *[1] * is_scalar)) if end.port.is_sequence else end

    return Graph(tuple(map(shaped, graph.inputs)), tuple(map(shaped, graph.outputs)))


def takes_batch_for_bands(graph: Graph, lacks_batch: bool) -> bool:
    """A recurrent layer for each band, of an input without a batch axis, is most likely a misread batch."""
    return lacks_batch and any(isinstance(node, g.BandDense) for node in graph.projections)


def check_layout(owner: object, graph: Graph, layout: Layout | None) -> None:
    port = graph.inputs[0].port
    if layout and port.is_sequence and port.is_time_first != (layout == "time-first"):
        raise EdgeGruError(f"{owner} takes {port.describe()}, which is not {layout}. Leave out --layout.")


def _refuse_moderated_values(graph: Graph) -> None:
    """A mask's constant is changed, so it must end where only its sign counts, as in a softmax."""
    reached = {node for node in graph.nodes if node.name == MODERATED}
    masks = set(reached)  # and the inputs of zeros and ones that they come from
    for node in reversed(graph.nodes):
        masks.update(node.sources if node in masks and not _is_bounded(node) else ())
    raw = set[Node](float_inputs(graph)) - masks  # these may be as large as the constant that stands in
    for node in graph.nodes:
        if raw.intersection(node.sources) and not _is_bounded(node):
            raw.add(node)
        if not reached.intersection(node.sources):
            continue
        if not _forgets_extremes(node):
            reached.add(node)
        elif _ranks(node) and raw.intersection(node.sources):
            raise EdgeGruError(
                "The model masks values of any size with a constant below -9,000 or from 1e9 up, and then "
                "ranks them. edge-gru stores no mask so large. Fill in -9000 or less in size, or use lengths."
            )
    if any(end.node in reached for end in graph.outputs):
        raise EdgeGruError(
            "The model fills in a constant below -9,000 or from 1e9 up, and uses it as a value. edge-gru "
            "keeps one so large only before a softmax, a sigmoid or a maximum. Fill in a smaller one."
        )


def _forgets_extremes(node: Node) -> bool:
    return _ranks(node) or getattr(node, "kind", "") in ("sigmoid", "tanh", "exp", "relu", "step")


def _ranks(node: Node) -> bool:
    kinds = ("max", "min", "maximum", "minimum")
    return (isinstance(node, g.Softmax) and not node.log) or getattr(node, "kind", "") in kinds


def _is_bounded(node: Node) -> bool:
    is_cell = isinstance(node, g.Gru | g.GruStep | g.Sweep | g.LstmOutput | g.Normalize | g.Softmax)
    return is_cell or getattr(node, "kind", "") in ("sigmoid", "tanh", "step", "count")


def _fold_constants(graph: Graph) -> Graph:
    """Computes what depends on no input, and leaves out start states of zero."""

    def folded(node: Node, copy: Node) -> Node:
        if copy.clock is None and not isinstance(copy, g.Constant):
            return layers.constant(constant_value(copy))
        start = start_state(copy) if isinstance(copy, g.Gru | g.Delay) else None
        if isinstance(start, g.Constant) and not start.value.any():
            return replace(copy, sources=copy.sources[:-1])
        return copy

    return graph.rewrite(folded)


def _without_mirror(node: Node) -> Node:
    """TensorFlow spells a backward layer as a forward one between two reversals. Our scans need none."""
    match node:
        case g.Gru(sources=(g.Dense(sources=(g.Window(anchor="mirror") as mirror,)) as projected, *start)):
            sources = (replace(projected, sources=mirror.sources), *start)
            return replace(mirror, sources=(replace(node, sources=sources, reverse=not node.reverse),))
        case g.Window(anchor="mirror", sources=(g.Window(anchor="mirror") as mirror,)):
            return mirror.source
        case g.Reduce(sources=(g.Window(anchor="mirror") as mirror,)):
            kind = "first" if node.kind == "last" else "last" if node.kind == "first" else node.kind
            return replace(node, sources=mirror.sources, kind=kind)
    return node
