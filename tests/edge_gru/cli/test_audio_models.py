"""Models from samples to their answer, through every command."""

import base64
import inspect
import io
import re
from functools import partial

import numpy as np
import pytest
import python_speech_features
import soundfile
import torch
from torch import nn

import edge_gru
from edge_gru import EdgeGruError
from edge_gru.accuracy import comparison, sounds
from front_door import cli, cli_json
from sounds import snr, voice

X = 0.5 * voice(16_050)
PCM = np.round(X * 32768).astype(np.int16)
STEPS = {"before": "stft(128, 64), magnitude, log1p", "after": "mask, istft"}


class Gains(nn.Module):
    def __init__(self, features=65):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.fc = nn.GRU(features, 8, batch_first=True), nn.Linear(8, 65)

    def forward(self, x):
        return self.fc(self.gru(x)[0]).sigmoid()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    soundfile.write(folder / "noisy.wav", PCM, 16_000)
    edge_gru.export(Gains(), folder / "m.egru", data=folder / "noisy.wav", **STEPS)
    return folder


def test_run_writes_aligned_audio_and_inspect_gives_the_rates(folder):
    model = edge_gru.load(folder / "m.egru")
    cli("run", folder / "m.egru", folder / "noisy.wav", "-o", folder / "clean.wav")
    clean, rate = soundfile.read(folder / "clean.wav", dtype="float32")
    np.testing.assert_array_equal(clean, model.run(PCM / 32768))
    assert rate == 16_000 and snr(X, 2 * clean) > 10
    found = cli_json("inspect", folder / "m.egru")
    assert (found["hop"], found["latency"], found["sample_rate"]) == (64, 64, 16_000)
    assert "a hop of 64 samples (4 ms)" in cli("inspect", folder / "m.egru").output


def test_int16_is_pcm_to_a_model_of_audio_and_other_integers_are_refused(folder):
    model = edge_gru.load(folder / "m.egru")
    np.testing.assert_array_equal(model.run(PCM), model.run(PCM / 32768))
    np.testing.assert_array_equal(model.stream().feed(torch.tensor(PCM)), model.stream().feed(PCM / 32768))
    assert (
        edge_gru.check(model, PCM, Gains()).max_error == edge_gru.check(model, PCM / 32768, Gains()).max_error
    )
    for other in (PCM.astype(np.int32), PCM.tolist(), PCM.astype(np.uint16)):
        with pytest.raises(EdgeGruError, match="scale is not known"):
            model.run(other)


@pytest.mark.parametrize(
    "settings",
    [
        STEPS,
        {**STEPS, "rate": 16_000, "data": PCM.astype(float), "min_snr": 20},
        {"before": "python_speech_features.logfbank(nfilt=65)", "data": X, "min_snr": 20},
    ],
)
def test_integers_are_refused_where_nothing_shows_that_they_are_pcm(settings):
    with pytest.raises(EdgeGruError, match="x / 32768"):
        edge_gru.export(Gains(), **settings).run(PCM)
    with pytest.raises(EdgeGruError, match="x / 32768"):
        edge_gru.export(Gains(), **{**settings, "data": PCM})


@pytest.mark.parametrize(
    "settings",
    [{**STEPS, "data": PCM.astype(float)}, {"before": "python_speech_features.logfbank(nfilt=65)"}],
)
def test_audio_files_are_refused_where_training_may_have_read_integers(folder, settings, tmp_path):
    edge_gru.export(Gains(), tmp_path / "m.egru", min_snr=10, **settings)
    for data in (folder / "noisy.wav", folder):
        assert "multiply(32768)" in cli("run", tmp_path / "m.egru", data, status=2).stderr


class Amp(nn.Module):
    def __init__(self, divisor=1, weights=1):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.divisor = nn.GRU(1, 4, batch_first=True), divisor
        self.gru.weight_ih_l0.data /= weights

    def forward(self, x):
        return self.gru(x / self.divisor)[0]


