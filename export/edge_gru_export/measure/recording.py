"""Puts what was measured into the file's record."""

from __future__ import annotations

from itertools import takewhile

from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.heads import saturation_bounds
from edge_gru_export.measure.meter_set import MeterSet
from edge_gru_export.measure.snr import decibels
from edge_gru_kernels.model import Model
from edge_gru_kernels.record import OutputRecord


def describe_outputs(meters: MeterSet, counted: list[ErrorMeter], model: Model) -> list[OutputRecord]:
    """Each figure is the worst of the `counted` meters', and of any scores that stand in for the output."""
    runs = [(meter.targets, meter.run(model)) for meter in counted]
    records = []
    for at, output in enumerate(meters.model_outputs):
        places = {at, meters.stand_ins.get(at, at)}
        noise = max(targets[place].noise(rows[place])[0] for targets, rows in runs for place in places)
        record: OutputRecord = {
            "name": output.name,
            "snr_db": round(decibels(noise), 2),
            "bounds": saturation_bounds(output.node),
        }
        if features := [each for targets, rows in runs if (each := targets[at].describe_features(rows[at]))]:
            record["features"] = min(features, key=lambda each: each["snr_db"])
        if at in meters.stand_ins:
            record["by_scores"] = True
        records.append(record)
    return records


def quietest_held(meters: MeterSet, model: Model, min_snr: float) -> int:
    """How many times quieter the probes may be, with the floor held against their own outputs' spread."""
    held = takewhile(lambda times: meters.quiet[times].surely_holds(model, min_snr), meters.quiet)
    return max(held, default=1)
