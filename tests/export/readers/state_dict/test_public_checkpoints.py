"""Checkpoints that other people trained and saved give their published outputs."""

import numpy as np
import pytest
import torch
from torch import nn

from saved_networks import (
    assert_computes,
    read_every_step,
    read_file,
    refusal,
    run,
    suggested_layers,
    undecided,
)


def test_tape_gives_an_output_at_every_step(shared):
    folder = shared / "models/tape"
    sample = np.load(folder / "sample.npz")
    actual = run(read_every_step(folder / "best.pth"), sample["x"][:, :500])
    np.testing.assert_allclose(actual, sample["expected"][:, :500], atol=1e-4)
    assert read_every_step(folder / "running.pth").layers == "GRU,output"


@pytest.mark.parametrize("name", ["pose3/gru_model.pth", "fall/gru_model.pth", "fall/gru_model_full.pth"])
def test_the_first_suggested_command_gives_the_published_outputs(shared, name):
    path = shared / "models" / name
    sample = np.load(path.with_name("sample.npz"))
    source = read_file(path, layers=suggested_layers(refusal(path))[0])
    np.testing.assert_allclose(run(source, sample["x"]), sample["expected"], atol=1e-4)
    assert source.layers in [other.source.layers for other in undecided(path, search=True).candidates]


def test_gtcrn_is_refused_whole_and_gives_each_of_its_grus(shared):
    path = shared / "models/gtcrn/model_trained_on_dns3.tar"
    message = refusal(path)
    assert "--only" in message and "edge_gru.torch.convert" in message
    weights = torch.load(path, "cpu", weights_only=True)["model"]
    inputs = np.load(path.with_name("gru_inputs.npz"))
    assert len(inputs) == 14
    for name, x in inputs.items():
        own = {key.removeprefix(f"{name}."): value for key, value in weights.items() if key.startswith(name)}
        layer = nn.GRU(8, own["weight_hh_l0"].shape[1], batch_first=True, bidirectional=len(own) == 8)
        layer.load_state_dict(own)
        assert name in message
        assert_computes(
            read_file(path, only=name), lambda x, layer=layer: layer(x)[0], torch.tensor(x[:, :50])
        )


def test_g2p_gives_an_encoder_and_a_decoder(shared):
    path = shared / "models/g2p_en/checkpoint20.npz"
    sample = np.load(path.with_name("sample.npz"))
    assert "2 recurrent layers: enc, dec" in refusal(path)
    encoder = read_file(path, only="enc", layers="enc_emb,enc,last")
    states = run(encoder, sample["x"][:50], sample["lengths"][:50])
    np.testing.assert_allclose(states, sample["enc_state_fp32_first500"][:50], atol=1e-4)

    weights = {key: torch.tensor(value) for key, value in np.load(path).items()}
    layer = nn.GRU(256, 256, batch_first=True)
    roles = zip(layer.state_dict(), ["dec_w_ih", "dec_w_hh", "dec_b_ih", "dec_b_hh"], strict=True)
    layer.load_state_dict({key: weights[name] for key, name in roles})
    assert_computes(
        read_file(path, only="dec", layers="dec_emb,dec,fc"),
        lambda ids: layer(weights["dec_emb"][ids])[0] @ weights["fc_w"].T + weights["fc_b"],
        torch.tensor([[2, 9, 30]]),
    )


def test_networks_that_need_their_class_say_so(shared):
    assert "--model" in refusal(shared / "models/rul_attention/best_gru_model.pth")
    assert "integers" in refusal(shared / "models/rnnoise/weights_extracted.npz")
