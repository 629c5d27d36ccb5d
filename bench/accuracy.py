"""Prints edge-gru's accuracy beside two common INT8 recipes, as Markdown.

    python bench/accuracy.py [FOLDER]

FOLDER, by default $EDGE_GRU_SHARED, holds the public `models/`. Without one, only the awkward networks run.
Each export sees the first half of a model's sample, or nothing; every figure is from the second half.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

import public_models
from accuracy_cases import PUBLIC, Case, gtcrn_cases, worst_snr
from accuracy_peers import per_row_dynamic, pytorch_dynamic
from awkward_networks import AWKWARD
from edge_gru_export.measure.metrics import identify_task, top1_agreement

_HEADINGS = (
    "Model|With data|No data|`quantize_dynamic`|Per-row dynamic|Error ratio|Top-1|Metric, FP32 → INT8|Size"
)


class Result(NamedTuple):
    """SNRs in dB, then facts about the export with data."""

    with_data: float
    without_data: float
    pytorch: float
    per_row: float
    top1: str = ""
    metric: str = ""
    size: str = ""

    @property
    def error_ratio(self) -> float:
        """Our RMS error with data, over the better peer's."""
        return float(10 ** ((max(self.pytorch, self.per_row) - self.with_data) / 20))


def measure(case: Case) -> Result:
    seen, unseen = case.halves()
    expected = unseen.run_torch()
    model = seen.export(with_data=True)
    outputs = unseen.run_int8(model)
    return Result(
        worst_snr(expected, outputs),
        worst_snr(expected, unseen.run_int8(seen.export(with_data=False))),
        worst_snr(expected, unseen.run_torch(pytorch_dynamic(case.module))),
        worst_snr(expected, unseen.run_torch(per_row_dynamic(case.module))),
        f"{top1_agreement(expected[0], outputs[0]):.1%}" if case.classifies else "",
        ""
        if unseen.labels is None
        else "{} {:.4g} → {:.4g}".format(*task_scores(expected[0], outputs[0], unseen.labels)),
        f"{len(model.data) / model.record['fp32_bytes']:.0%}",
    )


def task_scores(
    expected: NDArray[Any], outputs: NDArray[Any], labels: NDArray[Any]
) -> tuple[str, float, float]:
    """The usual metric's name, and its value in FP32 and in INT8."""
    before, after = (rows.reshape(len(rows), -1, rows.shape[-1]) for rows in (expected, outputs))
    task = identify_task(before, labels)
    metric = task.metrics[0]
    return metric, task.score(metric, before, labels), task.score(metric, after, labels)


def whole_word_accuracy(models: Path) -> tuple[float, float, float]:
    """Of g2p_en in FP32 and in INT8, and the share of words that the two spell alike.

    The INT8 decoder is started by the INT8 encoder and fed its own choices.
    """
    seen, unseen = PUBLIC["g2p_en encoder"](models).halves()
    encoder, decoder = seen.export(True), PUBLIC["g2p_en decoder"](models).halves()[0].export(True)
    start = encoder.run(unseen.x, lengths=unseen.lengths)
    spelled = public_models.spell_out(
        lambda ids, state: decoder.run(ids, state=state, return_state=True), start
    )
    with np.load(models / "g2p_en" / "sample.npz") as sample:
        labels, in_fp32 = sample["labels"][len(seen.x) :], sample["pred_fp32"][len(seen.x) :]
    pairs = (in_fp32, labels), (spelled, labels), (spelled, in_fp32)
    before, after, alike = (float((left == right).all(1).mean()) for left, right in pairs)
    return before, after, alike


def _public_results(models: Path) -> Iterator[tuple[str, Result]]:
    yield from ((name, measure(build(models))) for name, build in PUBLIC.items())
    each = [measure(case) for case in gtcrn_cases(models).values()]
    with_data, without_data, pytorch, per_row = np.min([result[:4] for result in each], axis=0)
    yield f"gtcrn, worst of {len(each)} GRUs", Result(with_data, without_data, pytorch, per_row)


def _print_table(results: Iterable[tuple[str, Result]]) -> None:
    def row(*cells: str) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    row(*_HEADINGS.split("|"))
    row("---", *["--:"] * _HEADINGS.count("|"))
    figures = []
    for name, result in results:
        figures.append((*result[:4], result.error_ratio))
        row(name, *(f"{snr:.1f}" for snr in result[:4]), f"{result.error_ratio:.2f}", *result[4:])
    *snrs, ratio = map(statistics.median, zip(*figures, strict=True))
    row("**Median**", *(f"{snr:.1f}" for snr in snrs), f"{ratio:.2f}", "", "", "")
    print()


@click.command(help=__doc__)
@click.argument(
    "folder", envvar="EDGE_GRU_SHARED", required=False, type=click.Path(exists=True, path_type=Path)
)
def main(folder: Path | None) -> None:
    if folder:
        _print_table(_public_results(folder / "models"))
        before, after, alike = whole_word_accuracy(folder / "models")
        print(f"g2p_en whole-word accuracy: {before:.3f} → {after:.3f}, with {alike:.1%} of words alike\n")
    _print_table((name, measure(build())) for name, build in AWKWARD.items())


if __name__ == "__main__":
    main()
