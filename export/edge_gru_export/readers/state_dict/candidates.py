"""The usual forward passes around a file's layers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from edge_gru_export.readers.state_dict.chain import start_sizes
from edge_gru_export.readers.state_dict.outline import Block, Outline
from edge_gru_export.readers.state_dict.parts import Part
from edge_gru_export.steps.language import Step, plain
from edge_gru_export.steps.vocabulary import FUNCTIONS, NORMS, POOLS, RECURRENT, SOFTMAXES, Value

EVERY = "every"
_SCALING = {"subtract": re.compile(r"(^|[._])(mean|mu)$"), "divide": re.compile(r"(^|[._])(std|sigma)$")}
_BETWEEN = ("relu", "tanh", "leaky_relu", "gelu", "elu", "silu", "sigmoid", "selu")
_FINAL = ("softmax", "log_softmax", "sigmoid", "tanh", "relu", "softplus")


@dataclass(frozen=True)
class Guess:
    """One answer to each question that the file leaves open."""

    readout: str = EVERY
    first: Step | None = None  # the activation on the recurrent layers' output
    between: Step | None = None  # the one after each Linear or convolution but the last
    final: Step | None = None
    after_norm: bool = True  # where a norm follows, whether the activation waits for it
    padding: str = "same"
    nonlinearity: str = "tanh"
    norm: str = "rms_norm"  # where a layer could be that or a LayerNorm


def likeliest(outline: Outline) -> Guess:
    """Uses the modules that the file names, such as `relu` and `softmax`."""
    finals = [step for step in outline.hints if step.kind in (*SOFTMAXES, "sigmoid")]
    hidden = [step for step in outline.hints if step.kind in FUNCTIONS and step not in finals]
    has_between = len(outline.of_kind("linear", "conv")) > 1
    return Guess(
        first=None if has_between else next(iter(hidden), None),
        between=next(iter(hidden), plain("relu")),
        final=next(iter(finals), None),
    )


def readouts(outline: Outline) -> list[str]:
    """Those that do not suit the head's width fail to build."""
    joined = ["mean+max", "max+mean", "last+mean+max", "last+max+mean", "flatten"]
    if not any(part.is_bidirectional for part in outline.parts):
        return [EVERY, "last", "mean", "max", "sum", *joined]
    summed = ["h_n,sum_directions", "sum_directions,last", "sum_directions"]
    return [EVERY, "h_n", "last", "mean", "max", "sum", *summed, *joined]


def guesses(outline: Outline, readouts_that_fit: Sequence[str]) -> Iterator[Guess]:
    """Plainest first."""
    hinted = [step for step in outline.hints if step.kind in FUNCTIONS]
    has_between = len(outline.of_kind("linear", "conv")) > 1 or outline.orders[0][0][0].kind in (
        "linear",
        "conv",
    )
    betweens = [*hinted, *map(plain, _BETWEEN), None] if has_between else [None]
    paddings = (
        ["same", "valid", "causal"] if any(not part.shown for part in outline.of_kind("conv")) else ["same"]
    )
    nonlinearities = ["tanh", "relu"] if any(not part.shown for part in outline.of_kind("rnn")) else ["tanh"]
    places = [True, False] if outline.of_kind(*NORMS) else [True]
    norms = ["rms_norm", "layer_norm"] if any(map(_is_either_norm, outline.parts)) else ["rms_norm"]
    for between, nonlinearity, padding, after_norm, norm in itertools.product(
        betweens, nonlinearities, paddings, places, norms
    ):
        usual = [between] if has_between else [*hinted, *map(plain, _BETWEEN[:4])]
        for first in [None, *usual, *[plain("relu")] * has_between]:
            for final, readout in itertools.product([None, *map(plain, _FINAL), *hinted], readouts_that_fit):
                yield Guess(readout, first, between, final, after_norm, padding, nonlinearity, norm)


def spell(outline: Outline, order: Sequence[Block], guess: Guess) -> list[Step]:
    flat = [part for block in order for part in block]
    last_recurrent = [part for part in flat if part.kind in RECURRENT][-1]
    loose = outline.of_kind("tensor")
    start = next((part for part in loose if _is_start_state(part, last_recurrent)), None)
    block_ends = {block[-1] for block in order}
    pools = [step for step in outline.hints if step.name and step.kind in POOLS]
    scaling = {kind: part for part in loose for kind, name in _SCALING.items() if name.search(part.name)}
    scaling = {kind: part for kind, part in scaling.items() if part.size == flat[0].inputs}
    steps = [plain(kind, by=scaling[kind].name) for kind in _SCALING if kind in scaling]
    waiting: list[Step | None] = []
    for part, following in itertools.pairwise([*flat, None]):
        assert part is not None
        steps.append(_step(part, guess, start if part is last_recurrent else None, part is flat[0]))
        if part is last_recurrent:
            steps += _readout(guess.readout, part, following)
            waiting = [guess.first]
        elif part.kind in ("linear", "conv") and following:
            waiting = [guess.between, *(pools[:1] if part.kind == "conv" else [])]
            pools = pools[1:] or pools if part.kind == "conv" else pools
        if part.kind in (*FUNCTIONS, "prelu") or (following and following.kind == "prelu"):
            waiting = []
        if following and following.kind in NORMS and guess.after_norm:
            continue
        if part in block_ends:
            steps += [step for step in waiting if step]
        waiting = []
    unused = [plain("unused", name=part.name) for part in loose if part not in (start, *scaling.values())]
    return steps + ([guess.final] if guess.final else []) + unused


def with_kind(part: Part, step: Step, norm: str) -> Step:
    """States the kind that the layer is likeliest to be. `norm` settles one that could be either."""
    kind = norm if _is_either_norm(part) else step.kind
    return replace(step, kind=kind, given={**step.given, "kind": kind})


def is_matrix(tensor: Part) -> bool:
    """Whether a tensor that belongs to no layer has the shape of some other layer's weight."""
    return any(len(held.shape) == 2 and min(held.shape) > 2 for held in tensor.tensors.values())


def _step(part: Part, guess: Guess, start: Part | None, is_first: bool) -> Step:
    given: dict[str, Value] = {} if start is None else {"start": start.name}
    if part.kind == "conv" and not part.shown:
        given |= {"padding": guess.padding, "stride": 1, "dilation": 1}
    if part.kind == "rnn" and not part.shown:
        given["nonlinearity"] = guess.nonlinearity
    step = part.step(**given)
    is_open = part.doubt_in(step, is_first) or (part.guessed and part.kind not in ("linear", "conv"))
    return with_kind(part, step, guess.norm) if is_open else step


def _is_either_norm(part: Part) -> bool:
    return bool(part.doubt) and part.kind == "layer_norm" and "bias" not in part.tensors


def _readout(readout: str, recurrent: Part, head: Part | None) -> list[Step]:
    if readout == "flatten":
        steps = (head.inputs or 0) // (recurrent.outputs or 1) if head else 0
        return [plain("flatten", steps=steps if steps > 1 else 0)]
    return [plain(word) for word in readout.split(",") if word != EVERY]


def _is_start_state(tensor: Part, recurrent: Part) -> bool:
    name = tensor.name.rpartition(".")[2].lower()
    return tensor.size in start_sizes(recurrent) and (
        name.startswith("h") or "init" in name or "state" in name
    )
