"""TensorFlow spells a backward layer as a forward one between two reversals. A reverse scan needs none."""

from __future__ import annotations

from dataclasses import replace

from edge_gru_export.graph.nodes import Dense, Graph, Gru, Node, Reduce, Window


def drop_mirrors(graph: Graph) -> Graph:
    return graph.rewrite(lambda _, node: _without_mirror(node))


def _without_mirror(node: Node) -> Node:
    match node:
        case Gru(sources=(Dense(sources=(Window(anchor="mirror") as mirror,)) as projected, *start)):
            sources = (replace(projected, sources=mirror.sources), *start)
            return replace(mirror, sources=(replace(node, sources=sources, reverse=not node.reverse),))
        case Window(anchor="mirror", sources=(Window(anchor="mirror") as mirror,)):
            return mirror.source
        case Reduce(sources=(Window(anchor="mirror") as mirror,)):
            kind = "first" if node.kind == "last" else "last" if node.kind == "first" else node.kind
            return replace(node, sources=mirror.sources, kind=kind)
    return node
