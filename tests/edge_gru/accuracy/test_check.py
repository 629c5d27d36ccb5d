import inspect
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from edge_gru.accuracy import baseline, comparison
from edge_gru.accuracy.paired_metric import PairedMetric
from edge_gru.reports.verdict import verdict
from edge_gru.testing import assert_accuracy
from edge_gru_export.measure.metrics import Task
from front_door import Net, cli, cli_json, fp32

pytestmark = pytest.mark.usefixtures("here")


def arrays(name):
    return dict(np.load(f"{name}.npz"))


def plain_snr(expected, actual):
    expected = expected.astype(np.float64)
    return 10 * np.log10(expected.var() / np.square(actual - expected).mean())


@pytest.mark.parametrize("name", ["classifier", "series", "amp", "words"])
def test_expected_and_the_reference_give_the_plain_figures(name):
    data = arrays(name)
    y = edge_gru.load(f"{name}.egru").run(data["x"])
    by_expected = edge_gru.check(f"{name}.egru", data)
    by_reference = edge_gru.check(f"{name}.egru", data["x"], f"{name}.pth")
    assert by_expected.snr_db == pytest.approx(plain_snr(data["expected"], y))
    assert by_expected.max_error == pytest.approx(np.abs(y - data["expected"]).max())
    assert by_reference.snr_db == pytest.approx(by_expected.snr_db, abs=0.1)
    assert by_reference.layers[-1].snr_db == pytest.approx(by_expected.snr_db, abs=3)


@pytest.mark.parametrize("name", ["classifier", "amp"])
def test_the_size_of_chunks_changes_nothing(name, monkeypatch):
    data = {key: array for key, array in arrays(name).items() if key != "expected"}
    whole = edge_gru.check(f"{name}.egru", data, f"{name}.pth")
    monkeypatch.setattr(baseline, "CHUNK_VALUES", 3000)
    chunked = edge_gru.check(f"{name}.egru", data, f"{name}.pth")
    assert chunked.snr_db == pytest.approx(whole.snr_db)
    assert (chunked.outputs[0].worst_sequence, chunked.int8) == (whole.outputs[0].worst_sequence, whole.int8)


def test_a_late_error_shows_where_it_is():
    x = np.random.default_rng(0).uniform(-1, 1, (3, 50_000, 1)).astype(np.float32)
    expected = edge_gru.load("amp.egru").run(x)
    expected[2, 40_000] += 1
    found = edge_gru.check("amp.egru", {"x": x, "expected": expected})
    (excerpt,), along = found.excerpts, found.along_time
    assert (excerpt.sequence, excerpt.start + np.abs(excerpt.fp32 - excerpt.int8).argmax()) == (2, 40_000)
    assert np.flatnonzero(np.array(along.snr_db) < 100).tolist() == [
        np.searchsorted(along.starts, 40_000) - 1
    ]


def test_padding_is_not_compared():
    data = arrays("series") | {"lengths": np.arange(60) % 11}
    padding = np.arange(12) >= data["lengths"][:, None]
    clean = edge_gru.check("series.egru", data)
    data["expected"][padding] = data["x"][padding] = np.nan
    assert edge_gru.check("series.egru", data) == clean
    assert (clean.steps, clean.along_time.steps) == (data["lengths"].sum(), 10)
    assert clean.snr_db > 40


def test_a_large_output_cannot_hide_a_broken_small_one():
    data = arrays("heads")
    found = edge_gru.check("heads.egru", data | {"expected_1": data["expected_1"][::-1]}, min_snr=30)
    assert found.outputs[0].snr_db > 40 > 10 > found.snr_db
    assert len(found.failures) == 1
    del data["expected_1"]
    partial = edge_gru.check("heads.egru", data)
    assert (len(partial.not_compared), verdict(partial).level) == (1, "doubtful")


def test_a_large_feature_cannot_hide_a_broken_small_one():
    net, x = Net(), np.load("x.npy")
    net.fc.weight.data[0] *= 1e4
    model, expected = edge_gru.export(net, data=x), fp32(net, x)
    assert assert_accuracy(model, x, net, min_snr=38).outputs[0].feature_snr_db > 38
    expected[:, 2] *= -1
    found = edge_gru.check(model, {"x": x, "expected": expected})
    assert found.snr_db > 40
    assert found.judged_snr_db == pytest.approx(plain_snr(expected[:, 2], model.run(x)[:, 2]), abs=0.01)
    assert found.failures[0].startswith("Feature 2 of")


def test_outputs_that_were_computed_in_half_precision_contradict_nothing():
    x, net = np.load("x.npy"), Net(last=False)
    rounded = torch.tensor(fp32(net, x) + 2).bfloat16() - 2
    found = edge_gru.check("series.egru", {"x": x, "expected": rounded.float()}, "series.pth", min_snr=38)
    assert 30 < found.reference_snr_db < 40
    assert (found.against, found.passed) == ("checked_reading", True)


