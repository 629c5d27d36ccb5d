"""The examples that wrap published networks, against the results of each one's own recipe."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from followed import follow, outputs
from graph_runs import snr

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, kind, weights, shared):
    folder = shared / "speech" / name
    module = runpy.run_path(str(EXAMPLES / f"{name}.py"))[kind](folder / weights).eval()
    sample = np.load(folder / "sample.npz")
    return module, (sample["pcm"] / 32768).astype(np.float32).reshape(1, -1), sample


def test_dtln_gives_what_its_recipe_does(shared):
    module, x, sample = example("dtln", "Dtln", "", shared)
    assert snr(sample["expected_pcm"][384:], module(torch.tensor(x)).numpy()[0, :-384]) > 100


@pytest.mark.parametrize(
    ("name", "kind", "weights", "key"),
    [("deepfilternet3", "DeepFilterNet", "", "expected_pcm"), ("gpvad", "Gpvad", "model.pth", "expected")],
)
def test_a_network_is_followed_from_audio_to_its_recipes_answer(name, kind, weights, key, shared):
    module, x, sample = example(name, kind, weights, shared)
    expected = sample[key].ravel()
    assert snr(expected, outputs(follow(module), x)[0].ravel()[: len(expected)]) > 70
