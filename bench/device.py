"""Prints emulated instruction counts for one step on microcontrollers, and models' flash and RAM.

    python bench/device.py
    python bench/device.py --shared FOLDER    # with models/klon and speech/ in it
    python bench/device.py --shape 20x50 --target cortex-m33

It needs the `export` extra, and each target's compiler and emulator, which .ci/run installs.
"""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import edge_gru
from edge_gru import formatting
from edge_gru_export.bundle import TARGETS, target_memory, write_bundle
from edge_gru_export.bundle.cost.instructions import counted
from edge_gru_export.bundle.targets import BOARDS, words
from front_ends import steps_alone

# A GRU assembled from CMSIS-NN's 16x8 kernels, counted in the same way with GCC 12 and -Ofast.
CMSIS_NN = {
    ("cortex-m4", 8, 32): 23_272,
    ("cortex-m4", 57, 128): 226_604,
    ("cortex-m55", 8, 32): 15_830,
    ("cortex-m55", 57, 128): 108_003,
}
# Inputs, hidden units, outputs, cell and depth of recurrent layers and a Linear that run at audio rates.
TINY_NETWORKS = (
    *((1, hidden, 1, "gru", 1) for hidden in (1, 2, 5, 16)),
    (3, 6, 2, "gru", 1),
    (1, 2, 1, "gru", 2),
    *((1, hidden, 1, "lstm", 1) for hidden in (1, 4)),
    *((1, hidden, 1, "rnn", 1) for hidden in (2, 8, 16, 20)),
)
MICROCONTROLLERS = [name for name, target in TARGETS.items() if target.is_microcontroller]
_COUNTER = Path(__file__).with_name("device_count.c")
_AUDIO_COUNTER = Path(__file__).with_name("device_audio.c")
_GATES = {"rnn": 1, "gru": 3, "lstm": 4}
_STEPS = 32
_CLIP_SAMPLES, _CLIP_FRAMES = 16_000, 49
_HOPS = 4


def exported(
    inputs: int,
    hidden: int,
    head: Sequence[str] = (),
    outputs: int = 0,
    cell: str = "gru",
    depth: int = 1,
    **options: Any,
) -> edge_gru.Model:
    """Recurrent layers as PyTorch initialises them, and the layers of `head`, whose Linear is "fc"."""
    rows, shapes = _GATES[cell] * hidden, dict[str, tuple[int, ...]]()
    for layer in range(depth):
        shapes[f"{cell}.weight_ih_l{layer}"] = rows, hidden if layer else inputs
        shapes[f"{cell}.weight_hh_l{layer}"] = rows, hidden
        shapes[f"{cell}.bias_ih_l{layer}"] = shapes[f"{cell}.bias_hh_l{layer}"] = (rows,)
    if outputs:
        shapes |= {"fc.weight": (outputs, hidden), "fc.bias": (outputs,)}
    random = np.random.default_rng(0)
    weights: dict[str, Any] = {
        key: random.uniform(-1, 1, shape) / hidden**0.5 for key, shape in shapes.items()
    }
    layers = [cell, *head]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "weights.npz"), **weights)
        return edge_gru.export(Path(folder, "weights.npz"), layers=layers, layout="batch-first", **options)


def klon(shared: Path) -> edge_gru.Model:
    """A guitar pedal, whose shape is 1 x 8 x 1."""
    return edge_gru.export(shared / "models/klon/centaur_50.json", data=shared / "models/klon/sample.npz")


def gtcrn(shared: Path) -> edge_gru.Model:
    return edge_gru.export(shared / "speech/gtcrn/gtcrn_simple.onnx", data=shared / "speech/gtcrn/sample.npz")


def gtcrn_on_audio(shared: Path) -> edge_gru.Model:
    return edge_gru.export(
        shared / "speech/gtcrn/gtcrn_simple.onnx",
        before="stft(512, hop=256, window=sqrt_hann)",
        after="istft",
        data=shared / "speech/audio/noisy.wav",
    )


