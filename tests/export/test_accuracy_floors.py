"""The promised floors, on public and awkward networks, against PyTorch on the half that was not seen."""

import numpy as np
import pytest

import accuracy
from accuracy_cases import PUBLIC, gtcrn_cases, worst_snr
from awkward_networks import AWKWARD
from edge_gru_export.measure.metrics import top1_agreement
from edge_gru_kernels.model import load
from once import exported_without_data

# SNR in dB with data and without, as last measured.
REACHED = {
    "tape best": (51.3, 55.2),
    "tape running": (50.8, 62.2),
    "pose3": (72.5, 68.2),
    "pose3 ONNX": (72.5, 68.2),
    "fall": (54.0, 46.4),
    "rul_attention": (56.9, 64.3),
    "klon": (54.9, 58.3),
    "rnnoise": (49.9, 48.5),
    "g2p_en encoder": (49.6, 48.5),
    "g2p_en decoder": (42.7, 43.6),
    "loud input": (62.9, 64.5),
    "unscaled counter": (46.6, 48.1),
    "large offset": (61.7, 63.5),
    "outlier weight": (55.0, 64.0),
    "slow integrator": (58.5, 50.8),
    "character model": (48.7, 47.9),
    "gtcrn encoder.en_convs.2.tra.att_gru": (59.1, 58.1),
    "gtcrn encoder.en_convs.3.tra.att_gru": (55.2, 62.3),
    "gtcrn encoder.en_convs.4.tra.att_gru": (55.9, 54.3),
    "gtcrn dpgrnn1.intra_rnn.rnn1": (49.8, 59.7),
    "gtcrn dpgrnn1.intra_rnn.rnn2": (56.5, 62.7),
    "gtcrn dpgrnn1.inter_rnn.rnn1": (47.6, 61.3),
    "gtcrn dpgrnn1.inter_rnn.rnn2": (43.4, 58.9),
    "gtcrn dpgrnn2.intra_rnn.rnn1": (51.8, 63.1),
    "gtcrn dpgrnn2.intra_rnn.rnn2": (54.4, 60.2),
    "gtcrn dpgrnn2.inter_rnn.rnn1": (43.9, 50.5),
    "gtcrn dpgrnn2.inter_rnn.rnn2": (52.2, 49.3),
    "gtcrn decoder.de_convs.0.tra.att_gru": (53.8, 53.5),
    "gtcrn decoder.de_convs.1.tra.att_gru": (52.9, 49.3),
    "gtcrn decoder.de_convs.2.tra.att_gru": (57.3, 55.5),
}
SLACK_DB = 3


def check_floors(name, case):
    seen, unseen = case.halves()
    expected, model = unseen.run_torch(), seen.export(with_data=True)
    outputs = unseen.run_int8(model)
    with_data, without_data = REACHED[name]
    assert worst_snr(expected, outputs) >= max(with_data - SLACK_DB, 40)
    if case.classifies:
        assert top1_agreement(expected[0], outputs[0]) >= 0.99
    if case.labels is not None:
        _, before, after = accuracy.task_scores(expected[0], outputs[0], unseen.labels)
        assert after == pytest.approx(before, rel=0.005)
    blind = load(exported_without_data(name, seen))
    assert worst_snr(expected, unseen.run_int8(blind)) >= without_data - SLACK_DB
    if model.record["fp32_bytes"] >= 400_000:
        assert max(len(model.data), len(blind.data)) <= 0.3 * model.record["fp32_bytes"]


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_networks_meet_the_floors(name):
    check_floors(name, AWKWARD[name]())


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_public_models_meet_the_floors(name, shared):
    check_floors(name, PUBLIC[name](shared / "models"))


@pytest.mark.slow
def test_each_gru_of_gtcrn_meets_the_floors(shared):
    cases = gtcrn_cases(shared / "models")
    assert len(cases) == 14
    for name, case in cases.items():
        check_floors(f"gtcrn {name}", case)


@pytest.mark.parametrize("name", ["tape best", "pose3", "fall", "klon"])
def test_the_reference_modules_give_the_published_outputs(name, shared):
    expected = np.load(shared / "models" / name.split()[0] / "sample.npz")["expected"]
    assert worst_snr([expected], PUBLIC[name](shared / "models").run_torch()) > 80


@pytest.mark.slow
def test_g2p_spells_as_many_whole_words(shared):
    before, after, alike = accuracy.whole_word_accuracy(shared / "models")
    assert before > 0.6
    assert after >= 0.995 * before
    assert alike >= 0.98