def test_start_states_that_are_inputs_reach_the_source():
    class Seeded(Net):
        def forward(self, x, state):
            return self.gru(x, state[None])[0]

    net, x, h = Seeded(), torch.as_tensor(np.load("x.npy")), torch.randn(60, 16).tanh()
    model = edge_gru.export(net, example=(x, h), data={"x": x, "x_1": h})
    found = edge_gru.check(model, {"x": x, "x_1": h}, edge_gru.Reference(net, example=(x, h)))
    assert found.snr_db == pytest.approx(plain_snr(net(x, h).detach().numpy(), model.run((x, h))), abs=0.01)


def test_a_clear_drop_fails_and_one_flipped_prediction_does_not():
    data = arrays("classifier")
    data["expected"] = edge_gru.load("classifier.egru").run(data["x"])
    for flipped, passes in [(1, True), (20, False)]:
        expected = data["expected"].copy()
        expected[:flipped] *= -1
        given = data | {"expected": expected, "labels": expected.argmax(1)}
        found = edge_gru.check("classifier.egru", given, min_snr=-10, max_drop=0.5)
        assert found.int8 == found.top1_agreement == pytest.approx(1 - flipped / 60)
        assert found.passed == passes
        assert any("noise" in note for note in found.notes) == passes
        assert verdict(found).level == ("doubtful" if passes else "bad")


def test_the_interval_covers_the_true_change_95_times_in_100():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(400):
        paired = PairedMetric(Task("values", "logits", False), "mae", 40)
        after = generator.normal(10.1, 0.5, (40, 1, 1))
        paired.add(np.full((40, 1, 1), 10.0), after, np.zeros(40), np.ones((40, 1), bool))
        low, high = paired.change().drop_interval
        covered += low <= 1 <= high
    assert 368 <= covered <= 392


def test_a_reference_cannot_vouch_for_a_wrong_guess():
    data = arrays("series")
    assert not edge_gru.check("assumed.egru", data, "series.pth").forward_is_in_doubt
    assert edge_gru.check("assumed.egru", data["x"], "series.pth").forward_is_in_doubt


@pytest.mark.parametrize("gate", [(), ("--min-snr", 35), ("--max-drop", 1000)])
@pytest.mark.parametrize("reference", [(), ("--reference", "classifier.pth")])
def test_a_model_that_its_data_contradicts_fails(gate, reference):
    data, net = arrays("classifier"), Net()
    data["expected"] = fp32(lambda x: net.fc(net.gru(x)[0][:, -1].relu()), data["x"])
    np.savez("relu.npz", **data)
    found = cli_json("check", "classifier.egru", "--data", "relu.npz", *reference, *gate, status=1)
    y = edge_gru.load("classifier.egru").run(data["x"])
    assert (found["against"], found["verdict"]["level"]) == ("expected", "bad")
    assert found["snr_db"] == pytest.approx(plain_snr(data["expected"], y))


@pytest.mark.parametrize(("noise_db", "level"), [(45, "good"), (33, "doubtful"), (27, "bad")])
def test_without_a_threshold_the_floor_of_the_export_is_the_standard(noise_db, level):
    x = np.load("x.npy")
    y = edge_gru.load("series.egru").run(x)
    expected = y + y.std((0, 1)) * 10 ** (-noise_db / 20) * np.random.default_rng(0).standard_normal(y.shape)
    found = edge_gru.check("series.egru", {"x": x, "expected": expected})
    assert (verdict(found).level, found.passed) == (level, level != "bad")


def test_the_source_is_the_reference_where_our_reading_of_it_differs(monkeypatch):
    net, x = Net(), np.load("x.npy")
    model, read = edge_gru.export(net), comparison.read_reference

    def misread(*given):
        source = read(*given)
        return replace(source, run=lambda samples: [abs(rows) for rows in source.run(samples)])

    monkeypatch.setattr(comparison, "read_reference", misread)
    found = edge_gru.check(model, x, net)
    assert found.snr_db == pytest.approx(plain_snr(abs(fp32(net, x)), model.run(x)), abs=0.01)
    assert (found.against, found.passed, found.layers[-1].snr_db > 40) == ("source", False, True)


def test_the_source_gets_the_scaling_that_the_model_stores():
    net, z = Net(), np.load("x.npy")
    model, raw = edge_gru.export(net, normalize=([50.0] * 4, [2.0] * 4)), 50 + 2 * z
    found = edge_gru.check(model, raw, net)
    assert found.snr_db == pytest.approx(plain_snr(fp32(net, z), model.run(raw)), abs=0.1)
    with pytest.raises(edge_gru.EdgeGruError, match="scaled already"):
        edge_gru.check(model, z, net)


