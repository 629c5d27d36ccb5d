"""Describes a graph for Python: its layers' names, its ports and state, and whether it can stream."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.cells import UPDATE_GATE
from edge_gru_export.graph.clocks import Clock, period_of, root_of
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import GruStep, LstmMemory, Node
from edge_gru_export.graph.signals import samples_a_frame, takes_signal
from edge_gru_export.graph.streaming import stream_obstacle
from edge_gru_export.writer.lower import Lowering, delay_of
from edge_gru_export.writer.program import Value
from edge_gru_kernels._native import lib
from edge_gru_kernels.manifest import Manifest, PortEntry


def named_layers(graph: Graph) -> dict[str, Node]:
    """The nodes whose values the runtime can show, by unique names. A layer of several nodes is its last."""
    layers: dict[str, Node] = {}
    for node in graph.nodes:
        if (
            node in graph.projections
            or node.clock is None
            or isinstance(
                node,
                g.Input | g.Delay | g.Reduce | g.Repeat | g.Unpack | g.Slice | g.LstmGates | g.LstmMemory,
            )
        ):
            continue
        if isinstance(node, g.Weighted) or (node.name and not node.name.endswith(UPDATE_GATE)):
            name = base = node.name or type(node).__name__.lower()
            use = 1
            while isinstance(node, g.Weighted) and isinstance(layers.get(name), g.Weighted):
                use += 1
                name = f"{base} #{use}"
            layers.pop(name, None)
            layers[name] = node
    return layers


def describe(
    graph: Graph,
    lowering: Lowering,
    numbers: Mapping[Value, int],
    clocks: Mapping[Clock, int],
    record: Mapping[str, Any],
    padding_id: int | None,
) -> Manifest:
    def port(terminal: Terminal) -> PortEntry:
        return {
            "name": terminal.name,
            "axes": list(terminal.axes),
            "follows": input_behind(graph, terminal.node.clock),
        }

    layers = {
        name: lowering.values[node] for name, node in named_layers(graph).items() if node in lowering.values
    }
    manifest: Manifest = {
        "inputs": list(map(port, graph.inputs)),
        "outputs": list(map(port, graph.outputs)),
        "layers": {
            name: {
                "value": numbers[value],
                "width": value.width,
                "clock": clocks[value.clock],
                "follows": input_behind(graph, value.clock),
            }
            for name, value in layers.items()
        },
        "states": [
            {
                "offsets": [lowering.state_offsets[node] for node in group],
                "width": group[0].width,
                "delay": delay_of(group[0]),
            }
            for group in graph.state_groups
        ],
        "operations": {op.code.lower(): getattr(lib, f"EGRU_OP_{op.code}") for op in lowering.operations},
        "stream_obstacle": stream_obstacle(graph),
        "layout_assumed": record.get("layout_assumed", False),
        "layout_unstated": record.get("layout_unstated", False),
        "padding_id": padding_id,
    }
    for entry, group in zip(manifest["states"], graph.state_groups, strict=True):
        cells = [user for node in group for user in graph.users[node] if user.sources[1:2] == (node,)]
        if any(isinstance(cell, GruStep) and not cell.has_relu for cell in cells):
            entry["is_gru"] = True
        if any(isinstance(cell, LstmMemory) for cell in cells):
            entry["is_memory"] = True
    if takes_signal(graph):
        manifest["frame_hop"] = samples_a_frame(graph)
    if "samples" in record:
        manifest["samples"] = record["samples"]
    if rates := lowering.rates:
        manifest["rates"] = {
            "hop": math.lcm(*(period_of(node.clock).numerator for node in graph.nodes)),
            "latency": rates.latency(),
            "first_word": lowering.first_rate_word,
        }
    return manifest


def input_behind(graph: Graph, clock: Clock | None) -> int:
    """The first input whose length decides this clock's; 0 where none does."""
    clock = root_of(clock)
    return next((index for index, terminal in enumerate(graph.inputs) if terminal.node.clock == clock), 0)
