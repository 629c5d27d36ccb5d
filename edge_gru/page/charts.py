"""The report's charts, as inline SVG. They hold no names from the model; the page around them does."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from edge_gru.accuracy.results import Excerpt, TimeError
from edge_gru.footprint import Footprint
from edge_gru.timing import Timing

_FP32, _INT8, _ERROR, _INK, _GRID = "#a3adba", "#1f63d6", "#c2571a", "#49525e", "#e7eaee"
_WIDE, _HALF = 9.4, 4.6  # inches


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this, so that the caller's own matplotlib settings neither apply nor change."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rc("svg", fonttype="none")
        matplotlib.rc("font", size=9.5)
        matplotlib.rc("text", color=_INK)
        matplotlib.rc("axes", edgecolor=_FP32, labelcolor=_INK, grid=True, axisbelow=True)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("axes.formatter", useoffset=False)
        matplotlib.rc("grid", color=_GRID)
        matplotlib.rc(("xtick", "ytick"), color=_FP32, labelcolor=_INK)
        yield


def overlay(excerpt: Excerpt) -> Markup:
    figure = Figure((_WIDE, 3.5), layout="constrained")
    values, errors = figure.subplots(2, sharex=True, height_ratios=(3, 1.2))
    at = excerpt.start + np.arange(len(excerpt.fp32))
    if excerpt.sequence is None or len(at) < 2:  # lines would suggest an order that the points do not have
        values.plot(at, excerpt.fp32, "o", color=_FP32, markersize=8, label="FP32")
        values.plot(at, excerpt.int8, "o", color=_INT8, markersize=3, label="INT8")
        errors.vlines(at, 0, excerpt.int8 - excerpt.fp32, color=_ERROR)
    else:
        values.plot(at, excerpt.fp32, color=_FP32, linewidth=4, label="FP32")
        values.plot(at, excerpt.int8, color=_INT8, linewidth=1.1, label="INT8")
        errors.plot(at, excerpt.int8 - excerpt.fp32, color=_ERROR, linewidth=1)
    values.set_ylabel("Output")
    errors.set(ylabel="INT8 − FP32", xlabel="Sequence" if excerpt.sequence is None else "Step")
    errors.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.align_ylabels()
    return _svg(figure, values)


def along_time(error: TimeError, floor: float) -> Markup:
    figure = Figure((_WIDE, 2.3), layout="constrained")
    axes = figure.subplots()
    axes.stairs(
        error.snr_db, [*error.starts, error.steps], baseline=None, color=_INT8, linewidth=2, label="SNR"
    )
    axes.axhline(floor, color=_ERROR, linestyle="--", linewidth=1, label=f"{floor:g} dB floor")
    levels = [*error.snr_db, floor]
    axes.set(xlabel="Step", ylabel="dB", xlim=(0, error.steps), ylim=(min(levels) - 5, max(levels) + 5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _svg(figure, axes)


def memory(found: Footprint) -> Markup:
    fp32 = [row.fp32_total / 1024 for row in found.rows if row.fp32_total]
    return _by_batch([row.batch for row in found.rows], [row.total / 1024 for row in found.rows], fp32, "KiB")


def speed(found: Timing) -> Markup:
    fp32 = [row.fp32_steps_per_second for row in found.rows if row.fp32_steps_per_second]
    int8 = [row.steps_per_second for row in found.rows]
    return _by_batch([row.batch for row in found.rows], int8, fp32, "Steps a second")


def _by_batch(batches: Sequence[int], int8: Sequence[float], fp32: Sequence[float], unit: str) -> Markup:
    figure = Figure((_HALF, 2.5), layout="constrained")
    axes = figure.subplots()
    at = np.arange(len(batches))
    if fp32:
        axes.bar(at - 0.19, fp32, 0.36, color=_FP32, label="FP32")
    axes.bar(at + (0.19 if fp32 else 0), int8, 0.36, color=_INT8, label="INT8")
    axes.set_xticks(at, map(str, batches))
    axes.set(xlabel="Batch size", ylabel=unit)
    axes.yaxis.set_major_formatter("{x:,g}" if unit == "KiB" else EngFormatter(sep=""))
    axes.grid(False, axis="x")
    return _svg(figure, axes)


def _svg(figure: Figure, labelled: Axes) -> Markup:
    labelled.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])