def test_a_reference_of_weights_alone_is_named_as_our_own_reading():
    check = "check", "series.egru", "--data", "x.npy", "--reference", "series.pth"
    found = cli_json(*check)
    assert (found["against"], found["passed"]) == ("reading", True)
    assert "measures rounding alone" in found["verdict"]["detail"]
    assert "Passed: INT8 matches edge-gru's reading of the weights" in cli(*check).stdout


def test_another_network_does_not_pass_as_the_source():
    data, other = arrays("classifier"), Net()
    other.gru.weight_hh_l0.data.neg_()
    torch.save(other.state_dict(), "other.pth")
    labelled = {"x": data["x"], "labels": data["labels"]}
    assert not edge_gru.check("classifier.egru", labelled, other, max_drop=5).passed
    found = edge_gru.check("classifier.egru", data, "other.pth", min_snr=35)
    assert found.snr_db > 40
    assert found.failures == (f"The reference matches `expected` to {found.reference_snr_db:.1f} dB only.",)


def test_bare_weights_cannot_stand_for_a_module():
    with pytest.raises(edge_gru.EdgeGruError, match="exported from another source"):
        edge_gru.check(edge_gru.export(Net()), "x.npy", "classifier.pth")


@pytest.mark.filterwarnings("ignore")
def test_an_export_from_a_class_takes_a_reference_that_can_run():
    Path("train.py").write_text(f"import torch\nfrom torch import nn\n{inspect.getsource(Net)}")
    torch.onnx.export(Net(), (torch.zeros(1, 9, 4),), "m.onnx", dynamo=False)
    model = edge_gru.export("classifier.pth", model="train.py:Net", model_args={"last": True})
    for reference in ("m.onnx", edge_gru.Reference("classifier.pth", "train.py:Net")):
        assert assert_accuracy(model, "classifier.npz", reference).against == "source"
    with pytest.raises(edge_gru.EdgeGruError, match=r"needs --model FILE\.py:Net"):
        edge_gru.check(model, "x.npy", "classifier.pth")


def test_a_source_in_the_other_layout_is_refused():
    layer = torch.nn.GRU(4, 8)
    twin = torch.nn.GRU(4, 8, batch_first=True)
    twin.load_state_dict(layer.state_dict())
    with pytest.raises(edge_gru.EdgeGruError, match=r"reference takes \(time, batch, 4\)"):
        edge_gru.check(edge_gru.export(twin), "x.npy", layer)


def test_a_gate_clamp_counts_and_is_costed_apart_from_rounding():
    data = arrays("series")
    model = edge_gru.export("series.pth", layers="gru,fc", data=data["x"], gate_clamp=(0.45, 0.55))
    found = edge_gru.check(model, data["x"], Net(last=False))
    assert found.gate_clamp.rounding_snr_db > 40 > found.gate_clamp.snr_db
    assert found.snr_db == pytest.approx(plain_snr(data["expected"], model.run(data["x"])), abs=0.01)
    assert (found.passed, verdict(found).headline) == (True, "The gate clamp changes the model")
    assert not edge_gru.check(model, data["x"], "series.pth", min_snr=35).passed


def test_time_first_data_and_labels():
    data = arrays("words")
    model = edge_gru.export("words.pth", layers="embedding,gru,fc", layout="time-first")
    found = edge_gru.check(model, {name: array.swapaxes(0, 1) for name, array in data.items()})
    loss = torch.nn.functional.cross_entropy(torch.tensor(data["expected"]).mT, torch.tensor(data["labels"]))
    assert (found.metric, found.fp32) == ("perplexity", pytest.approx(loss.exp().item(), rel=1e-5))
    assert found.snr_db > 40


def test_a_live_module_and_tensors():
    net, x = Net(), torch.as_tensor(np.load("x.npy"))
    model = edge_gru.export(net, example=x[:2])
    found = edge_gru.check(model, x, net)
    assert found.snr_db == pytest.approx(plain_snr(fp32(net, x), model.run(x)), abs=0.1)
    assert replace(found, failures=("missed",)).as_dict()["passed"] is False


def test_assert_accuracy_holds_the_export_floor_and_explains_a_failure():
    data = arrays("series")
    assert assert_accuracy("series.egru", data).min_snr == 40
    with pytest.raises(AssertionError, match=r"(?s)under the 40 dB asked for.*rarely from rounding"):
        assert_accuracy("series.egru", data | {"expected": -data["expected"]})


@pytest.mark.parametrize("limit", [{"min_snr": "40"}, {"max_drop": "1%"}])
def test_a_limit_that_is_not_a_number_is_refused(limit):
    with pytest.raises(edge_gru.EdgeGruError, match="Give a plain number"):
        edge_gru.check("classifier.egru", arrays("classifier"), **limit)
