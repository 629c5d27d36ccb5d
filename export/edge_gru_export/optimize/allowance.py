"""How much error a cheaper model may make, and how much of that one does."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.snr import noise_share
from edge_gru_export.quantize.top1_agreement import allowed_changes, changed_share
from edge_gru_kernels.model import Model

# The search stops at the edge of what its data allows, so it keeps a margin for other data.
_MARGIN_DB = 1
_SCARCITY_DB = 12  # more, over the root of how many independent rows were held out
_ROWS_A_SEQUENCE = 16  # that count as independent
_HIDDEN_ERROR_DB = 6  # more, where probabilities are nearly all 0 or 1


class Allowance:
    """Holds a model to each meter's floor and a margin. Where the default export has less, to what it has."""

    def __init__(self, floors: Mapping[ErrorMeter, float], default: Model, classifies: bool) -> None:
        self.held, min_snr = next(iter(floors.items()))
        margin, self._allowed = _margin(self.held), {}
        outputs = {meter: meter.run(default) for meter in floors}
        for meter, floor in floors.items():
            if meter.snr(outputs[meter]) >= floor:  # a chaotic model cannot be held on long runs
                noise = meter.noise(outputs[meter], cautious=True)
                self._allowed[meter] = noise.clip(noise_share(floor + margin), noise_share(floor))
        self._changes = math.inf
        if classifies:
            self._changes = max(allowed_changes(min_snr), changed_share({self.held: outputs[self.held]}))

    def used(self, model: Model, enough: float = math.inf) -> float:
        """The share, as of noise, on the harshest meter. It stops at one that is over `enough`."""
        share = 0.0
        for meter, allowed in self._allowed.items():
            outputs = meter.run(model)
            share = max(share, float(np.max(meter.noise(outputs, cautious=True) / allowed)))
            if meter is self.held and self._changes < math.inf:
                share = max(share, (changed_share({meter: outputs}) / self._changes) ** 2)
            if share > enough:
                break
        return share


def _margin(held: ErrorMeter) -> float:
    rows = min(_ROWS_A_SEQUENCE * len(held.samples), *(int(each.counted.sum()) for each in held.targets))
    return _MARGIN_DB + _SCARCITY_DB / math.sqrt(max(rows, 1)) + _HIDDEN_ERROR_DB * held.lacks_close_calls
