"""`export`: from a trained model to a loaded INT8 one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_gru.api.footprint import parse_size
from edge_gru.api.questions import Ask, answer
from edge_gru.api.reference import parse_model_args, refuse_converted
from edge_gru.data.names import Names, load_names
from edge_gru.data.samples import Data, Signature, count_inputs, has_expected, input_shapes, load_samples
from edge_gru.data.scaling import load_scaling, scaled_already
from edge_gru.data.selection import Columns, Selection, SelectionKeywords
from edge_gru.extras import export_extra, require_a_framework
from edge_gru.paths import MODEL_FILE, PathLike, check_output, model_script
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR
from edge_gru_export.progress import Progress, no_progress
from edge_gru_export.source import Layout, ReadOptions, Source
from edge_gru_export.undecided import Choice, TrialAnswer, Undecided
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.files import write_atomically
from edge_gru_kernels.layouts import refuse_batch, refuse_channels
from edge_gru_kernels.model import Model, load
from edge_gru_kernels.ports import SignalPort
from edge_gru_kernels.record import NormalizeRecord, Optimize, Scales

if TYPE_CHECKING:
    from torch import nn
    from typing_extensions import Unpack

    from edge_gru.api.wrapping import Wrapping
    from edge_gru_export.measure.samples import Samples
    from edge_gru_export.pipeline import Options

_RATE_NAMES = ("sr", "sample_rate", "sampling_rate")  # of an ONNX file's input


def export(
    source: PathLike | nn.Module,
    output: PathLike | None = None,
    *,
    data: Data | None = None,
    layers: str | Sequence[str] | None = None,
    layout: Layout | None = None,
    only: str | None = None,
    model: str | None = None,
    model_args: Mapping[str, Any] | Sequence[Any] | str | None = None,
    example: Any = None,
    fix: Mapping[str, float] | str | None = None,
    min_snr: float = DEFAULT_MIN_SNR,
    scales: Scales = "auto",
    optimize: Optimize = "accuracy",
    budget: int | str | None = None,
    gate_clamp: tuple[float, float] | str | None = None,
    before: str | Sequence[str] | None = None,
    after: str | Sequence[str] | None = None,
    normalize: object = None,
    denormalize: object = None,
    targets: Columns | None = None,
    vocab: Names | None = None,
    classes: Names | None = None,
    hop: int | None = None,
    rate: int | None = None,
    ask: Ask | None = None,
    progress: Progress = no_progress,
    **selection: Unpack[SelectionKeywords],
) -> Model:
    """Quantize a model file or a live module, save it as `output` if that is given, and return it loaded.

    The keywords are the options of `edge-gru export`. `example` is an input for a module's `forward()`.
    Raises AccuracyError, and writes nothing, if the model misses `min_snr` dB on `data`, or else on probes.
    A state dict does not record its forward pass. Unless `layers`, `model`, the file itself or the data's
    `expected` gives it, the EdgeGruError lists the keywords to choose from.
    """
    require_a_framework()
    refuse_converted(source)
    chosen = Selection(**selection)
    if model is not None and not isinstance(model, str):
        raise EdgeGruError("`model` names a class, as in 'train.py:Net'. Give a live module as the source.")
    if data is None and (chosen.columns or chosen.stride):
        raise EdgeGruError(
            "--columns and --stride choose from the data. Give --data FILE too. A stream's stride is --hop."
        )
    if rate is not None and not (isinstance(rate, Integral) and 0 < int(rate) < 2**31):
        raise EdgeGruError(f"--rate is {rate!r}. Give a whole number of samples a second, such as 16000.")
    if layout not in (None, "batch-first", "time-first"):
        raise EdgeGruError(f"There is no layout '{layout}'. Give 'batch-first' or 'time-first'.")
    if output is not None:
        check_output(
            output, [source, data, normalize, denormalize, vocab, classes, model_script(model)], MODEL_FILE
        )
    read_options = ReadOptions(
        layers=None if layers is None else _as_text(layers),
        layout=layout,
        only=only,
        model=model,
        model_args=parse_model_args(model_args),
        example=example,
        fix=_fixed_values(fix),
        inputs=0 if data is None else count_inputs(data),
        shapes=() if data is None or before else input_shapes(data, chosen),
        search=data is not None and has_expected(data),
    )
    with export_extra("Exporting"):
        from edge_gru.api.wrapping import Wrapping
        from edge_gru_export import pipeline

        options = pipeline.Options(
            min_snr=min_snr, scales=scales, gate_clamp=_bounds(gate_clamp), sample_rate=rate and int(rate)
        )
        wrapping = Wrapping(_as_text(before), _as_text(after), normalize, denormalize, targets, chosen)
        if features := wrapping.features:
            read_options = replace(read_options, frame=features.x.width)
            stated = next(filter(None, (*map(read_options.fix.get, _RATE_NAMES), features.rate)), 0)
            options = replace(options, sample_rate=options.sample_rate or round(stated) or None)
        extras = _Extras(options, data, chosen, normalize, vocab, classes, wrapping, hop)
        bare, read_options = _read(source, read_options, extras, ask)
        found = wrapping.wrap(bare)
        options = replace(
            options, optimize=optimize, budget=None if budget is None else parse_size(str(budget))
        )
        extras = replace(extras, options=replace(options, around=wrapping.record(bare)))
        exported = load(pipeline.convert(found, read_options, *extras.fitted_to(found), progress))
    if output is not None:
        write_atomically(output, exported.data)
    return exported


@dataclass(frozen=True)
class _Extras:
    """What the user gave beside the source, which can be read only once its inputs and outputs are known."""

    options: Options
    data: Data | None
    selection: Selection
    normalize: object
    vocab: Names | None
    classes: Names | None
    wrapping: Wrapping
    hop: int | None

    def fitted_to(self, source: Source) -> tuple[Samples | None, Options]:
        from edge_gru_export.graph.signals import takes_signal
        from edge_gru_export.sample_form import sample_form
        from edge_gru_export.window import stored_window

        window = stored_window(source.graph, self.selection.window, self.hop, self.data is not None)
        inputs = tuple(terminal.port for terminal in source.graph.inputs)
        if sample_form(source.graph, self.options.sample_rate, self.wrapping.before, is_large=False):
            inputs = (SignalPort(*inputs[0]), *inputs[1:])
        outputs = tuple(terminal.port for terminal in source.graph.outputs)
        first, last = inputs[0], outputs[0]
        vocab = None if self.vocab is None else load_names(self.vocab, first.tokens or first.width, "--vocab")
        classes = None if self.classes is None else load_names(self.classes, max(last.width, 2), "--classes")
        check = (
            refuse_batch
            if source.layout_unstated
            else refuse_channels
            if takes_signal(source.graph)
            else None
        )
        signature = Signature(
            inputs,
            outputs,
            vocab,
            classes,
            check,
            None,
            source.padding_id,
            self.options.sample_rate,
            window[0] if window else None,
        )
        loaded = None if self.data is None else load_samples(self.data, signature, self.selection)
        samples, columns = (loaded.samples, loaded.columns) if loaded else (None, None)
        options = replace(self.options, vocab=vocab, classes=classes, columns=columns, window=window)
        if loaded and loaded.sample_rate:
            options = replace(options, sample_rate=loaded.sample_rate, data_is_audio=True)
        options = self._with_scaling(options, samples, first.width)
        if loaded and loaded.clips and classes is None:
            from edge_gru.api.folder_classes import with_classes

            return with_classes(source.graph, loaded.samples, loaded.clips, options)
        return samples, options

    def _with_scaling(self, options: Options, samples: Samples | None, width: int) -> Options:
        columns = options.columns
        if self.normalize is None:
            return options
        if self.wrapping.before and (columns is None or width == 1):  # it scales other features
            return options
        decimal, are_chosen = self.selection.decimal, bool(self.selection.columns)
        mean, std, names = load_scaling(self.normalize, width, decimal, columns or (), are_chosen)
        is_raw = not self.wrapping.before
        if is_raw and samples and not samples.expected and (problem := scaled_already(samples, mean, std)):
            raise EdgeGruError(problem)
        outside = None if self.wrapping.scales_inside else (mean, std)
        return replace(options, normalize=outside, columns=columns or names or None)

    def for_trial(self, source: Source) -> tuple[Samples, NormalizeRecord | None]:
        from edge_gru_export.passes.requested import describe_normalization

        samples, options = self.fitted_to(source)
        assert samples
        return samples, options.normalize and describe_normalization(source.graph, *options.normalize)


def _read(
    source: PathLike | nn.Module, options: ReadOptions, extras: _Extras, ask: Ask | None
) -> tuple[Source, ReadOptions]:
    """The source, and the options that read it: the user's, and those that settled what it left open."""
    from edge_gru_export.readers import read

    try:
        found = read(source, options)
    except Undecided as undecided:
        choice = _settle(undecided, options, extras, ask)
    else:
        if options.layers and found.layers is None:
            raise EdgeGruError(
                f"This source ({found.kind}) records its own forward pass, which --layers cannot change. "
                "Leave out --layers."
            )
        if not (choice := _matching_weights(source, found, options, extras)):
            return found, options
    options = replace(options, layers=None) if "model" in choice else options
    found, options = _read(source, replace(options, **choice), extras, ask)
    is_open = "layout" in choice and choice["layout"] is None
    return replace(found, layout_unstated=True) if is_open else found, options


