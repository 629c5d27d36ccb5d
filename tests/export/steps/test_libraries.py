"""Each library's features, against the library itself."""

import importlib
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import python_speech_features as psf
import torch

from edge_gru import EdgeGruError
from edge_gru_kernels._native import lib
from front_ends import steps_alone
from sounds import snr, speech

SPEECH = speech(24_000)
LEVELS = (1, 10**-1.5, 1e-3)


@pytest.fixture(scope="module")
def transforms():
    """Its wheel's C++ part links to CUDA. The transforms are plain PyTorch, and need none of it."""
    with mock.patch.object(Path, "glob", return_value=[]):
        return importlib.import_module("torchaudio").transforms


@pytest.fixture(scope="module")
def librosa():
    return importlib.import_module("librosa")


def written(name, settings):
    def text(value):
        return (
            f"{'torch' if 'window' in value.__name__ else 'np'}.{value.__name__}"
            if callable(value)
            else repr(value)
        )

    return f"{name}({', '.join(f'{key}={text(value)}' for key, value in settings.items())})"


def assert_matches(steps, library):
    model = steps_alone(steps)
    found = [snr(library(SPEECH * level), model.run(SPEECH * level)) for level in LEVELS]
    assert min(found) > 60


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mel", "decibels"),
    [
        ({}, {}),
        ({"sr": 16000, "n_fft": 400, "hop_length": 160, "n_mels": 40}, {"top_db": None}),
        ({"sr": 16000, "n_fft": 512, "win_length": 401, "hop_length": None, "n_mels": 64}, {"ref": np.max}),
        ({"n_fft": 480, "center": False, "htk": True, "norm": None, "n_mels": 32, "window": "hamming"}, {}),
        ({"n_fft": 64, "hop_length": 64, "n_mels": 8, "window": np.hamming}, {}),
        (
            {"n_fft": 255, "pad_mode": "reflect", "power": 1, "n_mels": 20, "fmin": 60, "fmax": 7000},
            {"ref": 3},
        ),
    ],
)
def test_librosa_log_mels(librosa, mel, decibels):
    name = "amplitude_to_db" if mel.get("power") == 1 else "power_to_db"
    assert_matches(
        f"{written('librosa.feature.melspectrogram', mel)}, {written(f'librosa.{name}', decibels)}",
        lambda x: getattr(librosa, name)(librosa.feature.melspectrogram(y=x, **mel), **decibels).T,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"sr": 16000, "n_mfcc": 13}, {"n_fft": 512, "n_mels": 40, "lifter": 22, "norm": None, "mel_norm": None}],
)
def test_librosa_mfcc(librosa, settings):
    assert_matches(written("librosa.mfcc", settings), lambda x: librosa.feature.mfcc(y=x, **settings).T)


@pytest.mark.slow
def test_librosa_mfcc_after_decibels(librosa):
    def library(x):
        decibels = librosa.power_to_db(librosa.feature.melspectrogram(y=x), top_db=None)
        return librosa.feature.mfcc(S=decibels).T

    assert_matches("librosa.melspectrogram, librosa.power_to_db(top_db=None), librosa.mfcc", library)
    assert_matches("librosa.mfcc(top_db=None)", library)


@pytest.mark.filterwarnings("ignore:At least one mel")
@pytest.mark.parametrize(
    ("name", "settings", "decibels"),
    [
        ("MelSpectrogram", {}, {}),
        (
            "MelSpectrogram",
            {"n_fft": 512, "win_length": 400, "hop_length": 160, "n_mels": 64},
            {"top_db": 80},
        ),
        ("MelSpectrogram", {"n_mels": 40, "norm": "slaney", "mel_scale": "slaney", "normalized": True}, {}),
        ("MelSpectrogram", {"n_fft": 301, "pad": 9, "pad_mode": "constant", "f_min": 50, "n_mels": 23}, {}),
        (
            "Spectrogram",
            {"center": False, "window_fn": torch.hamming_window, "power": 1},
            {"stype": "magnitude"},
        ),
        ("MFCC", {}, None),
        (
            "MFCC",
            {"n_mfcc": 13, "log_mels": True, "norm": None, "melkwargs": {"n_mels": 23, "center": False}},
            None,
        ),
    ],
)
def test_torchaudio(transforms, name, settings, decibels):
    steps, module = written(f"torchaudio.transforms.{name}", settings), getattr(transforms, name)(**settings)
    if decibels is not None:
        steps += "," + written("torchaudio.AmplitudeToDB", decibels)
        module = torch.nn.Sequential(module, transforms.AmplitudeToDB(**decibels))
    assert_matches(steps, lambda x: module(torch.tensor(x)).numpy().T)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mfcc", {}),
        ("mfcc", {"winfunc": np.hamming, "appendEnergy": False, "nfilt": 40, "lowfreq": 300, "ceplifter": 0}),
        ("mfcc", {"samplerate": 22050, "preemph": 0, "highfreq": 8000, "nfft": 1024}),
        ("logfbank", {"nfilt": 80}),
    ],
)
def test_python_speech_features(name, settings):
    steps, library = written(f"python_speech_features.{name}", settings), getattr(psf, name)
    assert_matches(steps, lambda x: library(x, **settings))
    assert_matches(f"multiply(32768), {steps}", lambda x: library(x * 32768, **settings))


