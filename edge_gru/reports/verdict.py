"""The few words that sum a comparison up, and what to do about a failure."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from edge_gru import formatting
from edge_gru.accuracy.results import Comparison
from edge_gru.data.samples import numbered
from edge_gru.reports import accuracy_text, model_text
from edge_gru_export.measure.snr import SAMPLING_DB

_NOTABLE_DROP = 0.5  # percent
_NEAR_DB = 3
_BEYOND_ROUNDING_DB = 20
_ONLY_WEIGHTS = (
    "The reference holds only weights, so this measures rounding alone: if edge-gru has misread the forward "
    "pass, both sides are wrong alike. To test that too, save the model's own outputs in the data as "
    "`expected`, or give a PyTorch model's class with --model."
)


@dataclass(frozen=True)
class Verdict:
    level: Literal["good", "doubtful", "bad"]  # bad if, and only if, the comparison fails
    headline: str
    detail: str


def verdict(found: Comparison) -> Verdict:
    """Without thresholds from the user, the export's own floor is the standard."""
    caveat = [_ONLY_WEIGHTS] if found.against == "reading" else []
    if found.failures:
        return Verdict("bad", _failure_headline(found), " ".join([*found.failures, advice(found), *caveat]))
    floor = found.floor_db if found.min_snr is None else found.min_snr
    feature = f", and their worst feature to {found.judged_snr_db:.1f} dB" * (
        found.judged_snr_db < found.snr_db
    )
    match = f"The outputs agree to {formatting.snr(found.snr_db)}{feature}. The floor is {floor:g} dB."
    if doubt := _doubt(found, floor):
        headline, reason = doubt
        return Verdict("doubtful", headline, " ".join([match, reason, *caveat]))
    headline = "INT8 matches edge-gru's reading of the weights" if caveat else "INT8 matches FP32"
    return Verdict("good", headline, " ".join([match, *caveat]))


def outcome(found: Comparison) -> str:
    """The verdict for a terminal."""
    judged = verdict(found)
    label = {"good": "Passed", "doubtful": "Passed, with a doubt", "bad": "FAILED"}[judged.level]
    return f"{label}: {judged.headline}.\n{judged.detail}"


def as_json(found: Comparison) -> dict[str, Any]:
    return {"verdict": asdict(verdict(found)), **found.as_dict()}


def advice(found: Comparison) -> str:
    """What is likeliest to cure a large error."""
    if found.forward_is_in_doubt:
        return "The forward pass was assumed. Export again with --model or --layers."
    if found.reference_contradicts_data:
        return (
            "They differ in their weights, forward pass or input scaling. Check that `expected` came from "
            "this reference in eval mode, and that any --layers given to the export is right."
        )
    if _clamp_is_at_fault(found):
        return "Most of the error is the gate clamp's. Export again with a wider --gate-clamp, or none."
    if found.snr_db < _BEYOND_ROUNDING_DB:
        return (
            "An error this large is rarely from rounding. Check that the FP32 side has the same weights, "
            "forward pass, layout and input scaling as the export, and export again with this data as --data."
        )
    remedy = "Export again with this data as --data, or with a higher --min-snr."
    if not found.layers:
        return f"{remedy} Give --reference to see which layer is at fault."
    # Later layers inherit an error, so the one at fault is the first that comes near the worst.
    lowest = min(layer.snr_db for layer in found.layers)
    weakest = next(layer for layer in found.layers if layer.snr_db <= lowest + _NEAR_DB)
    return f"Most of the error arises at layer '{weakest.name}' ({weakest.snr_db:.1f} dB). {remedy}"


def _failure_headline(found: Comparison) -> str:
    if found.reference_contradicts_data:
        return "The reference does not give the expected outputs"
    is_gated = found.min_snr is not None or found.max_drop is not None
    return "A threshold was missed" if is_gated else "INT8 does not match FP32"


def _doubt(found: Comparison, floor: float) -> tuple[str, str] | None:
    """A headline and its reason."""
    if found.judged_snr_db < floor - SAMPLING_DB:
        headline = (
            "The gate clamp changes the model" if _clamp_is_at_fault(found) else "INT8 strays from FP32"
        )
        return headline, advice(found)
    if found.forward_is_in_doubt:
        return "The forward pass is not confirmed", advice(found)
    if found.not_compared:
        missing = numbered("expected", len(found.outputs))
        return "Not every output was compared", f"Save `{missing}` in the data too, or give --reference."
    for change in found.metrics[:1]:
        if found.max_drop is None:
            is_notable = change.is_real_drop and change.drop_percent > _NOTABLE_DROP
        else:  # a drop that large passes only where the data cannot tell it from noise
            is_notable = change.drop_percent > found.max_drop
        if is_notable:
            reason = f"{change.title} is {accuracy_text.drop(change)}."
            return "INT8 is close to FP32, but does the task less well", reason
    if found.long_run:
        return "INT8 strays from FP32 on longer sequences", model_text.long_run(
            found.longest_measured, found.long_run
        )
    return None


def _clamp_is_at_fault(found: Comparison) -> bool:
    return found.gate_clamp is not None and found.gate_clamp.snr_db < found.gate_clamp.rounding_snr_db
