"""Trains the demo's model, which tells a motor's condition from a three-axis vibration sensor.

    python examples/demo/train.py

The recordings are generated here. The result is `motor.pth`, beside this file.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

CHECKPOINT = Path(__file__).with_name("motor.pth")
CONDITIONS = ("healthy", "unbalanced", "misaligned", "worn bearing")
STEPS = 64


class Motor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(3, 64, batch_first=True)
        self.fc = nn.Linear(64, len(CONDITIONS))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.fc(self.gru(x)[0][:, -1])
        return scores


def recordings(count: int, seed: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """(count, STEPS, 3) readings at random speeds, and each recording's condition."""
    random = np.random.default_rng(seed)
    labels = random.integers(len(CONDITIONS), size=count)
    speed, phase = random.uniform(0.3, 0.6, (count, 1)), random.uniform(0, 2 * np.pi, (count, 1))
    angle = speed * np.arange(STEPS) + phase
    still = np.zeros_like(angle)
    rotation = np.stack([np.sin(angle), np.cos(angle), still], -1)
    twice_a_turn = np.stack([np.sin(2 * angle), still, np.cos(2 * angle)], -1)
    knocks = (random.random((count, STEPS, 1)) < 0.15) * random.normal(0, 2.5, rotation.shape)
    faults = np.stack([0 * rotation, rotation, twice_a_turn, knocks])[labels, np.arange(count)]
    severity = random.uniform(0.25, 0.9, (count, 1, 1))
    x = 0.5 * rotation + severity * faults + random.normal(0, 0.35, rotation.shape)
    return x.astype(np.float32), labels


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the demo's model on generated recordings.")
    parser.add_argument("--steps", type=int, default=800, help="of training")
    parser.add_argument("--output", type=Path, default=CHECKPOINT)
    args = parser.parse_args()
    torch.manual_seed(0)
    net = Motor()
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=args.steps)
    for step in range(args.steps):
        x, labels = map(torch.from_numpy, recordings(64, seed=step))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(x), labels)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    # A state dict does not record forward(). With this key, `edge-gru export` needs no option.
    forward = {"layers": "gru,last,fc", "layout": "batch-first"}
    torch.save({"state_dict": net.state_dict(), "edge_gru": forward}, args.output)
    print(f"Saved {args.output}; the last batch's loss was {loss.item():.3f}")


if __name__ == "__main__":
    main()