def test_tensorflow_mfcc_matches_what_tensorflow_gave():
    path = Path(os.environ.get("EDGE_GRU_SHARED", "missing"), "speech/kws_crnn/sample.npz")
    if not path.exists():
        pytest.skip("needs the published networks")
    sample = np.load(path)
    model = steps_alone("tf.mfcc(window_size=640, stride=320, dct_coefficient_count=10)")
    found = [snr(*pair) for pair in zip(sample["x"], model.run(sample["pcm"] / 32768), strict=True)]
    assert min(found) > 60


@pytest.mark.parametrize(
    ("steps", "remedy"),
    [
        ("librosa.mfcc(sr=16000)", "top_db=None"),
        ("librosa.melspectrogram, librosa.power_to_db(ref=np.max, top_db=None)", "ref=1.0"),
        ("torchaudio.MelSpectrogram", "pad_mode=constant"),
        ("torchaudio.MFCC(melkwargs=dict(center=False))", "top_db=None"),
    ],
)
def test_a_convention_that_needs_the_whole_clip_says_what_to_change(steps, remedy):
    with pytest.raises(EdgeGruError, match=f"cannot stream.*{remedy}"):
        steps_alone(steps).stream()


@pytest.mark.parametrize(
    "steps",
    [
        "librosa.mfcc(top_db=None)",
        "torchaudio.MFCC(top_db=None, melkwargs={'pad_mode': 'constant'})",
        "python_speech_features.mfcc",
        "tensorflow.mfcc(480, 160)",
    ],
)
def test_features_stream_with_the_bits_of_a_run(steps):
    model = steps_alone(steps)
    stream = model.stream()
    fed = np.concatenate([stream.feed(piece) for piece in np.array_split(SPEECH, 37)])
    assert len(fed) >= len(model.run(SPEECH)) - 2
    np.testing.assert_array_equal(fed, model.run(SPEECH)[: len(fed)])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("librosa.mfcc(n_mfccs=13)", "cannot take"),
        ("librosa.mfcc(dct_type=3)", "dct_type=3"),
        ("librosa.mfcc(window=kaiser)", "window=kaiser"),
        ("librosa.mfcc(16000, sr=8000)", "twice"),
        ("librosa.melspectrogram(pad_mode=edge)", "pad_mode=edge"),
        ("librosa.melspectrogram(norm=1)", "norm=1"),
        ("librosa.melspectrogram, librosa.power_to_db(ref=np.median)", "np.max"),
        ("librosa.melspectrogram, librosa.mfcc(n_mels=40)", "would do nothing"),
        ("torchaudio.MFCC(n_mels=40)", "cannot take"),
        ("torchaudio.MFCC(melkwargs={'mels': 40})", "cannot take"),
        ("torchaudio.MFCC(n_mfcc=200)", "128 at most"),
        ("torchaudio.MelSpectrogram(pad=3)", "pad=3"),
        ("torchaudio.Spectrogram(onesided=False)", "onesided"),
        ("tensorflow.mfcc", "window_size"),
    ],
)
def test_a_keyword_is_never_ignored(steps, cause):
    with pytest.raises(EdgeGruError, match=cause):
        steps_alone(steps)


def test_bins_above_the_highest_band_get_no_magnitude():
    model = steps_alone("tensorflow.mfcc(640, 320)")
    handle = model.runtime.handle
    widths = [
        handle.values[op.out].width
        for op in handle.ops[0 : handle.summary.op_count]
        if op.code == lib.EGRU_OP_MAGNITUDES
    ]
    assert len(widths) == 1 and widths[0] <= 4000 * 1024 // 16000 + 1
