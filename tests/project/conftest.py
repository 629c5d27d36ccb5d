import numpy as np
import pytest
import torch
from torch import nn


@pytest.fixture(scope="session")
def root(pytestconfig):
    return pytestconfig.rootpath


@pytest.fixture
def user_folder(tmp_path):
    """Holds the `model.pth` and `sample.npz` that the docs speak of."""
    torch.manual_seed(0)
    net = nn.ModuleDict({"gru": nn.GRU(4, 32, batch_first=True), "fc": nn.Linear(32, 3)})
    x = torch.randn(256, 24, 4)
    with torch.no_grad():
        scores = net.fc(net.gru(x)[0][:, -1])
        net.fc.bias -= scores.mean(0)  # so that every class occurs
        expected = net.fc(net.gru(x)[0][:, -1])
    folder = tmp_path / "user"
    folder.mkdir()
    torch.save(net.state_dict(), folder / "model.pth")
    np.savez(folder / "sample.npz", x=x, labels=expected.argmax(-1), expected=expected)
    return folder
