"""The promised floors, on public and awkward networks, against PyTorch on the half that was not seen."""

import numpy as np
import pytest

import accuracy
from accuracy_cases import PUBLIC, gtcrn_cases, worst_snr
from awkward_networks import AWKWARD
from edge_gru_kernels.metrics import top1_agreement


def check_floors(case):
    seen, unseen = case.halves()
    expected, model = unseen.run_torch(), seen.export(with_data=True)
    outputs = unseen.run_int8(model)
    assert worst_snr(expected, outputs) >= 38
    if case.classifies:
        assert top1_agreement(expected[0], outputs[0]) >= 0.99
    if case.labels is not None:
        _, before, after = accuracy.task_scores(expected[0], outputs[0], unseen.labels)
        assert after == pytest.approx(before, rel=0.005)
    if model.record["fp32_bytes"] >= 400_000:
        assert len(model.data) <= 0.3 * model.record["fp32_bytes"]
    assert worst_snr(expected, unseen.run_int8(seen.export(with_data=False))) >= 30


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_networks_meet_the_floors(name):
    check_floors(AWKWARD[name]())


@pytest.mark.parametrize("name", PUBLIC)
def test_public_models_meet_the_floors(name, shared):
    check_floors(PUBLIC[name](shared / "models"))


def test_each_gru_of_gtcrn_meets_the_floors(shared):
    cases = gtcrn_cases(shared / "models")
    assert len(cases) == 14
    for case in cases.values():
        check_floors(case)


@pytest.mark.parametrize("name", ["tape best", "pose3", "fall", "klon"])
def test_the_reference_modules_give_the_published_outputs(name, shared):
    expected = np.load(shared / "models" / name.split()[0] / "sample.npz")["expected"]
    assert worst_snr([expected], PUBLIC[name](shared / "models").run_torch()) > 80


@pytest.mark.parametrize("with_data", [True, False])
def test_g2p_spells_as_many_whole_words(with_data, shared):
    assert accuracy.whole_word_accuracy(shared / "models", with_data) == pytest.approx(0.670, abs=0.005)
