"""Fits data, from a file or from memory, to a model's inputs and outputs."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_gru.data import files, limits
from edge_gru.data.audio import read_audio
from edge_gru.data.clips import labels_of, read_clips
from edge_gru.data.selection import Selection
from edge_gru.data.stacked import stacked_steps
from edge_gru.data.table import are_names, read_table
from edge_gru.data.tokens import encode
from edge_gru.paths import PathLike
from edge_gru_export.measure.samples import Samples
from edge_gru_export.sample_form import LARGER_SAMPLES, is_loud
from edge_gru_kernels.arrays import as_samples, from_tensor, refuse_masked
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.layouts import ShapeCheck
from edge_gru_kernels.padding import counted_lengths
from edge_gru_kernels.ports import BATCH, TIME, Port
from edge_gru_kernels.sliding import last_steps

Data = PathLike | Mapping[str, Any] | ArrayLike
Arrays = Mapping[str, NDArray[Any]]

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Signature:
    """What data must fit."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    vocab: Sequence[str] | None = None
    classes: Sequence[str] | None = None
    check_shape: ShapeCheck | None = None  # where the model's layout is not known
    columns: Sequence[str] | None = None  # the names that the inputs had in the export's CSV file
    padding_id: int | None = None  # from which to count lengths, where the data gives none
    sample_rate: int | None = None  # of the export's audio
    window: int | None = None  # the model answers from this many last steps
    takes_large: bool = False  # samples that may lie far outside -1 to 1, unlike those of an audio file


@dataclass(frozen=True)
class Inputs:
    samples: Samples
    batched: bool  # false for one sequence that came without a batch axis
    sample_rate: int | None = None
    columns: list[str] | None = None  # where a CSV file named them all
    clips: list[str] | None = None  # each sequence's file, where the data is a folder
    stacked_steps: int = 0  # of each series, where a table's values show several


def numbered(name: str, index: int) -> str:
    """x, x_1, x_2 and so on."""
    return f"{name}_{index}" if index else name


def load_inputs(data: Data, signature: Signature, selection: Selection) -> Inputs:
    """The inputs and their lengths alone."""
    return _load(data, signature, selection, [])[0]


def load_samples(data: Data, signature: Signature, selection: Selection) -> Inputs:
    """Inputs with their labels. `expected` stays in its own shape, as an export may change the outputs'."""
    outputs = [numbered("expected", index) for index in range(len(signature.outputs))]
    inputs, arrays = _load(data, signature, selection, ["labels", *outputs])
    samples = inputs.samples
    given = [name for name in outputs if name in arrays]
    if given != outputs[: len(given)]:
        raise EdgeGruError(f"The data has {given[-1]} but not all before it. Save {', '.join(outputs)}.")
    expected = tuple(_numeric(name, arrays[name]) for name in given)
    labels = _labels(arrays["labels"], inputs, signature) if "labels" in arrays else None
    if inputs.clips and signature.classes:
        labels = labels_of(inputs.clips, signature.classes)
    return replace(inputs, samples=replace(samples, expected=expected, labels=labels))


def has_expected(data: Data) -> bool:
    return "expected" in _array_names(data)


def count_inputs(data: Data) -> int:
    """How many of x, x_1, x_2 and so on the data holds."""
    names = _array_names(data)
    return next(index for index in itertools.count(1) if numbered("x", index) not in names)


def input_shapes(data: Data, selection: Selection) -> tuple[tuple[int, ...], ...]:
    """Those of x, x_1 and so on, where the data holds arrays. They show a reader what its source takes."""
    names = [numbered("x", index) for index in range(count_inputs(data))]
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        kind = None if path.is_dir() else files.file_kind(path)
        data = files.read_npz(path, names) if kind == "npz" else files.read_npy(path) if kind == "npy" else {}
    if not isinstance(data, Mapping):
        data = {} if isinstance(data, tuple) else {"x": data}
    selection, _ = _for_frame(data.get("x"), (), selection)
    arrays = [as_array(name, data[name]) for name in names if data.get(name) is not None]
    return tuple(array.shape for array in (*(_chosen(x, selection) for x in arrays[:1]), *arrays[1:]))


