"""Measures edge-gru's speed on one core. It needs the `bench` extra and a C compiler.

python bench/speed.py race --chart race.svg --json race.json
python bench/speed.py race --random 10 --seed 1
python bench/speed.py race 57x128x1:step 20x50x2:batch7 8x32x1:ragged32
python bench/speed.py models --only "example|layer"
python bench/speed.py speech --only "gtcrn|LSTM"
python bench/speed.py interfaces
"""

from __future__ import annotations

import os

# The libraries read these as they are imported.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"
)

import json
import re
import statistics
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import click

from edge_gru_kernels.files import write_atomically
from edge_gru_kernels.record import Optimize
from racing import cells as cell_sets
from racing.cache import Cache
from racing.cells import Cell
from racing.interfaces import MEASUREMENTS
from racing.machine import Machine, measure_machine
from racing.networks import networks
from racing.peers import ENTRANTS, OURS
from racing.race import UnfairRaceError, race
from racing.speech import time_cells, time_denoiser, time_speech
from racing.whole_models import time_model
from speech_networks import read_audio, speech_networks

_FROM_PCM = "gtcrn, PCM to PCM"
_PATH = click.Path(path_type=Path)


def _common_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option(
            "--only", type=re.compile, default="", metavar="REGEX", help="Keep the names that match."
        ),
        click.option("--rounds", type=click.IntRange(1), default=15, help="Samples behind each median."),
        click.option("--json", "output", type=_PATH, help="Write all the figures to this file."),
        click.option(
            "--cache",
            "folder",
            type=_PATH,
            default=Path.home() / ".cache/edge-gru-bench",
            help="Keep built models here.",
        ),
        click.option("--reuse", is_flag=True, help="Take edge-gru's exports from the cache too."),
    )
    for option in reversed(options):
        command = option(command)
    return command


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        warnings.simplefilter("ignore")  # PyTorch's, about its exporter and its quantizer
        try:
            return super().invoke(context)
        except UnfairRaceError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"show_default": True})
def main() -> None:
    """Measures edge-gru's speed."""


@main.command("race")
@click.argument("cells", nargs=-1, type=Cell.parse)
@click.option("--odd", is_flag=True, help="Odd sizes, odd batches and ragged lengths.")
@click.option("--random", "count", default=0, help="This many shapes and batch sizes, drawn from the seed.")
@click.option("--seed", default=0)
@click.option("--peers", type=re.compile, default="", metavar="REGEX", help="Keep the peers that match.")
@click.option("--optimize", type=click.Choice(get_args(Optimize)), default="accuracy", help="The export's.")
@click.option("--chart", type=_PATH, help="Draw the results into this SVG file.")
@_common_options
def race_command(
    cells: Sequence[Cell],
    odd: bool,
    count: int,
    seed: int,
    peers: re.Pattern[str],
    optimize: Optimize,
    chart: Path | None,
    only: re.Pattern[str],
    rounds: int,
    output: Path | None,
    folder: Path,
    reuse: bool,
) -> None:
    """Bare GRUs, against the fastest accurate peer.

    A cell is INPUTSxHIDDENxLAYERS:MODE. MODE is step for a step at a call, batchN for 100 steps of N
    sequences, or raggedN for N sequences of 1 to 100 steps. Times are per step and sequence.
    """
    offered = [
        *cells,
        *(cell_sets.odd() if odd else []),
        *cell_sets.drawn(count, seed),
    ] or cell_sets.standard()
    chosen = _matching(only, [str(cell) for cell in offered])
    rivals = _matching(peers, [name for name in ENTRANTS if name != OURS])
    machine, cache, results = _begin(), Cache(folder, reuse, optimize), []
    click.echo(f"{'cell':22}{'edge-gru µs':>12}{'peer µs':>10}{'lead':>8}{'of ceiling':>12}  fastest peer")
    for name in chosen:
        results.append(found := race(Cell.parse(name), rivals, cache, rounds, machine.ceiling))
        click.echo(
            f"{name:22}{found.ours_us:12.3f}{found.best_peer_us:10.3f}{found.lead:7.2f}x"
            f"{found.ceiling_share:12.0%}  {found.best_peer}"
        )
    _save(output, machine, lead=_summary([found.lead for found in results]), cells=list(map(asdict, results)))
    if chart:
        from racing.chart import draw

        draw(results, chart)


