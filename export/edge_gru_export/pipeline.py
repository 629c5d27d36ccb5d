"""From a reader's Source to the bytes of a model file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.confirm import confirm_forward
from edge_gru_export.graph.graph import Graph
from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.ground_truth import GroundTruth
from edge_gru_export.measure.meter_set import MeterSet, meters_for_data, meters_for_probes
from edge_gru_export.measure.probes import Probes, assumed_range, describe_ranges, probe_sequences
from edge_gru_export.measure.recording import describe_outputs, quietest_held
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR
from edge_gru_export.measure.splitting import Split, has_outputs, split_samples
from edge_gru_export.optimize.goals import Optimizer
from edge_gru_export.optimize.options import Candidate
from edge_gru_export.passes import simplify
from edge_gru_export.passes.large_starts import make_room_for_starts
from edge_gru_export.passes.requested import clamp_update_gates, describe_normalization, normalize_input
from edge_gru_export.passes.streams import stream_windows
from edge_gru_export.progress import Progress, no_progress
from edge_gru_export.quantize.encodings import Encodings
from edge_gru_export.quantize.floor import Checks, hold_floor, plan_checks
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
)
from edge_gru_export.quantize.quantizer import fit_quantizer
from edge_gru_export.quantize.top1_agreement import picks_a_class
from edge_gru_export.sample_form import LARGER_SAMPLES, could_hear, is_loud, sample_form, takes_large
from edge_gru_export.source import ReadOptions, Source
from edge_gru_export.writer import serialize
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.record import (
    AroundRecord,
    NormalizeRecord,
    Optimize,
    OptimizedRecord,
    ReadRecord,
    Record,
    Scales,
)

_NARROWER = 1 / 2  # of the assumed range, for a model that some probes of the whole range make unstable


@dataclass(frozen=True)
class Options:
    min_snr: float = DEFAULT_MIN_SNR
    scales: Scales = "auto"
    optimize: Optimize = "accuracy"
    budget: int | None = None  # bytes
    gate_clamp: tuple[float, float] | None = None
    normalize: tuple[ArrayLike, ArrayLike] | None = None  # mean and standard deviation
    vocab: Sequence[str] | None = None
    classes: Sequence[str] | None = None
    columns: Sequence[str] | None = None  # the names of the data's CSV columns
    data_is_audio: bool = False  # files, which are read from -1 to 1
    sample_rate: int | None = None  # of the data, where that is audio
    window: tuple[int, int] | None = None  # its steps and its hop
    notes: tuple[str, ...] = ()
    around: AroundRecord | None = None  # what the source has been wrapped in

    def __post_init__(self) -> None:
        if not isinstance(self.min_snr, Real) or not math.isfinite(self.min_snr):
            raise EdgeGruError(f"--min-snr is {self.min_snr!r}. Give a number of decibels, such as 40.")
        if self.scales not in get_args(Scales):
            raise EdgeGruError(f"--scales is '{self.scales}'. Give one of {', '.join(get_args(Scales))}.")
        if self.optimize not in get_args(Optimize):
            raise EdgeGruError(
                f"--optimize is '{self.optimize}'. Give one of {', '.join(get_args(Optimize))}."
            )
        if self.is_optimizing and self.scales != "auto":
            raise EdgeGruError(
                "--optimize and --budget choose how each tensor is stored. Leave out --scales."
            )

    @property
    def is_optimizing(self) -> bool:
        return self.optimize != "accuracy" or self.budget is not None


@dataclass(frozen=True)
class _Setting:
    """What the weights are fitted to and measured on."""

    split: Split
    meters: MeterSet
    classifies: bool
    probes: Probes | None = None


class _Job(NamedTuple):
    source: Source
    read_options: ReadOptions
    samples: Samples | None
    scaling: NormalizeRecord | None
    graph: Graph
    setting: _Setting
    checks: Checks
    takes_large: bool


def convert(
    source: Source,
    read_options: ReadOptions,
    samples: Samples | None,
    options: Options,
    progress: Progress = no_progress,
) -> bytes:
    """Raises AccuracyError if an output misses `min_snr` on the `samples`, or without them, on probes."""
    if options.is_optimizing and samples is None:
        raise EdgeGruError(
            "--optimize and --budget fit the model to the inputs that it will see, and judge it on them. "
            "Give real inputs with --data."
        )
    if options.window and options.window[0] < source.fewest_steps:
        raise EdgeGruError(f"The model needs at least {source.fewest_steps} steps. Give a longer --window.")
    progress("Running the float model", 0, 1)
    scaling = options.normalize and describe_normalization(source.graph, *options.normalize)
    samples = samples and confirm_forward(source, samples, scaling)
    graph = _simplified(source.graph, scaling, options.gate_clamp)
    is_large = _takes_large(source, graph, read_options.example, samples, options)
    if samples is None:
        setting = _on_probes(graph, source, scaling, options)
    else:
        setting = _on_data(graph, source, scaling, options, samples)
    ladder = _ladder(setting, progress)
    if samples is None and ladder.meters[0].is_unstable(ladder.model(ladder.exact), options.min_snr):
        setting = _on_probes(graph, source, scaling, options, _NARROWER)
        ladder = _ladder(setting, progress)
    encodings = _choose_encodings(ladder, source.parameters, setting, options)
    checks = plan_checks(ladder, setting.meters, samples is None)
    encodings = hold_floor(ladder, encodings, checks, options.min_snr, options.scales, samples is None)
    job = _Job(source, read_options, samples, scaling, graph, setting, checks, is_large)
    write = partial(_file, job, options)
    default = Candidate(ladder, encodings)
    goal = None if options.optimize == "accuracy" else options.optimize
    optimizer = Optimizer(default, write(default, None), write, checks, setting.classifies, options.min_snr)
    return optimizer.file(goal, options.budget)


def _file(job: _Job, options: Options, candidate: Candidate, optimized: OptimizedRecord | None) -> bytes:
    """With the record of how it was made, and of what it measures."""
    source, read_options, samples, scaling, graph, setting, checks, is_large = job
    ladder, encodings, split, meters = candidate.ladder, candidate.encodings, setting.split, setting.meters
    held, outputs = ladder.meters[0], describe_outputs(meters, checks.counted, candidate.model)
    record: Record = {
        "source": source.kind,
        "forward": source.forward,
        "forward_assumed": False,
        "forward_evidence": "expected" if samples and samples.expected else None,
        "layout_assumed": False,
        "read": _describe_reading(source, read_options),
        "fp32_bytes": 4 * source.parameters,
        "snr_db": min(output["snr_db"] for output in outputs),
        "min_snr": float(options.min_snr),
        "outputs": outputs,
        "measured_against": checks.against,
        "longest_measured": checks.longest,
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
            for item in encoding.describe(matrix.as_one_tensor() if optimized else matrix)
        ],
        "size_note": None,
        "gate_clamp": None,
        "normalize": scaling,
        "columns": None if options.columns is None else list(options.columns),
        "notes": [*source.notes, *options.notes, *_notes(source, setting, held)],
    }
    if heads := [at for at, output in enumerate(outputs) if "features" in output]:
        record["linear_heads"] = heads
    if options.gate_clamp and meters.clamp_cost is not None:
        low, high = map(float, options.gate_clamp)
        record["gate_clamp"] = {"low": low, "high": high, "snr_db": round(meters.clamp_cost, 2)}
    if not options.window and (long_run := checks.long_run(candidate.model, options.min_snr)):
        record["long_run"] = long_run
    if optimized:
        record["optimized"] = optimized
    if setting.probes:
        record["assumed_inputs"] = describe_ranges(graph, setting.probes, scaling)
        record["quietest"] = quietest_held(meters, candidate.model, options.min_snr)
    if options.around:
        record["around"] = options.around
    before = (options.around or {}).get("before", "")
    if is_large:
        record["takes_large"] = True
    if form := sample_form(graph, options.sample_rate, before, is_large):
        record["samples"] = form
    if options.sample_rate is not None:
        record["sample_rate"] = options.sample_rate
    if source.layout_unstated:
        record["layout_unstated"] = True
    return _write(ladder, encodings, record, options, source)


def _takes_large(
    source: Source, graph: Graph, example: Any, samples: Samples | None, options: Options
) -> bool:
    """Arrays show the size of the samples. Audio files do not, and are refused if anything else doubts it."""
    if not could_hear(source.graph):
        return False
    if samples is not None and (is_loud(samples) or not options.data_is_audio):
        return is_loud(samples)
    before = (options.around or {}).get("before", "")
    example = example[0] if isinstance(example, tuple) else example
    is_raw = hasattr(example, "dtype") and not (before or options.normalize)
    reaches = np.abs(assumed_range(graph, inferred_centres(graph))).max(0)
    reach = reaches.max() if samples is None else reaches.min()  # a channel may go unused
    reach = max(reach, float(example.max()), -float(example.min())) if is_raw else reach
    is_large = takes_large(source, before, float(reach))
    if is_large and samples is not None:
        raise EdgeGruError(LARGER_SAMPLES)
    return is_large


def reference_graph(source: Source, record: Mapping[str, Any]) -> Graph:
    """The float graph that the model with this record was measured against."""
    clamp = record["gate_clamp"]
    return stream_windows(
        _simplified(source.graph, record["normalize"], clamp and (clamp["low"], clamp["high"]))
    )


def _simplified(graph: Graph, scaling: NormalizeRecord | None, clamp: tuple[float, float] | None) -> Graph:
    return simplify(normalize_input(clamp_update_gates(graph, *clamp) if clamp else graph, scaling))


def _on_data(
    graph: Graph, source: Source, scaling: NormalizeRecord | None, options: Options, samples: Samples
) -> _Setting:
    split = split_samples(graph, samples)
    if not has_outputs(graph, split.held):
        raise EdgeGruError(
            "The data's sequences are too short for the model's convolutions. Give longer ones."
        )
    classifies = picks_a_class(graph, samples, bool(options.classes))
    conditioned = make_room_for_starts(
        even_out_heads(condition_inputs(graph, measured_centres(graph, split.fit)))
    )
    truth, unclamped = GroundTruth(source.run, scaling, options.min_snr), _unclamped(source, scaling, options)
    return _Setting(
        split, meters_for_data(conditioned, unclamped, split, samples, truth, classifies), classifies
    )


def _on_probes(
    graph: Graph, source: Source, scaling: NormalizeRecord | None, options: Options, share: float = 1
) -> _Setting:
    centres = inferred_centres(graph)
    probes = probe_sequences(graph, centres, options.window[0] if options.window else 0, share)
    held, unclamped = probes.split.held, _unclamped(source, scaling, options)
    classifies = picks_a_class(graph, held, bool(options.classes))
    conditioned = make_room_for_starts(even_out_heads(condition_inputs(graph, centres)))
    meters = meters_for_probes(conditioned, unclamped, probes, classifies, source.run is not None)
    return _Setting(probes.split, meters, classifies, probes)


def _ladder(setting: _Setting, progress: Progress) -> Ladder:
    graph = stream_windows(setting.meters.graph)
    quantizer = fit_quantizer(graph, setting.split.fit, are_probes=setting.probes is not None)
    return Ladder(quantizer, setting.meters.meters, progress)


def _unclamped(source: Source, scaling: NormalizeRecord | None, options: Options) -> Graph | None:
    return _simplified(source.graph, scaling, None) if options.gate_clamp else None


def _choose_encodings(ladder: Ladder, parameters: int, setting: _Setting, options: Options) -> Encodings:
    if options.scales != "auto":
        return fixed_encodings(ladder, options.scales)
    if setting.probes:
        return choose_without_data(ladder, options.min_snr, parameters, setting.meters.quiet.values())
    return choose_with_data(ladder, options.min_snr, parameters, setting.classifies)


def _notes(source: Source, setting: _Setting, held: ErrorMeter) -> Iterator[str]:
    if source.fewest_steps > 1:
        yield f"The model refuses a whole sequence of under {source.fewest_steps:,} steps, as too short."
    if setting.probes and (blown_up := setting.probes.generated - len(held.samples)):
        yield (
            f"The FP32 model's own state blows up on {blown_up} of {setting.probes.generated} probes, which "
            "the figure leaves out. Give --data to measure on real inputs."
        )
    if not setting.probes and held.lacks_close_calls:
        yield (
            "The model is sure of nearly every prediction in the data, which hides rounding errors. Include "
            "some close calls, and the measured error will say more."
        )


def _describe_reading(source: Source, options: ReadOptions) -> ReadRecord:
    arguments = options.model_args
    return {
        "layers": source.layers or options.layers,
        "layout": options.layout,
        "only": options.only,
        "model": options.model and options.model.rpartition(":")[2],
        "model_args": dict(arguments) if isinstance(arguments, Mapping) else list(arguments),
        "fix": dict(options.fix),
    }


def _write(ladder: Ladder, encodings: Encodings, record: Record, options: Options, source: Source) -> bytes:
    stored = ladder.quantizer.fit(encodings)
    measured = ladder.quantizer.corrected_graph(stored)
    graph = Graph(measured.inputs, measured.outputs[: len(record["outputs"])])
    write = partial(
        serialize,
        graph,
        stored,
        vocab=options.vocab,
        classes=options.classes,
        padding_id=source.padding_id,
        fewest_steps=source.fewest_steps,
        window=options.window,
    )
    data = write(record)
    names = sum(len(name.encode()) + 1 for name in (*(options.vocab or ()), *(options.classes or ())))
    note = explain_size(ladder, encodings, record["fp32_bytes"], len(data), names)
    return write({**record, "size_note": note}) if note and "optimized" not in record else data
