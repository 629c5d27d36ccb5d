"""A folder of audio files as data."""

import numpy as np
import pytest
import soundfile
import torch

import edge_gru
from edge_gru import EdgeGruError
from edge_gru.data import limits
from front_door import Net, cli, cli_json, refused

LEVELS = {"high": 0.5, "low": -0.5}


class Listener(Net):
    """Takes (batch, samples). Its first output follows the level, and its second opposes it."""

    def __init__(self, sign=1):
        super().__init__(1, 2)
        with torch.no_grad():
            high, low = (self.gru(torch.full((30, 1), level))[0][-1] for level in LEVELS.values())
            self.fc = torch.nn.Linear(16, 2)
            self.fc.weight[:] = sign * torch.stack([high - low, low - high])
            self.fc.bias[:] = -self.fc.weight @ (high + low) / 2

    def forward(self, x):
        return super().forward(x.unsqueeze(-1))


def export(net, *where, **keywords):
    return edge_gru.export(net, *where, example=torch.zeros(2, 30), **keywords)


@pytest.fixture
def clips(tmp_path):
    folder, rng = tmp_path / "my clips", np.random.default_rng(0)
    for name, level in LEVELS.items():
        (folder / name / "deeper").mkdir(parents=True)
        for at, file in enumerate(("a.wav", "b.FLAC", "deeper/c.wav")):
            soundfile.write(folder / name / file, level + rng.uniform(-0.2, 0.2, 30 + 7 * at), 8000)
    (folder / ".cache").mkdir()
    for other in ("README.txt", "high/._a.wav", ".cache/x.wav"):
        (folder / other).write_text("no sound")
    (folder / "low" / "loop").symlink_to(folder)
    return folder


def test_subfolders_name_the_classes_and_label_clips_of_different_lengths(clips, tmp_path):
    path, net = tmp_path / "m.egru", Listener()
    model = export(net, path, data=clips)
    assert (model.classes, model.record["sample_rate"]) == (("high", "low"), 8000)
    found = edge_gru.check(model, clips, edge_gru.Reference(net, example=torch.zeros(2, 30)))
    assert (found.sequences, found.steps, found.int8, found.passed) == (6, 2 * (30 + 37 + 44), 1, True)
    header, *lines = cli("run", path, clips).stdout.splitlines()
    assert header == "file,sequence,class,probability"
    assert lines[5].startswith("low/deeper/c.wav,5,low,")
    ran = cli_json("run", path, clips)
    assert ran["outputs"][0]["values"][1] == model.run(soundfile.read(clips / ran["clips"][1])[0]).tolist()


def test_an_order_that_the_network_contradicts_is_refused_until_it_is_stated(clips):
    with pytest.raises(EdgeGruError, match="seem to be: low, high"):
        export(Listener(-1), data=clips)
    model = export(Listener(-1), data=clips, classes=["low", "high"], window=32)
    found = edge_gru.check(model, clips, edge_gru.Reference(Listener(-1), example=torch.zeros(2, 30)))
    assert (found.steps, found.int8) == (2 * (30 + 32 + 32), 1)
    with pytest.raises(EdgeGruError, match=r"'high' is not one of the model's classes \(low, loud\)"):
        export(Listener(), data=clips, classes=["low", "loud"])


def test_clips_are_cut_into_windows_for_a_model_that_answers_at_every_step(clips):
    net = Net(1, 1, last=False)
    model = edge_gru.export(net, data=clips, window=16)
    assert model.classes is None
    assert edge_gru.check(model, clips, net, window=16).sequences == 2 * (1 + 2 + 2)


def test_another_rate_is_refused_with_the_command_that_converts_it(clips, tmp_path):
    export(Listener(), tmp_path / "m.egru", rate=16000)
    for data in (clips, clips / "low" / "a.wav"):
        assert "-ar 16000" in refused("run", tmp_path / "m.egru", data)
    soundfile.write(clips / "low" / "a.wav", np.zeros(30), 44100)
    with pytest.raises(
        EdgeGruError, match=r"(?s)a.wav is sampled at 44100 Hz.*a.wav is at 8000 Hz.*-ar 8000"
    ):
        export(Listener(), data=clips)


def test_a_damaged_clip_an_empty_folder_and_too_much_are_refused(clips, monkeypatch):
    (empty := clips.with_name("empty")).mkdir()
    with pytest.raises(EdgeGruError, match="no audio files"):
        export(Listener(), data=empty)
    (clips / "low" / "a.wav").write_text("damaged")
    with pytest.raises(EdgeGruError, match=r"a\.wav as audio"):
        export(Listener(), data=clips)
    monkeypatch.setattr(limits, "FOLDER_FILES", 5)
    with pytest.raises(EdgeGruError, match="over 5 files"):
        export(Listener(), data=clips)


def test_an_order_that_a_weak_network_cannot_confirm_is_not_stored(clips):
    net = Listener()
    with torch.no_grad():
        net.fc.bias[0] += 100  # it always names the first class
    model = export(net, data=clips)
    assert model.classes is None
    assert "do not show their order" in " ".join(model.record["notes"])
