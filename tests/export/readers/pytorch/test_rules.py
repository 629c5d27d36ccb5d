"""Each keyword of a PyTorch function changes the result as it does in PyTorch, or is refused by name."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from edge_gru_kernels.errors import EdgeGruError
from followed import assert_same, follow, network, noise, outputs


def differences(y):
    result = torch.zeros_like(y)
    result[:, 1:] = y[:, 1:] - y[:, :-1]
    return result


def without_the_first(y):
    y[..., 0] = -torch.inf
    return y


HONOURED = {
    "alpha of add": lambda m, y: torch.add(y, y.tanh(), alpha=3) - torch.sub(y, 1, alpha=2),
    "alpha and beta of addmm": lambda m, y: torch.addmm(m.fc.bias, y[:, -1], m.fc.weight, beta=2, alpha=-3),
    "order of diff": lambda m, y: torch.diff(y, 2, 1),
    "ends of diff": lambda m, y: torch.diff(y, prepend=y[..., :1], append=-y[..., :1]),
    "floor of normalize": lambda m, y: F.normalize(y, dim=2, eps=0.8),
    "normalize over time": lambda m, y: F.normalize(y, dim=1),
    "largest norm": lambda m, y: torch.linalg.vector_norm(y, ord=torch.inf, dim=-1),
    "correction": lambda m, y: torch.var(input=y, axis=1, correction=2, keepdims=True),
    "float type": lambda m, y: y.softmax(-1, dtype=torch.float32).sum(1, dtype=torch.float32),
    "open bound": lambda m, y: y.clamp(min=-torch.inf, max=0.1),
    "half powers": lambda m, y: (y + 2) ** 1.5 + (y + 2) ** -2,
    "settings by place": lambda m, y: F.hardtanh(y, -0.1, 0.2) + torch.celu(y, 0.3) + F.elu_(y * 2, 0.4),
    "logsumexp": lambda m, y: y.logsumexp(1) + y.logsumexp(-1, keepdim=True)[:, -1],
    "powers of a constant": lambda m, y: 10**y + torch.pow(2, y) + y.expm1(),
    "std and mean": lambda m, y: torch.cat(
        [*torch.std_mean(y, 1), *torch.var_mean(y, dim=1, correction=0)], 1
    ),
    "cosine": lambda m, y: F.cosine_similarity(y[:, -1, None], m.fc.weight[None], dim=-1),
    "bilinear": lambda m, y: F.bilinear(y, y.exp(), m.fc.weight.expand(2, 4, 4), m.fc.bias[:2]),
    "any and all": lambda m, y: y * (y > 0.2).any(-1, keepdim=True) + (y < 0.4).all(1, keepdim=True),
    "ends repeated": lambda m, y: torch.cat([y[:, :1].repeat(1, 2, 1), y, y[:, -1:]], 1),
    "written into zeros": lambda m, y: differences(y),
    "threshold": lambda m, y: F.threshold(y, 0.1, -2.0),
    "infinity added": lambda m, y: (y + torch.tensor([0, -torch.inf, 1, 0])).softmax(-1),
    "infinity assigned": lambda m, y: without_the_first(y).softmax(-1),
    "no division to mend": lambda m, y: y.nan_to_num(5.0),
}
REFUSED = {
    "threshold=1": lambda m, y: F.softplus(y, threshold=1),
    "slopes at random": lambda m, y: F.rrelu(y, training=True),
    "whole numbers": lambda m, y: y.sum(1, dtype=torch.int64).float(),
    "rounds a quotient": lambda m, y: torch.div(y, 2, rounding_mode="floor"),
    "2-norm of a matrix": lambda m, y: torch.linalg.norm(y.unflatten(2, (2, 2)), 2, (2, 3)),
    "division by zero": lambda m, y: (y / y.relu()).nan_to_num(posinf=0),
    "setting output_size": lambda m, y: y.repeat_interleave(2, 2, output_size=8),
    "power 30": lambda m, y: y**30,
}


def after_a_gru(tail):
    return network(lambda m, x: tail(m, m.gru(x)[0]), gru=nn.GRU(3, 4, batch_first=True), fc=nn.Linear(4, 4))


@pytest.mark.parametrize("name", HONOURED)
def test_a_keyword_is_honoured(name):
    module, x = after_a_gru(HONOURED[name]), noise(3, 14, 3)
    assert_same(outputs(follow(module, noise(2, 9, 3)), x), module(x))


@pytest.mark.parametrize("cause", REFUSED)
def test_a_keyword_that_cannot_be_honoured_is_refused(cause):
    with pytest.raises(EdgeGruError, match=cause):
        follow(after_a_gru(REFUSED[cause]), noise(2, 9, 3))


def test_ids_cast_to_bool_are_a_mask():
    module = network(
        lambda m, ids: m.gru(m.table(ids))[0] * ids.bool()[..., None],
        table=nn.Embedding(9, 3),
        gru=nn.GRU(3, 4, batch_first=True),
    )
    ids = torch.tensor([[3, 0, 8, 1, 5], [2, 7, 0, 0, 4]])
    assert_same(outputs(follow(module, ids), ids), module(ids))
