import struct

import numpy as np
import pytest
import soundfile

from edge_gru import EdgeGruError
from edge_gru.data.audio import read_audio
from edge_gru.data.files import file_kind

SOUND = np.random.default_rng(0).integers(-64, 64, (16_000, 1)) / 128
WRITABLE = sorted(soundfile.available_subtypes("WAV").keys() - {"MPEG_LAYER_III"})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "sound"


@pytest.mark.parametrize(
    "options",
    [
        *({"format": "WAV", "subtype": subtype} for subtype in WRITABLE),
        *({"format": name} for name in ("WAVEX", "RF64", "W64", "AIFF", "FLAC", "OGG")),
        {"format": "WAV", "endian": "BIG"},
    ],
    ids=str,
)
def test_every_encoding_is_read_whole_and_refused_when_cut(file, options):
    soundfile.write(file, SOUND, 8000, **options)
    values, rate = read_audio(file, None)
    assert (file_kind(file), rate) == ("audio", 8000)
    np.testing.assert_array_equal(values, soundfile.read(file, dtype="float32", always_2d=True)[0])
    content = file.read_bytes()
    file.write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(EdgeGruError, match="cut short"):
        read_audio(file, None)


@pytest.mark.parametrize(
    ("whole", "data"),
    [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000), (0x80000024, 0x80000000), (36, 0), (0, 0)],
)
def test_a_header_written_before_the_length_was_known(file, whole, data):
    soundfile.write(file, SOUND, 8000, format="WAV")
    content = bytearray(file.read_bytes())
    struct.pack_into("<I", content, 4, whole)
    struct.pack_into("<I", content, 40, data)
    file.write_bytes(content)
    np.testing.assert_array_equal(read_audio(file, 8000)[0], SOUND)


def test_a_flac_file_of_no_stated_length(file):
    soundfile.write(file, SOUND, 8000, format="FLAC")
    content = file.read_bytes()
    file.write_bytes(content[:22] + bytes(4) + content[26:])
    np.testing.assert_array_equal(read_audio(file, None)[0], SOUND)


def test_a_cut_is_seen_behind_other_chunks(file):
    soundfile.write(file, SOUND, 8000, format="WAV")
    content = file.read_bytes()
    file.write_bytes(content[:36] + b"note\3\0\0\0abc\0" * 200 + content[36:-2])
    with pytest.raises(EdgeGruError, match="holds less sound"):
        read_audio(file, None)
