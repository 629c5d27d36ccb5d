import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from edge_gru.api import running
from edge_gru_export.measure.samples import Samples
from front_door import Net


@pytest.mark.parametrize("name", ["classifier", "series", "words", "heads", "assumed"])
@pytest.mark.parametrize("ragged", [False, True])
def test_pieces_give_the_bits_of_one_call(exported, monkeypatch, name, ragged):
    model, generator = edge_gru.load(exported / f"{name}.egru"), np.random.default_rng(0)
    x = generator.integers(5, size=(19, 41, model.inputs[0].width))
    lengths = generator.integers(42, size=19) if ragged else None
    monkeypatch.setattr(running, "_PIECE_VALUES", 90)
    done = []
    pieces = running.run_samples(model, Samples((x,), lengths), 1, done.append)
    for ours, whole in zip(pieces, model.run_rows([x], lengths), strict=True):
        np.testing.assert_array_equal(ours, whole)
    assert done == sorted(done)
    assert done[-1] == 19
    assert len(done) == 3 if ragged else len(done) > 6


def test_checking_one_long_sequence_takes_little_more_than_its_output(exported):
    model = edge_gru.load(exported / "amp.egru")
    x = np.random.default_rng(0).uniform(-1, 1, (1, 2_000_000, 1)).astype(np.float32)
    data = {"x": x, "expected": model.run(x)}
    tracemalloc.start()
    edge_gru.check(model, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_a_model_for_one_length_is_timed_and_sized_at_that_length(tmp_path):
    net = Net()
    net.fc = nn.Linear(7 * 16, 3)
    torch.save(net.state_dict(), tmp_path / "flat.pth")
    model = edge_gru.export(tmp_path / "flat.pth", layers="gru,flatten(steps=7),fc")
    timing = edge_gru.bench(model, batch=2, seconds=0)
    assert (timing.length, timing.latency_of, edge_gru.memory(model).length) == (7, "sequence", 7)


@pytest.mark.parametrize("batch", [0, [], [1.5], "many"])
def test_batch_sizes_must_be_counts(exported, batch):
    for measure in (edge_gru.memory, edge_gru.bench):
        with pytest.raises(edge_gru.EdgeGruError, match="whole numbers"):
            measure(exported / "amp.egru", batch=batch)
