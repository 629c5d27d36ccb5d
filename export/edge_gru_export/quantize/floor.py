"""Holds a model to its error floor, and names the cause where it cannot be held."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import get_args

from edge_gru_export.measure.error_meter import ErrorMeter, make_meter, weakest_layer
from edge_gru_export.measure.ground_truth import check_float32_inputs, graph_meter_on
from edge_gru_export.measure.meter_set import MeterSet
from edge_gru_export.measure.snr import decibels, noise_share
from edge_gru_export.measure.splitting import joined_end_to_end, other_conditions
from edge_gru_export.quantize.encodings import Encodings
from edge_gru_export.quantize.ladder import Ladder, Spending
from edge_gru_export.quantize.policy import varied_aim
from edge_gru_kernels.errors import AccuracyError
from edge_gru_kernels.model import Model
from edge_gru_kernels.record import Against, LongRunRecord, Scales

_FEW_ROWS = 256
_FEW_ROWS_DB = 8  # how far chance may take the error of a handful of values above the usual one
_DWARFED_DB = 30  # a feature this far under its output's figure is lost beside the others
_JOINED_DB = 3  # sequences that are joined end to end are not quite like real ones
_QUIET_DB = 3  # quiet probes are few, and are there to show chaos; the summary claims only those that hold


@dataclass(frozen=True)
class Checks:
    """All that a model is checked on. One for short windows need not be stable on the `longer` sequences."""

    meters: tuple[ErrorMeter, ...]  # the first has the held-out sequences
    whole: ErrorMeter | None
    longer: ErrorMeter | None
    varied: tuple[ErrorMeter, ...]  # a signal in other conditions, where a miss is only mended
    quiet: tuple[ErrorMeter, ...]  # quieter probes, whose error is held against the spread of the usual ones

    def floors(self, min_snr: float) -> dict[ErrorMeter, float]:
        longer = {self.longer: _spot_floor(self.longer, min_snr) - _JOINED_DB} if self.longer else {}
        return self.required(min_snr) | longer

    def required(self, min_snr: float) -> dict[ErrorMeter, float]:
        whole = {self.whole: _spot_floor(self.whole, min_snr)} if self.whole else {}
        return dict.fromkeys(self.meters, min_snr) | whole | dict.fromkeys(self.quiet, min_snr - _QUIET_DB)

    def floor_held(self, model: Model) -> float:
        """The highest `min_snr` that it would pass."""
        return min(meter.snr(meter.run(model)) - floor for meter, floor in self.required(0).items())

    @property
    def counted(self) -> list[ErrorMeter]:
        """The meters whose figures are recorded."""
        return [self.meters[0], *([self.whole] if self.whole and not _spot_floor(self.whole, 0) else [])]

    @property
    def against(self) -> Against:
        return min((meter.against for meter in self.counted), key=get_args(Against).index)

    @property
    def longest(self) -> int:
        """The steps in a sequence on which the floor is held."""
        return max(meter.longest for meter in self.required(0))

    def long_run(self, model: Model, min_snr: float) -> LongRunRecord | None:
        """If it misses the floor on longer sequences."""
        longer = self.longer
        if longer and (snr := longer.snr(longer.run(model))) < self.floors(min_snr)[longer]:
            return {"steps": longer.longest, "snr_db": round(snr, 2)}
        return None


def plan_checks(ladder: Ladder, meters: MeterSet, on_probes: bool) -> Checks:
    held = ladder.meters[0]
    joined = joined_end_to_end(meters.graph, held.samples)
    longer = graph_meter_on(joined, held, meters.graph) if joined else None
    conditions = [] if on_probes else other_conditions(meters.graph, held.samples)
    varied = tuple(make_meter(meters.graph, samples) for samples in conditions)
    quiet = tuple(
        held.moved_to(meter.samples, [(each.values, each.counted) for each in meter.targets], held.against)
        for meter in meters.quiet.values()
    )
    return Checks(tuple(ladder.meters), meters.whole, longer, varied, quiet)


def hold_floor(
    ladder: Ladder, encodings: Encodings, checks: Checks, min_snr: float, scales: Scales, on_probes: bool
) -> Encodings:
    """Climbs on to mend a miss at another length or condition. One on the data or probes is an error."""
    if scales == "auto" and checks.varied:
        finest = ladder.model(ladder.exact)
        mendable = [meter for meter in checks.varied if meter.snr(meter.run(finest)) >= min_snr]
        if mendable:
            stricter = Ladder(ladder.quantizer, [*ladder.meters, *mendable], ladder.progress)
            encodings = stricter.climb(encodings, noise_share(varied_aim(ladder, min_snr)), Spending())
    floors = checks.floors(min_snr)
    for further in filter(None, (checks.longer, checks.whole, *checks.quiet) if scales == "auto" else ()):
        encodings = _climb_for(ladder, encodings, further, floors[further], min_snr)
    model = ladder.model(encodings)
    for meter, floor in checks.required(min_snr).items():
        if meter.snr(meter.run(model)) < floor:
            raise _missed_floor(ladder, encodings, meter, scales, min_snr, on_probes)
    return encodings


def _spot_floor(meter: ErrorMeter, min_snr: float) -> float:
    """The floor for a check on a few long sequences."""
    return min_snr - _FEW_ROWS_DB * any(target.counted.sum() < _FEW_ROWS for target in meter.targets)


def _climb_for(
    ladder: Ladder, encodings: Encodings, meter: ErrorMeter, floor: float, aim: float
) -> Encodings:
    """Climbs on towards `aim`, if a further meter is under its `floor` and finer weights would mend that."""

    def holds(tried: Encodings) -> bool:
        return meter.snr(meter.run(ladder.model(tried))) >= floor

    if holds(encodings) or not holds(ladder.exact):
        return encodings
    stricter = Ladder(ladder.quantizer, [*ladder.meters, meter], ladder.progress)
    raised = stricter.climb(encodings, noise_share(aim), Spending())
    return raised if holds(raised) else ladder.exact


def _missed_floor(
    ladder: Ladder, encodings: Encodings, meter: ErrorMeter, scales: Scales, min_snr: float, on_probes: bool
) -> AccuracyError:
    """Names the output or feature that misses the floor on this meter, and the layer at fault."""
    outputs = meter.run(ladder.model(encodings))
    noise = meter.noise(outputs)
    pooled = noise[: len(outputs)]
    worst = int(pooled.argmax() if decibels(pooled.max()) < min_snr else noise.argmax())
    at, snr = worst % len(outputs), decibels(noise[worst])
    subject = f"Output '{ladder.graph.outputs[at].name}'"
    if worst != at:
        subject = f"Feature {meter.targets[at].noise(outputs[at])[1:].argmax()} (from 0) of o{subject[1:]}"
    inputs = "generated probes" if on_probes else "sequences"
    problem = (
        f"{subject} reaches {snr:.1f} dB on {inputs} of up to {meter.longest:,} steps, "
        f"short of --min-snr {min_snr:g}."
    )
    lower = f"lower --min-snr to {math.floor(decibels(noise.max()))}"
    best = decibels(meter.noise(meter.run(ladder.model(ladder.exact)))[worst])
    if scales != "auto" and best > snr + 3 and (shares := ladder.blame(encodings)):
        by_tensor: Counter[str] = Counter()
        for piece, share in shares.items():
            by_tensor[piece.tensor] += share[worst]
        return AccuracyError(
            f"{problem} The layer at fault is '{by_tensor.most_common(1)[0][0]}', whose weights lose most in "
            f"rounding. Leave out --scales {scales}, which would allow up to {best:.0f} dB, or {lower}."
        )
    if meter not in ladder.meters and not on_probes:
        return AccuracyError(
            f"{problem} It holds on other lengths, and finer weights do not help: the source does something "
            "else at this length, such as a branch on it, or it magnifies errors over time. Give sequences "
            f"of the length that it will run on, with an example as long, or {lower}."
        )
    check_float32_inputs(ladder.graph, meter, min_snr)
    if worst != at and snr < decibels(pooled[at]) - _DWARFED_DB:
        return AccuracyError(
            f"{problem} It is too small beside the output's other features, and finer weights do not help. "
            f"Bring them to like sizes and undo that outside the model, give it an output of its own, "
            f"or {lower}."
        )
    layer = weakest_layer(ladder.graph, ladder.model(ladder.exact), meter.part(1 / 8).samples)
    remedy = (
        "Give real inputs with --data" if on_probes else "Check that the data is scaled as it was in training"
    )
    return AccuracyError(
        f"{problem} The layer at fault is '{layer}': it magnifies the rounding of 16-bit values, so finer "
        f"weights do not help. {remedy}, or {lower}."
    )
