"""`check`: how far an INT8 model is from FP32 on the user's data."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

from edge_gru.accuracy import baseline
from edge_gru.accuracy.results import Comparison, MetricChange
from edge_gru.accuracy.totals import Graphs, Totals
from edge_gru.api.models import ModelLike, as_model, signature_of
from edge_gru.api.reference import ReferenceLike, read_reference
from edge_gru.api.running import output_shapes, run_samples
from edge_gru.data.samples import Data, load_samples
from edge_gru.data.scaling import scaled_already
from edge_gru.data.selection import Selection, SelectionKeywords
from edge_gru.reports import accuracy_text, formatting
from edge_gru.reports.accuracy_text import contradiction
from edge_gru_export.measure import metrics
from edge_gru_export.progress import Progress, no_progress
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

    A missed `min_snr` (dB) or `max_drop` (percent of the metric) is listed in the result's `failures`.
    """
    for name, limit in (("min_snr", min_snr), ("max_drop", max_drop)):
        if not isinstance(limit, Real | None):
            raise EdgeGruError(f"`{name}` is {limit!r}. Give a plain number.")
    loaded = as_model(model)
    samples = load_samples(data, signature_of(loaded), Selection(**selection)).samples
    if reference is None and not samples.expected:
        raise EdgeGruError(
            "There is nothing to compare with. Give the FP32 model with --reference, "
            "or save its outputs as `expected` beside `x` in a .npz file."
        )
    if samples.labels is None and (max_drop is not None or metric):
        raise EdgeGruError("--max-drop and --metric need labels. Save them as `labels` beside `x`.")
    graphs = None if reference is None else _graphs(loaded, reference)

    shapes = output_shapes(loaded, samples)
    if not all(steps for _, steps, _ in shapes):
        raise EdgeGruError("The sequences are too short to give any output. Give longer ones.")
    samples = replace(samples, expected=baseline.expected_rows(loaded, samples, shapes))
    held = 8 * (
        sum(rows[0].size for rows in samples.inputs) + sum(steps * width for _, steps, width in shapes)
    )
    if graphs:
        held += samples.inputs[0].shape[1] * graphs.exported.total_width
    totals = Totals(loaded, samples, graphs, metric)

    def report(start: int, done: float) -> None:
        progress("Comparing", start + done, len(samples))

    for start, part in samples.chunks(baseline.CHUNK_VALUES // held):
        totals.add(part, run_samples(loaded, part, threads, partial(report, start)))
    layers = baseline.layer_tallies(loaded, graphs.exported, samples) if graphs else []
    found, scaling = totals.comparison(layers), loaded.record.get("normalize")
    if scaling and (problem := scaled_already(samples, scaling["mean"], scaling["std"])):
        found = replace(found, notes=(problem, *found.notes))
    return _judged(found, min_snr, max_drop)


def _graphs(model: Model, reference: ReferenceLike) -> Graphs:
    source, record = read_reference(model, reference), model.record
    from edge_gru_export.pipeline import reference_graph

    unclamped = reference_graph(source, {**record, "gate_clamp": None}) if record["gate_clamp"] else None
    return Graphs(reference_graph(source, record), unclamped)


def _judged(found: Comparison, min_snr: float | None, max_drop: float | None) -> Comparison:
    notes, failures = list(found.notes), []
    if min_snr is not None:
        failures += [
            f"Output '{output.name}' has {output.snr_db:.1f} dB SNR, under the {min_snr:g} dB asked for."
            for output in found.outputs
            if not output.snr_db >= min_snr
        ]
    if max_drop is not None and not (change := found.metrics[0]).drop_percent <= max_drop:
        if change.is_real_drop:
            failures.append(f"{_worsening(change)}, more than the {max_drop:g}% allowed.")
        else:
            notes.append(f"{_worsening(change)}, but this data cannot tell that from noise. Give more of it.")
    if found.reference_contradicts_data:
        # A reference read with the same guess would otherwise pass a wrong model.
        is_gate = min_snr is not None or max_drop is not None
        (failures if is_gate and found.forward_assumed else notes).append(contradiction(found))
    return replace(found, min_snr=min_snr, max_drop=max_drop, notes=tuple(notes), failures=tuple(failures))


def _worsening(change: MetricChange) -> str:
    return f"{accuracy_text.METRICS[change.metric]} is {formatting.significant(change.drop_percent)}% worse"
