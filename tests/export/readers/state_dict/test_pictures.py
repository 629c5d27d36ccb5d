"""--layers with 2-D convolutions."""

import pytest
import torch
from torch import nn

from edge_gru import EdgeGruError
from followed import network, noise
from graph_runs import assert_outputs, read_graph, run_graph

CHAIN = "first(bands=8,padding=same),norm,slope,second(stride=[1,2],groups=2,kind=conv2d),relu,gru,last,fc"


def forward(self, x):
    x = self.second(self.slope(self.norm(self.first(x)))).relu()
    return self.fc(self.gru(x.transpose(1, 2).flatten(2))[0][:, -1])


@pytest.fixture
def saved(tmp_path):
    module = network(
        forward,
        first=nn.Conv2d(2, 4, 3, padding="same"),
        norm=nn.BatchNorm2d(4),
        slope=nn.PReLU(),
        second=nn.Conv2d(4, 2, 2, (1, 2), groups=2),
        gru=nn.GRU(8, 5, batch_first=True),
        fc=nn.Linear(5, 3),
    )
    torch.save(module.state_dict(), tmp_path / "net.pth")
    return module, tmp_path / "net.pth"


def test_a_picture_with_channels_goes_in_as_pytorch_takes_it(saved):
    (module, path), x = saved, noise(3, 2, 11, 8)
    assert_outputs(run_graph(read_graph(path, layers=CHAIN), x), [module(x).detach()])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("bands=8,", "", r"first\(bands=\.\.\.\)"),
        ("bands=8", "bands=12", "takes 8 features but gets 12"),
        (",groups=2", "", r"second\(groups=\.\.\.\)"),
        ("[1,2]", "[1,2,3]", "one for time and one for bands"),
        ("last", "max_pool2d(2),last", "only has at its start"),
    ],
)
def test_a_chain_that_does_not_fit_is_refused(saved, old, new, cause):
    with pytest.raises(EdgeGruError, match=cause):
        read_graph(saved[1], layers=CHAIN.replace(old, new))
