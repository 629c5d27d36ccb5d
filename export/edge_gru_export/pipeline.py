"""From a reader's Source to the bytes of a model file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

from numpy.typing import ArrayLike

from edge_gru_export.graph.nodes import Graph
from edge_gru_export.measure.confirm import confirm_forward
from edge_gru_export.measure.error_meter import ErrorMeter, make_meter, may_have_units, saturation_bounds
from edge_gru_export.measure.probes import probe_sequences
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR, decibels
from edge_gru_export.measure.splitting import Split, has_outputs, split_samples
from edge_gru_export.passes import simplify
from edge_gru_export.passes.requested import clamp_update_gates, describe_normalization, normalize_input
from edge_gru_export.passes.time_axis import stream_windows
from edge_gru_export.progress import Progress, no_progress
from edge_gru_export.quantize.encodings import Encodings
from edge_gru_export.quantize.input_conditioning import (
    condition_inputs,
    even_out_heads,
    inferred_centres,
    measured_centres,
)
from edge_gru_export.quantize.ladder import Ladder
from edge_gru_export.quantize.policy import (
    choose_with_data,
    choose_without_data,
    explain_size,
    fixed_encodings,
    missed_floor,
)
from edge_gru_export.quantize.quantizer import fit_quantizer
from edge_gru_export.quantize.top1_agreement import picks_a_class
from edge_gru_export.source import ReadOptions, Source
from edge_gru_export.writer import serialize
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.record import ClampRecord, NormalizeRecord, ReadRecord, Record, Scales


@dataclass(frozen=True)
class Options:
    min_snr: float = DEFAULT_MIN_SNR
    scales: Scales = "auto"
    gate_clamp: tuple[float, float] | None = None
    normalize: tuple[ArrayLike, ArrayLike] | None = None  # mean and standard deviation
    vocab: Sequence[str] | None = None
    classes: Sequence[str] | None = None
    columns: Sequence[str] | None = None  # the names of the data's CSV columns
    sample_rate: int | None = None  # of the data, where that is audio

    def __post_init__(self) -> None:
        if not isinstance(self.min_snr, Real) or not math.isfinite(self.min_snr):
            raise EdgeGruError(f"--min-snr is {self.min_snr!r}. Give a number of decibels, such as 40.")
        if self.scales not in get_args(Scales):
            raise EdgeGruError(f"--scales is '{self.scales}'. Give one of {', '.join(get_args(Scales))}.")


def convert(
    source: Source,
    read_options: ReadOptions,
    samples: Samples | None,
    options: Options,
    progress: Progress = no_progress,
) -> bytes:
    """With `samples`, an output that misses `min_snr` raises AccuracyError. Without, the best is written."""
    progress("Running the float model", 0, 1)
    scaling = options.normalize and describe_normalization(source.graph, *options.normalize)
    samples = samples and confirm_forward(source, samples, scaling)
    graph = _simplified(source.graph, scaling, options.gate_clamp)
    ladder, split = _set_up(graph, samples, progress)
    encodings = _choose_encodings(ladder, source.parameters, samples, options)

    held = ladder.meters[0]
    results = held.run(ladder.model(encodings))
    snrs = [decibels(share) for share in held.noise(results)]
    if samples is not None and min(snrs) < options.min_snr:
        raise missed_floor(ladder, encodings, options.scales, options.min_snr, snrs)
    record: Record = {
        "source": source.kind,
        "forward": source.forward,
        "forward_assumed": False,
        "forward_evidence": "expected" if samples and samples.expected else None,
        "layout_assumed": False,
        "read": _describe_reading(source, read_options),
        "fp32_bytes": 4 * source.parameters,
        "snr_db": round(min(snrs), 2),
        "min_snr": float(options.min_snr),
        "outputs": [
            {"name": output.name, "snr_db": round(snr, 2), "bounds": saturation_bounds(output.node)}
            for output, snr in zip(graph.outputs, snrs, strict=True)
        ],
        "measured_on": {
            "kind": "probes" if samples is None else "data",
            "sequences": len(held.samples),
            "steps": held.steps - split.overlap * len(held.samples),
            "held_out": split.disjoint,
        },
        "scales": options.scales,
        "tensors": [
            item
            for matrix, encoding in zip(ladder.matrices, encodings, strict=True)
            for item in encoding.describe(matrix)
        ],
        "size_note": None,
        "gate_clamp": options.gate_clamp
        and _describe_clamp(source, scaling, options.gate_clamp, held, split.overlap),
        "normalize": scaling,
        "columns": None if options.columns is None else list(options.columns),
        "notes": [*source.notes, *held.feature_notes(graph, results)],
    }
    if heads := [at for at, output in enumerate(graph.outputs) if may_have_units(output.node)]:
        record["linear_heads"] = heads
    if options.sample_rate is not None:
        record["sample_rate"] = options.sample_rate
    if source.padding_id is not None:
        record["padding_id"] = source.padding_id
    if source.layout_unstated:
        record["layout_unstated"] = True
    if unstable := len(split.held) - len(held.samples):
        record["notes"].append(
            f"The model is unstable on {unstable} of {len(split.held)} probes, which were left out as being "
            "outside its range. Give --data to measure on real inputs."
        )
    if samples is not None and held.lacks_close_calls:
        record["notes"].append(
            "The model is sure of nearly every prediction in the data, which hides rounding errors. Include "
            "some close calls, and the measured error will say more."
        )
    if min(snrs) < options.min_snr:
        record["notes"].append(
            f"The error on probes is short of {options.min_snr:g} dB. Give --data, so that the export "
            "measures on real inputs and holds that floor."
        )
    return _write(ladder, encodings, record, options)


def reference_graph(source: Source, record: Mapping[str, Any]) -> Graph:
    """The float graph that the model with this record was measured against."""
    clamp = record["gate_clamp"]
    return stream_windows(
        _simplified(source.graph, record["normalize"], clamp and (clamp["low"], clamp["high"]))
    )


def _simplified(graph: Graph, scaling: NormalizeRecord | None, clamp: tuple[float, float] | None) -> Graph:
    return simplify(normalize_input(clamp_update_gates(graph, *clamp) if clamp else graph, scaling))


def _set_up(graph: Graph, samples: Samples | None, progress: Progress) -> tuple[Ladder, Split]:
    """The ladder's first meter has the held-out sequences."""
    if samples is None:
        centres = inferred_centres(graph)
        split = probe_sequences(graph, centres)
    else:
        split = split_samples(graph, samples)
        if not has_outputs(graph, split.held):
            raise EdgeGruError(
                "The data's sequences are too short for the model's convolutions. Give longer ones."
            )
        centres = measured_centres(graph, split.fit)
    meters = [make_meter(graph, split.held, split.overlap)]
    if samples is not None and split.disjoint:  # it may hold a hard case that the held-out part lacks
        meters.append(make_meter(graph, split.fit))
    conditioned = stream_windows(even_out_heads(condition_inputs(graph, centres)))
    quantizer = fit_quantizer(conditioned, split.fit)
    ladder = Ladder(quantizer, meters, progress)
    if samples is None:
        ladder = Ladder(quantizer, [meters[0].where_stable(ladder.model(ladder.exact))], progress)
    return ladder, split


