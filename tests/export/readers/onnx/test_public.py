"""Publicly trained models in ONNX and RTNeural's JSON, through the whole export."""

import numpy as np
import pytest
import torch

import edge_gru
from graph_runs import read_graph, run_graph, snr

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("file", ["pose3/gru_model.onnx", "klon/centaur_50.json"])
def test_public_files_meet_the_floors(file, shared, tmp_path):
    path = shared / "models" / file
    with np.load(path.parent / "sample.npz") as sample:
        x, expected = sample["x"], sample["expected"]
    assert snr(expected[::2], run_graph(read_graph(path), x[::2])[0]) > 80
    np.savez(tmp_path / "seen.npz", x=x[1::2])  # the other half holds pose3's one close call
    for data, floor in ((tmp_path / "seen.npz", 38), (None, 30)):
        assert (
            snr(expected[::2], edge_gru.export(path, tmp_path / "model.egru", data=data).run(x[::2])) >= floor
        )


GTCRN_NODES = [
    153,
    343,
    533,
    700,
    706,
    780,
    784,
    877,
    883,
    957,
    961,
    1111,
    1348,
    1585,
]  # in the order of gru_inputs


@pytest.mark.parametrize("place", range(len(GTCRN_NODES)))
def test_each_gru_of_gtcrn_meets_the_floors(place, shared, tmp_path):
    folder = shared / "models" / "gtcrn"
    with np.load(folder / "gru_inputs.npz") as inputs:
        name, x = list(inputs.items())[place]
    weights = torch.load(folder / "model_trained_on_dns3.tar", "cpu", weights_only=True)["model"]
    own = {
        key.removeprefix(f"{name}."): value for key, value in weights.items() if key.startswith(f"{name}.")
    }
    gru = torch.nn.GRU(8, own["weight_hh_l0"].shape[1], batch_first=True, bidirectional=len(own) == 8)
    gru.load_state_dict(own)
    seen, unseen = np.array_split(x, 2, axis=int(len(x) == 1))
    np.savez(tmp_path / "seen.npz", x=seen)
    options = {"only": f"GRU_{GTCRN_NODES[place]}", "layout": "batch-first"}
    for data, floor in ((tmp_path / "seen.npz", 38), (None, 30)):
        model = edge_gru.export(folder / "gtcrn_simple.onnx", tmp_path / "model.egru", data=data, **options)
        assert snr(gru(torch.tensor(unseen))[0].detach().numpy(), model.run(unseen)) >= floor
