"""Reads sound files whole, or refuses them."""

from __future__ import annotations

import io
import shlex
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_gru.data import limits
from edge_gru.extras import export_extra
from edge_gru.paths import reading
from edge_gru_kernels.errors import EdgeGruError


class OtherRate(EdgeGruError):
    def __init__(self, message: str, rate: int) -> None:
        super().__init__(message)
        self.rate = rate


class _Chunks(NamedTuple):
    """How a container lists its parts."""

    first: int
    header: struct.Struct  # a name and a size
    alignment: int = 2
    counts_header: bool = False


_CONTAINERS = {
    b"RIFF": _Chunks(12, struct.Struct("<4sI")),
    b"RF64": _Chunks(12, struct.Struct("<4sI")),
    b"RIFX": _Chunks(12, struct.Struct(">4sI")),
    b"FORM": _Chunks(12, struct.Struct(">4sI")),
    b"riff": _Chunks(40, struct.Struct("<4s12xQ"), 8, counts_header=True),  # Wave64
}
# A recorder that cannot go back to its header leaves 0 there, or about 2 or 4 GiB. SoX's is the least.
_OPEN_ENDED = 0x7F000000
_UNKNOWN_FRAMES = 2**63 - 1
_MOST_CHUNKS = 10_000
_RF64_SIZE = slice(28, 36)
_OGG_HEADER = 27  # its last byte counts the segment sizes that follow


def read_audio(path: Path, required_rate: int | None) -> tuple[NDArray[np.float32], int]:
    """(frames, channels) between -1 and 1, and the sample rate."""
    with export_extra("Reading audio"):
        import soundfile

    class Forwards(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """Or soundfile seeks after each read, which fails in a FLAC file of no stated length."""
            return False

    with reading(path):
        limits.check_size(path, path.stat().st_size, limits.ARRAY_BYTES)
        content = _whole(path.read_bytes(), path)
    try:
        with Forwards(io.BytesIO(content)) as sound:
            if required_rate not in (None, sound.samplerate):
                raise _other_rate(path, sound.samplerate, required_rate)
            stated = 0 if sound.frames == _UNKNOWN_FRAMES else sound.frames
            count = stated or limits.ARRAY_BYTES // (4 * sound.channels) + 1  # pages not filled cost nothing
            limits.check_size(path, 4 * stated * sound.channels, limits.ARRAY_BYTES)
            values = sound.read(count, dtype="float32", always_2d=True)
            limits.check_size(path, values.nbytes, limits.ARRAY_BYTES)
            if len(values) < stated:
                raise _cut_short(path)
            return values, sound.samplerate
    except soundfile.LibsndfileError as error:
        raise EdgeGruError(
            f"Cannot read {path} as audio ({error.error_string.rstrip('.')}). "
            "If it is cut short, copy it again; if not, save it as a WAV file."
        ) from error


def _whole(content: bytes, path: Path) -> bytes:
    """libsndfile takes a cut file for a shorter sound, and a size left at 0 for no sound."""
    if content.startswith(b"OggS") and _ends_inside_a_page(content):
        raise _cut_short(path)
    if not (chunks := _CONTAINERS.get(content[:4])):
        return content
    header, start = chunks.header, chunks.first
    for _ in range(_MOST_CHUNKS):
        if start + header.size > len(content):
            break
        name, size = header.unpack_from(content, start)
        size -= header.size * chunks.counts_header
        end = start + header.size
        if name not in (b"data", b"SSND"):
            start = end + max(size, 0) + -size % chunks.alignment
            continue
        if content.startswith(b"RF64"):
            size = int.from_bytes(content[_RF64_SIZE], "little")
        if len(content) - end < size < _OPEN_ENDED:
            raise _cut_short(path)
        if not size and content.startswith(b"RIF") and header.unpack_from(content)[1] + 8 != len(content):
            return content[:start] + header.pack(name, len(content) - end) + content[end:]
        break
    return content


def _ends_inside_a_page(content: bytes) -> bool:
    table = content.rfind(b"OggS") + _OGG_HEADER
    if table > len(content):
        return True
    body = table + content[table - 1]
    return body + sum(content[table:body]) > len(content)


def _cut_short(path: Path) -> EdgeGruError:
    return EdgeGruError(f"{path} is cut short: it holds less sound than it says. Copy or save it again.")


def _other_rate(path: Path, rate: int, required: int | None) -> EdgeGruError:
    given = path.absolute()  # ffmpeg would take a leading dash for an option, and a colon for a protocol
    converted = given.with_name(f"{given.stem}_{required}.wav")
    command = ["ffmpeg", "-i", str(given), "-ar", str(required), "-c:a", "pcm_f32le", str(converted)]
    return OtherRate(
        f"{path} is sampled at {rate} Hz, and the model takes audio at {required} Hz.\n"
        f"  Convert it:  {shlex.join(command)}",
        rate,
    )