@pytest.mark.parametrize(
    ("net", "settings"),
    [
        (Amp(divisor=32768), {"rate": 16000}),
        (Amp(weights=8000), {}),
        (Amp(), {"normalize": {"mean": [0], "std": [3000]}}),
        (Amp(), {"example": torch.tensor(PCM[None, :50, None]).float()}),
        (Amp(weights=8000), {"data": PCM[None, :, None].astype(float)}),
    ],
)
def test_any_sign_of_large_samples_rules_out_audio_files_until_the_scale_is_stated(
    folder, net, settings, tmp_path
):
    path, sound = tmp_path / "m.egru", folder / "noisy.wav"
    edge_gru.export(net, path, min_snr=10, **settings)
    assert "multiply(32768)" in cli("run", path, sound, status=2).stderr
    if "data" not in settings:
        with pytest.raises(EdgeGruError, match=r"read from -1 to 1|scaled already"):
            edge_gru.export(net, min_snr=10, **{**settings, "data": sound})
    if "example" not in settings and "normalize" not in settings:
        edge_gru.export(net, path, min_snr=10, before="multiply(32768)")
        cli("run", path, sound, "-o", tmp_path / "y.npy")
        wanted = net(torch.tensor(PCM[None, :, None]).float())[0].detach().numpy()
        assert snr(wanted, np.load(tmp_path / "y.npy")) > 25


@pytest.mark.parametrize("example", [torch.linspace(-6, 6, 50), torch.arange(50) > 9])
def test_an_example_of_noise_or_flags_is_no_sign_of_large_samples(folder, example, tmp_path):
    edge_gru.export(Amp(), tmp_path / "m.egru", example=example[None, :, None])
    assert len(cli("run", tmp_path / "m.egru", folder / "noisy.wav").stdout.split()) == len(PCM)