def _matching_weights(
    source: PathLike | nn.Module, found: Source, options: ReadOptions, extras: _Extras
) -> Choice:
    """The choice of another of the file's sets of weights, such as `ema`, if `expected` came from that."""
    from edge_gru_export.readers import read

    trials = [TrialAnswer({}, found)]
    for only in found.other_weights if options.search else ():
        with suppress(EdgeGruError):
            trials.append(TrialAnswer({"only": only}, read(source, replace(options, only=only))))
    with suppress(Undecided):
        return _settle(Undecided("", candidates=trials), options, extras, None) if trials[1:] else {}
    return {}


def _settle(undecided: Undecided, options: ReadOptions, extras: _Extras, ask: Ask | None) -> Choice:
    """By the data's `expected`, or else by asking."""
    from edge_gru_export.confirm import choose_forward

    if undecided.candidates and options.search:
        try:
            return choose_forward(
                undecided.among(extras.wrapping.wrap_each(undecided.candidates)), extras.for_trial
            )
        except Undecided as narrowed:
            undecided = narrowed
    if ask and (choice := answer(undecided, ask, options.search)):
        return choice
    raise undecided.spelled(_call) from None


def _as_text(steps: str | Sequence[str] | None) -> str:
    return steps if isinstance(steps, str) else ",".join(steps or ())


def _call(choice: Choice) -> str:
    return f"edge_gru.export(..., {', '.join(f'{name}={value!r}' for name, value in choice.items())})"


def _fixed_values(fix: Mapping[str, float] | str | None) -> dict[str, float]:
    try:
        pairs = [pair.rsplit("=", 1) for pair in fix.split(",")] if isinstance(fix, str) else fix or {}
        return {
            name.strip(): float(np.asarray_chkfinite(value, float)) for name, value in dict(pairs).items()
        }
    except (ValueError, TypeError, AttributeError) as error:
        raise EdgeGruError(f"--fix is {fix!r}. Give names and numbers, such as sr=16000.") from error


def _bounds(gate_clamp: tuple[float, float] | str | None) -> tuple[float, float] | None:
    if gate_clamp is None:
        return None
    try:
        low, high = map(float, gate_clamp.split(",") if isinstance(gate_clamp, str) else gate_clamp)
    except (ValueError, TypeError) as error:
        raise EdgeGruError(f"--gate-clamp is '{gate_clamp}'. Give two numbers, such as 0.01,0.99.") from error
    return low, high
