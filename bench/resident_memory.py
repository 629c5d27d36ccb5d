"""The memory that a loaded model really takes, beside what `edge-gru memory` reports. Linux only.

python bench/resident_memory.py model.egru [more.egru ...]
"""

from __future__ import annotations

import multiprocessing
import re
from pathlib import Path

import click

import edge_gru
from edge_gru import formatting
from edge_gru_kernels.model import backends

COPIES = 32  # so that what the allocator holds in reserve is shared among many


def resident_bytes() -> int:
    return 1024 * int(re.findall(r"Anonymous: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[0])


def measure(path: Path, backend: str) -> list[str]:
    first = edge_gru.load(path, backend)  # which also brings in the code
    before = resident_bytes()
    models = [edge_gru.load(path, backend) for _ in range(COPIES)]
    resident = (resident_bytes() - before) // len(models)
    need, fp32 = first.memory(), first.record["fp32_bytes"]
    sizes = first.file_size, need.weights + need.packed, resident
    return [path.stem, backend, *(f"{size:,} ({size / fp32:.1%})" for size in sizes)]


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(paths: tuple[Path, ...]) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        rows = fresh_processes.starmap(measure, [(path, name) for path in paths for name in backends()], 1)
    click.echo("Bytes for one model, and as a share of FP32's weights")
    click.echo(formatting.table([["Model", "Backend", "File", "Reported", "Resident"], *rows]))


if __name__ == "__main__":
    main()
