import numpy as np
import pytest
import torch
from torch import nn

from edge_gru.api.float_session import FloatSession, NoFairBaselineError
from edge_gru_export.readers import read
from edge_gru_export.source import ReadOptions
from front_door import Net, TwoHeads, fp32


class Pooled(nn.Module):
    def __init__(self, recurrent=nn.GRU):
        super().__init__()
        self.conv = nn.Conv1d(4, 6, 3, stride=2, padding=1)
        self.rnn = recurrent(6, 5, num_layers=2, bidirectional=True, batch_first=True)
        self.norm = nn.LayerNorm(10)

    def forward(self, x):
        states = self.rnn(self.conv(x.transpose(1, 2)).relu().transpose(1, 2))[0]
        return self.norm(states.mean(1)).log_softmax(-1)


X = np.random.default_rng(0).standard_normal((3, 9, 4), np.float32)


def graph_of(net):
    return read(net.eval(), ReadOptions(example=torch.as_tensor(X))).graph


@pytest.mark.parametrize("build", [Net, TwoHeads, Pooled])
def test_the_timed_baseline_computes_what_pytorch_does(build):
    net = build()
    session, expected = FloatSession(graph_of(net)), fp32(net, X)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for ours, theirs in zip(session.run(session.feed([X])), expected, strict=True):
        np.testing.assert_allclose(ours.swapaxes(0, 1).reshape(theirs.shape), theirs, atol=1e-5)


def test_a_cell_that_would_be_unfairly_slow_is_not_timed():
    with pytest.raises(NoFairBaselineError):
        FloatSession(graph_of(Pooled(nn.LSTM)))
