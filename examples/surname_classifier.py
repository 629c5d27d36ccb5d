"""Tells a surname's language with an RNN, an LSTM and a GRU, and compares the three after export.

    python examples/surname_classifier.py FOLDER --predict Nakamura Dostoevsky

FOLDER holds a file such as `Japanese.txt` for each language, in UTF-8, with a surname on each line.
"""

from __future__ import annotations

import argparse
import string
import timeit
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

import edge_gru

LETTERS = string.ascii_letters + " .,;'"
CELLS = {"RNN": nn.RNN, "LSTM": nn.LSTM, "GRU": nn.GRU}
Example = tuple[str, int]  # a surname and the number of its language


class Classifier(nn.Module):
    def __init__(self, cell: str, languages: int) -> None:
        super().__init__()
        self.rnn = CELLS[cell](len(LETTERS), 128)
        self.fc = nn.Linear(128, languages)

    def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        states, _ = self.rnn(x)
        return torch.log_softmax(self.fc(states[lengths - 1, torch.arange(len(lengths))]), -1)


def in_letters(name: str) -> str:
    """Ślusàrski becomes Slusarski."""
    return "".join(letter for letter in unicodedata.normalize("NFKD", name) if letter in LETTERS).strip()


def read_examples(files: Sequence[Path]) -> list[Example]:
    found = {
        (in_letters(line), language)
        for language, file in enumerate(files)
        for line in file.read_text("utf-8-sig").splitlines()
    }
    return sorted(example for example in found if example[0])


def split(examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """Holds out a fifth of the names. One that several languages share stays on one side."""
    held_out = set(sorted({name for name, _ in examples})[::5])
    return [e for e in examples if e[0] not in held_out], [e for e in examples if e[0] in held_out]


def one_hot(names: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
    """(time, batch, 57), padded with zeros, and each name's length."""
    x = np.zeros((max(map(len, names)), len(names), len(LETTERS)), np.float32)
    for column, name in enumerate(names):
        x[range(len(name)), column, [LETTERS.index(letter) for letter in name]] = 1
    return torch.from_numpy(x), torch.tensor([len(name) for name in names])


def train(net: Classifier, examples: list[Example], epochs: int) -> None:
    x, lengths = one_hot([name for name, _ in examples])
    labels = torch.tensor([language for _, language in examples])
    optimizer = torch.optim.Adam(net.parameters())
    batches = [batch for _ in range(epochs) for batch in torch.split(torch.randperm(len(labels)), 64)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        scores = net(x[: lengths[batch].max(), batch], lengths[batch])
        torch.autograd.backward(nn.functional.nll_loss(scores, labels[batch]))
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        schedule.step()


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=100, repeat=5)) * 1e4


@torch.no_grad()
def compare(net: Classifier, model: edge_gru.Model, examples: list[Example]) -> str:
    """Size, accuracy and the time for one eight-letter name, each in FP32 and in INT8."""
    x, lengths = one_hot([name for name, _ in examples])
    labels = np.array([language for _, language in examples])
    fp32, int8 = (
        np.asarray(y).argmax(-1) == labels for y in (net(x, lengths), model.run(x, lengths=lengths))
    )
    name, length = one_hot(["Nakamura"])
    array = name.numpy()
    return (
        f"{sum(4 * weight.numel() for weight in net.parameters()) / 1024:8.1f} {len(model.data) / 1024:8.1f} "
        f"{100 * fp32.mean():8.2f} {100 * int8.mean():8.2f} "
        f"{microseconds(lambda: net(name, length)):8.1f} {microseconds(lambda: model.run(array)):8.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares an RNN, an LSTM and a GRU on surnames, in INT8.")
    parser.add_argument("folder", type=Path, help="holds a Language.txt for each language")
    parser.add_argument(
        "--predict", nargs="*", default=["Nakamura", "Dostoevsky"], help="surnames to classify"
    )
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("build/examples"), help="folder for the models")
    args = parser.parse_args()
    files = sorted(args.folder.glob("*.txt"))
    try:
        training, held_out = split(read_examples(files))
    except UnicodeDecodeError:
        parser.error(f"a file in {args.folder} is not UTF-8: save it in that encoding")
    if len(files) < 2 or not training or not all(map(in_letters, args.predict)):
        parser.error(
            "give a folder with two files or more such as Japanese.txt, and surnames in Latin letters"
        )

    args.output.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    languages = [file.stem for file in files]
    x, lengths = one_hot([name for name, _ in training[:: len(training) // 2000 + 1]])
    print(f"{len(training)} names for training, {len(held_out)} held out\n")
    print(f"{'size, KiB':>22} {'accuracy, %':>17} {'us a name':>17}\n    " + "     FP32     INT8" * 3)
    for cell in args.cells:
        torch.manual_seed(0)
        net = Classifier(cell, len(languages))
        train(net, training, args.epochs)
        checkpoint = args.output / f"surnames_{cell.lower()}.pth"
        torch.save(net.state_dict(), checkpoint)
        model = edge_gru.export(
            checkpoint,
            checkpoint.with_suffix(".egru"),
            layers="rnn,last,fc,log_softmax",
            layout="time-first",
            data={"x": x, "lengths": lengths},
            vocab=list(LETTERS),
            classes=languages,
        )
        print(f"{cell:<4} {compare(net, model, held_out)}")

    print()
    for name in args.predict:
        scores = np.asarray(model.run(one_hot([in_letters(name)])[0]))[0]
        print(f"{name}: {languages[scores.argmax()]} ({np.exp(scores.max()):.2f})")


if __name__ == "__main__":
    main()
