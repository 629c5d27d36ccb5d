"""Published speech networks from audio to their answer, in Python and from a bundle."""

import numpy as np
import pytest

from bundles import run_program
from edge_gru_export.bundle import write_bundle
from front_door import cli, cli_json
from sounds import snr
from speech_networks import RATE, read_audio
from speech_recipes import speech_recipes
from toolchains import require

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def from_bundle(model, x, count, folder):
    main = f"""#include "net.h"
    static net_context context;
    static const float x[] = {{{",".join(map(float.hex, x.tolist()))}}};
    static float y[{count}];
    int main(void)
    {{
        if (net_init(&context) || net_run(&context, x, {len(x)}, y))
            return 1;
        for (int i = 0; i < {count}; i++)
            printf("%.9g\\n", (double)y[i]);
    }}"""
    gcc, bundle = require("gcc"), write_bundle(model, folder / "gru", "net", max_steps=len(x))
    return np.float32(run_program(gcc, bundle.folder, main, gcc.runtime()))


# The seconds that each is exported on, and then judged on.
SECONDS = {
    "gtcrn": (4, 30),
    "silero": (10, 30),
    "nsnet2": (4, 30),
    "kws_crnn": (30, 30),
    "dtln": (4, 30),
    "deepfilternet3": (4, 10),
    "gpvad": (8, 15),
    "gpvad, not interpolated": (8, 15),
}


@pytest.fixture(scope="module")
def recipes(shared):
    return speech_recipes(shared / "speech")


@pytest.mark.parametrize("name", SECONDS)
def test_a_network_follows_its_recipe(name, recipes, shared, tmp_path):
    recipe, (seen, judged) = recipes[name], SECONDS[name]
    noisy, other = (read_audio(shared / f"speech/audio/{file}.wav") for file in ("noisy", "noisy_0db"))
    model = recipe.export(noisy[: seen * RATE])
    recordings = [recipe.samples(audio[: judged * RATE]) for audio in (noisy, other)]
    inputs = [x * level for x in recordings for level in (1, 10**-1.5)]
    found = [snr(recipe.fp32(x), model.run(x)) for x in inputs]
    assert min(found) >= 37

    loud, quiet = (np.atleast_2d(x)[0, :RATE] for x in inputs[2:])
    second = np.append(loud[: RATE // 2], quiet[RATE // 2 :])
    expected = model.run(second).ravel()
    np.testing.assert_array_equal(from_bundle(model, second, len(expected), tmp_path), expected)
    if name in ("dtln", "deepfilternet3"):
        stream = model.stream()
        fed = np.concatenate([stream.feed(piece) for piece in np.array_split(second, 77)])[model.latency :]
        assert len(fed) > RATE // 2
        np.testing.assert_array_equal(fed, expected[: len(fed)])


def test_a_file_that_leaves_its_frame_open_learns_it_from_the_steps(shared, tmp_path):
    source, audio = shared / "speech/silero/silero_vad.onnx", shared / "speech/audio/noisy.wav"
    model, steps = tmp_path / "vad.egru", ("--before", "frames(576, hop=512)")
    cli("export", source, "-o", model, "--fix", "sr=16000", *steps, "--data", audio)
    slower = ("--fix", "sr=8000", "--before", "frames(288, hop=256)")
    assert "8000 Hz" in cli("export", source, *slower, "--data", audio, status=2).stderr
    assert cli_json("check", model, "--reference", source, "--data", audio, "--min-snr", 40)["passed"]
