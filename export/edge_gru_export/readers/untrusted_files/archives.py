"""Zip archives from strangers, which may claim or unpack to any size."""

import zipfile
from pathlib import Path

from edge_gru_export import limits
from edge_gru_export.readers.untrusted_files.damage import damaged
from edge_gru_kernels.errors import EdgeGruError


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
    # torch.save can be told to leave every checksum zero. zipfile checks only an entry that has one.
    if not any(entry.CRC for entry in archive.infolist()):
        for entry in archive.infolist():
            del entry.CRC
    return archive


def read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpacks no more than the entry claims to hold, which `ZipFile.read` does not promise."""
    with archive.open(name) as entry:
        return entry.read(archive.getinfo(name).file_size)


def _check_entries(path: Path, entries: list[zipfile.ZipInfo]) -> None:
    remedy = "If you trust it, save the weights alone, without compression."
    limits.check_limit(path, len(entries), limits.MAX_ARCHIVE_ENTRIES, "entries", remedy)
    allowed = min(
        limits.MAX_UNPACKED_BYTES,
        max(limits.SMALL_ARCHIVE_BYTES, limits.MAX_UNPACK_RATIO * path.stat().st_size),
    )
    limits.check_limit(
        path, sum(entry.file_size for entry in entries), allowed, "bytes once unpacked", remedy
    )
    # zipfile bounds the output of these two methods only.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise EdgeGruError(f"{path} is compressed in a way that no training framework uses. {remedy}")
