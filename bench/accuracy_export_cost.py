"""Prints the time and peak memory of `edge-gru export`, start-up included, as Markdown.

    python bench/accuracy_export_cost.py [--only REGEX]

The models have random weights, which meet the usual floor at once; a higher one makes the ladder climb.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

_STEPS = 100
_BYTES_IN_MAXRSS = 1 if sys.platform == "darwin" else 1024
# In a process of its own, since a child's peak memory counts from its parent's.
_SAVE = (
    "import sys, torch; torch.manual_seed(0); torch.save(torch.nn.GRU({}, {}, 2).state_dict(), sys.argv[1])"
)


class Job(NamedTuple):
    inputs: int
    hidden: int
    sequences: int
    min_snr: int = 40


JOBS = {
    "1M weights, no data": Job(64, 324, 0),
    "1M weights, no data, floor of 60 dB": Job(64, 324, 0, 60),
    "1M weights, 100,000 steps": Job(64, 324, 1000),
    "1M weights, 1,000,000 steps": Job(64, 324, 10_000),
    "1M weights, 100,000 steps, floor of 60 dB": Job(64, 324, 1000, 60),
    "10M weights, no data": Job(180, 1024, 0),
    "10M weights, 100,000 steps": Job(180, 1024, 1000),
}


def measure(job: Job, folder: Path) -> tuple[float, int]:
    """Seconds and bytes."""
    source, data = folder / f"{job.inputs}x{job.hidden}.pth", folder / "data.npy"
    if not source.exists():
        subprocess.run([sys.executable, "-c", _SAVE.format(job.inputs, job.hidden), source], check=True)
    command = [sys.executable, "-m", "edge_gru", "export", str(source), "-o", str(folder / "model.egru")]
    command += ["--layout", "batch-first", "--min-snr", str(job.min_snr)]
    if job.sequences:
        np.save(
            data, np.random.default_rng(0).standard_normal((job.sequences, _STEPS, job.inputs), np.float32)
        )
        command += ["--data", str(data)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException("The export failed.")
    return time.perf_counter() - start, usage.ru_maxrss * _BYTES_IN_MAXRSS


@click.command(help=__doc__)
@click.option("--only", default="", help="Run the rows whose names match this regular expression.")
def main(only: str) -> None:
    print("| Export | Time, s | Peak memory, MiB |\n| --- | --: | --: |")
    with tempfile.TemporaryDirectory() as folder:
        for name, job in JOBS.items():
            if re.search(only, name):
                seconds, peak = measure(job, Path(folder))
                print(f"| {name} | {seconds:.1f} | {peak >> 20} |", flush=True)


if __name__ == "__main__":
    main()
