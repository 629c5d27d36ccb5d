"""The steps on signals that --before and --after take, with their settings in positional order."""

from __future__ import annotations

Table = dict[str, dict[str, bool | int | float | str]]

_WINDOW: dict[str, bool | int | float | str] = {"periodic": True, "length": 0}

PLAIN: Table = {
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
    "magnitude": {},
    "power": {"exponent": 2},
    "sqrt": {},
    "mel": {"bands": "", "rate": "", "low": 0, "high": "none", "scale": "slaney", "norm": "slaney"},
    "bands": {"widths": ""},
    "filterbank": {"file": ""},
    "clip": {"min": "none", "max": "none"},
    "features": {"start": 0, "stop": 0},
    "log": {"floor": 0, "offset": 0},
    "log10": {"floor": 0, "offset": 0},
    "log1p": {},
    "db": {"floor": 1e-10, "offset": 0, "top_db": "none"},
    "dct": {"count": 0, "norm": "ortho"},
    "deltas": {"order": 1, "reach": 2, "padding": "replicate"},
    "running_mean": {"decay": "", "start": 0},
    "running_norm": {"decay": "", "start": 1, "eps": 1e-12},
    "running_unit": {"decay": "", "start": 1},
    "mask": {},
    "complex_mask": {"parts": "auto"},
    "irfft": {"parts": "auto"},
    "overlap_add": {"hop": 0},
    "istft": {"size": 0, "hop": 0, "window": "", **_WINDOW, "parts": "auto"},
}