def _array_names(data: Data) -> Collection[str]:
    if isinstance(data, str | os.PathLike):
        is_npz = not Path(data).is_dir() and files.file_kind(Path(data)) == "npz"
        return files.read_npz(Path(data), ()) if is_npz else ()
    return [name for name, value in data.items() if value is not None] if isinstance(data, Mapping) else ()


def text_inputs(lines: Sequence[str], signature: Signature, selection: Selection) -> Inputs:
    if not signature.vocab or len(signature.inputs) > 1:
        raise EdgeGruError("Text needs a model with one input and a vocabulary. Export it with --vocab FILE.")
    rows, lengths = encode(lines, signature.vocab, signature.inputs[0])
    if signature.padding_id is not None:  # the text may spell the padding out
        rows[np.arange(rows.shape[1]) >= lengths[:, None]] = signature.padding_id
        lengths = np.minimum(lengths, counted_lengths(rows, signature.padding_id))
    ragged = lengths if (lengths < rows.shape[1]).any() else None
    return _windowed(Inputs(Samples((rows,), ragged), len(rows) > 1), selection)


def layout_hint(port: Port) -> str:
    order = "time first" if port.is_time_first else "batch first"
    other = "batch-first" if port.is_time_first else "time-first"
    return (
        f"The model takes {port.describe()}, {order}: swap the first two axes of the data, "
        f"or export with --layout {other}."
    )


