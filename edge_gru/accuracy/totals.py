"""Sums a comparison over the chunks of the data."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.accuracy.baseline import Baseline, float_outputs
from edge_gru.accuracy.paired_metric import PairedMetric
from edge_gru.accuracy.results import ClampCost, Comparison, LayerError
from edge_gru.accuracy.sounds import Sound, sound_in
from edge_gru.accuracy.tally import Tally, time_blocks
from edge_gru.api.models import SCALED_PROBABILITIES, floor_of, real_output_steps, stated_form
from edge_gru.data.samples import numbered
from edge_gru_export.measure import metrics
from edge_gru_export.measure.ground_truth import is_half_precision
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import FeatureMeter
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.generation import predicts_own_tokens
from edge_gru_kernels.model import Model
from edge_gru_kernels.record import Against, Record


class Totals:
    def __init__(
        self,
        model: Model,
        samples: Samples,
        reference: Baseline | None,
        metric: metrics.Metric | None,
        rate: int | None,
    ) -> None:
        self.model, self.samples, self.reference, self.metric = model, samples, reference, metric
        self.record = model.record
        self.is_coarse = any(map(is_half_precision, samples.expected))
        self.against = self._best_witness()
        self.bounds = [output["bounds"] for output in self.record.get("outputs", [])]
        self.bounds = self.bounds or [None] * len(model.outputs)
        compared = model.outputs if reference else model.outputs[: len(samples.expected)]
        self.tallies = [
            Tally(port.name, self.bounds[at], _feature_meter(self.record, at))
            for at, port in enumerate(compared)
        ]
        # Clamped FP32 against FP32, INT8 against clamped FP32, and the reference against `expected`.
        self.clamp, self.rounding, self.agreement = (
            [Tally("", each) for each in self.bounds] for _ in range(3)
        )
        self.task: metrics.Task | None = None
        self.form: metrics.Form | None = None
        self.paired: list[PairedMetric] = []
        self.agreed = self.predictions = self.sequences = 0
        self.rate = rate
        self.sound: Sound | None = None

    def _best_witness(self) -> Against:
        """Our own reading of the weights comes last, as the export shares any mistake in it."""
        if self.reference is None:
            return "expected"
        if self.reference.source.run:
            return "source"
        if len(self.samples.expected) < len(self.model.outputs):
            return "reading"
        return "checked_reading" if self.is_coarse else "expected"

    def add(self, part: Samples, int8: list[NDArray[np.float32]]) -> None:
        given = self.reference.outputs(part) if self.reference else ()
        fp32 = part.expected if self.against == "expected" else given
        is_clamped = self.record.get("gate_clamp")
        clamped = float_outputs(self.reference.exported, part) if self.reference and is_clamped else ()
        for index, tally in enumerate(self.tallies):
            real = real_output_steps(self.model, index, int8[index], part)
            if given:
                _require_comparable("The reference's output", given[index], int8[index], real)
            if index < len(part.expected):
                _require_comparable(
                    f"`{numbered('expected', index)}`", part.expected[index], int8[index], real
                )
            tally.add(fp32[index], int8[index], real)
            if clamped:
                self.clamp[index].add(fp32[index], clamped[index], real)
                self.rounding[index].add(clamped[index], int8[index], real)
            if given and index < len(part.expected):
                self.agreement[index].add(part.expected[index], given[index], real)
            if not index and real.any() and (part.labels is not None or self._could_be_classes()):
                self._add_predictions(fp32[0], int8[0], part.labels, real)
        sound = sound_in(part, self.sequences, fp32[0], int8[0], self.rate)
        if sound and not (self.sound and self.sound.error >= sound.error):
            self.sound = sound
        self.sequences += len(part)

    def _add_predictions(
        self, fp32: NDArray[Any], int8: NDArray[Any], labels: NDArray[Any] | None, real: NDArray[np.bool_]
    ) -> None:
        for span in time_blocks(fp32):
            theirs, ours = fp32[:, span][real[:, span]], int8[:, span][real[:, span]]
            if len(theirs):
                self.form = self.form or metrics.output_form(theirs, stated_form(self.model))
                self.agreed += int((metrics.top1(theirs, self.form) == metrics.top1(ours, self.form)).sum())
                self.predictions += len(theirs)
        if labels is None or self.samples.labels is None:
            return
        if self.task is None:
            self.task = metrics.identify_task(fp32, self.samples.labels, real, self.metric, self.form)
            if (self.task.kind, self.form, stated_form(self.model)) == ("binary", "logits", "probabilities"):
                raise EdgeGruError(f"{SCALED_PROBABILITIES} Leave out `labels`, or give --metric rmse.")
            self.paired = [
                PairedMetric(self.task, name, len(self.samples)) for name in self._metrics(self.task)
            ]
        for paired in self.paired:
            paired.add(fp32, int8, labels, real)

    def _metrics(self, task: metrics.Task) -> list[metrics.Metric]:
        """The gate judges the first. A model that predicts its own tokens is a language model."""
        is_language_model = task.kind == "classes" and predicts_own_tokens(self.model)
        first = self.metric or ("perplexity" if is_language_model else task.metrics[0])
        rest = [name for name in task.metrics if name != first]
        return [first, *(rest if task.kind == "values" or task.each_step or is_language_model else [])]

    def comparison(self, layers: list[Tally]) -> Comparison:
        outputs = tuple(tally.error() for tally in self.tallies)
        in_turn = [*sorted(self.tallies, key=lambda tally: tally.meter.db), *reversed(layers)]
        lengths, rows = self.samples.lengths, self.samples.inputs[0]
        clamp, cost, notes = self.record.get("gate_clamp"), None, []
        snr_db = min(output.snr_db for output in outputs)
        if clamp and self.reference:
            alone, rounding = (min(each.meter.db for each in side) for side in (self.clamp, self.rounding))
            cost = ClampCost(clamp["low"], clamp["high"], alone, rounding, snr_db)
        elif clamp:
            notes.append(
                f"These figures include the gate clamp's cost ({clamp['snr_db']:.1f} dB at export). "
                "Give --reference to see it apart."
            )
        if self.against == "expected" and self.is_coarse:
            notes.append("`expected` is in half precision, so these figures include its own rounding.")
        if self.model.outputs[0].is_sequence and self.task and not self.task.each_step:
            notes.append("There is one label for each sequence, so the metric is of its last step.")
        return Comparison(
            snr_db=snr_db,
            max_error=max(output.max_error for output in outputs),
            top1_agreement=self.agreed / self.predictions if self._picks_classes() else None,
            against=self.against,
            floor_db=floor_of(self.model),
            sequences=len(rows),
            steps=rows.shape[0] * rows.shape[1] if lengths is None else int(lengths.sum()),
            forward_assumed=self.record.get("forward_assumed", False),
            reference_snr_db=min(
                (each.meter.db for each in self.agreement if each.meter.count), default=None
            ),
            expected_is_half_precision=self.is_coarse,
            outputs=outputs,
            not_compared=tuple(port.name for port in self.model.outputs[len(outputs) :]),
            layers=tuple(LayerError(tally.name, tally.meter.db) for tally in layers),
            along_time=next(filter(None, (tally.along_time() for tally in in_turn)), None),
            gate_clamp=cost,
            metrics=tuple(paired.change() for paired in self.paired),
            notes=tuple(notes),
            excerpts=tuple(tally.excerpt for tally in self.tallies),
            sound=self.sound,
        )

    def _picks_classes(self) -> bool:
        if self.task or not self.predictions:
            return self.task is not None and self.task.kind != "values"
        return self._could_be_classes()

    def _could_be_classes(self) -> bool:
        return self.model.outputs[0].width > 1 or self.bounds[0] == [0, 1] or bool(self.model.classes)


def _feature_meter(record: Record, output: int) -> FeatureMeter | None:
    """Judges a head's features as its export did. Version 0.1 kept no settings for that."""
    if output not in record.get("linear_heads", ()):
        return None
    kept = record["outputs"][output].get("features")
    return FeatureMeter(kept["shared_unit"], kept["idle"]) if kept else FeatureMeter(shared_unit=True)


def _require_comparable(owner: str, fp32: NDArray[Any], int8: NDArray[Any], real: NDArray[np.bool_]) -> None:
    if fp32.shape != int8.shape or not np.isfinite(fp32).all(where=real[..., None]):
        raise EdgeGruError(f"{owner} holds NaN or infinity, or has other lengths. Check the FP32 model.")
