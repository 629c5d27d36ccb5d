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


@pytest.mark.parametrize("name", ["gtcrn", "silero", "nsnet2", "kws_crnn", "gpvad"])
def test_a_network_follows_its_recipe(name, shared, tmp_path):
    recipe = speech_recipes(shared / "speech")[name]
    noisy, other = (read_audio(shared / f"speech/audio/{file}.wav") for file in ("noisy", "noisy_0db"))
    model = recipe.export(noisy)
    inputs = [recipe.samples(audio) * level for audio in (noisy, other) for level in (1, 10**-1.5)]
    found = [snr(recipe.fp32(x), model.run(x)) for x in inputs]
    assert min(found) >= 37
    second = np.atleast_2d(inputs[0])[0, :RATE]
    expected = model.run(second).ravel()
    np.testing.assert_array_equal(from_bundle(model, second, len(expected), tmp_path), expected)


def test_a_file_that_leaves_its_frame_open_learns_it_from_the_steps(shared, tmp_path):
    source, audio = shared / "speech/silero/silero_vad.onnx", shared / "speech/audio/noisy.wav"
    model, steps = tmp_path / "vad.egru", ("--before", "frames(576, hop=512)")
    cli("export", source, "-o", model, "--fix", "sr=16000", *steps, "--data", audio)
    assert cli_json("check", model, "--reference", source, "--data", audio, "--min-snr", 40)["passed"]
