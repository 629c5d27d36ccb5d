"""What --optimize gains and costs on the public networks, or on those that are named.

    python bench/optimized.py FOLDER [NAME ...]

FOLDER holds the public `models/`. Each export sees the first half of a model's sample, and is judged on the
second. Speed-ups are over the default export, at batches of 1 and 32.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import get_args

import click

import edge_gru
from accuracy_cases import PUBLIC, Case, worst_snr
from edge_gru import formatting
from edge_gru_kernels.record import Optimize
from racing.clock import median_seconds

BACKENDS = [name for name in edge_gru.backends() if name != "scalar"]
ROUNDS = 9


def speedups(models: Mapping[str, edge_gru.Model], case: Case, backend: str, batch: int) -> dict[str, float]:
    x = case.x[:batch].copy()
    calls = {goal: partial(edge_gru.load(model.data, backend).run, x) for goal, model in models.items()}
    seconds = median_seconds(calls, ROUNDS)
    return {goal: seconds["accuracy"] / own for goal, own in seconds.items()}


def rows_for(name: str, case: Case) -> Iterator[list[str]]:
    seen, unseen = case.halves()
    models = {goal: seen.export(True, goal) for goal in get_args(Optimize)}
    gains = [[speedups(models, unseen, backend, batch) for batch in (1, 32)] for backend in BACKENDS]
    for goal, model in models.items():
        target = edge_gru.memory(model, target="cortex-m4").target
        yield [
            name,
            goal,
            f"{model.file_size / model.record['fp32_bytes']:.1%}",
            f"{worst_snr(unseen.run_torch(), unseen.run_int8(model)):.1f}",
            f"{target.instructions:,}" if target and target.instructions else "",
            *(", ".join(f"{gain[goal]:.2f}x" for gain in pair) for pair in gains),
        ]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(PUBLIC)))
def main(folder: Path, names: tuple[str, ...]) -> None:
    rows = [row for name in names or PUBLIC for row in rows_for(name, PUBLIC[name](folder / "models"))]
    heading = ["Network", "Goal", "Of FP32", "SNR, dB", "Cortex-M4 instructions", *BACKENDS]
    click.echo(formatting.table([heading, *rows], left=2))


if __name__ == "__main__":
    main()
