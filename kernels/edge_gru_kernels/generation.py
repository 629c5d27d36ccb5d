"""Feeds a model the tokens that it predicts. The C runtime draws each one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import FLOAT, as_whole_numbers
from edge_gru_kernels.calls import refusal
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    from edge_gru_kernels.model import Model

USUAL_TOKENS = 200
_STARTS = ("<s>", "<sos>", "<bos>", "<start>", "[bos]", "[sos]", "[start]")
_THOUSANDTHS = 1000


def predicts_own_tokens(model: Model) -> bool:
    """Its one input is an id, or a one-hot vector with a vocabulary, and it gives a score for each."""
    port, count = model.inputs[0], model.outputs[0].width
    is_one_hot = not port.tokens and port.width == count == len(model.vocab or ())
    takes_them = is_one_hot or (port.tokens, port.width) == (count, 1)
    return len(model.inputs) == 1 and port.is_sequence and takes_them and model.classes in (None, model.vocab)


def generation_obstacle(model: Model) -> str | None:
    if not predicts_own_tokens(model):
        return (
            "it does not predict its own tokens. That needs one input, of ids or of one-hot vectors with "
            "--vocab, and a score for each of them as its first output"
        )
    if model.stream_obstacle:
        return f"{model.stream_obstacle}. If it answers once a sequence, export it with --window"
    return "it answers only at each hop. Export it without --hop" if model.hop > 1 else None


def generate(
    model: Model,
    prompt: str | Sequence[int],
    max_tokens: int,
    temperature: float | None,
    top_k: int | None,
    seed: int | None,
    stop: str | int | None,
) -> str | list[int]:
    if obstacle := generation_obstacle(model):
        raise EdgeGruError(f"This model cannot generate: {obstacle}.")
    sampler = _sampler(temperature, top_k, seed)
    last = None if stop is None else _stop_id(model, stop)
    drawn = takewhile(lambda id_: id_ != last, _drawn(model, _prompt_ids(model, prompt), sampler))
    ids = list(islice(drawn, _whole("max_tokens", max_tokens, 0)))
    return _vocabulary(model).decode(ids) if isinstance(prompt, str) else ids


def _drawn(model: Model, prompt: list[int], sampler: Any) -> Iterator[int]:
    stream, port = model.stream(), model.inputs[0]
    scores, chosen = np.zeros(model.outputs[0].width, FLOAT), ffi.new("int32_t *")
    buffer, every = ffi.new("egru_buffer *", (ffi.from_buffer(scores), scores.nbytes)), np.arange(port.width)

    def feed(id_: int) -> None:
        outputs = stream.step(id_ if port.tokens else (every == id_).astype(FLOAT))
        scores[:] = outputs[0] if isinstance(outputs, tuple) else outputs

    for id_ in prompt:
        feed(id_)
    while not (status := lib.egru_sample(model.runtime.handle, buffer, sampler, chosen)):
        yield chosen[0]
        feed(chosen[0])
    raise refusal(model.runtime, status, 1)


def _sampler(temperature: float | None, top_k: int | None, seed: int | None) -> Any:
    if temperature is None:
        temperature = 0 if top_k is None and seed is None else 1
    most = lib.EGRU_MAX_TEMPERATURE / _THOUSANDTHS
    if not isinstance(temperature, Real) or not 0 <= temperature <= most:
        raise EdgeGruError(f"The temperature is {temperature!r}. Give from 0, which is greedy, to {most:g}.")
    kept = 0 if top_k is None else _whole("top_k", top_k, 1)
    return ffi.new("egru_sampler *", (round(temperature * _THOUSANDTHS), kept, _whole("seed", seed or 0, 0)))


def _whole(name: str, value: object, least: int) -> int:
    if not isinstance(value, int | np.integer) or not least <= value < 2**32:
        raise EdgeGruError(f"`{name}` is {value!r}. Give a whole number from {least} to {2**32 - 1:,}.")
    return int(value)


def _vocabulary(model: Model) -> Vocabulary:
    if not model.vocab:
        raise EdgeGruError("Text needs a vocabulary. Export the model with --vocab FILE, or give token ids.")
    return Vocabulary(model.vocab)


def _prompt_ids(model: Model, prompt: str | Sequence[int]) -> list[int]:
    if isinstance(prompt, str):
        words = _vocabulary(model)
        starts = (words.marker(_STARTS), words.ids.get("\n"))
        prompt = words.encode(prompt) or [start for start in starts if start is not None][:1]
    if not (ids := _checked_ids(model, prompt, "prompt")):
        raise EdgeGruError(
            "The prompt is empty, and the model has no start token. Give it one token at least."
        )
    return ids


def _stop_id(model: Model, stop: str | int) -> int:
    if not isinstance(stop, str):
        return _checked_ids(model, [stop], "stop")[0]
    if (found := _vocabulary(model).ids.get(stop)) is None:
        raise EdgeGruError(
            f"The stop token {stop!r} is not in the model's vocabulary. Give one of its tokens."
        )
    return found


def _checked_ids(model: Model, given: Sequence[int], name: str) -> list[int]:
    ids, count = as_whole_numbers(given, name, "token ids"), model.outputs[0].width
    if ids.ndim > 1 or ids.max(initial=0) >= count:
        raise EdgeGruError(
            f"`{name}` is not one sequence of the model's ids. They run from 0 to {count - 1}."
        )
    return [int(id_) for id_ in ids.reshape(-1)]
