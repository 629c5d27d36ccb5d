"""Files that other people trained, through the command line, against their published outputs."""

import numpy as np
import pytest

import edge_gru
import public_models
from accuracy_cases import PUBLIC, gtcrn_cases, worst_snr
from front_door import cli, refused

pytestmark = pytest.mark.slow
POSE = "gru,last,bn,fc1,relu,fc2,relu,fc3"


@pytest.fixture
def export(shared, tmp_path):
    """Exports with no data."""

    def run(name, *options):
        cli("export", shared / "models" / name, *options, "-o", tmp_path / "model.egru")
        return edge_gru.load(tmp_path / "model.egru")

    return run


def sample_of(shared, name):
    return np.load(shared / "models" / name.split("/")[0] / "sample.npz")


def assert_floor(expected, outputs, reached):
    assert worst_snr(expected, outputs) >= reached - 3


@pytest.mark.parametrize(
    ("name", "options", "reached"),
    [
        ("tape/best.pth", ["--layers", "GRU,output"], 53.8),
        ("pose3/gru_model.pth", ["--layers", f"{POSE},softmax"], 71.2),
        ("fall/gru_model.pth", ["--layers", f"{POSE},sigmoid"], 81.2),
        ("fall/gru_model_full.pth", ["--layers", f"{POSE},sigmoid"], 81.2),
    ],
)
def test_a_checkpoint_gives_its_published_output(shared, export, name, options, reached):
    sample = sample_of(shared, name)
    assert_floor([sample["expected"]], [export(name, *options).run(sample["x"])], reached)


def test_a_training_checkpoint_gives_its_own_fp32_output(shared, export):
    case = PUBLIC["tape running"](shared / "models")
    assert_floor(case.run_torch(), case.run_int8(export("tape/running.pth", "--layers", "GRU,output")), 60.8)


def test_attention_pooling_through_its_class(shared, export):
    sample = sample_of(shared, "rul_attention")
    model = export("rul_attention/best_gru_model.pth", "--model", f"{public_models.__file__}:RulAttention")
    assert_floor([sample["expected"], sample["expected_1"]], model.run(sample["x"]), 64.3)


def test_rnnoise_through_its_step_module(shared):
    sample, module = sample_of(shared, "rnnoise"), public_models.load_rnnoise(shared / "models/rnnoise")
    model = edge_gru.export(module, example=(sample["x"][:, 0], module.init_hidden(len(sample["x"]))))
    assert_floor([sample["expected"], sample["expected_1"]], model.run(sample["x"]), 48.3)


def test_an_encoder_and_a_decoder_from_one_file_spell_as_many_words(shared, export):
    name, sample = "g2p_en/checkpoint20.npz", sample_of(shared, "g2p_en")
    encoder = export(name, "--only", "enc", "--layers", "enc_emb,enc,last")
    decoder = export(name, "--only", "dec", "--layers", "dec_emb,dec,fc")
    spelled = public_models.spell_out(
        lambda ids, state: decoder.run(ids, state=state, return_state=True),
        encoder.run(sample["x"], lengths=sample["lengths"])[None],
    )
    right = (spelled == sample["labels"]).all(1).mean()
    print(f"{right:.4f} of the words")
    assert right == pytest.approx(0.670, abs=0.005)


def test_gtcrn_gives_each_gru_and_is_refused_whole(shared, export, tmp_path):
    name, cases = "gtcrn/model_trained_on_dns3.tar", gtcrn_cases(shared / "models")
    message = refused("export", shared / "models" / name, "-o", tmp_path / "whole.egru")
    assert "--only" in message and "edge_gru.torch.convert" in message and len(cases) == 14
    for layer, case in cases.items():
        assert_floor(
            case.run_torch(), case.run_int8(export(name, "--only", layer, "--layout", "batch-first")), 49.8
        )