def keyword_spotter(shared: Path) -> tuple[edge_gru.Model, edge_gru.Model, edge_gru.Model]:
    """Arm's CRNN: its front end, its network on cepstra, and both as one model."""
    from speech_networks import load_keyword_crnn  # which imports PyTorch

    folder = shared / "speech/kws_crnn"
    network, sample = load_keyword_crnn(folder), np.load(folder / "sample.npz")
    cepstra = "tf.mfcc(window_size=640, stride=320, dct_coefficient_count=10)"
    front_end = steps_alone(cepstra, samples="pcm", sample_rate=16_000)
    whole = edge_gru.export(network, before=cepstra, data=sample["pcm"] / 32768, rate=16_000)
    return front_end, edge_gru.export(network, data=sample["x"]), whole


def instructions(
    model: edge_gru.Model, target: str, one_hot: bool = False, *, floats: bool = False, level: str = "-Ofast"
) -> int:
    """In one step after the first, through the integer entry point or the float one."""
    with tempfile.TemporaryDirectory() as folder:
        choices = f"-DONE_HOT={one_hot:d}", f"-DFLOAT_CALLS={floats:d}"
        return _count_step(folder, target, level, *choices, *_bundled(model, folder))


def clip_instructions(model: edge_gru.Model, target: str) -> int:
    """For one second, as samples or as the keyword spotter's frames."""
    takes_samples = model.inputs[0].width == 1
    steps = _CLIP_SAMPLES if takes_samples else _CLIP_FRAMES
    return _audio_instructions(model, target, steps, pcm=takes_samples)


def hop_instructions(model: edge_gru.Model, target: str) -> int:
    """In a stream from PCM to PCM."""
    return _audio_instructions(model, target, _HOPS * model.hop, streamed=True) // _HOPS


def _audio_instructions(
    model: edge_gru.Model, target: str, steps: int, *, pcm: bool = True, streamed: bool = False
) -> int:
    with tempfile.TemporaryDirectory() as folder:
        choices = f"-DSTEPS={steps}", f"-DPCM={pcm:d}", f"-DSTREAMED={streamed:d}"
        return _count(folder, target, "-O2", *choices, str(_AUDIO_COUNTER), *_bundled(model, folder, steps))


def _bundled(model: edge_gru.Model, folder: str, max_steps: int | None = None) -> list[str]:
    """Writes it, and gives the compiler's arguments for it."""
    write_bundle(model, folder, "model", max_steps=max_steps)
    return ["-I.", "model.c", *map(str, Path(folder).glob("runtime/*.c"))]


def float_instructions(inputs: int, hidden: int, outputs: int, cell: str = "gru", depth: int = 1) -> int:
    """In one step of recurrent layers and a Linear in plain float, on Cortex-M4 at -O2."""
    sizes = [f"-DMODEL_INPUT_WIDTH={inputs}", f"-DHIDDEN={hidden}", f"-DMODEL_OUTPUT_WIDTH={outputs}"]
    sizes += [f"-DGATES={_GATES[cell]}", f"-DLAYERS={depth}"]
    with tempfile.TemporaryDirectory() as folder:
        return _count_step(folder, "cortex-m4", "-O2", "-DONE_HOT=0", "-DFLOAT_CALLS=1", *sizes, "-lm")


def _count_step(folder: str, target: str, *arguments: str) -> int:
    return _count(folder, target, f"-DSTEPS={_STEPS}", str(_COUNTER), *arguments) // _STEPS


def _count(folder: str, target: str, *arguments: str) -> int:
    cpu = TARGETS[target]
    flags = [*words(cpu.cflags), f"-I{BOARDS}", *arguments]
    subprocess.run([cpu.compiler, *flags, *words(cpu.ldflags), "-o", "count"], cwd=folder, check=True)
    return counted(cpu, Path(folder, "count"))


def _counts(shapes: Sequence[tuple[int, int]], targets: Sequence[str]) -> list[list[str]]:
    rows = [["Input x hidden", "Target", "Instructions", "CMSIS-NN", "Ratio", "One-hot input"]]
    for inputs, hidden in shapes:
        model = exported(inputs, hidden, scales="tensor")
        for target in targets:
            ours, sparse = (instructions(model, target, one_hot) for one_hot in (False, True))
            theirs = CMSIS_NN.get((target, inputs, hidden))
            compared = [f"{theirs:,}", f"{ours / theirs:.2f}"] if theirs else ["", ""]
            rows.append([f"{inputs} x {hidden}", target, f"{ours:,}", *compared, f"{sparse:,}"])
    return rows


