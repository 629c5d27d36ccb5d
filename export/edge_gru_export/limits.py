"""How large a source may be. Each limit is far above real use, and is checked before the work is done."""

from __future__ import annotations

import zipfile
from pathlib import Path

from edge_gru_kernels.errors import EdgeGruError

MAX_FILE_BYTES = 2**31
MAX_UNPACKED_BYTES = 2**31
MAX_UNPACK_RATIO = 100  # trained weights hardly compress at all
SMALL_ARCHIVE_BYTES = 2**25  # an archive that unpacks to less may have any ratio
MAX_ARCHIVE_ENTRIES = 100_000
MAX_PICKLE_STEPS = 5_000_000
MAX_CHECKPOINT_PARTS = 1_000_000  # tensors and modules anywhere in it, extras included
MAX_WEIGHTS = 2**27
MAX_TENSORS = 20_000
MAX_LAYERS = 1_000
MAX_NODES = 100_000
MAX_WIDTH = 2**20
MAX_COLUMNS = 2**16

_SMALLER_MODEL = "Export a smaller model, or one recurrent layer with --only."


def check_limit(owner: object, count: int, limit: int, things: str, remedy: str = _SMALLER_MODEL) -> None:
    """Refuses with "OWNER has COUNT THINGS, and the limit is LIMIT. REMEDY"."""
    if count > limit:
        raise EdgeGruError(f"{owner} has {count:,} {things}, and the limit is {limit:,}. {remedy}")


def check_file_size(path: Path) -> None:
    check_limit(path, path.stat().st_size, MAX_FILE_BYTES, "bytes", "Save the model's weights alone.")


def check_weights(owner: object, count: int) -> None:
    """Call this with the sizes that tensors claim, before any is read."""
    check_limit(owner, count, MAX_WEIGHTS, "weights")


def open_archive(path: Path) -> zipfile.ZipFile:
    """Opens a zip archive once its claimed sizes are known to be safe. Read it with `read_entry`."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise damaged(path, "its zip directory cannot be read") from error
    try:
        _check_entries(path, archive.infolist())
    except EdgeGruError:
        archive.close()
        raise
    return archive


def read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpacks no more than the entry claims to hold, which `ZipFile.read` does not promise."""
    with archive.open(name) as entry:
        return entry.read(archive.getinfo(name).file_size)


def damaged(path: Path, detail: object) -> EdgeGruError:
    return EdgeGruError(f"{path} is truncated or damaged ({detail}). Copy or save it again.")


def _check_entries(path: Path, entries: list[zipfile.ZipInfo]) -> None:
    remedy = "If you trust it, save the weights alone, without compression."
    check_limit(path, len(entries), MAX_ARCHIVE_ENTRIES, "entries", remedy)
    allowed = min(MAX_UNPACKED_BYTES, max(SMALL_ARCHIVE_BYTES, MAX_UNPACK_RATIO * path.stat().st_size))
    check_limit(path, sum(entry.file_size for entry in entries), allowed, "bytes once unpacked", remedy)
    # zipfile bounds the output of these two methods only.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise EdgeGruError(f"{path} is compressed in a way that no training framework uses. {remedy}")
