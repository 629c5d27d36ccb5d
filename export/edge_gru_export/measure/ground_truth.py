"""The outputs that a model should give on the user's data: its source's own, or the data's `expected`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array
from edge_gru_export.measure.error_meter import ErrorMeter, fits_float32
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.samples import Samples, normalize_samples
from edge_gru_export.measure.snr import CONSTANT_SPREAD
from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from edge_gru_kernels.record import Against, NormalizeRecord

HALF_PRECISION_DB = 30.0  # how well a network that ran in bfloat16 matches itself in float32, at worst
_FLOAT16_BITS, BFLOAT16_BITS = 11, 8
_NEGLIGIBLE_DB = 10  # this far under the floor, the noise in `expected` takes a tenth of what is allowed
_WORDS = {"source": "the source itself gives", "expected": "the data's `expected` holds"}


@dataclass(frozen=True)
class GroundTruth:
    run_source: Callable[[Samples], Sequence[Array]] | None
    scaling: NormalizeRecord | None
    min_snr: float

    def take_over(self, meter: ErrorMeter, graph: Graph) -> ErrorMeter:
        """A meter of the float graph, aimed at the truth instead. Stops if the graph contradicts that."""
        values, against = self._outputs(meter.samples)
        if not values:
            return meter
        values = [rows[:, : own.shape[1]] for rows, own in zip(values, meter.values, strict=False)]
        aimed = meter.aimed_at(values, against if len(values) == len(meter.targets) else "reading")
        snr, least = aimed.snr(meter.values), self.min_snr
        is_coarse = against == "expected" and all(map(is_half_precision, values))
        if is_coarse and snr < least + _NEGLIGIBLE_DB and aimed.pooled_snr(meter.values) >= HALF_PRECISION_DB:
            return replace(meter, against=aimed.against_graph)
        if snr >= least:
            return aimed
        check_float32_inputs(graph, meter, least)
        raise AccuracyError(
            f"Before any rounding, the network as it was read matches what {_WORDS[against]} to only "
            f"{snr:.1f} dB on this data (up to {meter.longest:,} steps), short of --min-snr {least:g}. "
            "It may do something there that was not read, such as a branch on the length: give an example "
            "like the data, or take that step out of the model. If it is only its own float32 rounding that "
            "shows, lower --min-snr."
        )

    def meter_on(self, samples: Samples, like: ErrorMeter, graph: Graph) -> ErrorMeter | None:
        """A meter that needs no run of the float graph, if the truth is known as well as it is for `like`."""
        values, against = self._outputs(samples)
        if len(values) < len(graph.outputs) or (
            against == "expected" and any(map(is_half_precision, values))
        ):
            return None
        masks = [real_steps(graph, end.node, samples.inputs, samples.lengths) for end in graph.outputs]
        outputs = [(rows[:, : real.shape[1]], real) for rows, real in zip(values, masks, strict=True)]
        if not all(fits_float32(rows[real]) for rows, real in outputs):
            raise EdgeGruError(
                f"What {_WORDS[against]} has NaN or infinity on the longest sequences. Check the model."
            )
        return like.moved_to(samples, outputs, against)

    def _outputs(self, samples: Samples) -> tuple[list[Array], Against]:
        if self.run_source:
            return list(self.run_source(normalize_samples(samples, self.scaling))), "source"
        return list(samples.expected), "expected"


def graph_meter_on(samples: Samples, like: ErrorMeter, graph: Graph) -> ErrorMeter | None:
    """Against the float graph, unless that overflows."""
    outputs = observe_whole(graph, samples, [end.node for end in graph.outputs])
    if not all(real.any() and fits_float32(values) for values, real in outputs):
        return None
    return like.moved_to(samples, outputs, like.against_graph)


def is_half_precision(values: Array, bits: int = _FLOAT16_BITS) -> bool:
    """Whether no value has more significant bits than that."""
    return not (np.asarray(values, np.float32).view(np.uint32) % (1 << (24 - bits))).any()


def check_float32_inputs(graph: Graph, meter: ErrorMeter, min_snr: float) -> None:
    """Stops if the floor is lost as soon as the inputs become the float32 that a model takes."""
    meter = meter.part(1 / 8)
    given, lengths = meter.samples.inputs, meter.samples.lengths
    narrow = [rows.astype(np.float32) if rows.dtype == np.float64 else rows for rows in given]
    errors = [(a - b).std((0, 1)) / (a.std((0, 1)) + 1e-300) for a, b in zip(given, narrow, strict=True)]
    worst = max(range(len(errors)), key=lambda at: errors[at].max())
    if errors[worst].max() < CONSTANT_SPREAD:  # only a chaotic model would show that
        return
    snr = meter.aimed_at(evaluate(graph, given, lengths), "reading").snr(evaluate(graph, narrow, lengths))
    if snr < min_snr:
        raise AccuracyError(
            f"A model takes float32, which cannot hold feature {errors[worst].argmax()} (from 0) of "
            f"'{graph.inputs[worst].name}': it varies too little beside its size, and that alone leaves "
            f"{snr:.1f} dB. Subtract its mean before it reaches the model, and from any --normalize."
        )
