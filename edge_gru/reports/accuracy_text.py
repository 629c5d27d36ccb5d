"""A comparison in words."""

from __future__ import annotations

from edge_gru.accuracy.results import Comparison, MetricChange, TimeError
from edge_gru.reports import formatting
from edge_gru.reports.formatting import Fields, significant

METRICS = {"accuracy": "Accuracy", "perplexity": "Perplexity", "rmse": "RMSE", "mae": "MAE"}
_NEAR_DB = 3


def describe(found: Comparison) -> str:
    parts = [f"INT8 against {basis(found)}\n{formatting.fields(findings(found))}"]
    if found.layers:
        rows = [(layer.name, f"{layer.snr_db:.1f}") for layer in found.layers]
        parts.append(formatting.table([("Layer", "SNR (dB)"), *rows], left=1))
    if found.failures:
        parts.append("\n".join([*(f"FAILED: {failure}" for failure in found.failures), advice(found)]))
    elif found.min_snr is not None or found.max_drop is not None:
        parts.append(f"Passed: {thresholds(found)}.")
    return "\n\n".join(parts)


def basis(found: Comparison) -> str:
    against = "the FP32 reference" if found.against == "reference" else "the data's expected outputs"
    sequences, steps = formatting.count(found.sequences, "sequence"), formatting.count(found.steps, "step")
    return f"{against}, on {sequences} ({steps})"


def findings(found: Comparison) -> Fields:
    lines = [
        (
            "Error" if len(found.outputs) == 1 else f"Error of {output.name}",
            f"{formatting.snr(output.snr_db)}; "
            f"largest {significant(output.max_error)}, in sequence {output.worst_sequence}",
        )
        for output in found.outputs
    ]
    if found.top1_agreement is not None:
        lines.append(("Top-1 agreement", f"{found.top1_agreement:.2%}"))
    lines += [
        (METRICS[change.metric], f"{before_and_after(change)}: {drop(change)}") for change in found.metrics
    ]
    if found.along_time:
        lines.append(("Along time", along_time(found.along_time)))
    if clamp := found.gate_clamp:
        cost = (
            f"[{clamp.low:g}, {clamp.high:g}] alone takes FP32 to {clamp.snr_db:.1f} dB, and INT8 is "
            f"{clamp.total_snr_db:.1f} dB from the source.\nThe error above is against clamped FP32."
        )
        lines.append(("Gate clamp", cost))
    return lines + [("Note", note) for note in found.notes]


def thresholds(found: Comparison) -> str:
    asked = [f"at least {found.min_snr:g} dB SNR"] if found.min_snr is not None else []
    if found.max_drop is not None:
        asked.append(f"no clear drop of more than {found.max_drop:g}%")
    return " and ".join(asked)


def before_and_after(change: MetricChange) -> str:
    fp32, int8 = (metric_value(change, value) for value in (change.fp32, change.int8))
    return f"{fp32} FP32 -> {int8} INT8"


def metric_value(change: MetricChange, value: float) -> str:
    return f"{value:.2%}" if change.metric == "accuracy" else significant(value, 5)


def drop(change: MetricChange) -> str:
    if change.drop_percent == 0 and change.drop_interval in (None, (0, 0)):
        return "no change"
    words = f"{significant(abs(change.drop_percent), 2)}% {'better' if change.drop_percent < 0 else 'worse'}"
    if change.drop_interval is None:
        return words
    low, high = change.drop_interval
    noise = ", within noise" if low <= 0 <= high else ""
    return f"{words}{noise} (95% interval of the drop: {significant(low, 2)}% to {significant(high, 2)}%)"


def along_time(error: TimeError) -> str:
    lowest = min(range(len(error.starts)), key=error.snr_db.__getitem__)
    return (
        f"{error.snr_db[0]:.1f} dB at the start, {error.snr_db[-1]:.1f} dB at the end, "
        f"lowest {error.snr_db[lowest]:.1f} dB at step {error.starts[lowest]:,} ({error.name})"
    )


def contradiction(found: Comparison) -> str:
    cause = (
        "The assumed forward pass is probably wrong: export again with this file as --data."
        if found.forward_assumed
        else "They come from different weights or forward passes; the figures are against the reference."
    )
    return f"The reference matches the data's `expected` to {found.reference_snr_db:.1f} dB only. {cause}"


def advice(found: Comparison) -> str:
    """What is likeliest to cure a failure."""
    if found.forward_is_in_doubt:
        return "Confirm or correct the forward pass first: export again with --data, --layers or --model."
    if found.snr_db < 10:
        return (
            "An error this large is rarely from rounding. Check that the FP32 side has the same weights, "
            "forward pass, layout and input scaling as the export."
        )
    remedy = "Export again with this data as --data, or with a higher --min-snr."
    if not found.layers:
        return f"{remedy} Give --reference to see which layer is at fault."
    # Later layers inherit an error, so the one at fault is the first that comes near the worst.
    lowest = min(layer.snr_db for layer in found.layers)
    weakest = next(layer for layer in found.layers if layer.snr_db <= lowest + _NEAR_DB)
    return f"Most of the error arises at layer '{weakest.name}' ({weakest.snr_db:.1f} dB). {remedy}"