def _choose_encodings(
    ladder: Ladder, parameters: int, samples: Samples | None, options: Options
) -> Encodings:
    if options.scales != "auto":
        return fixed_encodings(ladder, options.scales)
    if samples is None:
        return choose_without_data(ladder, options.min_snr, parameters)
    classifies = picks_a_class(ladder.graph, samples, bool(options.classes))
    return choose_with_data(ladder, options.min_snr, parameters, classifies)


def _describe_reading(source: Source, options: ReadOptions) -> ReadRecord:
    arguments = options.model_args
    return {
        "layers": source.layers or options.layers,
        "layout": options.layout,
        "only": options.only,
        "model": options.model and options.model.rpartition(":")[2],
        "model_args": dict(arguments) if isinstance(arguments, Mapping) else list(arguments),
    }


def _describe_clamp(
    source: Source,
    scaling: NormalizeRecord | None,
    clamp: tuple[float, float],
    clamped: ErrorMeter,
    overlap: int,
) -> ClampRecord:
    free = make_meter(_simplified(source.graph, scaling, None), clamped.samples, overlap)
    cost = decibels(free.noise([reference.values for reference in clamped.references]).max())
    return {"low": float(clamp[0]), "high": float(clamp[1]), "snr_db": round(cost, 2)}


def _write(ladder: Ladder, encodings: Encodings, record: Record, options: Options) -> bytes:
    stored = ladder.quantizer.fit(encodings)
    graph = ladder.quantizer.corrected_graph(stored)
    data = serialize(graph, stored, record, options.vocab, options.classes)
    names = sum(len(name.encode()) + 1 for name in (*(options.vocab or ()), *(options.classes or ())))
    note = explain_size(ladder, encodings, record["fp32_bytes"], len(data), names)
    return (
        serialize(graph, stored, {**record, "size_note": note}, options.vocab, options.classes)
        if note
        else data
    )
