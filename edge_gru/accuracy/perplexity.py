"""How well a model that predicts its own tokens predicts a text, where there is no FP32 to compare with."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edge_gru.accuracy.baseline import CHUNK_VALUES
from edge_gru.api.models import ModelLike, as_model, real_output_steps
from edge_gru.api.running import run_samples
from edge_gru.data.next_tokens import is_own_text, next_token_samples
from edge_gru.data.selection import Selection, SelectionKeywords
from edge_gru.paths import PathLike
from edge_gru_export.measure import metrics
from edge_gru_export.progress import Progress, no_progress
from edge_gru_kernels.errors import EdgeGruError

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Perplexity:
    perplexity: float
    accuracy: float  # the share of tokens that were the likeliest
    tokens: int  # that were predicted


def perplexity(
    model: ModelLike,
    text: PathLike,
    *,
    threads: int = 1,
    progress: Progress = no_progress,
    **selection: Unpack[SelectionKeywords],
) -> Perplexity:
    """The INT8 model's own, on a text file. `check` with a reference gives FP32's beside it."""
    loaded, chosen = as_model(model), Selection(**selection)
    if not is_own_text(loaded, text, chosen):
        raise EdgeGruError(
            "Perplexity needs a text file, and a model that predicts its own tokens without looking ahead "
            "and has a --vocab. If it answers once a sequence, give --window too."
        )
    samples, port = next_token_samples(loaded, Path(text), chosen), loaded.outputs[0]
    surprise, right, count, task = 0.0, 0.0, 0, None
    for start, part in samples.chunks(CHUNK_VALUES // (samples.inputs[0].shape[1] * port.width)):
        progress("Running", start, len(samples))
        scores = run_samples(loaded, part, threads, lambda _: None)[0]
        real = real_output_steps(loaded, 0, scores, part)
        task = task or metrics.Task("classes", metrics.output_form(scores[real]), port.is_sequence)
        assert part.labels is not None
        terms, counted = task.terms("perplexity", scores, part.labels, real)
        surprise, count = surprise + terms.sum(), count + int(counted.sum())
        right += task.terms("accuracy", scores, part.labels, real)[0].sum()
    progress("Running", 1, 1)
    return Perplexity(float(metrics.from_mean("perplexity", surprise / count)), float(right / count), count)
