"""An export is judged by running the file that it wrote, so a fault after the float graph cannot hide."""

from dataclasses import replace

import pytest

from edge_gru_export import pipeline
from edge_gru_export.measure.samples import Samples
from edge_gru_export.quantize import ladder
from edge_gru_export.source import ReadOptions
from edge_gru_export.writer import serialize
from edge_gru_kernels.errors import AccuracyError
from small_graphs import Builder, floats, graph_of, source_of


@pytest.fixture
def source(monkeypatch):
    """A sound model, and a writer that stores its first matrix upside down."""

    def faulty(graph, quantized, *rest, **named):
        first, *others = quantized
        return serialize(graph, [replace(first, weights=first.weights[::-1]), *others], *rest, **named)

    for module in ladder, pipeline:
        monkeypatch.setattr(module, "serialize", faulty)
    b, x = Builder(), floats(4)
    return source_of(graph_of(x, b.dense(b.gru(x, 8), 3)))


def test_a_file_that_predicts_nonsense_fails_on_data(source):
    samples = Samples((Builder().sequences(8, 20, 4),))
    with pytest.raises(AccuracyError):
        pipeline.convert(source, ReadOptions(), samples, pipeline.Options())


def test_it_fails_on_probes_too(source):
    with pytest.raises(AccuracyError, match="on generated probes"):
        pipeline.convert(source, ReadOptions(), None, pipeline.Options())
