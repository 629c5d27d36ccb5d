import numpy as np
import pytest
import torch
from torch.nn import functional

from edge_gru import EdgeGruError
from edge_gru_export.measure.metrics import identify_task

GENERATOR = np.random.default_rng(0)
LOGITS = torch.tensor(GENERATOR.standard_normal((9, 6, 4)))
CLASSES = torch.tensor(GENERATOR.integers(4, size=(9, 6)))


def score(metric, outputs, labels, real=None):
    outputs, labels = np.asarray(outputs), np.asarray(labels)
    return identify_task(outputs, labels, real, metric).score(metric, outputs, labels, real)


@pytest.mark.parametrize("outputs", [LOGITS, LOGITS.softmax(-1), LOGITS.log_softmax(-1)])
@pytest.mark.parametrize("labels", [CLASSES, CLASSES.double(), functional.one_hot(CLASSES)])
def test_every_form_of_scores_and_labels_gives_pytorchs_figures(outputs, labels):
    assert score("perplexity", outputs, labels) == pytest.approx(
        functional.cross_entropy(LOGITS.mT, CLASSES).exp()
    )
    assert score("accuracy", outputs, labels) == pytest.approx((LOGITS.argmax(-1) == CLASSES).double().mean())


def test_ignored_labels_do_not_count():
    labels = CLASSES.masked_fill(CLASSES == 2, -100)
    assert score("perplexity", LOGITS, labels) == pytest.approx(
        functional.cross_entropy(LOGITS.mT, labels).exp()
    )


def test_one_label_a_sequence_meets_its_last_real_step():
    last = np.arange(9) % 6
    assert score("accuracy", LOGITS, LOGITS[range(9), last].argmax(-1), np.arange(6) <= last[:, None]) == 1


@pytest.mark.parametrize("squash", [lambda logits: logits, torch.sigmoid])
def test_yes_or_no(squash):
    logits, labels = LOGITS[..., :1], CLASSES % 2
    assert score("accuracy", squash(logits), labels) == pytest.approx(
        ((logits[..., 0] > 0) == labels).double().mean()
    )


def test_values():
    targets = LOGITS.flip(0)
    assert score("rmse", LOGITS, targets) == pytest.approx(functional.mse_loss(LOGITS, targets).sqrt())
    assert score("mae", LOGITS, targets) == pytest.approx(functional.l1_loss(LOGITS, targets))


@pytest.mark.parametrize(
    ("metric", "labels", "cause"),
    [
        (None, CLASSES + 1, "from 0"),
        (None, CLASSES[:, :5], "does not suit"),
        ("accuracy", LOGITS, "no accuracy"),
    ],
)
def test_labels_that_do_not_suit(metric, labels, cause):
    with pytest.raises(EdgeGruError, match=cause):
        score(metric, LOGITS, labels)
