"""With --model, the checkpoint's tensors go into the user's class, all of them or none."""

import pytest
import safetensors.torch
import torch
from torch import nn

from saved_networks import Bag, assert_computes, gru, read_file, refusal

SCRIPT = """
from torch import nn

class Net(nn.Module):
    def __init__(self, hidden=6):
        super().__init__()
        self.gru = nn.GRU(4, hidden, batch_first=True)
        self.bn = nn.BatchNorm1d(hidden)
        self.fc = nn.Linear(hidden, 3)

    def forward(self, x):
        return self.fc(self.bn(self.gru(x)[0].mean(1)).tanh())
"""
NET = Bag(gru=gru(), bn=nn.BatchNorm1d(6), fc=nn.Linear(6, 3))
WEIGHTS = dict(NET.state_dict())
OTHER = {key: value + 1 for key, value in WEIGHTS.items()}


def forward(x):
    return NET.fc(NET.bn(NET.gru(x)[0].mean(1)).tanh())


@pytest.fixture
def model(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    return f"{tmp_path / 'train.py'}:Net"


@pytest.mark.parametrize(
    "checkpoint",
    [
        WEIGHTS,
        NET,
        {
            "state_dict": {f"model._orig_mod.{key}": value.double() for key, value in WEIGHTS.items()},
            "epoch": 1,
        },
        {"ema": OTHER, "model": WEIGHTS},
        {"generator": WEIGHTS, "discriminator": nn.Linear(3, 1).state_dict()},
        {name: layer.state_dict() for name, layer in NET.named_children()},
    ],
    ids=["bare", "module", "prefixed", "averaged", "two networks", "in parts"],
)
def test_the_classes_forward_runs_on_the_files_weights(save, model, checkpoint):
    source = read_file(
        save(checkpoint), model=model, model_args={"as_named": True} if checkpoint is NET else {}
    )
    assert_computes(source, forward)


def test_safetensors_load_too(tmp_path, model):
    safetensors.torch.save_model(NET, tmp_path / "model.safetensors")
    assert_computes(read_file(tmp_path / "model.safetensors", model=model), forward)


def test_only_chooses_among_sets_that_all_fit(save, model):
    path = save({"actor": OTHER, "critic": WEIGHTS})
    assert "(actor, critic)" in refusal(path, model=model)
    assert_computes(read_file(path, model=model, only="critic"), forward)


@pytest.mark.parametrize(
    ("weights", "options", "cause"),
    [
        (WEIGHTS, {"model_args": {"hidden": 5}}, "is (18, 4) in the file but (15, 4) in the class"),
        ({key: value for key, value in WEIGHTS.items() if key != "fc.bias"}, {}, "the file lacks fc.bias"),
        (WEIGHTS | {"extra.weight": torch.ones(2, 2)}, {}, "no place for extra.weight"),
        (WEIGHTS | {"fc.weight": torch.ones(3, 6, dtype=torch.int8)}, {}, "integers"),
        (WEIGHTS | {"fc.weight": torch.full((3, 6), torch.nan)}, {}, "non-finite"),
        (WEIGHTS, {"layers": "gru,bn,fc"}, "Leave one of them out"),
    ],
)
def test_a_mismatch_is_named(save, model, weights, options, cause):
    assert cause in refusal(save(weights), model=model, **options)
