"""Models that are nothing but the steps around a network."""

from __future__ import annotations

import numpy as np

from edge_gru import Model, load
from edge_gru_export import pipeline
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.source import Source
from edge_gru_export.steps.around import Wrapper
from edge_gru_export.writer import serialize


def steps_alone(
    before: str, after: str = "", shape: tuple[int, ...] | None = None, **record: object
) -> Model:
    """The model of a source that gives back what it takes."""
    wrapper = Wrapper({"before": before, "after": after})
    if shape is None:
        features = wrapper.features()
        assert features
        shape = (features.x.width // 2, 2) if features.is_complex else (features.x.width,)
    ends = (Terminal("x", g.Input((), int(np.prod(shape))), ("batch", "time", *shape)),)
    source = wrapper.wrap(Source(Graph(ends, ends), "nothing", "x", 0))
    return load(
        serialize(pipeline.reference_graph(source, {"gate_clamp": None, "normalize": None}), [], record)
    )