class Normed(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm, self.gains = nn.BatchNorm1d(65, momentum=1), Gains()
        self.norm(torch.tensor(features).float())

    def forward(self, x):
        return self.gains(self.norm(x.mT).mT)


@pytest.mark.parametrize("has_scaler", [False, True])
@pytest.mark.parametrize("peak", [0.01, 1, 3000, 32768])
def test_the_means_of_logarithms_show_the_size_of_trainings_samples(folder, peak, has_scaler):
    frames = np.lib.stride_tricks.sliding_window_view(X / abs(X).max() * peak, 128)[::64]
    features = np.log1p(abs(np.fft.rfft(frames * np.hanning(128))))
    scaling = {"mean": features.mean(0), "std": np.maximum(features.std(0), 0.1)} if has_scaler else None
    net = Gains() if has_scaler else Normed(features).eval()
    export = partial(edge_gru.export, net, data=folder / "noisy.wav", normalize=scaling, min_snr=0)
    if peak > 1:
        with pytest.raises(EdgeGruError, match="read from -1 to 1"):
            export(before=STEPS["before"])
    before = f"multiply({peak}), " * (peak > 1) + STEPS["before"]
    assert export(before=before).record["samples"] == "pcm"


@pytest.mark.parametrize(
    ("loading", "status"),
    [
        ("from scipy.io import wavfile\ndef load(path): return wavfile.read(path)[1]", 2),
        ("import soundfile\ndef load(path): return soundfile.read(path, dtype='int16')[0]", 2),
        ("from scipy.io import wavfile\ndef load(path): return wavfile.read(path)[1] / 2**15", 0),
        ("import scipy\ndef load(path): x = scipy.io.wavfile.read(path)[1]; return x / abs(x).max()", 0),
        ("import soundfile\ndef load(path): return soundfile.read(path)[0]  # not wavfile.read(path)", 0),
    ],
)
def test_a_script_that_loads_integers_rules_out_audio_files(folder, loading, status, tmp_path):
    (tmp_path / "clips.py").write_text(loading)
    script = f"import torch\nfrom torch import nn\nfrom clips import load\n{inspect.getsource(Amp)}"
    (tmp_path / "train.py").write_text(script)
    torch.save(Amp().state_dict(), tmp_path / "m.pth")
    model = f"{tmp_path / 'train.py'}:Amp"
    edge_gru.export(tmp_path / "m.pth", tmp_path / "m.egru", model=model, model_args={"divisor": 1})
    cli("run", tmp_path / "m.egru", folder / "noisy.wav", "-o", tmp_path / "y.npy", status=status)


def test_the_scale_of_audio_files_is_stated_before_features_that_take_any(folder):
    steps, data = "python_speech_features.logfbank(nfilt=65)", folder / "noisy.wav"
    with pytest.raises(EdgeGruError, match="read from -1 to 1"):
        edge_gru.export(Gains(), before=steps, data=data)
    for scale in (1, 32768):
        model = edge_gru.export(Gains(), before=f"multiply({scale}), {steps}", data=data, min_snr=20)
        features = python_speech_features.logfbank(PCM * (scale / 32768), nfilt=65)
        assert snr(Gains()(torch.tensor(features).float()).detach().numpy(), model.run(PCM)) > 20


def test_a_librarys_rate_is_the_models(folder):
    with pytest.raises(EdgeGruError, match="takes audio at 22050 Hz"):
        edge_gru.export(Gains(20), data=folder / "noisy.wav", before="librosa.mfcc")


def test_the_export_counts_frames_and_not_samples():
    x = voice(400_000)
    assert edge_gru.export(Gains(), data=x, **STEPS).record["measured_on"]["steps"] >= len(x) // 2


def test_a_long_recording_is_checked_in_parts(folder, monkeypatch):
    for module in (comparison, sounds):
        monkeypatch.setattr(module, "LONGEST_PART", 5000)
    found = edge_gru.check(folder / "m.egru", X, Gains())
    assert (found.passed, found.sequences, found.steps) == (True, 4, len(X))
    assert "in parts" in found.notes[0]


def test_bench_feeds_a_hop(folder):
    found = edge_gru.bench(folder / "m.egru", Gains(), seconds=0)
    assert (found.latency_of, found.hop, found.length) == ("hop", 64, 6400)


@pytest.mark.slow
def test_the_report_holds_the_input_fp32_and_int8(folder):
    edge_gru.report(folder / "m.egru", folder / "noisy.wav", Gains(), output=folder / "report.html")
    page = (folder / "report.html").read_text()
    found = re.findall(r'aria-label="([^"]+)" src="data:audio/wav;base64,([^"]+)"', page)
    tracks = {name: soundfile.read(io.BytesIO(base64.b64decode(text)))[0] for name, text in found}
    assert snr(X, tracks["Input"]) > 60
    assert snr(edge_gru.load(folder / "m.egru").run(PCM), tracks["INT8"]) > 55
    assert 40 < snr(tracks["FP32"], tracks["INT8"]) < 100
    assert page.count("data:image/jpeg") == len(tracks) == 4


@pytest.mark.parametrize("channels", [1, 2])
def test_channels_last_are_not_taken_for_a_batch(folder, channels):
    x = np.stack([X] * channels, 1)
    with pytest.raises(EdgeGruError, match="samples, channels"):
        edge_gru.load(folder / "m.egru").run(x)
    with pytest.raises(EdgeGruError, match="samples, channels"):
        edge_gru.export(Gains(), data=x, **STEPS)


def test_a_state_dict_needs_no_layout_once_its_input_is_audio(folder):
    torch.save(Gains().state_dict(), folder / "gains.pth")
    model, x = edge_gru.export(folder / "gains.pth", layers="gru,fc,sigmoid", **STEPS), np.stack([X, -X])
    assert snr(edge_gru.load(folder / "m.egru").run(x), model.run(x)) > 40


def test_a_bundle_for_whole_clips_has_room_for_many_frames(tmp_path):
    model = edge_gru.export(Gains(), before="stft(128, hop=64, padding=reflect), magnitude", data=X)
    assert edge_gru.bundle(model, tmp_path).max_steps == 128 * 64


def test_samples_in_another_unit_are_not_written_as_audio(folder, tmp_path):
    before, data = f"multiply(32768), {STEPS['before']}", folder / "noisy.wav"
    for last, status in (("", 2), (", divide(32768)", 0)):
        edge_gru.export(Gains(), tmp_path / "m.egru", before=before, after=STEPS["after"] + last, data=data)
        found = cli("run", tmp_path / "m.egru", data, "-o", tmp_path / "out.wav", status=status)
        assert ("divide(32768)" in found.stderr) == bool(status) != (tmp_path / "out.wav").exists()
        header = edge_gru.bundle(tmp_path / "m.egru", tmp_path / "c").folder / "m.h"
        assert ("int16_t *y" in header.read_text()) != bool(status)
