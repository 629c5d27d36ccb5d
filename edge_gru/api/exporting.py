"""`export`: from a trained model to a loaded INT8 one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from edge_gru.api.extras import export_extra, require_a_framework
from edge_gru.api.paths import MODEL_FILE, PathLike, check_output, model_script
from edge_gru.api.reference import parse_model_args
from edge_gru.data.names import Names, load_names
from edge_gru.data.samples import Data, Signature, has_expected, load_samples
from edge_gru.data.scaling import load_scaling, scaled_already
from edge_gru.data.selection import Selection, SelectionKeywords
from edge_gru.reports import model_text
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR
from edge_gru_export.progress import Progress, no_progress
from edge_gru_export.source import Layout, ReadOptions
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.files import write_atomically
from edge_gru_kernels.model import Model, load
from edge_gru_kernels.record import Scales

if TYPE_CHECKING:
    from torch import nn
    from typing_extensions import Unpack


class AssumedForwardWarning(UserWarning):
    """The source did not record its forward pass, and nothing confirmed the one that was exported."""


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
    min_snr: float = DEFAULT_MIN_SNR,
    scales: Scales = "auto",
    gate_clamp: tuple[float, float] | str | None = None,
    normalize: object = None,
    vocab: Names | None = None,
    classes: Names | None = None,
    ask: Callable[[str, Sequence[str]], int] | None = None,
    progress: Progress = no_progress,
    **selection: Unpack[SelectionKeywords],
) -> Model:
    """Quantize a model file or a live module, save it as `output` if that is given, and return it loaded.

    The keywords are the options of `edge-gru export`. `example` is an input for a module's `forward()`.
    Raises AccuracyError, and writes nothing, if the model cannot reach `min_snr` dB on `data`.
    Warns with AssumedForwardWarning if a state dict's forward pass had to be assumed.
    """
    require_a_framework()
    chosen = Selection(**selection)
    if model is not None and not isinstance(model, str):
        raise EdgeGruError("`model` names a class, as in 'train.py:Net'. Give a live module as the source.")
    if data is None and (chosen.columns or chosen.window):
        raise EdgeGruError("--columns and --window choose from the data. Give --data FILE too.")
    if layout not in (None, "batch-first", "time-first"):
        raise EdgeGruError(f"There is no layout '{layout}'. Give 'batch-first' or 'time-first'.")
    if output is not None:
        check_output(output, [source, data, normalize, vocab, classes, model_script(model)], MODEL_FILE)
    read_options = ReadOptions(
        layers=layers if layers is None or isinstance(layers, str) else ",".join(layers),
        layout=layout,
        only=only,
        model=model,
        model_args=parse_model_args(model_args),
        example=example,
        ask=ask,
    )
    if data is not None and has_expected(data):  # the data will answer better than the user could
        read_options = replace(read_options, ask=None, search=True)

    with export_extra("Exporting"):
        from edge_gru_export import pipeline
        from edge_gru_export.readers import read

        found = read(source, read_options)
        inputs = tuple(terminal.port for terminal in found.graph.inputs)
        outputs = tuple(terminal.port for terminal in found.graph.outputs)
        first, last = inputs[0], outputs[0]
        options = pipeline.Options(
            min_snr=min_snr,
            scales=scales,
            gate_clamp=_bounds(gate_clamp),
            vocab=None if vocab is None else load_names(vocab, first.tokens or first.width, "--vocab"),
            classes=None if classes is None else load_names(classes, max(last.width, 2), "--classes"),
        )
        signature = Signature(
            inputs, outputs, options.vocab, options.classes, found.layout_assumed, padding_id=found.padding_id
        )
        loaded = None if data is None else load_samples(data, signature, chosen)
        samples, columns = (loaded.samples, loaded.columns) if loaded else (None, None)
        options = replace(options, columns=columns, sample_rate=loaded.sample_rate if loaded else None)
        if normalize is not None:
            scaling = load_scaling(normalize, first.width, chosen.decimal, columns or ())
            statistics = scaling.mean, scaling.std
            if samples and not samples.expected and (problem := scaled_already(samples, *statistics)):
                raise EdgeGruError(problem)
            options = replace(options, normalize=statistics, columns=columns or scaling.names or None)
        exported = load(pipeline.convert(found, read_options, samples, options, progress))

    if output is not None:
        write_atomically(output, exported.data)
    if assumption := model_text.assumption(exported.record, model_text.python_remedies):
        warnings.warn(assumption, AssumedForwardWarning, stacklevel=2)
    return exported


def _bounds(gate_clamp: tuple[float, float] | str | None) -> tuple[float, float] | None:
    if gate_clamp is None:
        return None
    try:
        low, high = map(float, gate_clamp.split(",") if isinstance(gate_clamp, str) else gate_clamp)
    except (ValueError, TypeError) as error:
        raise EdgeGruError(f"--gate-clamp is '{gate_clamp}'. Give two numbers, such as 0.01,0.99.") from error
    return low, high
