"""`check`: how far an INT8 model is from FP32 on the user's data."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edge_gru.accuracy import baseline
from edge_gru.accuracy.gates import Gates
from edge_gru.accuracy.results import Comparison
from edge_gru.accuracy.sounds import LONGEST_PART, in_parts
from edge_gru.accuracy.totals import Totals
from edge_gru.api.models import ModelLike, as_model, frame_hop, signature_of
from edge_gru.api.reference import ReferenceLike, read_reference
from edge_gru.api.running import output_shapes, run_samples
from edge_gru.data.next_tokens import is_own_text, next_token_samples
from edge_gru.data.samples import Data, load_samples
from edge_gru.data.scaling import scaled_already
from edge_gru.data.selection import Selection, SelectionKeywords
from edge_gru_export.measure import metrics
from edge_gru_export.progress import Progress, no_progress
from edge_gru_export.source import Source
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

if TYPE_CHECKING:
    from typing_extensions import Unpack


def check(
    model: ModelLike,
    data: Data,
    reference: ReferenceLike | None = None,
    *,
    min_snr: float | None = None,
    max_drop: float | None = None,
    metric: metrics.Metric | None = None,
    threads: int = 1,
    progress: Progress = no_progress,
    **selection: Unpack[SelectionKeywords],
) -> Comparison:
    """Compare a model with `reference`, its FP32 source, or else with `expected` in the data.

    The result's `failures` list a missed `min_snr` (dB) or `max_drop` (percent of the metric). They also list
    a reference that does not give `expected` and, without `min_snr`, an SNR far under the export's floor.
    """
    loaded = as_model(model)
    source = None if reference is None else read_reference(loaded, reference)
    return compare(
        loaded, data, source, Selection(**selection), Gates(min_snr, max_drop, metric), threads, progress
    )


def compare(
    model: Model,
    data: Data,
    source: Source | None,
    selection: Selection,
    gates: Gates,
    threads: int = 1,
    progress: Progress = no_progress,
) -> Comparison:
    rate = model.record.get("sample_rate")
    if isinstance(data, str | os.PathLike) and is_own_text(model, data, selection):
        if source is None:
            raise EdgeGruError(
                "There is nothing to compare with. Give the FP32 model with --reference. For the INT8 "
                "model's own perplexity, use `edge-gru check` without thresholds, or edge_gru.perplexity."
            )
        samples = next_token_samples(model, Path(data), selection)
    else:
        loaded = load_samples(data, signature_of(model), selection)
        samples, rate = loaded.samples, rate or loaded.sample_rate
    if source is None and not samples.expected:
        raise EdgeGruError(
            "There is nothing to compare with. Give the FP32 model with --reference, "
            "or save its outputs as `expected` beside `x` in a .npz file."
        )
    if samples.labels is None and (gates.max_drop is not None or gates.metric):
        raise EdgeGruError("--max-drop and --metric need labels. Save them as `labels` beside `x`.")
    scaling = model.record.get("normalize")
    scaled_twice = scaling and scaled_already(samples, scaling["mean"], scaling["std"])
    if scaled_twice and not samples.expected:  # both sides would scale it again, and agree
        raise EdgeGruError(scaled_twice)

    notes = []
    is_bare = len(samples.inputs) == 1 and samples.labels is None and not samples.expected
    if is_bare and frame_hop(model) > 1 and samples.inputs[0].shape[1] > LONGEST_PART and not model.window:
        samples = in_parts(samples)
        notes.append(
            f"Long audio was compared in parts of up to {LONGEST_PART:,} samples, each from a fresh state."
        )
    shapes = output_shapes(model, samples)
    if not all(steps for _, steps, _ in shapes):
        raise EdgeGruError("The sequences are too short to give any output. Give longer ones.")
    samples = replace(samples, expected=baseline.expected_rows(model, samples, shapes))
    held = 8 * (
        sum(rows[0].size for rows in samples.inputs) + sum(steps * width for _, steps, width in shapes)
    )
    reference = None if source is None else baseline.Baseline.of(source, model.record)
    if reference:
        held += samples.inputs[0].shape[1] * reference.exported.total_width
    totals = Totals(model, samples, reference, gates.metric, rate)

    def report(start: int, done: float) -> None:
        progress("Comparing", start + done, len(samples))

    for start, part in samples.chunks(baseline.CHUNK_VALUES // held):
        totals.add(part, run_samples(model, part, threads, partial(report, start)))
    layers = baseline.layer_tallies(model, reference.exported, samples) if reference else []
    found = gates.judge(totals.comparison(layers), model.record)
    longest = samples.inputs[0].shape[1] if samples.lengths is None else int(samples.lengths.max())
    if (run := model.record.get("long_run")) and longest < run["steps"]:
        found = replace(found, long_run=run, longest_measured=max(longest, model.record["longest_measured"]))
    if scaled_twice and found.failures:
        notes.insert(0, scaled_twice)
    return replace(found, notes=(*notes, *found.notes))
