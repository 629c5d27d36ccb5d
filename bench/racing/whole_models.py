"""Times a whole network on one sequence, beside ONNX Runtime FP32 on PyTorch's export of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

import edge_gru
from accuracy_cases import Case
from public_models import RnnoiseStep
from racing.cache import Cache
from racing.clock import median_seconds
from racing.peers.onnx_runtime import open_session, torch_to_onnx
from racing.race import ACCURATE, UnfairRaceError, relative_error

_STREAMED_STEPS = 100
Calls = tuple[Callable[[], Any], Callable[[], Any]]  # ours and ONNX Runtime's


@dataclass(frozen=True)
class ModelResult:
    """Times are for one sequence. `error` is relative RMS, on the first output."""

    name: str
    steps: int
    streamed: bool
    ours_us: float
    onnx_runtime_us: float
    lead: float
    error: float


def time_model(name: str, case: Case, cache: Cache, rounds: int) -> ModelResult:
    model = edge_gru.load(cache.export(name, lambda: case.export(with_data=True)))

    def session(*arguments: Any) -> Any:
        return open_session(cache.peer_file(f"{name}.onnx", lambda: torch_to_onnx(case.module, arguments)))

    streamed = isinstance(case.module, RnnoiseStep)
    ours, theirs = (_step_by_step if streamed else _in_one_call)(case, model, session)
    found = ours()
    error = relative_error(theirs()[0], found[0] if isinstance(found, tuple) else found)
    if not error <= ACCURATE:
        raise UnfairRaceError(f"{name}: edge-gru's relative error is {error:.3f}, above {ACCURATE}.")
    times = median_seconds({"ours": ours, "theirs": theirs}, rounds)
    ours_us, theirs_us = 1e6 * times["ours"], 1e6 * times["theirs"]
    steps = _STREAMED_STEPS if streamed else case.x.shape[1]
    return ModelResult(name, steps, streamed, ours_us, theirs_us, theirs_us / ours_us, error)


def _in_one_call(case: Case, model: edge_gru.Model, open_for: Callable[..., Any]) -> Calls:
    x, state = case.x[:1].copy(), None if case.state is None else case.state[None, :1].copy()
    arrays = [x] if state is None else [x, state]
    session = open_for(*map(torch.from_numpy, arrays))
    feed = {end.name: array for end, array in zip(session.get_inputs(), arrays, strict=True)}
    theirs = partial(session.run, [end.name for end in session.get_outputs()], feed)
    if state is None:
        return partial(model.run, x), theirs
    return partial(model.run, x, state=state, return_state=True), theirs


def _step_by_step(case: Case, model: edge_gru.Model, open_for: Callable[..., Any]) -> Calls:
    """For a module that computes one step. Each side returns the last step's outputs."""
    module: Any = case.module
    frames, start = list(case.x[0, :_STREAMED_STEPS, None]), module.init_hidden(1)
    session, stream = open_for(torch.from_numpy(frames[0]), start), model.stream()
    inputs, outputs = [end.name for end in session.get_inputs()], [end.name for end in session.get_outputs()]
    vectors, zeros = [frame[0] for frame in frames], [np.asarray(part) for part in start]

    def ours() -> Any:
        stream.reset()
        for vector in vectors:
            results = stream.step(vector)
        return results

    def theirs() -> Any:
        results = zeros
        for frame in frames:
            results = session.run(outputs, dict(zip(inputs, (frame, *results[-len(zeros) :]))))  # noqa: B905
        return results

    return ours, theirs