def as_array(name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(from_tensor(value.cpu()) if hasattr(value, "cpu") else value)
    except (ValueError, TypeError) as error:
        raise EdgeGruError(
            f"`{name}` is not an array ({error}). Pad sequences to one length and give `lengths`. "
            'Give labels by name, as in {"x": x, "labels": y}.'
        ) from error
    if array.dtype == object and not array.ndim:
        raise EdgeGruError(
            f"`{name}` is a {type(value).__name__}. Gather its values into one array or tensor."
        )
    refuse_masked(value, array.ndim, name)
    return array


def _load(data: Data, signature: Signature, selection: Selection, extras: list[str]) -> tuple[Inputs, Arrays]:
    x = data.get("x") if isinstance(data, Mapping) else data
    selection, columns = _for_frame(x, signature.columns or (), selection)
    inputs, arrays = _read(data, signature, replace(selection, window=None, stride=None), extras)
    inputs = replace(inputs, columns=inputs.columns or columns)
    if inputs.sample_rate and signature.takes_large and not is_loud(inputs.samples):
        raise EdgeGruError(LARGER_SAMPLES)
    is_annotated = any(name in arrays for name in extras)
    inputs = _cut(inputs, signature, selection, is_annotated, to_measure=bool(extras))
    if signature.padding_id is not None and inputs.samples.lengths is None:
        lengths = counted_lengths(inputs.samples.inputs[0], signature.padding_id)
        inputs = replace(inputs, samples=replace(inputs.samples, lengths=lengths))
    if signature.window:
        rows, kept = last_steps(inputs.samples.inputs[0], inputs.samples.lengths, signature.window)
        inputs = replace(inputs, samples=Samples((rows,), kept))
    _check_values(inputs.samples, signature.inputs)
    return inputs, arrays


def _cut(
    inputs: Inputs, signature: Signature, selection: Selection, is_annotated: bool, to_measure: bool
) -> Inputs:
    """Into windows. For a model that has one, sequences that are examples already stay whole."""
    samples, window = inputs.samples, selection.window
    steps = samples.inputs[0].shape[1]
    is_example = (
        inputs.clips or samples.lengths is not None or (is_annotated and (inputs.batched or steps == window))
    )
    if signature.window and is_example and selection.stride is None and window in (None, signature.window):
        return inputs
    if window and is_annotated:
        raise EdgeGruError(
            "--window cannot cut `expected` or `labels`, which belong to whole sequences. "
            "Leave it out, or give the inputs alone."
        )
    if to_measure and not (window or is_annotated or inputs.batched) and steps > (signature.window or steps):
        window = signature.window  # of one long series, the last window alone would say little
    stacked = inputs.stacked_steps
    if stacked and not (window and stacked % window == 0 and selection.stride in (None, window)):
        raise EdgeGruError(
            f"The table's values jump after every {stacked} rows, as if it held several series, and each "
            f"would run on from the one before. Give --window {stacked} to run them apart, or --row-order "
            "file to take the rows as one series."
        )
    if window and inputs.clips:
        return _cut_clips(inputs, inputs.clips, selection)
    return _windowed(inputs, Selection(window=window, stride=selection.stride))


def _cut_clips(inputs: Inputs, names: list[str], selection: Selection) -> Inputs:
    """A clip that is shorter than the window gives none."""
    (rows,), lengths = inputs.samples.inputs, inputs.samples.lengths
    lengths = np.full(len(rows), rows.shape[1]) if lengths is None else lengths
    kept = np.flatnonzero(lengths >= min(selection.window or 0, lengths.max()))
    windows = [selection.windows(rows[None, at, : lengths[at]]) for at in kept]
    if sum(each.nbytes for each in windows) > limits.ARRAY_BYTES:
        raise EdgeGruError("The clips have too many windows to hold. Give a larger --stride.")
    clips = [names[at] for at, each in zip(kept, windows, strict=True) for _ in each]
    return replace(inputs, samples=Samples((np.concatenate(windows),)), clips=clips)


def _for_frame(x: Any, known: Sequence[str], selection: Selection) -> tuple[Selection, list[str] | None]:
    """A data frame's columns are chosen by name, as a table's are. Gives their places and their names."""
    if not (header := [str(name) for name in getattr(x, "columns", ())]):
        return selection, None
    places = selection.or_known(known, [header]).places(len(header), [header])
    names = [header[place] for place in places] or header
    spans = [f"{place + 1}-{place + 1}" for place in places]
    return replace(selection, columns=spans), names if are_names(names) else None


def _read(data: Data, signature: Signature, selection: Selection, extras: list[str]) -> tuple[Inputs, Arrays]:
    names = [numbered("x", index) for index in range(len(signature.inputs))]
    wanted = {*names, *(port.name for port in signature.inputs), "lengths", *extras}
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_dir():
            return _folder(path, signature, selection), {}
        kind = files.file_kind(path)
        if kind in ("audio", "text"):
            return _series(path, kind, signature, selection), {}
        arrays = {"x": files.read_npy(path)} if kind == "npy" else files.read_npz(path, wanted)
    elif isinstance(data, Mapping):
        arrays = {
            name: as_array(name, value) if name in wanted or len(data) == 1 else np.empty(0)
            for name, value in data.items()
            if value is not None
        }
    else:
        parts = data if isinstance(data, tuple) and len(data) == len(names) else (data,)
        arrays = {name: as_array(name, part) for name, part in zip(names, parts, strict=False)}
    if len(arrays) == 1 and not wanted & set(arrays):  # as numpy.savez(file, x) names it
        arrays = {"x": next(iter(arrays.values()))}
    return _from_arrays(arrays, names, signature, selection), arrays


def _folder(path: Path, signature: Signature, selection: Selection) -> Inputs:
    port, *others = signature.inputs
    if others or port.tokens or not port.is_sequence:
        raise EdgeGruError(f"{path} is a folder, which suits a model of one audio input. Name a data file.")
    clips = read_clips(path, signature.sample_rate)
    rows = _numeric("x", _chosen(clips.rows, selection))
    if rows.shape[2] != port.width:
        remedy = (
            "Choose them with --columns"
            if rows.shape[2] > port.width
            else "Compute its features with --before"
        )
        raise EdgeGruError(
            f"The clips in {path} have {rows.shape[2]} channel(s), and the model takes {port.width} at each "
            f"step. {remedy}."
        )
    samples = Samples((rows,), clips.lengths if (clips.lengths < rows.shape[1]).any() else None)
    return _windowed(Inputs(samples, True, clips.rate, clips=clips.names), selection)


def _series(path: Path, kind: files.Kind, signature: Signature, selection: Selection) -> Inputs:
    """A file with a step on each row."""
    port, rate, columns, stacked = signature.inputs[0], None, None, 0
    if len(signature.inputs) > 1:
        raise EdgeGruError(f"The model has several inputs, and {path} holds one. Save x, x_1, ... as .npz.")
    if signature.vocab and files.is_prose(path):
        lines = files.read_text(path, limits.TABLE_BYTES).split("\n")
        while lines and not lines[-1].strip():
            lines.pop()
        return text_inputs(lines, signature, selection)
    values: NDArray[Any]
    takes_ids = bool(port.tokens) and port.width == 1
    if kind == "audio":
        values, rate = read_audio(path, signature.sample_rate)
        values = _chosen(values, selection)
        found = f"{values.shape[1]} channel(s)"
    else:
        width = 0 if takes_ids else port.width
        table = read_table(path, selection, width, signature.columns or (), takes_ids or not port.is_sequence)
        selection = replace(selection, row_order=None)
        values = table.values
        if port.is_sequence and not (table.is_one_series or port.tokens):
            stacked = stacked_steps(values)
        columns = table.names if are_names(table.names) and len(table.names) == port.width else None
        found = f"{len(table.names)} column(s) of numbers ({', '.join(table.names[:24])})"
    if takes_ids and values.shape[1] > 1:  # a sequence of ids on each row
        rows = values[..., None]
    elif values.shape[1] == port.width:
        rows = values[None] if port.is_sequence else values[:, None]
    else:
        remedy = "Choose them with --columns" if values.shape[1] > port.width else "Give a column for each"
        if (kind, values.shape[1], port.width) == ("text", 2, 1):
            remedy += ", or give --decimal , if it is one column with decimal commas"
        raise EdgeGruError(f"{path} has {found}, and the model takes {port.width} at each step. {remedy}.")
    samples = Samples((_typed("x", rows, port),))
    return _windowed(Inputs(samples, len(rows) > 1, rate, columns, stacked_steps=stacked), selection)


def _from_arrays(arrays: Arrays, names: list[str], signature: Signature, selection: Selection) -> Inputs:
    found: list[tuple[NDArray[Any], bool]] = []
    for name, port in zip(names, signature.inputs, strict=True):
        key = name if name in arrays else port.name
        if key not in arrays:
            raise EdgeGruError(
                f"The data has no `{name}`; it has: {', '.join(map(str, arrays)) or 'nothing'}. "
                f"Save the input {port.describe()} under that name, as in numpy.savez(file, {name}=...)."
            )
        array = arrays[key]
        if array.dtype.kind == "U" and array.ndim <= 1:
            return text_inputs(array.reshape(-1).tolist(), signature, selection)
        if not found:
            if selection.columns and port.features and port.axes[-1] == TIME:
                raise EdgeGruError(
                    f"The model takes {port.describe()}, so an array's columns are steps. Give an array of "
                    "that shape with its inputs alone, or a CSV file."
                )
            array = _chosen(array, selection)
        if array.ndim == 1 and port.is_sequence and port.width == 1 and port.features:
            array = port.from_rows(array[None, :, None], batched=False)  # a plain series
        found.append((_typed(key, port.to_rows(array), port), port.is_batched(array)))
    first, batched = found[0]
    port = signature.inputs[0]
    if any(len(rows) != len(first) for rows, _ in found):
        raise EdgeGruError("The inputs hold different numbers of sequences. Give as many of each.")
    if signature.check_shape and batched:
        signature.check_shape(port, port.shape(*first.shape[:2]))
    lengths = _lengths(arrays["lengths"], first, port) if "lengths" in arrays else None
    return _windowed(Inputs(Samples(tuple(rows for rows, _ in found), lengths), batched), selection)


def _chosen(array: NDArray[Any], selection: Selection) -> NDArray[Any]:
    return array[..., selection.places(array.shape[-1])] if selection.columns and array.ndim else array


def _windowed(inputs: Inputs, selection: Selection) -> Inputs:
    if selection.row_order == "reversed":
        raise EdgeGruError("--row-order turns round the rows of a CSV file, and this is none. Leave it out.")
    if selection.window is None:
        return inputs
    if inputs.samples.lengths is not None or len(inputs.samples.inputs) > 1:
        raise EdgeGruError("--window cuts one input whose sequences are equally long. Leave it out here.")
    return replace(inputs, samples=Samples((selection.windows(inputs.samples.inputs[0]),)), batched=True)


def _numeric(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biuf":
        raise EdgeGruError(f"`{name}` holds {array.dtype} values. Give real numbers.")
    if not array.size:
        raise EdgeGruError(f"`{name}` is empty. Give at least one step of one sequence.")
    return array


def _whole(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in "iu":
        return array
    if not (np.isfinite(array) & (array == np.round(array))).all():
        raise EdgeGruError(f"`{name}` holds fractions or NaN. Give whole numbers.")
    return array.astype(np.int64)


def _typed(name: str, rows: NDArray[Any], port: Port) -> NDArray[Any]:
    return _whole(name, _numeric(name, rows)) if port.tokens else as_samples(_numeric(name, rows), port)


def _lengths(given: NDArray[Any], rows: NDArray[Any], port: Port) -> NDArray[np.int64]:
    lengths = _whole("lengths", _numeric("lengths", given)).astype(np.int64).reshape(-1)
    _check_count("lengths", len(lengths), rows, port)
    if lengths.min() < 0 or lengths.max() > rows.shape[1]:
        raise EdgeGruError(
            f"`lengths` runs from {lengths.min()} to {lengths.max()}, and x has {rows.shape[1]} steps. "
            "Give each sequence's number of real steps."
        )
    return lengths


def _check_count(name: str, count: int, rows: NDArray[Any], port: Port) -> None:
    if count != len(rows):
        remedy = layout_hint(port) if count == rows.shape[1] else "Give one for each sequence."
        raise EdgeGruError(f"`{name}` has {count} entries, and x has {len(rows)} sequence(s). {remedy}")


def _labels(labels: NDArray[Any], inputs: Inputs, signature: Signature) -> NDArray[Any]:
    """Batch first, with class names as their numbers."""
    port, output, rows = signature.inputs[0], signature.outputs[0], inputs.samples.inputs[0]
    batch, steps = rows.shape[:2]
    if labels.dtype.kind == "U":
        numbers = {name: index for index, name in enumerate(signature.classes or ())}
        if unknown := set(labels.flat) - set(numbers):
            raise EdgeGruError(
                f"The label '{min(unknown)}' is not one of the model's class names. "
                "Export with --classes FILE, or give class numbers."
            )
        labels = np.vectorize(numbers.get, otypes=[np.int64])(labels)
    labels = np.atleast_1d(_numeric("labels", labels))
    with suppress(EdgeGruError):  # targets lie as the output does, be it channels first
        if output.sizes(labels.shape)[0] == batch:
            return output.to_rows(labels)[:, slice(None) if output.is_sequence else 0]
    if len(labels) == batch * steps and steps > 1:  # flattened for a loss function
        is_time_first = (output if output.is_sequence else port).is_time_first
        labels = labels.reshape(*((steps, batch) if is_time_first else (batch, steps)), *labels.shape[1:])
        return labels.swapaxes(0, 1) if is_time_first else labels
    if not inputs.batched and len(labels) != 1:
        return labels[None]
    may_swap = port.is_time_first or output.axes[0] != BATCH
    is_swapped = output.is_time_first and batch == steps if len(labels) == batch else may_swap
    if is_swapped and labels.shape[1:2] == (batch,):
        labels = labels.swapaxes(0, 1)
    _check_count("labels", len(labels), rows, port)
    return labels


def _check_values(samples: Samples, ports: Sequence[Port]) -> None:
    if samples.lengths is not None and not samples.lengths.any():
        raise EdgeGruError("Every sequence in the data has length 0. Give some real steps.")
    for start, part in samples.chunks((1 << 20) // samples.inputs[0][0].size):
        for index, (rows, port) in enumerate(zip(part.inputs, ports, strict=True)):
            low, high = (0, port.tokens - 1) if port.tokens else (-_LARGEST_FLOAT, _LARGEST_FLOAT)
            if low <= float(rows.min()) and float(rows.max()) <= high:
                continue
            valid = (rows >= np.float64(low)) & (rows <= np.float64(high)) & np.isfinite(rows)
            wrong = ~valid.all(-1)
            if part.lengths is not None and not index:
                wrong &= np.arange(rows.shape[1]) < part.lengths[:, None]
            if wrong.any():
                sequence, step = np.argwhere(wrong)[0]
                value = rows[sequence, step][~valid[sequence, step]][0]
                remedy = f"Ids run from 0 to {port.tokens - 1}" if port.tokens else "Give finite numbers"
                raise EdgeGruError(
                    f"`{numbered('x', index)}` holds {value} at step {step} of sequence {start + sequence}. "
                    f"{remedy}."
                )
