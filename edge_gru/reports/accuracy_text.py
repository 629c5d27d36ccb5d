"""A comparison in words."""

from __future__ import annotations

from edge_gru import formatting
from edge_gru.accuracy.results import Comparison, MetricChange, OutputError, TimeError
from edge_gru.formatting import Fields, significant
from edge_gru.reports.model_text import AGAINST, worst_feature


def describe(found: Comparison) -> str:
    parts = [f"INT8 against {basis(found)}\n{formatting.fields(findings(found))}"]
    if found.layers:
        rows = [(layer.name, f"{layer.snr_db:.1f}") for layer in found.layers]
        parts.append(formatting.table([("Layer", "SNR (dB)"), *rows], left=1))
    return "\n\n".join(parts)


def basis(found: Comparison) -> str:
    sequences, steps = formatting.count(found.sequences, "sequence"), formatting.count(found.steps, "step")
    return f"{AGAINST[found.against]}, on {sequences} ({steps})"


def findings(found: Comparison) -> Fields:
    lines = [
        ("Error" if len(found.outputs) == 1 else f"Error of {output.name}", output_error(output))
        for output in found.outputs
    ]
    if found.top1_agreement is not None:
        lines.append(("Top-1 agreement", f"{found.top1_agreement:.2%}"))
    lines += [(change.title, f"{before_and_after(change)}: {drop(change)}") for change in found.metrics]
    if found.along_time:
        lines.append(("Along time", along_time(found.along_time)))
    if clamp := found.gate_clamp:
        cost = (
            f"[{clamp.low:g}, {clamp.high:g}] alone takes FP32 to {clamp.snr_db:.1f} dB, which the error "
            f"above includes.\nINT8 is {clamp.rounding_snr_db:.1f} dB from clamped FP32."
        )
        lines.append(("Gate clamp", cost))
    if found.not_compared:
        lines.append(("Not compared", ", ".join(found.not_compared)))
    return lines + [("Note", note) for note in found.notes]


def output_error(output: OutputError) -> str:
    largest = f"largest {significant(output.max_error)}, in sequence {output.worst_sequence}"
    lines = [f"{formatting.snr(output.snr_db)}; {largest}"]
    if output.worst_feature is not None and output.feature_snr_db is not None:
        lines.append(worst_feature(output.name, output.worst_feature, output.feature_snr_db))
    return "\n".join(lines)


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
