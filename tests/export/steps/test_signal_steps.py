"""The plain steps on signals, against NumPy, SciPy and PyTorch."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

import edge_gru
from edge_gru import EdgeGruError
from front_ends import steps_alone
from sounds import snr, voice

X = voice(4003)
HANN = scipy.signal.get_window("hann", 64)


def frames(x, size, hop, before=0, after=0, mode="constant"):
    return sliding_window_view(np.pad(x, (before, after), mode), size)[::hop]


def spectrum(x=X):
    return np.fft.rfft(frames(x, 64, 32, 32) * HANN)


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def averaged(x, decay, start):
    return scipy.signal.lfilter([1 - decay], [1, -decay], x, 0, np.full(x[:1].shape, decay) * start)[0]


def slope(x, mode="edge"):
    return sliding_window_view(np.pad(x, ((2, 2), (0, 0)), mode), 5, 0) @ np.arange(-2, 3) / 10


SIZE = np.abs(spectrum())
LOG = np.log(SIZE + 1e-3)
CENTRED = LOG - averaged(LOG, 0.9, 0)
STFT, LOGS = "stft(64, 32)", "stft(64, 32), magnitude, log(offset=1e-3)"
FEATURES = {
    "frames(48)": frames(X, 48, 48),
    "frames(48, hop=20)": frames(X, 48, 20, 28),
    "frames(48, 20, none)": frames(X, 48, 20),
    "frames(48, 20, end)": frames(X, 48, 20, 0, 19),
    "frames(48, 20, center)": frames(X, 48, 20, 24, 24),
    "frames(48, 20, reflect)": frames(X, 48, 20, 24, 24, "reflect"),
    "frames(8, 4)": frames(X, 8, 4, 4),
    "preemphasis(0.9), frames(48)": frames(scipy.signal.lfilter([1, -0.9], 1, X), 48, 48),
    "frames(48), window(hamming, periodic=false)": frames(X, 48, 48) * np.hamming(48),
    "frames(48), window(sine, length=40)": frames(X, 48, 48) * np.pad(scipy.signal.windows.cosine(40), 4),
    "frames(48), window(blackman), rfft(64)": pairs(
        np.fft.rfft(frames(X, 48, 48) * np.blackman(49)[:-1], 64)
    ),
    STFT: pairs(spectrum()),
    f"{STFT}, features(1, 9), multiply(2)": pairs(2 * spectrum()[:, 1:9]),
    f"{STFT}, power": SIZE**2,
    f"{STFT}, power(0.3)": SIZE**0.3,
    f"{STFT}, magnitude, sqrt, clip(max=1)": np.sqrt(SIZE).clip(max=1),
    f"{STFT}, magnitude, log1p": np.log1p(SIZE),
    f"{STFT}, power, log10(1e-5)": np.log10((SIZE**2).clip(1e-5)),
    f"{STFT}, power, db(top_db=50)": 20 * np.log10(SIZE.clip(SIZE.max() / 10**2.5)),
    f"{STFT}, power, bands([3, 30]), db": 10 * np.log10(np.add.reduceat(SIZE**2, [0, 3], 1) / [3, 30]),
    f"{LOGS}, dct(5)": scipy.fft.dct(LOG, norm="ortho")[:, :5],
    f"{LOGS}, dct(norm=none)": scipy.fft.dct(LOG),
    f"{LOGS}, deltas(2)": np.hstack([LOG, slope(LOG), slope(slope(LOG))]),
    f"{LOGS}, deltas(padding=zeros)": np.hstack([LOG, slope(LOG, "constant")]),
    f"{LOGS}, running_mean(0.99, [-2, -6])": LOG - averaged(LOG, 0.99, np.linspace(-2, -6, 33)),
    f"{LOGS}, running_norm(0.9)": CENTRED / np.sqrt(averaged(CENTRED**2, 0.9, 1)),
    f"{STFT}, running_unit(0.99, 1e-3)": pairs(spectrum() / np.sqrt(averaged(SIZE, 0.99, 1e-3))),
}


@pytest.mark.parametrize("steps", FEATURES)
def test_features(steps):
    assert snr(FEATURES[steps], steps_alone(steps).run(X)) > 70


def test_a_filterbank_comes_from_a_file(tmp_path):
    weight = np.random.default_rng(0).random((5, 33))
    for stored in (weight, weight.T):
        np.save(tmp_path / "bank.npy", stored)
        model = steps_alone(f"{STFT}, power, filterbank({tmp_path}/bank.npy), log")
        assert snr(np.log(SIZE**2 @ weight.T), model.run(X)) > 70


@pytest.mark.parametrize(
    "settings",
    [
        "64, 32, sqrt_hann",
        "64",
        "60, 25, hamming, fft=64",
        "64, 16, padding=center",
        "64, 24, padding=reflect",
    ],
)
@pytest.mark.parametrize("length", [4003, 4000, 40])
def test_istft_inverts_stft(settings, length):
    assert snr(X[700:][:length], steps_alone(f"stft({settings})", "istft").run(X[700:][:length])) > 70


def test_a_stream_gives_a_runs_audio_after_its_latency():
    model = steps_alone("stft(64, 16)", "istft")
    stream = model.stream()
    fed = np.concatenate([stream.feed(piece) for piece in np.array_split(X, 41)])
    assert (model.hop, model.latency, len(fed)) == (16, 48, 4000)
    np.testing.assert_array_equal(fed[48:], model.run(X)[: 4000 - 48])


def test_frames_are_added_up_with_no_window():
    assert snr(4 * X, steps_alone("frames(64, 16)", "overlap_add").run(X)) > 70
    assert snr(X, steps_alone("frames(64, 16)", "features(48), overlap_add").run(X)) > 70


def test_the_sources_shape_or_a_setting_places_the_complex_parts():
    halves = pairs(spectrum()).swapaxes(1, 2)
    assert snr(halves, steps_alone(STFT, shape=(2, 33)).run(X)) > 70
    assert snr(halves.reshape(-1, 66), steps_alone("stft(64, 32, parts=halves)", shape=(66,)).run(X)) > 70
    assert snr(X, steps_alone("stft(64, 32, parts=halves)", "istft", (66,)).run(X)) > 70
    assert snr(X, steps_alone(STFT, "istft", (2, 33)).run(X)) > 70
    with pytest.raises(EdgeGruError, match="parts=pairs"):
        steps_alone(STFT, shape=(66,))


class Masker(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.fc, self.shape = nn.GRU(33, 8), nn.Linear(8, np.prod(shape)), shape

    def forward(self, x):
        return self.fc(self.gru(x)[0]).tanh().unflatten(-1, self.shape)


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_mask_multiplies_the_spectrum_from_before(is_complex):
    net, x, window = Masker(33, *[2] * is_complex), np.stack([X, X[::-1]]), torch.hann_window(64)
    model = edge_gru.export(
        net,
        data=x,
        layout="time-first",
        before="stft(64, 16, padding=reflect), magnitude, log1p",
        after=f"{'complex_' * is_complex}mask, istft",
    )
    z = torch.stft(torch.tensor(x), 64, 16, window=window, return_complex=True).permute(2, 0, 1)
    mask = net(z.abs().log1p()).detach()
    masked = z * (torch.view_as_complex(mask) if is_complex else mask)
    expected = torch.istft(masked.permute(1, 2, 0), 64, 16, window=window, length=len(X)).numpy()
    assert snr(expected, model.run(x)) > 40


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("stft", "", "size="),
        ("stft(64, 65)", "", "64 at most"),
        ("stft(64, window=kaiser)", "", "window=kaiser"),
        ("stft(64, fft=32)", "", "64 at least"),
        ("stft(64), log", "", "magnitude or power"),
        ("stft(64), relu", "", "magnitude or power"),
        ("stft(64), frames(4)", "", "single samples"),
        ("frames(64), preemphasis", "", "before the frames"),
        ("frames(64), mel(8, 16000)", "", "every bin"),
        ("stft(64), power, filterbank(missing.npy)", "", "an .npy file"),
        ("stft(64), power, bands([3, 3])", "", "add up to 33"),
        ("stft(64), power, running_mean(1)", "", "below 1"),
        ("stft(64), power", "istft", "put mask before"),
        ("frames(64)", "mask", "Put stft"),
        ("stft(64, 64)", "istft", "leave gaps"),
        ("stft(64)", "istft(hop=8)", "do not line up"),
        ("stft(64)", "istft(window=hamming)", "another"),
        ("stft(64)", "mask, overlap_add", "each of the 33 bins"),
    ],
)
def test_steps_that_do_not_fit_are_refused(before, after, cause):
    with pytest.raises(EdgeGruError, match=cause):
        steps_alone(before, after)
