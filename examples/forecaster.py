"""Forecasts the next row of a time series, one reading at a time, as a device would.

    python examples/forecaster.py                      a generated series
    python examples/forecaster.py readings.csv --columns HUFL,OT

It trains on the first four fifths of the series and streams the rest through the INT8 model.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import edge_gru
from edge_gru.data.selection import Selection
from edge_gru.data.table import Table, read_table

WINDOW = 96


class Forecaster(nn.Module):
    """Predicts each column's next change, in units of its deviation."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.gru = nn.GRU(columns, 32, batch_first=True)
        self.fc = nn.Linear(32, columns)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        changes: torch.Tensor = self.fc(self.gru(x)[0])
        return changes


def generated() -> Table:
    """Hourly readings with a daily and a weekly cycle."""
    hours = np.arange(3000)
    day, week = 2 * np.pi * hours / 24, 2 * np.pi * hours / 168
    clean = np.stack([20 + 5 * np.sin(day) + 2 * np.sin(week), 900 + 200 * np.cos(day) ** 3], 1)
    return Table(clean + np.random.default_rng(0).normal(0, (0.2, 10), clean.shape), ["temperature", "load"])


def train(scaled: torch.Tensor, steps: int) -> Forecaster:
    torch.manual_seed(0)
    net = Forecaster(scaled.shape[1])
    windows = scaled.unfold(0, WINDOW + 1, 1).transpose(1, 2)
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(steps):
        batch = windows[torch.randint(len(windows), (16,))]
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(net(batch[:, :-1]), batch.diff(dim=1)))
        optimizer.step()
    return net


def rms(errors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.mean(errors**2, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Forecasts a time series with a streaming INT8 GRU.")
    parser.add_argument(
        "csv", type=Path, nargs="?", help="a reading on each row; by default, a generated series"
    )
    parser.add_argument("--columns", help="names or numbers; by default, all that hold numbers")
    parser.add_argument("--steps", type=int, default=300, help="of training")
    parser.add_argument("--output", type=Path, default=Path("build/examples"), help="folder for the models")
    args = parser.parse_args()
    try:
        table = read_table(args.csv, Selection(args.columns), width=0) if args.csv else generated()
    except edge_gru.EdgeGruError as error:
        parser.error(str(error))
    if len(table.values) < 2 * WINDOW:
        parser.error(f"the series has {len(table.values)} rows: give at least {2 * WINDOW}")

    past, future = np.split(table.values, [len(table.values) * 4 // 5])
    mean, std = past.mean(0), np.where(np.ptp(past, 0) > 0, past.std(0), 1)
    scaled = torch.tensor((table.values - mean) / std, dtype=torch.float32)
    net = train(scaled[: len(past)], args.steps)
    args.output.mkdir(parents=True, exist_ok=True)
    checkpoint = args.output / "forecaster.pth"
    torch.save(net.state_dict(), checkpoint)

    # With the scaling stored in the model, the device passes its readings in as they are.
    model = edge_gru.export(
        checkpoint,
        checkpoint.with_suffix(".egru"),
        layers="gru,fc",
        layout="batch-first",
        data=past,
        normalize=(mean, std),
    )
    stream = model.stream()
    stream.feed(past)
    int8 = std * np.array([stream.step(reading) for reading in future[:-1]])

    fp32 = std * net(scaled[None])[0, len(past) : -1].detach().numpy()
    changes = np.diff(future, axis=0)
    print(
        f"RMS error of {len(changes)} one-step forecasts\n{'':<16}{'no change':>10}{'FP32':>10}{'INT8':>10}"
    )
    for name, *errors in zip(
        table.names, rms(changes), rms(fp32 - changes), rms(int8 - changes), strict=True
    ):
        print(f"{name:<16}" + "".join(f"{error:10.4g}" for error in errors))


if __name__ == "__main__":
    main()
