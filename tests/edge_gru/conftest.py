import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from front_door import AWKWARD_NAMES, Net, TwoHeads, fp32


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A folder with NAME.pth, NAME.npz and NAME.egru for a few kinds of model."""
    folder = tmp_path_factory.mktemp("exported")
    generator = np.random.default_rng(0)
    x = generator.standard_normal((60, 12, 4), np.float32)
    audio = generator.uniform(-0.5, 0.5, (2, 300, 1)).astype(np.float32)
    ids = generator.integers(5, size=(20, 7))
    vocab = ["我", "喜欢", "学习", "<b>", "=x"]
    for name, net, inputs, options in [
        ("classifier", Net(), x, {"layers": "gru,last,fc", "classes": AWKWARD_NAMES}),
        ("series", Net(last=False), x, {"layers": "gru,fc"}),
        ("amp", Net(1, 1, last=False), audio, {"layers": "gru,fc"}),
        ("words", Net(6, 5, last=False, tokens=5), ids, {"layers": "embedding,gru,fc", "vocab": vocab}),
    ]:
        torch.save(net.state_dict(), folder / f"{name}.pth")
        expected = fp32(net, inputs)
        labels = {"labels": expected.argmax(-1)} if name in ("classifier", "words") else {}
        np.savez(folder / f"{name}.npz", x=inputs, expected=expected, **labels)
        edge_gru.export(folder / f"{name}.pth", folder / f"{name}.egru", layout="batch-first", **options)
    # What version 0.1 made of series.pth, given no option.
    shutil.copy(Path(__file__).with_name("assumed.egru"), folder)
    heads = TwoHeads()
    edge_gru.export(heads, folder / "heads.egru", example=torch.as_tensor(x[:2]))
    np.savez(folder / "heads.npz", x=x, **dict(zip(["expected", "expected_1"], fp32(heads, x), strict=True)))
    np.save(folder / "x.npy", x)
    return folder


@pytest.fixture
def here(exported, tmp_path, monkeypatch):
    """Works in a fresh copy of that folder."""
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
