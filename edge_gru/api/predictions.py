"""A model's results for a data file, as arrays, CSV or audio."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from edge_gru.api.models import SCALED_PROBABILITIES, real_output_steps, stated_form
from edge_gru.api.running import run_samples
from edge_gru.data.samples import Inputs, numbered
from edge_gru.extras import export_extra
from edge_gru_export.measure import metrics
from edge_gru_export.progress import Progress
from edge_gru_export.sample_form import MOST_GAIN
from edge_gru_kernels.decimal_text import csv_lines
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.files import open_atomically
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import Port

Ranking = list[tuple[str, float]]  # names with their probabilities, likeliest first

_TEXT_VALUES = 1 << 16  # formatted at a time


@dataclass(frozen=True)
class Output:
    port: Port
    rows: NDArray[np.float32]
    inputs: Inputs
    real_steps: NDArray[np.bool_]
    form: metrics.Form | None  # of the first output, where the model shows it

    @property
    def array(self) -> NDArray[np.float32]:
        return self.port.from_rows(self.rows, self.inputs.batched)

    def predictions(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32]]]:
        """Blocks of places and their values: each real step, or else each sequence, be it empty or not."""
        places = np.argwhere(self.real_steps | (not self.port.is_sequence))
        for block in _blocks(places, self.port.width):
            yield block[:, : 1 + self.port.is_sequence], self.rows[block[:, 0], block[:, 1]]

    @property
    def place_names(self) -> list[str]:
        return ["sequence", "step"][: 1 + self.port.is_sequence]


def predict(model: Model, inputs: Inputs, threads: int, progress: Progress) -> list[Output]:
    samples = inputs.samples
    results = run_samples(model, samples, threads, lambda done: progress("Running", done, len(samples)))
    return [
        Output(
            model.outputs[at], rows, inputs, real_output_steps(model, at, rows, samples), stated_form(model)
        )
        for at, rows in enumerate(results)
    ]


def rankings(output: Output, names: Sequence[str], top: int) -> Iterator[tuple[list[int], Ranking]]:
    """Each prediction's place, and its `top` names, of which an empty sequence has none."""
    for block in _likeliest(output, top):
        for place, is_empty, best, shares in zip(*(part.tolist() for part in block), strict=True):
            ranking = [(names[index], share) for index, share in zip(best, shares, strict=True)]
            yield place, [] if is_empty else ranking


def _likeliest(output: Output, top: int) -> Iterator[tuple[NDArray[Any], ...]]:
    """Blocks of places, whether each is empty, its `top` classes and their probabilities.

    A single output is the second class's share.
    """
    blocks = _blocks(output.rows[output.real_steps], output.port.width)
    forms = {metrics.output_form(values, output.form) for values in blocks}
    form: metrics.Form = "logits" if "logits" in forms else "probabilities"
    if (output.form, form) == ("probabilities", "logits"):
        raise EdgeGruError(
            f"{SCALED_PROBABILITIES} Give --raw, or export without what scales, sums or logs them."
        )
    for places, values in output.predictions():
        scores = metrics.two_classes(values, form)[:, 0] if values.shape[1] == 1 else values
        probabilities = np.exp(metrics.log_probabilities(scores, form)) if form == "logits" else scores
        order = scores.argmax(1)[:, None] if top == 1 else np.argsort(-scores, axis=1, kind="stable")[:, :top]
        is_empty = ~output.real_steps[places[:, 0], 0] & (not output.port.is_sequence)
        yield places, is_empty, order, np.take_along_axis(probabilities, order, 1)


def plain_csv(output: Output) -> Iterator[str]:
    """Numbers alone: a line for each step of each sequence, padding included."""
    for block in _blocks(output.rows.reshape(-1, output.port.width), output.port.width):
        yield csv_lines(block)


def indexed_csv(output: Output) -> Iterator[str]:
    """A header, and each line's sequence and step. Padding is left out."""
    columns = [f"{output.port.name}_{index}" for index in range(output.port.width)]
    yield ",".join(output.place_names + [_text_cell(name) for name in columns]) + "\n"
    for places, values in output.predictions():
        yield csv_lines(np.column_stack([places, values]))


