"""Gathers all that an export is measured on: parts of the user's data, or else probes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.measure.error_meter import ErrorMeter, WantedOutput, make_meter
from edge_gru_export.measure.ground_truth import GroundTruth, graph_meter_on
from edge_gru_export.measure.heads import saturation_bounds, scores_behind
from edge_gru_export.measure.probes import Probes
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import CONSTANT_SPREAD, IDLE_SPREAD
from edge_gru_export.measure.splitting import Split, extreme_sequences, longest_run, longest_source_run
from edge_gru_kernels.errors import AccuracyError

_DECISIVE_SPREAD = (
    2  # scores that vary by this much take a probability across its range, however large they are
)


@dataclass(frozen=True)
class MeterSet:
    """`graph` has the model's outputs, and after them any scores that stand in for one."""

    graph: Graph
    meters: tuple[ErrorMeter, ...]  # the first has the held-out sequences
    whole: ErrorMeter | None = None  # the data's longest and shortest sequences, where those lack them
    stand_ins: dict[int, int] = field(default_factory=dict)  # the place of each such output's scores
    clamp_cost: float | None = None  # the SNR of the clamped float graph
    quiet: dict[int, ErrorMeter] = field(default_factory=dict)  # on probes that many times quieter

    @property
    def model_outputs(self) -> tuple[Terminal, ...]:
        return self.graph.outputs[: len(self.graph.outputs) - len(self.stand_ins)]


def meters_for_data(
    graph: Graph, unclamped: Graph | None, split: Split, data: Samples, truth: GroundTruth, classifies: bool
) -> MeterSet:
    """With a gate clamp, the `unclamped` graph is held against the truth, and the model against `graph`."""
    parts = [(split.held, split.overlap)]
    if split.disjoint:  # it may hold a hard case that the held-out part lacks
        parts.append((split.fit, 0))
    free, scores = unclamped or graph, [0] * classifies
    meters = [truth.take_over(make_meter(free, *part, scores), free) for part in parts]
    whole = cost = None
    if unclamped:
        true = meters[0]
        meters = [replace(make_meter(graph, *part, scores), against=true.against_graph) for part in parts]
        cost = true.pooled_snr(meters[0].values)
    elif extremes := extreme_sequences(graph, data, split, longest_source_run(graph)):
        whole = truth.meter_on(extremes, meters[0], graph)
    if not whole and (extremes := extreme_sequences(graph, data, split, longest_run(graph))):
        whole = graph_meter_on(extremes, meters[0], graph)
    return MeterSet(graph, tuple(meters), whole, clamp_cost=cost)


def meters_for_probes(
    graph: Graph, unclamped: Graph | None, generated: Probes, classifies: bool, is_checked: bool
) -> MeterSet:
    """An output that no probe moves shows no error, however wrong it is. Its scores are measured too."""
    scores, outputs, stand_ins = [0] * classifies, list(graph.outputs), {}
    probes = generated.split.held
    meter = make_meter(graph, probes, 0, scores)
    cost = make_meter(unclamped, probes).pooled_snr(meter.values) if unclamped else None
    for at, (output, target) in enumerate(zip(graph.outputs, meter.targets, strict=True)):
        behind = scores_behind(output.node)
        if behind and behind is not output.node and (target.lacks_close_calls or not _moves(output, target)):
            stand_ins[at] = len(outputs)
            time = () if behind.clock == PER_SEQUENCE else ("time",)
            outputs.append(Terminal(f"scores of {output.name}", behind, ("batch", *time, behind.width)))
    watched = Graph(graph.inputs, tuple(outputs))
    if stand_ins:
        scores += stand_ins.values()
        meter = make_meter(watched, probes, 0, scores)
        targets = list(meter.targets)
        for at, place in stand_ins.items():
            if targets[at].is_probability:
                targets[place] = replace(
                    targets[place], signal=min(targets[place].signal, _DECISIVE_SPREAD**2)
                )
        meter = replace(meter, targets=tuple(targets))
    for at, output in enumerate(graph.outputs):
        shown = stand_ins.get(at, at)
        if output.node.clock is not None and not _moves(outputs[shown], meter.targets[shown], share=0):
            raise AccuracyError(
                f"Output '{output.name}' is constant on every generated probe, so its error cannot be "
                "measured. Check that the weights are the trained ones, or give real inputs with --data."
            )
    meter = replace(meter, against="checked_reading" if is_checked else "reading")
    quiet = {times: make_meter(watched, part, 0, scores) for times, part in generated.quiet.items()}
    return MeterSet(watched, (meter,), None, stand_ins, cost, quiet)


def _moves(output: Terminal, target: WantedOutput, share: float = IDLE_SPREAD) -> bool:
    """Whether some feature differs from one sequence to another, by this `share` of any bounds."""
    low, high = saturation_bounds(output.node) or (0, 0)
    least = np.maximum(CONSTANT_SPREAD * np.abs(target.values).mean((0, 1)), share * (high - low))
    return bool((target.values.std(0).max(0) > least).any())
