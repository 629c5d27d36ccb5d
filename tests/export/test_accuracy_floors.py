"""The promised floors, on public and awkward networks, against PyTorch on the half that was not seen."""

import numpy as np
import pytest

import accuracy
from accuracy_cases import PUBLIC, gtcrn_cases, worst_snr
from awkward_networks import AWKWARD
from edge_gru_export.measure.metrics import top1_agreement
from edge_gru_kernels.model import load
from once import exported_without_data


def check_floors(name, case):
    seen, unseen = case.halves()
    expected, model = unseen.run_torch(), seen.export(with_data=True)
    outputs = unseen.run_int8(model)
    assert worst_snr(expected, outputs) >= 38
    if case.classifies:
        assert top1_agreement(expected[0], outputs[0]) >= 0.99
    if case.labels is not None:
        _, before, after = accuracy.task_scores(expected[0], outputs[0], unseen.labels)
        assert after == pytest.approx(before, rel=0.005)
    blind = load(exported_without_data(name, seen))
    assert worst_snr(expected, unseen.run_int8(blind)) >= 30
    if model.record["fp32_bytes"] >= 400_000:
        assert max(len(model.data), len(blind.data)) <= 0.3 * model.record["fp32_bytes"]


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_networks_meet_the_floors(name):
    check_floors(name, AWKWARD[name]())


@pytest.mark.parametrize("name", PUBLIC)
def test_public_models_meet_the_floors(name, shared):
    check_floors(name, PUBLIC[name](shared / "models"))


def test_each_gru_of_gtcrn_meets_the_floors(shared):
    cases = gtcrn_cases(shared / "models")
    assert len(cases) == 14
    for name, case in cases.items():
        check_floors(f"gtcrn {name}", case)


@pytest.mark.parametrize("name", ["tape best", "pose3", "fall", "klon"])
def test_the_reference_modules_give_the_published_outputs(name, shared):
    expected = np.load(shared / "models" / name.split()[0] / "sample.npz")["expected"]
    assert worst_snr([expected], PUBLIC[name](shared / "models").run_torch()) > 80


def test_g2p_spells_as_many_whole_words(shared):
    before, after, alike = accuracy.whole_word_accuracy(shared / "models")
    assert before > 0.6
    assert after >= 0.995 * before
    assert alike >= 0.98
