"""Sounds, and how near two are."""

import os
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import lfilter


def voice(samples, seed=0):
    """Syllables with a steep spectrum over a faint noise, with a peak of 1."""
    rng, time = np.random.default_rng(seed), np.arange(samples)
    pulses = np.diff(np.cumsum(0.009 + 0.002 * np.sin(time / 900 + seed)) // 1, prepend=0)
    loud = lfilter([1], np.poly([0.97 * np.exp(0.2j), 0.97 * np.exp(-0.2j), 0.9]).real, pulses)
    sound = loud / np.abs(loud).max() * np.sin(time / 700).clip(0) + 1e-3 * rng.standard_normal(samples)
    return (sound / np.abs(sound).max()).astype(np.float32)


def speech(samples):
    """A recording where one is at hand, with a peak of 1."""
    path = Path(os.environ.get("EDGE_GRU_SHARED", "missing"), "speech/audio/clean.wav")
    sound = soundfile.read(path, samples, 4000, dtype="float32")[0] if path.exists() else voice(samples)
    return sound / np.abs(sound).max()


def snr(truth, found):
    assert truth.shape == found.shape
    return 10 * np.log10(np.var(truth) / np.mean(np.square(np.abs(truth - found))))
