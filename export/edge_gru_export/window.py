"""Decides whether --window belongs to the model, or only cuts its data."""

from __future__ import annotations

from numbers import Integral

import numpy as np

from edge_gru_export.graph.clocks import InputClock
from edge_gru_export.graph.graph import Graph
from edge_gru_export.limits import check_limit
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.splitting import has_outputs
from edge_gru_kernels._native import lib
from edge_gru_kernels.errors import EdgeGruError


def stored_window(graph: Graph, steps: int | None, hop: int | None, has_data: bool) -> tuple[int, int] | None:
    """The steps and the hop, for a model with one input that answers once a sequence."""
    if hop is not None and not (steps and isinstance(hop, Integral) and 1 <= int(hop) <= lib.EGRU_MAX_STEPS):
        raise EdgeGruError("--hop counts the steps between a window's answers. Give 1 or more, and --window.")
    if steps is None:
        return None
    first, *others = graph.inputs
    if others or not first.port.is_sequence or any(end.port.is_sequence for end in graph.outputs):
        if has_data and hop is None:
            return None
        raise EdgeGruError(
            "A window is stored only for a model with one input that answers once a sequence. For this one, "
            "--window only cuts the data. Give --data and no --hop, or answer from the last step with "
            "--after last."
        )
    check_limit("A model with a window", len(graph.outputs), lib.EGRU_MAX_WINDOW_OUTPUTS, "outputs")
    check_limit("The window", steps * first.node.width, lib.EGRU_MAX_WINDOW_NUMBERS, "numbers")
    clock = first.node.clock
    if isinstance(clock, InputClock) and clock.required not in (0, steps):
        raise EdgeGruError(f"The model takes exactly {clock.required} steps. Give --window {clock.required}.")
    if not has_outputs(graph, Samples((np.zeros((1, steps, first.node.width), np.int8),))):
        raise EdgeGruError(
            f"--window {steps} is too short for the model's convolutions. Give training's length."
        )
    return int(steps), int(hop or 1)
