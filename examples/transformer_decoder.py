"""Rewrites dates with a GRU encoder and a Transformer decoder, and runs the encoder in INT8.

    python examples/transformer_decoder.py --dates "Tuesday 3 March 1987" "Dec 25, 2031"

Attention between all steps is more than `edge-gru export` takes, so the network stays in PyTorch and
`edge_gru.torch.convert` moves its GRU to the INT8 kernels. The dates are generated here.
"""

from __future__ import annotations

import argparse
import random
import string
import timeit
from collections.abc import Callable, Sequence
from datetime import date, timedelta

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from edge_gru.torch import convert

SYMBOLS = "_^" + string.ascii_lowercase + string.digits + " ,./-"
PAD, START = 0, 1
WIDTH, HEADS, OUTPUT_STEPS = 128, 4, len("1987-03-03")
STYLES = ("{0:%A} {0.day} {0:%B %Y}", "{0:%b} {0.day}, {0:%Y}", "{0:%d.%m.%Y}", "{0:%a, %B} {0.day} {0:%Y}")


class GatedDecoderLayer(nn.Module):
    """A Transformer decoder layer with a sigmoid gate on each feature of its cross-attention queries."""

    def __init__(self) -> None:
        super().__init__()
        self.self_attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.gate = nn.Linear(WIDTH, WIDTH)
        self.cross_attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.feedforward = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, y: Tensor, memory: Tensor, padding: Tensor) -> Tensor:
        later = torch.ones(y.size(1), y.size(1), dtype=torch.bool).triu(1)
        y = self.norms[0](y + self.self_attention(y, y, y, attn_mask=later, need_weights=False)[0])
        queries = y * torch.sigmoid(self.gate(y))
        y = self.norms[1](y + self.cross_attention(queries, memory, memory, padding, need_weights=False)[0])
        result: Tensor = self.norms[2](y + self.feedforward(y))
        return result


class Rewriter(nn.Module):
    """One embedding serves the source, the target and the output scores."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(SYMBOLS), WIDTH)
        self.encoder = nn.GRU(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)
        self.positions = nn.Parameter(torch.randn(OUTPUT_STEPS, WIDTH))
        self.decoder = GatedDecoderLayer()

    def encode(self, source: Tensor) -> Tensor:
        lengths = (source != PAD).sum(1)
        packed = pack_padded_sequence(self.embedding(source), lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.encoder(packed)[0], batch_first=True, total_length=source.size(1))[0]

    def decode(self, previous: Tensor, memory: Tensor, source: Tensor) -> Tensor:
        y = self.embedding(previous) + self.positions[: previous.size(1)]
        scores: Tensor = self.decoder(y, memory, source == PAD) @ self.embedding.weight.T / WIDTH**0.5
        return scores

    def forward(self, source: Tensor) -> Tensor:
        """Greedy decoding."""
        memory, written = self.encode(source), torch.full((len(source), 1), START)
        for _ in range(OUTPUT_STEPS):
            written = torch.cat([written, self.decode(written, memory, source)[:, -1:].argmax(-1)], 1)
        return written[:, 1:]


def as_ids(texts: Sequence[str]) -> Tensor:
    return pad_sequence([torch.tensor([*map(SYMBOLS.index, text.lower())]) for text in texts], True, PAD)


def generated(count: int, seed: int, held_out: bool = False) -> tuple[Tensor, Tensor]:
    """Every eleventh day from 1950 to 2049 is held out."""
    draw = random.Random(seed)
    numbers = [11 * draw.randrange(3320) + (0 if held_out else draw.randrange(1, 11)) for _ in range(count)]
    days = [date(1950, 1, 1) + timedelta(number) for number in numbers]
    return as_ids([draw.choice(STYLES).format(day) for day in days]), as_ids([*map(str, days)])


def train(steps: int) -> Rewriter:
    torch.manual_seed(0)
    net = Rewriter()
    optimizer = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, total_steps=steps)
    for step in range(steps):
        source, target = generated(32, step)
        scores = net.decode(
            nn.functional.pad(target[:, :-1], (1, 0), value=START), net.encode(source), source
        )
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(scores.transpose(1, 2), target))
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return net.eval()


def multiply_adds(encoder: nn.Module, steps: int) -> int:
    """Each matrix meets each step once; attention also scores and sums every pair of steps."""
    attentions = sum(isinstance(layer, nn.MultiheadAttention) for layer in encoder.modules())
    weights = sum(weight.numel() for weight in encoder.parameters() if weight.ndim == 2)
    return steps * weights + attentions * 2 * steps**2 * WIDTH


def milliseconds(call: Callable[[Tensor], object], source: Tensor) -> float:
    return min(timeit.repeat(lambda: call(source), number=3, repeat=7)) * 1e3 / 3


def main() -> None:
    parser = argparse.ArgumentParser(description="Converts the GRU encoder of a Transformer decoder to INT8.")
    parser.add_argument("--dates", nargs="+", default=["Tuesday 3 March 1987", "Dec 25, 2031"])
    parser.add_argument("--steps", type=int, default=400, help="of training")
    args = parser.parse_args()
    if not all(text and set(text.lower()) <= set(SYMBOLS[START + 1 :]) for text in args.dates):
        parser.error("write the dates in English letters, digits, spaces and , . / -")

    torch.set_num_threads(1)
    net = train(args.steps)
    converted = convert(net, generated(256, 0)[0])
    torch.set_grad_enabled(False)

    source, target = generated(1000, 0, held_out=True)
    one = as_ids(args.dates[:1])
    rows: dict[str, Callable[[Rewriter], float]] = {
        "Whole dates right, %": lambda each: 100 * (each(source) == target).all(1).float().mean().item(),
        "Encoder, one date, ms": lambda each: milliseconds(each.encode, one),
        "Encoder, 32 dates, ms": lambda each: milliseconds(each.encode, source[:32]),
        "Network, one date, ms": lambda each: milliseconds(each, one),
    }
    print(f"{'':<24}{'FP32':>10}{'INT8 GRU':>10}")
    for label, measure in rows.items():
        print(f"{label:<24}{measure(net):10.2f}{measure(converted):10.2f}")

    transformer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH)
    print(f"\nMillions of multiply-adds in a one-layer encoder of width {WIDTH}")
    print(f"{'':<24}{'GRU':>10}{'Transformer':>14}")
    for steps in (30, 300, 3000):
        gru, attention = (multiply_adds(encoder, steps) / 1e6 for encoder in (net.encoder, transformer))
        print(f"{f'{steps} steps':<24}{gru:10.1f}{attention:14.1f}")

    print()
    for text, ids in zip(args.dates, converted(as_ids(args.dates)), strict=True):
        print(f"{text} -> {''.join(SYMBOLS[index] for index in ids)}")


if __name__ == "__main__":
    main()
