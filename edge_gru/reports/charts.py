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
from edge_gru.api.footprint import Footprint
from edge_gru.api.timing import Timing

_FP32, _INT8, _ERROR, _INK, _GRID = "#a3adba", "#1f63d6", "#c2571a", "#49525e", "#e7eaee"
_BAR = 0.3
_PACKED = "#a9c4f2"
WIDE, NARROW = 9.4, 4.2  # inches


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
        matplotlib.rc("xtick", color=_FP32, labelcolor=_INK)
        matplotlib.rc("ytick", color=_FP32, labelcolor=_INK)
        yield


def overlay(excerpt: Excerpt, width: float) -> Markup:
    figure = Figure((width, 3.5), layout="constrained")
    values, errors = figure.subplots(2, sharex=True, height_ratios=(3, 1.2))
    at = excerpt.start + np.arange(len(excerpt.fp32))
    if excerpt.sequence is None or len(at) < 2:  # lines would suggest an order that the points do not have
        values.plot(at, excerpt.fp32, "o", color=_FP32, markersize=3 + width / 2, label="FP32")
        values.plot(at, excerpt.int8, "o", color=_INT8, markersize=1 + width / 5, label="INT8")
        errors.axhline(0, color=_FP32, linewidth=0.8)
        errors.vlines(at, 0, excerpt.int8 - excerpt.fp32, color=_ERROR)
    else:
        values.plot(at, excerpt.fp32, color=_FP32, alpha=0.6, linewidth=2 + width / 3, label="FP32")
        values.plot(at, excerpt.int8, color=_INT8, linewidth=0.5 + width / 16, label="INT8")
        errors.plot(at, excerpt.int8 - excerpt.fp32, color=_ERROR, linewidth=1)
    values.set_ylabel("Output")
    errors.set(ylabel="Error", xlabel="Sequence" if excerpt.sequence is None else "Step")
    _count_along(errors)
    figure.align_ylabels()
    return _svg(figure, values)


def along_time(error: TimeError, floor: float, width: float) -> Markup:
    figure = Figure((width, 2.3), layout="constrained")
    axes = figure.subplots()
    axes.stairs(
        error.snr_db, [*error.starts, error.steps], baseline=None, color=_INT8, linewidth=2, label="SNR"
    )
    axes.axhline(floor, color=_ERROR, linestyle="--", linewidth=1, label=f"{floor:g} dB floor")
    levels = [*error.snr_db, floor]
    axes.set(xlabel="Step", ylabel="dB", xlim=(0, error.steps), ylim=(min(levels) - 5, max(levels) + 5))
    _count_along(axes)
    return _svg(figure, axes)


def memory(found: Footprint, width: float) -> Markup:
    fp32 = [row.fp32_total / 1024 for row in found.rows if row.fp32_total]
    int8 = [(row.total - row.packed) / 1024 for row in found.rows]
    figure, axes, at = _by_batch([row.batch for row in found.rows], int8, fp32, width)
    if any(packed := [row.packed / 1024 for row in found.rows]):
        axes.bar(at, packed, _BAR, int8, color=_PACKED, label="Packed weights")
    axes.set_ylabel("KiB")
    axes.yaxis.set_major_formatter("{x:,g}")
    return _svg(figure, axes)


def speed(found: Timing, width: float) -> Markup:
    fp32 = [row.fp32_steps_per_second or 0 for row in found.rows]
    int8 = [row.steps_per_second for row in found.rows]
    figure, axes, _ = _by_batch([row.batch for row in found.rows], int8, fp32, width)
    axes.set_ylabel("Steps a second")
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    return _svg(figure, axes)


def _by_batch(
    batches: Sequence[int], int8: Sequence[float], fp32: Sequence[float], width: float
) -> tuple[Figure, Axes, list[float]]:
    """Also gives the places of the INT8 bars."""
    figure = Figure((width, 2.3), layout="constrained")
    axes = figure.subplots()
    at, shift = np.arange(len(batches)), 0.53 * _BAR if any(fp32) else 0
    if any(fp32):
        axes.bar(at - shift, fp32, _BAR, color=_FP32, label="FP32")
    axes.bar(at + shift, int8, _BAR, color=_INT8, label="INT8")
    axes.set_xticks(at, map(str, batches))
    axes.set_xlabel("Batch size")
    axes.grid(False, axis="x")
    return figure, axes, (at + shift).tolist()


def _count_along(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _svg(figure: Figure, labelled: Axes) -> Markup:
    labelled.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])
