import numpy as np
import pytest
import torch
from torch.nn import functional as F

import edge_gru
from front_door import Net

LAYOUTS = {  # what is done to the input and to the output, and where the classes then lie
    "channels first": (False, lambda y: y.mT, 1),
    "time first out": (False, lambda y: y.transpose(0, 1), 2),
    "time first in": (True, lambda y: y, 2),
    "as a final state": (True, lambda y: y[:, -1][None], 2),
    "flattened": (False, lambda y: y.reshape(-1, 3), 1),
}


class Laid(Net):
    def __init__(self, swaps, ending):
        super().__init__(last=False)
        self.swaps, self.ending = swaps, ending

    def forward(self, x):
        return self.ending(4 * super().forward(x.transpose(0, 1) if self.swaps else x))


def compared(model, x, y, labels, **settings):
    return edge_gru.check(model, {"x": x, "expected": y, "labels": labels}, **settings)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_lie_as_the_output_does(layout):
    swaps, ending, axis = LAYOUTS[layout]
    net = Laid(swaps, ending).requires_grad_(False)
    model = edge_gru.export(net, example=torch.randn(5, 7, 4))
    for shape in (6, 9, 4), (9, 9, 4):
        y = net(x := torch.randn(shape))
        targets = y + 0.3 * torch.randn_like(y)
        assert compared(model, x, y, targets).fp32 == pytest.approx(F.mse_loss(y, targets).sqrt().item())
        ids = targets.argmax(axis)
        for labels in ids, F.one_hot(ids, 3).movedim(-1, axis):
            assert compared(model, x, y, labels).fp32 == pytest.approx((y.argmax(axis) == ids).numpy().mean())


def test_rare_events_count_where_none_happens():
    net, x = Laid(False, lambda y: (y - 0.5).sigmoid()).requires_grad_(False), torch.randn(6, 9, 4)
    y, labels = net(x), F.one_hot(torch.randint(8, (6, 9)))[..., :3]
    found = compared(edge_gru.export(net, example=x), x, y, labels)
    assert found.fp32 == pytest.approx(((y > 0.5) == labels).numpy().mean())


def test_the_perplexity_of_pooled_probabilities_takes_no_second_softmax():
    net, x = Laid(False, lambda y: y.softmax(-1).amax(1)).requires_grad_(False), torch.randn(6, 9, 4)
    y, ids = net(x), torch.arange(6) % 3
    found = compared(edge_gru.export(net, example=x), x, y, ids, metric="perplexity")
    assert found.fp32 == pytest.approx(np.exp(F.nll_loss(y.log(), ids).item()))
