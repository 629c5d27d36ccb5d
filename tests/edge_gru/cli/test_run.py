import csv
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.nn import functional as F

import edge_gru
from edge_gru_kernels._native import ffi, lib
from front_door import AWKWARD_NAMES, Net, cli, cli_json, fp32, refused

pytestmark = pytest.mark.usefixtures("here")

OLD_HEADS = Path(__file__).parents[1] / "old_heads"  # what version 0.1 made of endings like those below


def table(text):
    return list(csv.reader(io.StringIO(text)))


def test_every_kind_of_output_holds_the_same_bits():
    y = edge_gru.load("series.egru").run(np.load("x.npy"))
    for name in ("y.npy", "y.npz", "y.csv"):
        cli("run", "series.egru", "x.npy", "-o", name)
    printed = io.StringIO(cli("run", "series.egru", "x.npy", "--threads", 2).stdout)
    np.testing.assert_array_equal(np.load("y.npy"), y)
    np.testing.assert_array_equal(np.load("y.npz")["y"], y)
    for text in ("y.csv", printed):
        np.testing.assert_array_equal(np.loadtxt(text, np.float32, delimiter=","), y.reshape(-1, 3))
    np.testing.assert_array_equal(cli_json("run", "series.egru", "x.npy")["outputs"][0]["values"], y)


def test_indexed_csv_leaves_padding_out():
    np.savez("ragged.npz", x=np.load("x.npy")[:3], lengths=[2, 0, 1])
    header, *rows = table(cli("run", "series.egru", "ragged.npz", "--index").stdout)
    assert header == ["sequence", "step", "y_0", "y_1", "y_2"]
    assert [row[:2] for row in rows] == [["0", "0"], ["0", "1"], ["2", "0"]]


def test_class_names_come_out_as_text_with_their_probabilities():
    scores = np.exp(edge_gru.load("classifier.egru").run(np.load("x.npy")))
    cli("run", "classifier.egru", "x.npy", "--top", 9, "-o", "y.csv")
    _, *rows = table(Path("y.csv").read_text("utf-8"))
    names = np.array(["'" + AWKWARD_NAMES[0], *AWKWARD_NAMES[1:]])
    assert [row[1::2] for row in rows] == names[np.argsort(-scores)].tolist()
    shares = -np.sort(-scores / scores.sum(1, keepdims=True))
    np.testing.assert_allclose(np.array([row[2::2] for row in rows], float), shares, atol=1e-5)


def test_text_goes_through_the_vocabulary():
    model = edge_gru.load("words.egru")
    predictions = cli_json("run", "words.egru", "--text", "我 学习 =x")["predictions"]
    best = [model.vocab[index] for index in model.run([0, 2, 4]).argmax(-1)]
    assert [each["top"][0]["class"] for each in predictions] == best
    assert "'nope'" in refused("run", "words.egru", "--text", "我 nope")


def test_rows_saved_newest_first_run_from_the_oldest():
    x = np.load("x.npy")[0]
    rows = [f"{2040 - at}-01-01,{','.join(map(str, step))}" for at, step in enumerate(x[::-1])]
    Path("t.csv").write_text("\n".join(["date,a,b,c,d", *rows]))
    assert "--row-order reversed" in refused("run", "series.egru", "t.csv")
    cli("run", "series.egru", "t.csv", "--row-order", "reversed", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), edge_gru.load("series.egru").run(x))


