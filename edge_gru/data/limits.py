"""The largest data files that are read. A .npy file is memory-mapped, and has no limit."""

from __future__ import annotations

from pathlib import Path

from edge_gru_kernels.errors import EdgeGruError

ARRAY_BYTES = 2 << 30  # of a .npz or audio file, unpacked
TABLE_BYTES = 512 << 20  # of a CSV or text file
FOLDER_FILES = 200_000  # in a folder of audio, whose clips together are held to ARRAY_BYTES
NAMES_BYTES = 64 << 20  # of a --normalize, --vocab or --classes file


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise EdgeGruError(
            f"{path} holds {size >> 20:,} MiB, and the limit for such a file is {limit >> 20:,} MiB. "
            "Use a part of it, or save inputs as .npy, which has no limit."
        )