def _beside_floats(shared: Path | None) -> list[list[str]]:
    models = {
        f"{depth} {cell}, {i} x {h} x {o}": (exported(i, h, ["fc"], o, cell, depth), (i, h, o, cell, depth))
        for i, h, o, cell, depth in TINY_NETWORKS
    }
    if shared:
        models["klon"] = klon(shared), (1, 8, 1, "gru", 1)
    rows = [["Layers, input x hidden x output", "Instructions", "Plain float", "Ratio"]]
    for name, (model, shape) in models.items():
        ours, theirs = instructions(model, "cortex-m4", floats=True, level="-O2"), float_instructions(*shape)
        rows.append([name, f"{ours:,}", f"{theirs:,}", f"{ours / theirs:.2f}"])
    return rows


def _sizes(targets: Sequence[str], shared: Path | None) -> list[list[str]]:
    models = {
        "GRU 8 x 32, Linear 3": exported(8, 32, ["fc"], 3),
        "Surname classifier, 57 x 128": exported(57, 128, ["last", "fc", "log_softmax"], 18),
    }
    if shared:
        models["GTCRN"] = gtcrn(shared)
    columns = "code", "weights", "ram", "stack"
    rows = [["Model", "Target", "Code", "Weights", "RAM", "Stack", "Instructions"]]
    for name, model in models.items():
        for target in targets:
            need = target_memory(model, target)
            count = instructions(model, target, floats=True, level="-O2")
            rows.append([name, target, *(f"{getattr(need, column):,}" for column in columns), f"{count:,}"])
    return rows


def _keywords(targets: Sequence[str], shared: Path) -> list[list[str]]:
    rows, models = [["Target", "Front end", "Network", "Ratio", "As one model"]], keyword_spotter(shared)
    for target in targets:
        front_end, network, whole = (clip_instructions(model, target) for model in models)
        rows.append([target, f"{front_end:,}", f"{network:,}", f"{front_end / network:.2f}", f"{whole:,}"])
    return rows


def _denoiser(targets: Sequence[str], shared: Path) -> list[list[str]]:
    rows, model = [["Target", "Flash", "RAM", "Stack", "Instructions"]], gtcrn_on_audio(shared)
    for target in targets:
        need = target_memory(model, target)
        figures = need.flash, need.ram, need.stack, hop_instructions(model, target)
        rows.append([target, *(f"{figure:,}" for figure in figures)])
    return rows


def _shape(text: str) -> tuple[int, int]:
    inputs, hidden = map(int, text.split("x"))
    return inputs, hidden


@click.command(help=__doc__)
@click.option("--shape", "shapes", type=_shape, multiple=True, default=["8x32", "57x128"], metavar="IxH")
@click.option(
    "--target",
    "targets",
    type=click.Choice(MICROCONTROLLERS),
    multiple=True,
    default=["cortex-m3", "cortex-m4", "cortex-m55", "rv32imc"],
)
@click.option("--shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(shapes: Sequence[tuple[int, int]], targets: Sequence[str], shared: Path | None) -> None:
    click.echo("Emulated instructions in one step, at -Ofast, with --scales tensor. They are not cycles.\n")
    click.echo(formatting.table(_counts(shapes, targets)))
    click.echo("\nTiny networks on Cortex-M4, floats in and out, at -O2 and with default options.\n")
    click.echo(formatting.table(_beside_floats(shared)))
    click.echo("\nBytes, and the instructions in one step of floats, at -O2.\n")
    click.echo(formatting.table(_sizes(targets, shared)))
    if shared:
        click.echo("\nArm's keyword spotter: the instructions for one second of PCM, at -O2.\n")
        click.echo(formatting.table(_keywords(targets, shared)))
        click.echo("\nGTCRN from PCM to PCM: bytes, and the instructions in a hop of 256 samples, at -O2.\n")
        click.echo(formatting.table(_denoiser(targets, shared)))


if __name__ == "__main__":
    main()
