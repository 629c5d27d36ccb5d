"""Published speech networks, exported on a few seconds and judged on whole recordings."""

import numpy as np
import pytest
import torch

import edge_gru
import speech_networks as speech
from front_door import cli, cli_json, refused
from graph_runs import snr

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# The least SNR of any output, within 3 dB of what it reaches: on the recordings, and 30 dB quieter.
FLOORS = {
    "gtcrn": (43, 37),
    "silero": (50, 41),
    "dtln 1": (39, 49),
    "dtln 2": (52, 49),
    "nsnet2": (46, 42),
    "deepfilternet3 enc": (62, 40),
    # The network mutes a recording that quiet, and its decoders alone never saw that.
    "deepfilternet3 erb_dec": (39, 21),
    "deepfilternet3 df_dec": (40, 12),
    "kws_crnn": (39, 37),
    "gpvad": (51, 47),
}
QUIETER = 10 ** (-30 / 20)


@pytest.fixture(scope="module")
def networks(shared):
    return speech.speech_networks(shared / "speech")


@pytest.fixture(scope="module")
def recordings(shared):
    found = {
        name: speech.read_audio(shared / f"speech/audio/{name}.wav")
        for name in ("clean", "noisy", "noisy_0db")
    }
    return found | {"quiet noisy_0db": QUIETER * found["noisy_0db"]}


def decibels(signal, error):
    return 10 * np.log10(np.square(signal, dtype=float).sum() / np.square(error, dtype=float).sum())


def si_sdr(clean, found):
    target = clean[: len(found)] * (clean[: len(found)] @ found) / (clean @ clean)
    return decibels(target, found - target)


@pytest.mark.parametrize("name", FLOORS)
def test_a_network_holds_its_accuracy_on_speech_that_the_export_did_not_see(
    name, networks, recordings, shared
):
    network, snrs = networks[name], {}
    if name in ("gtcrn", "silero"):
        model = edge_gru.export(network.source, data=shared / "speech" / name / "sample.npz", fix=network.fix)
    else:
        model = network.export(recordings["noisy"][8000 : 8000 + 4 * speech.RATE])
    assert model.record["snr_db"] >= 40
    assert len(model.data) < model.record["fp32_bytes"]
    for label in ["clean"] * (name == "silero") + ["noisy", "noisy_0db", "quiet noisy_0db"]:
        inputs = network.inputs(recordings[label])
        expected, found = network.fp32(inputs), speech.int8_outputs(model, inputs)
        snrs[label] = min(snr(wanted, ours) for wanted, ours in zip(expected, found, strict=True))
        if name == "gtcrn":
            fp32, int8 = (si_sdr(recordings["clean"], speech.gtcrn_audio(y[0])) for y in (expected, found))
            assert fp32 > 1
            assert fp32 - int8 <= 0.05
        if name == "silero" and "quiet" not in label:
            assert np.count_nonzero((found[0] > 0.5) != (expected[0] > 0.5)) <= 2
    assert all(figure >= FLOORS[name]["quiet" in label] for label, figure in snrs.items()), snrs
    if name not in ("kws_crnn", "gpvad"):
        stream, rows = (
            model.stream(),
            [port.to_rows(x) for port, x in zip(model.inputs, inputs.values(), strict=True)],
        )
        for step in range(20):
            frame = tuple(x[0, step] for x in rows)
            given = stream.step(frame if len(frame) > 1 else frame[0])
        first = given[0] if isinstance(given, tuple) else given
        np.testing.assert_array_equal(first.ravel(), model.outputs[0].to_rows(found[0])[0, step])


@pytest.mark.parametrize("name", ["gtcrn", "silero", "dtln 1", "nsnet2", "kws_crnn"])
def test_the_features_and_the_fp32_results_are_the_published_ones(name, networks, shared):
    sample = np.load(shared / "speech" / name.split()[0] / "sample.npz")
    inputs = networks[name].inputs(np.atleast_2d(sample["pcm"])[0] / 32768)
    found = networks[name].fp32(inputs)[0][0]
    expected = sample["expected"][0][: len(found)]
    assert decibels(expected, found[: len(expected)] - expected) > 70


def test_a_fixed_input_is_asked_for_and_recorded(shared, tmp_path):
    source, data = shared / "speech/silero/silero_vad.onnx", shared / "speech/silero/sample.npz"
    output = tmp_path / "silero.egru"
    assert "--fix sr=VALUE" in refused("export", source, "-o", output, "--data", data)
    assert "--data with x shaped" in refused("export", source, "-o", output, "--fix", "sr=16000")
    cli("export", source, "-o", output, "--fix", "sr=16000", "--data", data)
    assert edge_gru.load(output).record["fp32_bytes"] == pytest.approx(4 * 309_635, 1e-3)
    assert cli_json("check", output, "--reference", source, "--data", data, "--min-snr", 40)


@pytest.mark.parametrize("route", ["class", "onnx"])
def test_gpvad_exports_from_its_class_and_from_onnx(route, networks, shared, tmp_path):
    folder, module = shared / "speech/gpvad", networks["gpvad"].source
    sample = np.load(folder / "sample.npz")
    x, source, keywords = sample["x"], folder / "model.pth", {"model": f"{speech.__file__}:Gpvad"}
    if route == "onnx":
        source, keywords = tmp_path / "gpvad.onnx", {}
        axes = {"x": {0: "batch", 1: "time"}}
        torch.onnx.export(
            module, (torch.tensor(x),), source, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
    found = edge_gru.export(source, data=x, **keywords).run(x)
    found = torch.nn.functional.interpolate(torch.tensor(found).mT, x.shape[1], mode="linear").mT.numpy()
    assert decibels(sample["expected"], found - sample["expected"]) >= 40
