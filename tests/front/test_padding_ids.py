"""Text models whose forward() counts the lengths from the padding."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import edge_gru
from edge_gru_kernels.snr import snr_db
from front_door import cli, fp32

LENGTHS = np.array([15, 9, 4, 1])
COUNTS = {
    0: lambda ids: torch.count_nonzero(ids, dim=0).tolist(),
    1: lambda ids: ids.ne(1).sum(0).clamp(min=1).cpu(),
    29: lambda ids: len(ids) - (ids == 29).long().sum(0),
}


class Reviews(nn.Module):
    def __init__(self, padding):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.gru = nn.Embedding(30, 5), nn.GRU(5, 8, bidirectional=True)
        self.count = COUNTS[padding]

    def forward(self, ids):
        return torch.cat([*self.gru(pack_padded_sequence(self.embedding(ids), self.count(ids)))[1]], 1)


@pytest.mark.parametrize("padding", COUNTS)
def test_padded_ids_give_what_the_module_gives(padding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = np.random.default_rng(0).integers(2, 29, (15, 4))
    ids[np.arange(15)[:, None] >= LENGTHS] = padding
    net = Reviews(padding)
    expected = fp32(net, ids)
    np.savez("data.npz", x=ids, expected=expected)
    model = edge_gru.export(net, "m.egru", data="data.npz")
    y = model.run(ids)
    assert snr_db(expected, y) > 40
    assert (y == model.run(ids, LENGTHS)).all() and (y[1] == model.run(ids[:, 1])).all()
    assert (y == model.run(ids, return_state=True)[0]).all()
    cli("run", "m.egru", "data.npz", "-o", "y.npy")
    assert (y == np.load("y.npy")).all()
    assert edge_gru.check(model, "data.npz", reference=net, min_snr=40).passed
