"""The few words at the top of the report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from edge_gru.accuracy.results import Comparison
from edge_gru.reports import accuracy_text, formatting

_SAMPLING_DB = 2  # how far under the export's floor other data may fall by chance
_NOTABLE_DROP = 0.5  # percent


@dataclass(frozen=True)
class Verdict:
    level: Literal["good", "doubtful", "bad"]
    headline: str
    detail: str


def verdict(found: Comparison, export_floor: float) -> Verdict:
    """Without thresholds from the user, the export's own floor is the standard."""
    floor = export_floor if found.min_snr is None else found.min_snr
    match = f"The outputs agree to {formatting.snr(found.snr_db)}"
    if found.failures:
        return Verdict(
            "bad", "A threshold was missed", " ".join([*found.failures, accuracy_text.advice(found)])
        )
    if found.snr_db < floor - _SAMPLING_DB:
        detail = f"{match}, under the export's floor of {floor:g} dB. {accuracy_text.advice(found)}"
        return Verdict("bad" if found.snr_db < floor / 2 else "doubtful", "INT8 strays from FP32", detail)

    detail = f"{match}, {'above' if found.snr_db >= floor else 'close to'} the floor of {floor:g} dB."
    if found.reference_contradicts_data:
        headline = "The reference does not give the expected outputs"
        return Verdict("doubtful", headline, f"{accuracy_text.contradiction(found)} {detail}")
    if found.forward_is_in_doubt and found.against == "reference":
        caveat = "But the reference was read with the same assumed forward pass, so it cannot confirm it."
        return Verdict("doubtful", "The forward pass is not confirmed", f"{detail} {caveat}")
    if (clamp := found.gate_clamp) and clamp.total_snr_db < floor - _SAMPLING_DB:
        caveat = f"But that is against clamped FP32; the source itself is {clamp.total_snr_db:.1f} dB away."
        return Verdict("doubtful", "The gate clamp changes the model", f"{detail} {caveat}")
    if found.metrics and found.max_drop is None and (change := found.metrics[0]).is_real_drop:
        detail += f" {accuracy_text.METRICS[change.metric]} is {accuracy_text.drop(change)}."
        if change.drop_percent > _NOTABLE_DROP:
            return Verdict("doubtful", "INT8 is close to FP32, but does the task less well", detail)
    if found.forward_assumed:
        detail += " This data bears out the assumed forward pass; export with it as --data to record that."
    return Verdict("good", "INT8 matches FP32", detail)
