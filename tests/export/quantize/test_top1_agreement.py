import numpy as np
import pytest

from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.measure.samples import Samples
from edge_gru_export.pipeline import Options, convert
from edge_gru_export.quantize.top1_agreement import picks_a_class
from edge_gru_export.source import ReadOptions
from edge_gru_kernels.model import load
from small_graphs import Builder, floats, graph_of, source_of, token_ids


def agreement(labels, **options):
    """Of a classifier whose scores all move together, so that its choices are closer than its SNR shows."""
    b, x = Builder(), floats(24)
    graph = graph_of(x, layers.dense(b.gru(x, 32), b.weights(20, 32) + 6 * b.weights(1, 32)))
    seen, unseen = b.sequences(2, 200, 30, 24)
    samples = Samples((seen,), labels=labels)
    model = load(convert(source_of(graph), ReadOptions(), samples, Options(**options)))
    return np.mean(model.run(unseen).argmax(-1) == evaluate(graph, [unseen])[0].argmax(-1))


def test_a_classifier_keeps_99_percent_of_its_choices_where_the_floor_alone_would_not():
    assert agreement(labels=None) < 0.99 < agreement(labels=np.zeros((200, 30), int))


def test_a_lower_floor_accepts_more_changed_choices():
    assert agreement(labels=np.zeros((200, 30), int), min_snr=25) < 0.99


@pytest.mark.parametrize(
    ("given", "softmax", "labels", "names", "expected"),
    [
        ("floats", False, None, False, False),
        ("floats", True, None, False, True),
        ("floats", False, None, True, True),
        ("floats", False, int, False, True),
        ("one-hot", False, None, False, True),
        ("tokens", False, None, False, True),
        ("tokens", False, float, False, False),
    ],
)
def test_what_marks_a_classifier(given, softmax, labels, names, expected):
    b = Builder()
    x, ids = token_ids(4) if given == "tokens" else floats(4), b.rng.integers(4, size=(2, 5))
    rows = {"floats": b.sequences(2, 5, 4), "one-hot": np.eye(4)[ids], "tokens": ids[..., None]}[given]
    scores = b.dense(b.gru(b.embedding(x, 4) if x.tokens else x, 6), 3)
    graph = graph_of(x, g.Softmax((scores,)) if softmax else scores)
    samples = Samples((rows,), labels=labels and np.zeros((2, 5), labels))
    assert picks_a_class(graph, samples, names) == expected
