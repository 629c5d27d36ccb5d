"""Draws a race: in each cell, every runtime's best accurate form beside edge-gru."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from racing.peers import OURS
from racing.race import Result

_RUNTIMES = {
    OURS: ("edge-gru", "#0072b2"),
    "ort": ("ONNX Runtime", "#e69f00"),
    "litert": ("LiteRT", "#009e73"),
    "torch": ("PyTorch", "#999999"),
}
_BAR = 0.2


def draw(results: Sequence[Result], path: Path) -> None:
    figure = Figure(figsize=(8, 1.2 + 0.5 * len(results)), layout="constrained")
    axes = figure.subplots()
    for place, (prefix, (label, colour)) in enumerate(_RUNTIMES.items()):
        rows, speeds, captions = [], [], []
        for row, result in enumerate(results):
            if times := [time for name, time in result.times_us.items() if name.startswith(prefix)]:
                rows.append(row + (place - 1.5) * _BAR)
                speeds.append(result.best_peer_us / min(times))
                captions.append(f"{min(times):.3g} µs" + f", {result.lead:.1f}×" * (prefix == OURS))
        if rows:
            axes.bar_label(
                axes.barh(rows, speeds, _BAR, color=colour, label=label), captions, padding=3, size=7
            )
    axes.axvline(1, color="#555555", linewidth=0.6, linestyle=":", zorder=0)
    axes.set_yticks(
        range(len(results)), [result.cell.replace("x", "×").replace(":", ", ") for result in results]
    )
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_xlabel("Speed relative to the fastest peer, on one core. Times are per step and sequence.")
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_RUNTIMES), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, metadata={"Date": None})
