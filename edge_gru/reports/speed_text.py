"""A timing in words and tables."""

from edge_gru.api.timing import Timing
from edge_gru.formatting import count, duration, significant


def caption(found: Timing) -> str:
    fp32 = f"; FP32 is your own {found.fp32_runtime}" if found.fp32_runtime else ""
    setting = f"{found.machine}, {found.backend} backend, {count(found.threads, 'thread')}"
    return f"Timed from Python on {setting}{fp32}"


def timed_unit(found: Timing) -> str:
    return f"hop of {count(found.hop, 'step')}" if found.latency_of == "hop" else found.latency_of


def notes(found: Timing) -> list[str]:
    if not found.sample_rate:
        return list(found.notes)
    row = found.rows[0]
    pace = f"{significant(row.steps_per_second / found.sample_rate)} times real time"
    return [
        f"A step is a sample. At {found.sample_rate} Hz and a batch of {row.batch}, that is {pace}.",
        *found.notes,
    ]


def latency_table(found: Timing) -> list[list[str]]:
    runs = (("INT8", found.latency), ("FP32", found.fp32_latency))
    return [
        ["", "p50", "p99"],
        *([name, duration(run.p50_us), duration(run.p99_us)] for name, run in runs if run),
    ]


def throughput_table(found: Timing) -> list[list[str]]:
    has_fp32 = any(row.fp32_steps_per_second for row in found.rows)
    table = [["Batch", "Steps/s", "Per step", *["FP32 steps/s", "Speed-up"] * has_fp32]]
    for row in found.rows:
        ours, theirs = row.steps_per_second, row.fp32_steps_per_second
        beside = [significant(theirs), f"{ours / theirs:.1f}x"] if theirs else ["-", "-"] * has_fp32
        table.append([f"{row.batch:,}", significant(ours), duration(1e6 / ours), *beside])
    return table