def named_csv(output: Output, names: Sequence[str], top: int) -> Iterator[str]:
    top = min(top, len(names))
    columns = [numbered(word, rank) for rank in range(top) for word in ("class", "probability")]
    clips = [_text_cell(name) for name in output.inputs.clips or ()]
    yield ",".join(["file"] * bool(clips) + output.place_names + columns) + "\n"
    files, classes = np.array(clips, object), np.array([_text_cell(name) for name in names], object)
    start = ",".join(["%s"] * (bool(clips) + len(output.place_names)))
    # One format for a block is several times faster than one for each line. "%.0s" leaves a cell empty.
    lines = np.array([start + pair * top + "\n" for pair in (",%s,%.6g", ",%.0s,%.0s")], object)
    for places, is_empty, order, shares in _likeliest(output, top):
        ranks = np.stack([classes[order], shares], -1).reshape(len(places), -1)
        cells = np.hstack([*([files[places[:, :1]]] if clips else []), places, ranks])
        yield "".join(lines[is_empty.astype(int)]) % tuple(cells.ravel().tolist())


def output_paths(path: Path, count: int) -> list[Path]:
    """out.npy, out_1.npy and so on. An .npz file holds every output."""
    kind = path.suffix.lower()
    if kind not in (".npy", ".npz", ".csv", ".wav"):
        raise EdgeGruError(f"The name {path} does not say what to write. End it in .npy, .npz, .csv or .wav.")
    return [path.with_stem(numbered(path.stem, index)) for index in range(1 if kind == ".npz" else count)]


def save(path: Path, outputs: Sequence[Output], tables: Sequence[Iterator[str]]) -> None:
    """`tables` are the outputs as CSV, which is made only if it is needed."""
    kind = path.suffix.lower()
    with ExitStack() as drafts:  # no file is replaced until all are written
        for target, output, table in zip(output_paths(path, len(outputs)), outputs, tables, strict=False):
            file = drafts.enter_context(open_atomically(target))
            if kind == ".npz":
                arrays: dict[str, Any] = {numbered("y", at): each.array for at, each in enumerate(outputs)}
                np.savez(file, **arrays)
            elif kind == ".npy":
                np.save(file, output.array)
            elif kind == ".wav":
                _write_audio(file, output)
            else:
                file.writelines(text.encode() for text in table)
            file.flush()


def _write_audio(file: BinaryIO, output: Output) -> None:
    rate = output.inputs.sample_rate
    is_sound = output.rows.shape[1] == output.inputs.samples.inputs[0].shape[1] and not output.inputs.batched
    if rate is None or not is_sound:
        raise EdgeGruError(
            "A .wav output needs audio from one file as input, without --window, and every output at each "
            "sample. Save as .npy."
        )
    if (peak := abs(output.rows).max()) > MOST_GAIN * max(abs(output.inputs.samples.inputs[0]).max(), 1):
        raise EdgeGruError(
            f"The output reaches {peak:.0f}, and a .wav file plays from -1 to 1. Save as .npy, or export "
            "with divide(32768) last in --after if these are 16-bit samples."
        )
    with export_extra("Writing audio"):
        import soundfile
    sound = io.BytesIO()  # libsndfile would swallow the error of a full disk
    soundfile.write(sound, output.rows[0], rate, format="WAV", subtype="FLOAT")
    file.write(sound.getbuffer())


def _blocks(rows: NDArray[Any], width: int) -> Iterator[NDArray[Any]]:
    size = max(_TEXT_VALUES // width, 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _text_cell(name: str) -> str:
    """Quoted as CSV needs. An apostrophe stops a spreadsheet from taking the name for a formula."""
    is_formula = re.match(r"\s*[=+@-].|[\t\r]", name, re.DOTALL) and not re.fullmatch(r"[-+][0-9.]+", name)
    text = io.StringIO()
    csv.writer(text).writerow([f"'{name}" if is_formula else name])
    return text.getvalue().removesuffix("\r\n")