@main.command("models")
@click.option(
    "--shared", type=_PATH, envvar="EDGE_GRU_SHARED", help="The folder that holds the public models/."
)
@_common_options
def models_command(
    shared: Path | None, only: re.Pattern[str], rounds: int, output: Path | None, folder: Path, reuse: bool
) -> None:
    """Whole networks on one sequence, beside ONNX Runtime FP32."""
    loaders = dict(networks(shared))
    chosen = _matching(only, list(loaders))
    machine, cache, results = _begin(), Cache(folder, reuse), []
    click.echo(f"{'network':46}{'steps':>6}{'edge-gru µs':>13}{'ORT FP32 µs':>13}{'lead':>8}{'error':>8}")
    for name in chosen:
        results.append(found := time_model(name, loaders[name](), cache, rounds))
        click.echo(
            f"{name + ', streamed' * found.streamed:46}{found.steps:6}{found.ours_us:13.1f}"
            f"{found.onnx_runtime_us:13.1f}{found.lead:7.2f}x{found.error:8.2%}"
        )
    _save(
        output, machine, lead=_summary([found.lead for found in results]), models=list(map(asdict, results))
    )


@main.command("speech")
@click.option(
    "--shared", type=_PATH, envvar="EDGE_GRU_SHARED", required=True, help="The folder that holds speech/."
)
@_common_options
def speech_command(
    shared: Path, only: re.Pattern[str], rounds: int, output: Path | None, folder: Path, reuse: bool
) -> None:
    """Speech networks, a frame at a call, beside ONNX Runtime. Then an LSTM beside a GRU."""
    files = {
        name: net for name, net in speech_networks(shared / "speech").items() if isinstance(net.source, Path)
    }
    files[_FROM_PCM] = files["gtcrn"]
    sizes = {f"LSTM {hidden}": hidden for hidden in (32, 128, 256)}
    chosen, audio = _matching(only, [*files, *sizes]), read_audio(shared / "speech/audio/noisy.wav")
    machine, cache, results, cells = _begin(), Cache(folder, reuse), [], {}
    click.echo(f"{'network':26}{'edge-gru µs':>13}{'peer µs':>10}{'lead':>8}{'error':>8}  peer")
    for name in filter(files.__contains__, chosen):
        timer = time_denoiser if name == _FROM_PCM else time_speech
        results.append(found := timer(name, files[name], audio, cache, rounds))
        click.echo(
            f"{name:26}{found.ours_us:13.1f}{found.peer_us:10.1f}{found.lead:7.2f}x{found.error:8.2%}"
            f"  ONNX Runtime {found.peer}"
        )
    lead = _summary([found.lead for found in results]) if results else None
    for name in filter(sizes.__contains__, chosen):
        cells[name] = times = time_cells(sizes[name], cache, rounds)
        click.echo(
            f"{name:26}{times['LSTM']:13.2f}  {times['LSTM'] / times['GRU']:.2f} times a GRU of that size"
        )
    _save(output, machine, lead=lead, networks=list(map(asdict, results)), cells=cells)


@main.command("interfaces")
@_common_options
def interfaces_command(
    only: re.Pattern[str], rounds: int, output: Path | None, folder: Path, reuse: bool
) -> None:
    """The cost of step, feed, threads, start-up, size and long sequences."""
    chosen = _matching(only, list(MEASUREMENTS))
    machine, cache, figures = _begin(), Cache(folder, reuse), {}
    for name in chosen:
        for label, value in MEASUREMENTS[name](cache, rounds).items():
            figures[label] = value
            click.echo(f"{label:56}{value:10.2f}")
    _save(output, machine, figures=figures)


def _matching(pattern: re.Pattern[str], names: list[str]) -> list[str]:
    if chosen := list(filter(pattern.search, names)):
        return chosen
    raise click.UsageError(f"'{pattern.pattern}' matches none of: {', '.join(names)}.")


def _begin() -> Machine:
    click.echo(machine := measure_machine())
    return machine


def _summary(leads: Sequence[float]) -> dict[str, float]:
    mean, worst = statistics.geometric_mean(leads), min(leads)
    click.echo(f"Lead: geometric mean {mean:.2f}x, worst {worst:.2f}x")
    return {"geometric_mean": mean, "worst": worst}


def _save(output: Path | None, machine: Machine, **figures: object) -> None:
    if output:
        write_atomically(output, json.dumps({"machine": asdict(machine), **figures}, indent=1).encode())


if __name__ == "__main__":
    main()
