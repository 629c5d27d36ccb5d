from dataclasses import replace

import numpy as np
import pytest
import torch

import edge_gru
from edge_gru.accuracy import baseline
from edge_gru.accuracy.paired import PairedMetric
from edge_gru.testing import assert_accuracy
from edge_gru_export.measure.metrics import Task
from front_door import Net, fp32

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
    whole = edge_gru.check(f"{name}.egru", f"{name}.npz", f"{name}.pth")
    monkeypatch.setattr(baseline, "CHUNK_VALUES", 3000)
    chunked = edge_gru.check(f"{name}.egru", f"{name}.npz", f"{name}.pth")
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
    assert "Not compared" in edge_gru.check("heads.egru", data).notes[0]


def test_a_clear_drop_fails_and_one_flipped_prediction_does_not():
    data = arrays("classifier")
    data["expected"] = edge_gru.load("classifier.egru").run(data["x"])
    for flipped, passes in [(1, True), (20, False)]:
        expected = data["expected"].copy()
        expected[:flipped] *= -1
        given = data | {"expected": expected, "labels": expected.argmax(1)}
        found = edge_gru.check("classifier.egru", given, max_drop=0.5)
        assert found.int8 == found.top1_agreement == pytest.approx(1 - flipped / 60)
        assert found.passed == passes
        assert any("noise" in note for note in found.notes) == passes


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
    found = edge_gru.check(
        "assumed.egru", data | {"expected": abs(data["expected"])}, "series.pth", min_snr=30
    )
    assert found.snr_db > 40
    assert "probably wrong" in found.failures[0]


def test_a_gate_clamp_is_costed_apart_from_rounding():
    data = arrays("series")
    model = edge_gru.export("series.pth", layers="gru,fc", gate_clamp=(0.45, 0.55))
    found = edge_gru.check(model, data, "series.pth")
    assert found.snr_db > 40 > found.gate_clamp.snr_db
    assert found.gate_clamp.total_snr_db == pytest.approx(
        plain_snr(data["expected"], model.run(data["x"])), abs=0.01
    )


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
