"""How much error a cheaper model may make, and how much of that one does."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.graph import Graph
from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.snr import noise_share
from edge_gru_export.optimize.close_calls import score_meter
from edge_gru_export.optimize.strays import stray_meter
from edge_gru_export.quantize.floor import Checks
from edge_gru_export.quantize.top1_agreement import allowed_changes, changed_share
from edge_gru_kernels.model import Model

# The search stops at the edge of what its data allows, so it keeps a margin for other data.
_MARGIN_DB = 0.5
_SCARCITY_DB = 14  # more, over the root of how many independent rows were held out
_ROWS_A_SEQUENCE = 32  # that count as independent
_STRAY_DB = 6  # how much worse strays may fare
_DOUBTFUL_DB = 10  # more for a classifier's, which go further, and lie between its classes
_BEYOND_DEFAULT = 2  # times its noise, on made-up inputs where even the default export misses the floor


def floor_offsets(graph: Graph, checks: Checks) -> dict[ErrorMeter, float]:
    """A cheaper model's meters, each with its floor less `min_snr`. The held-out data is first."""
    # A network that answers once is made for its windows. The record says how it fares on far longer ones.
    answers_once = all(output.node.clock == PER_SEQUENCE for output in graph.outputs)
    offsets = checks.required(0) if answers_once else checks.floors(0)
    strays = stray_meter(graph, checks.meters[0], seed=1)
    if strays:
        offsets[strays] = -_STRAY_DB - _DOUBTFUL_DB * any(each.is_probability for each in strays.targets)
    offsets |= dict.fromkeys(checks.varied, 0)
    for meter in filter(None, (*checks.meters, strays)):
        offsets |= {scores: offsets[meter]} if (scores := score_meter(graph, meter)) else {}
    return offsets


class Allowance:
    """Holds a model to each meter's floor and a margin. Where the default export has less, to what it has."""

    def __init__(self, offsets: Mapping[ErrorMeter, float], min_snr: float, default: Model, classifies: bool):
        self._held, self._allowed, self._changes = next(iter(offsets)), {}, math.inf
        margin = _margin(self._held)
        for meter, offset in offsets.items():
            outputs, floor = meter.run(default), min_snr + offset
            noise = meter.noise(outputs, cautious=True)
            if meter.snr(outputs) >= floor:
                self._allowed[meter] = noise.clip(noise_share(floor + margin), noise_share(floor))
            else:
                self._allowed[meter] = np.maximum(_BEYOND_DEFAULT * noise, noise_share(floor))
            if classifies and meter is self._held:
                self._changes = max(allowed_changes(min_snr), changed_share({meter: outputs}))

    def used(self, model: Model, enough: float = math.inf) -> float:
        """The share, as of noise, on the harshest meter. It stops at one that is over `enough`."""
        share = 0.0
        for meter, allowed in self._allowed.items():
            outputs = meter.run(model)
            share = max(share, float(np.max(meter.noise(outputs, cautious=True) / allowed)))
            if meter is self._held and self._changes < math.inf:
                share = max(share, (changed_share({meter: outputs}) / self._changes) ** 2)
            if share > enough:
                break
        return share


def _margin(held: ErrorMeter) -> float:
    rows = min(_ROWS_A_SEQUENCE * len(held.samples), *(int(each.counted.sum()) for each in held.targets))
    return _MARGIN_DB + _SCARCITY_DB / math.sqrt(max(rows, 1))
