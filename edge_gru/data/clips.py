"""Reads a folder of audio files. The subfolder that holds a clip may name its class."""

from __future__ import annotations

import os
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_gru.data import limits
from edge_gru.data.audio import OtherRate, read_audio
from edge_gru.paths import reading
from edge_gru_kernels.errors import EdgeGruError

_SUFFIXES = (
    ".wav",
    ".wave",
    ".w64",
    ".rf64",
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".aif",
    ".aiff",
    ".aifc",
    ".mp3",
)
_UNREADABLE = (".m4a", ".aac", ".wma", ".webm")  # audio too, so it is refused and not passed over
_HIDDEN = (".", "__MACOSX")


@dataclass(frozen=True)
class Clips:
    names: list[str]  # within the folder, in sorted order
    rows: NDArray[np.float32]
    lengths: NDArray[np.int64]
    rate: int


def read_clips(folder: Path, required_rate: int | None) -> Clips:
    """Without a rate, the first clip's holds for them all."""
    paths = sorted(_audio_files(folder), key=lambda path: path.parts)
    if not paths:
        raise EdgeGruError(
            f"{folder} holds no audio files ({', '.join(_SUFFIXES)}). Name a data file instead."
        )
    with reading(folder):
        limits.check_size(folder, sum(path.stat().st_size for path in paths), limits.ARRAY_BYTES)
    sounds: list[NDArray[np.float32]] = []
    rate, longest = required_rate, 0
    for path in paths:
        try:
            sound, rate = read_audio(path, rate)
        except OtherRate as error:
            other = "the model takes audio" if required_rate else f"{paths[0]} is"
            raise _other_rate(
                folder, paths, f"{path} is sampled at {error.rate} Hz, and {other}", rate
            ) from None
        sounds.append(sound)
        if sound.shape[1] != sounds[0].shape[1]:
            raise EdgeGruError(
                f"{path} has {sound.shape[1]} channel(s), and {paths[0]} has {sounds[0].shape[1]}. "
                "Give every clip as many as the model takes."
            )
        longest = max(longest, sound.nbytes)
        if longest * len(paths) > limits.ARRAY_BYTES:
            raise EdgeGruError(
                f"{len(paths):,} clips, each padded to the length of {path}, would pass the limit of "
                f"{limits.ARRAY_BYTES >> 20:,} MiB. Use a part of {folder}, or leave out its longest clips."
            )
    lengths = np.array([len(sound) for sound in sounds], np.int64)
    rows = np.zeros((len(sounds), lengths.max(), sounds[0].shape[1]), np.float32)
    for row in rows[::-1]:
        sound = sounds.pop()
        row[: len(sound)] = sound
    assert rate
    return Clips([path.relative_to(folder).as_posix() for path in paths], rows, lengths, rate)


def subfolders(names: Sequence[str]) -> list[str]:
    """Each clip's, or "" for one that lies in none. macOS spells names with separate accents."""
    return [unicodedata.normalize("NFC", name.partition("/")[0]) if "/" in name else "" for name in names]


def labels_of(names: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64] | None:
    """A clip that lies in no subfolder has no label."""
    found = subfolders(names)
    numbers = {"": -1} | {unicodedata.normalize("NFC", name): at for at, name in enumerate(classes)}
    if unknown := set(found) - set(numbers):
        raise EdgeGruError(
            f"The subfolder '{min(unknown)}' is not one of the model's classes ({', '.join(classes[:24])}). "
            "Name each subfolder after its class, or put the clips in one folder to go without labels."
        )
    return np.array([numbers[name] for name in found], np.int64) if any(found) else None


def _audio_files(folder: Path) -> Iterator[Path]:
    pending, seen, count = [folder], set(), 0
    while pending:
        place = pending.pop()
        if (real := place.resolve()) in seen:  # links may run in a circle
            continue
        seen.add(real)
        with reading(place), os.scandir(place) as entries:
            for entry in (entry for entry in entries if not entry.name.startswith(_HIDDEN)):
                path, count = place / entry.name, count + 1
                if count > limits.FOLDER_FILES:
                    raise EdgeGruError(
                        f"{folder} holds over {limits.FOLDER_FILES:,} files. Use a part of it."
                    )
                if entry.is_dir():
                    pending.append(path)
                elif path.suffix.lower() in _SUFFIXES + _UNREADABLE and not path.is_fifo():
                    yield path


def _other_rate(folder: Path, paths: Sequence[Path], problem: str, required: int | None) -> EdgeGruError:
    given = folder.resolve()
    converted = given.with_name(f"{given.name}_{required}")
    kinds = " -o ".join(f"-iname '*{suffix}'" for suffix in sorted({path.suffix.lower() for path in paths}))
    each = (
        f'mkdir -p "$0/${{1%/*}}" && ffmpeg -nostdin -i "$1" -ar {required} -c:a pcm_f32le "$0/${{1%.*}}.wav"'
    )
    command = (
        f"(cd {shlex.quote(str(given))} && find -L . -type f ! -path '*/.*' \\( {kinds} \\) "
        f"-exec sh -c {shlex.quote(each)} {shlex.quote(str(converted))} {{}} \\;)"
    )
    return EdgeGruError(f"{problem} at {required} Hz.\n  Convert the folder into {converted}:  {command}")
