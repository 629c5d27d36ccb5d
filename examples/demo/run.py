"""Exports the demo's trained model, runs it, and prints its size, accuracy and speed beside PyTorch's.

python examples/demo/run.py
"""

from __future__ import annotations

import argparse
import timeit
from pathlib import Path

import numpy as np
import torch
from train import CHECKPOINT, CONDITIONS, STEPS, Motor, recordings

import edge_gru

UNSEEN_SEED = 10**9  # training counts its seeds up from 0


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(
        description="Exports a trained GRU to INT8 and compares it with PyTorch."
    )
    parser.add_argument("--recordings", type=int, default=2000, help="how many to test on")
    parser.add_argument("--output", type=Path, default=Path("build/motor.egru"))
    args = parser.parse_args()

    args.output.parent.mkdir(parents=True, exist_ok=True)
    edge_gru.export(CHECKPOINT, args.output, classes=CONDITIONS)
    model = edge_gru.load(args.output)

    torch.set_num_threads(1)
    net = Motor()
    net.load_state_dict(torch.load(CHECKPOINT)["state_dict"])
    x, labels = recordings(args.recordings, UNSEEN_SEED)
    tensor = torch.from_numpy(x)
    expected = net(tensor).numpy()
    right = [np.asarray(scores).argmax(-1) == labels for scores in (expected, model.run(x))]
    comparison = edge_gru.check(model, {"x": x, "expected": expected})

    stream, state = model.stream(), torch.zeros(1, 1, net.gru.hidden_size)
    recording, reading, tensor_recording, tensor_reading = x[:1], x[0, 0], tensor[:1], tensor[:1, :1]
    calls = {
        f"{STEPS} steps, us": (lambda: net(tensor_recording), lambda: model.run(recording)),
        "One streamed step, us": (
            lambda: net.fc(net.gru(tensor_reading, state)[0]),
            lambda: stream.step(reading),
        ),
    }
    rows = {
        "Size, KiB": [sum(4 * weight.numel() for weight in net.parameters()) / 1024, len(model.data) / 1024],
        "Accuracy, %": [100 * each.mean() for each in right],
    }
    for label, pair in calls.items():
        rows[label] = [min(timeit.repeat(call, number=100, repeat=5)) * 1e4 for call in pair]

    print(f"A GRU that tells a motor's condition from its vibration: {', '.join(CONDITIONS)}.")
    print(
        f"Exported {CHECKPOINT.name} to {args.output}, and tested it on {len(x)} new generated recordings.\n"
    )
    print(f"{'':<22}{'PyTorch FP32':>14}{f'INT8 ({model.backend})':>21}")
    for label, (fp32, int8) in rows.items():
        print(f"{label:<22}{fp32:14.2f}{int8:21.2f}")
    print(
        f"\nThe INT8 outputs are within {comparison.snr_db:.1f} dB SNR of PyTorch's. Times are for one core."
    )


if __name__ == "__main__":
    main()
