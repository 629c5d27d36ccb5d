"""Text models whose forward() counts the lengths from the padding."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import edge_gru
from edge_gru_export.measure.snr import snr_db
from followed import network
from front_door import cli, fp32
from onnx_models import from_torch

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
    assert snr_db(expected, y) > 52
    assert (y == model.run(ids, LENGTHS)).all() and (y[1] == model.run(ids[:, 1])).all()
    assert (y == model.run(ids, return_state=True)[0]).all()
    cli("run", "m.egru", "data.npz", "-o", "y.npy")
    assert (y == np.load("y.npy")).all()
    assert edge_gru.check(model, "data.npz", reference=net, min_snr=40).passed


def padded(padding):
    ids = np.random.default_rng(0).integers(2, 29, (4, 15))
    ids[np.arange(15) >= LENGTHS[:, None]] = padding
    return ids


def text_network(forward):
    layers = {"embed": nn.Embedding(30, 5), "gru": nn.GRU(5, 3, batch_first=True), "score": nn.Linear(3, 1)}
    return network(forward, **layers)


def unpacked(self, ids, lengths):
    return pad_packed_sequence(self.gru(pack_padded_sequence(self.embed(ids), lengths, True))[0], True)[0]


@pytest.mark.parametrize("padding", COUNTS)
def test_a_count_that_goes_straight_into_packing(padding):
    def forward(self, ids):
        return self.gru(pack_padded_sequence(self.embed(ids), (ids != padding).sum(1), True))[1][-1]

    net, ids = text_network(forward), padded(padding)
    assert snr_db(fp32(net, ids), edge_gru.export(net).run(ids)) > 60


@pytest.mark.parametrize("through_onnx", [False, True])
@pytest.mark.parametrize("padding", COUNTS)
def test_lengths_beside_a_mask_of_the_padding_id(padding, through_onnx, tmp_path):
    def forward(self, ids, lengths):
        y = unpacked(self, ids, lengths)
        weights = self.score(y).squeeze(-1).masked_fill(ids == padding, -1e10).softmax(1)
        return (y * weights[..., None]).sum(1)

    net, ids = text_network(forward), padded(padding)
    model = edge_gru.export(from_torch(net, [ids, LENGTHS], tmp_path) if through_onnx else net)
    expected = net(torch.tensor(ids), torch.tensor(LENGTHS)).detach().numpy()
    assert snr_db(expected, model.run(ids, LENGTHS)) > 58


@pytest.mark.parametrize("seed", range(4))
def test_a_maximum_that_takes_in_the_padding_is_refused(seed):
    net = text_network(lambda self, ids, lengths: unpacked(self, ids, lengths).max(1)[0])
    torch.manual_seed(seed)
    net.embed.reset_parameters(), net.gru.reset_parameters()
    with pytest.raises(edge_gru.EdgeGruError, match="Padding changes its result"):
        edge_gru.export(net)


def test_padding_that_a_text_spells_out_is_not_counted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Reviews(29)
    edge_gru.export(net, "m.egru", vocab=[*(f"w{number}" for number in range(29)), "<pad>"])
    (tmp_path / "lines.txt").write_text("w3 w4 w5\nw6 w7 <pad>\nw8\n")
    cli("run", "m.egru", "lines.txt", "-o", "y.npy")
    expected = fp32(net, np.array([[3, 4, 5], [6, 7, 29], [8, 29, 29]]).T)
    assert snr_db(expected, np.load("y.npy")) > 56


@pytest.mark.parametrize("ids", [[0, 0, 4, 5], [4, 0, 5, 0]])
def test_padding_before_a_real_id_is_refused(ids):
    model = edge_gru.export(Reviews(0))
    with pytest.raises(edge_gru.EdgeGruError, match="Sequence 1 has the padding id 0 before a real id"):
        model.run(np.array([[3, 4, 5, 6], ids]).T)