def test_a_blank_line_keeps_its_row():
    edge_gru.export(Net(tokens=3), "m.egru", vocab=["a", "b", "c"], classes=["x", "y", "z"])
    Path("lines.txt").write_text("ab\n\nc\n\n")
    _, first, blank, last = table(cli("run", "m.egru", "lines.txt").stdout)
    assert (first[0], blank, last[0]) == ("0", ["1", "", ""], "2")
    cli("run", "m.egru", "lines.txt", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy")[2], edge_gru.load("m.egru").run([2]))


def test_audio_in_gives_audio_out():
    sound = np.load("amp.npz")["x"][0]
    soundfile.write("dry.wav", sound, 22050, subtype="FLOAT")
    cli("run", "amp.egru", "dry.wav", "-o", "wet.wav")
    wet, rate = soundfile.read("wet.wav", dtype="float32", always_2d=True)
    assert rate == 22050
    np.testing.assert_array_equal(wet, edge_gru.load("amp.egru").run(sound))


def test_audio_at_another_rate_than_the_exports_is_refused():
    sound = np.load("amp.npz")["x"][0]
    soundfile.write("dry.wav", sound, 44100)
    soundfile.write("a call.wav", sound, 16000)
    export = "export amp.pth --layers gru,fc --layout batch-first --data dry.wav --window 100"
    assert "44100 Hz" in cli(*export.split()).stdout
    cli("run", "amp.egru", "dry.wav", "-o", "wet.wav")
    assert "a call.wav' -ar 44100" in refused("run", "amp.egru", "a call.wav", "-o", "wet.wav")
    assert "16000 Hz" in refused("check", "amp.egru", "--data", "a call.wav", "--reference", "amp.pth")
    assert "without --window" in refused("run", "amp.egru", "dry.wav", "--window", 100, "-o", "wet.wav")


def test_further_outputs_go_to_numbered_files():
    cli("run", "heads.egru", "x.npy", "-o", "y.npy")
    for name, y in zip(["y.npy", "y_1.npy"], edge_gru.load("heads.egru").run(np.load("x.npy")), strict=True):
        np.testing.assert_array_equal(np.load(name), y)


def test_an_assumed_forward_pass_is_repeated_without_spoiling_the_results():
    result = cli("run", "assumed.egru", "x.npy")
    assert "assumed" in result.stderr
    assert np.loadtxt(io.StringIO(result.stdout), delimiter=",").shape == (720, 3)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["series.egru"], "either an INPUT"),
        (["series.pth", "x.npy"], "edge-gru export"),
        (["amp.egru", "x.npy"], "(60, 12, 4)"),
        (["series.egru", "x.npy", "-o", "y.txt"], "End it in .npy"),
        (["series.egru", "x.npy", "-o", "y.wav"], "needs audio"),
        (["series.egru", "x.npy", "--backend", "abacus"], "scalar"),
        (["series.egru", "nan.npy"], "nan at step 5 of sequence 7"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(here, words, cause):
    x = np.load("x.npy")
    x[7, 5, 2] = np.nan
    np.save("nan.npy", x)
    before = set(here.iterdir())
    assert cause in refused("run", *words)
    assert set(here.iterdir()) == before


class Ended(Net):
    def __init__(self, ending, outputs):
        super().__init__(outputs=outputs, last=False)
        self.ending = ending

    def forward(self, x):
        return self.ending(super().forward(x))


@pytest.mark.parametrize(
    ("ending", "outputs", "is_logit"),
    [
        (lambda y: y[:, -1] / 4 + 0.3, 1, True),
        (lambda y: (y[..., :1].softmax(1) * (y[..., 1:] / 4 + 0.3)).sum(1), 2, True),
        (lambda y: (y[..., :1].softmax(1) * y[..., 1:].sigmoid()).sum(1), 2, False),
        (lambda y: y[:, -1, :1].sigmoid() * (y[:, -1, 1:] / 4 + 0.3), 2, True),
        (lambda y: y[:, -1].softmax(-1)[:, 1:], 2, False),
        (lambda y: F.hardsigmoid(y[:, -1]), 1, False),
        (lambda y: F.relu6(y[:, -1] + 3) / 6, 1, False),
        (lambda y: (y[:, -1].tanh() + 1) / 2, 1, False),
        (lambda y: (F.softsign(y[:, -1]) + 1) / 2, 1, False),
        (lambda y: F.avg_pool1d(y.sigmoid().mT, 2).amax(2), 1, False),
        (lambda y: y.sigmoid().mean(1), 3, False),
    ],
)
def test_the_model_shows_whether_scores_are_probabilities_to_python_and_to_c(ending, outputs, is_logit):
    net, x = Ended(ending, outputs), np.load("x.npy")[:1]
    model = edge_gru.export(net, "ended.egru", example=torch.tensor(x))
    np.save("one.npy", x)
    scores = torch.tensor(fp32(net, x)[0])
    assert 0 < scores.min() <= scores.max() < 1
    shares = scores.sigmoid() if is_logit else scores
    shares = shares if len(shares) > 1 else torch.cat([1 - shares, shares])
    wanted = pytest.approx((int(shares.argmax()), float(shares.max())), abs=0.003)
    (best,) = cli_json("run", "ended.egru", "one.npy", "--top", 1)["predictions"][0]["top"]
    assert (int(best["class"]), best["probability"]) == wanted
    y, top = model.run(x), ffi.new("egru_class *")
    lib.egru_likeliest(model.runtime.handle, ffi.new("egru_buffer *", (ffi.from_buffer(y), y.nbytes)), top, 1)
    assert (top.index, top.probability) == wanted


@pytest.mark.parametrize("path", sorted(OLD_HEADS.glob("*.egru")), ids=lambda path: path.stem)
def test_the_operations_of_an_old_file_show_it_to_python_and_to_c(path):
    model, x = edge_gru.load(path), np.load("x.npy")[:1]
    np.save("one.npy", x)
    y, top = model.run(x), ffi.new("egru_class *")
    assert 0 < y.min() <= y.max() < 1
    odds = np.exp(y[0])
    shares = odds / (odds.sum() + (len(odds) == 1)) if path.stem.endswith("logit") else y[0]
    wanted = pytest.approx(max(shares) if len(shares) > 1 else max(*shares, *(1 - shares)), abs=1e-4)
    assert cli_json("run", path, "one.npy", "--top", 1)["predictions"][0]["top"][0]["probability"] == wanted
    lib.egru_likeliest(model.runtime.handle, ffi.new("egru_buffer *", (ffi.from_buffer(y), y.nbytes)), top, 1)
    assert top.probability == wanted


@pytest.mark.parametrize("outputs", [1, 3])
def test_yes_or_no_logits_from_0_to_1_are_checked_as_logits(outputs):
    net, x = Ended(lambda y: y[:, -1] / 8 + 0.25, outputs), np.load("x.npy")
    model = edge_gru.export(net, example=torch.tensor(x))
    assert edge_gru.check(model, {"x": x, "labels": np.ones((len(x), outputs), int)}, net).fp32 == 1


def test_percentages_are_not_taken_for_logits():
    net, x = Net(outputs=1), np.load("x.npy")
    model = edge_gru.export(net, "percent.egru", after="sigmoid, multiply(100)", classes=["no", "yes"])
    assert "--raw" in refused("run", "percent.egru", "x.npy")
    assert len(cli("run", "percent.egru", "x.npy", "--raw").stdout.split()) == len(x)
    with pytest.raises(edge_gru.EdgeGruError, match="not from 0 to 1"):
        edge_gru.check(model, {"x": x, "labels": np.arange(len(x)) % 2}, net)


def test_real_steps_of_zeros_after_a_stride_are_not_padding():
    x = np.load("x.npy")[:2, :8]
    np.savez("zeros.npz", x=0 * x, lengths=[8, 5])
    model = edge_gru.export(
        Net(last=False), "pooled.egru", after="max_pool(2), subtract(0.2), relu", min_snr=20
    )
    assert not model.run(0 * x).any()
    _, *rows = table(cli("run", "pooled.egru", "zeros.npz", "--index").stdout)
    assert [row[0] for row in rows] == list("000011")


def test_top_is_refused_where_classes_could_lie_along_two_axes():
    edge_gru.export(Ended(lambda y: y[:, -1].view(-1, 2, 3), 6), "grid.egru", example=torch.zeros(2, 5, 4))
    assert "Leave out --top" in refused("run", "grid.egru", "x.npy", "--top", 1)
