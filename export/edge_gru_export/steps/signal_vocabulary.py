"""The steps on signals that --before and --after take, with their settings in positional order."""

from __future__ import annotations

import re

Defaults = dict[str, bool | int | float | str]

_WINDOW: Defaults = {"periodic": True, "length": 0}

PLAIN: dict[str, Defaults] = {
    "preemphasis": {"coefficient": 0.97},
    "frames": {"size": "", "hop": 0, "padding": "causal"},
    "window": {"window": "hann", **_WINDOW},
    "rfft": {"size": 0, "parts": "auto"},
    "stft": {
        "size": "",
        "hop": 0,
        "window": "hann",
        **_WINDOW,
        "fft": 0,
        "padding": "causal",
        "parts": "auto",
    },
    "magnitude": {"parts": "auto"},
    "power": {"exponent": 2, "parts": "auto"},
    "sqrt": {},
    "mel": {"bands": "", "rate": "", "low": 0, "high": "none", "scale": "slaney", "norm": "slaney"},
    "bands": {"widths": ""},
    "filterbank": {"file": ""},
    "clip": {"min": "none", "max": "none"},
    "features": {"start": 0, "stop": 0, "parts": "auto"},
    "log": {"floor": 0, "offset": 0},
    "log10": {"floor": 0, "offset": 0},
    "log1p": {},
    "db": {"floor": 1e-10, "offset": 0, "top_db": "none"},
    "dct": {"count": 0, "norm": "ortho"},
    "deltas": {"order": 1, "reach": 2, "padding": "replicate"},
    "running_mean": {"decay": "", "start": 0},
    "running_norm": {"decay": "", "start": 1, "eps": 1e-12},
    "running_unit": {"decay": "", "start": 1, "parts": "auto"},
    "mask": {},
    "complex_mask": {"parts": "auto"},
    "irfft": {"parts": "auto"},
    "overlap_add": {"hop": 0},
    "istft": {"size": 0, "hop": 0, "window": "", **_WINDOW, "parts": "auto"},
}

_LIBROSA_MEL: Defaults = {
    "sr": 22050,
    "n_fft": 2048,
    "hop_length": 512,
    "win_length": "none",
    "window": "hann",
    "center": True,
    "pad_mode": "constant",
    "power": 2,
    "n_mels": 128,
    "fmin": 0,
    "fmax": "none",
    "htk": False,
}
_TORCH_MEL: Defaults = {
    "n_fft": 400,
    "win_length": "none",
    "hop_length": "none",
    "f_min": 0,
    "f_max": "none",
    "pad": 0,
    "n_mels": 128,
    "window_fn": "hann",
    "power": 2,
    "normalized": False,
    "wkwargs": "none",
    "center": True,
    "pad_mode": "reflect",
    "onesided": "none",
    "norm": "none",
    "mel_scale": "htk",
}
_TORCH_SPECTRUM = ("n_fft", "win_length", "hop_length", "pad", "window_fn", "power", "normalized", "wkwargs")
_TIMES: Defaults = {"samplerate": 16000, "winlen": 0.025, "winstep": 0.01}
_BANK: Defaults = {"nfilt": 26, "nfft": 512, "lowfreq": 0, "highfreq": "none", "preemph": 0.97}

MELKWARGS = "melkwargs."  # leads each key of that dictionary
# With each library's own keywords and defaults. An MFCC's `top_db` is ours: the libraries fix it.
LIBRARIES: dict[str, Defaults] = {
    "librosa.melspectrogram": {**_LIBROSA_MEL, "norm": "slaney"},
    "librosa.power_to_db": {"ref": 1, "amin": 1e-10, "top_db": 80},
    "librosa.amplitude_to_db": {"ref": 1, "amin": 1e-5, "top_db": 80},
    "librosa.mfcc": {
        "sr": 22050,
        "n_mfcc": 20,
        "dct_type": 2,
        "norm": "ortho",
        "lifter": 0,
        "mel_norm": "slaney",
        **_LIBROSA_MEL,
        "top_db": 80,
    },
    "torchaudio.Spectrogram": {
        name: _TORCH_MEL[name] for name in (*_TORCH_SPECTRUM, "center", "pad_mode", "onesided")
    },
    "torchaudio.MelSpectrogram": {"sample_rate": 16000, **_TORCH_MEL},
    "torchaudio.AmplitudeToDB": {"stype": "power", "top_db": "none"},
    "torchaudio.MFCC": {
        "sample_rate": 16000,
        "n_mfcc": 40,
        "dct_type": 2,
        "norm": "ortho",
        "log_mels": False,
        **{MELKWARGS + name: default for name, default in _TORCH_MEL.items()},
        "top_db": 80,
    },
    "python_speech_features.logfbank": {**_TIMES, **_BANK},
    "python_speech_features.mfcc": {
        **_TIMES,
        "numcep": 13,
        **_BANK,
        "ceplifter": 22,
        "appendenergy": True,
        "winfunc": "ones",
    },
    "tensorflow.mfcc": {
        "window_size": "",
        "stride": "",
        "magnitude_squared": True,
        "sample_rate": 16000,
        "upper_frequency_limit": 4000,
        "lower_frequency_limit": 20,
        "filterbank_channel_count": 40,
        "dct_coefficient_count": 13,
    },
}
# These take samples.
FRAMING = ("frames", "stft", *(kind for kind in LIBRARIES if not kind.lower().endswith("db")))
_KINDS = {kind.lower(): kind for kind in (*PLAIN, *LIBRARIES)}


def signal_step(word: str) -> str | None:
    """The step that a word spells, such as "STFT" or "librosa.feature.mfcc"."""
    short = re.sub(r"\.(feature|transforms|base|raw_ops)\.", ".", word.lower())
    return _KINDS.get(re.sub(r"^tf\.", "tensorflow.", short))


def with_flat_melkwargs(text: str) -> str:
    """melkwargs={"n_mels": 40}, or dict(n_mels=40), as melkwargs.n_mels=40."""

    def flat(found: re.Match[str]) -> str:
        return re.sub(r"""["']?(\w+)["']?\s*[:=]""", MELKWARGS + r"\1=", found[1] or found[2] or "")

    return re.sub(r"melkwargs\s*=\s*(?:\{([^{}]*)\}|dict\(([^()]*)\)|None)", flat, text)
