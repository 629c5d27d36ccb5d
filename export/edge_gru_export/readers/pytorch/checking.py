"""Checks a followed graph against the module itself, at sizes that it was not followed at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.readers.pytorch.following import Followed, run_copy
from edge_gru_export.readers.pytorch.nested import leaves
from edge_gru_export.readers.pytorch.plan import Plan, Trial, arguments, random_trial
from edge_gru_export.readers.pytorch.thresholds import thresholds
from edge_gru_export.tracing import LengthRequired
from edge_gru_export.tracing.agreement import MEDIUM, SHORT, DoesNotRun, allowed_error, filler
from edge_gru_export.tracing.refusals import WAY_FORWARD
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.padding import counted_lengths
from edge_gru_kernels.ports import BATCH

ROUNDING = 1e-5  # of an output's size, for one that hardly varies
MAX_EXAMPLE_STEPS = 2048
MAX_THRESHOLD = 4096
PADDED_BATCH = 9  # for a module that was followed on one sequence, and so with no padding
_CAUSES = "It may depend on the length, on padding, on chance or on other sequences of the batch."
_PADDING_LEAKS = (
    "Padding changes its result, as it does in a mean, a maximum or a last step that is not masked, and in "
    "a bidirectional layer whose input is not packed. Mend that, or export a forward() that takes no lengths."
)


class Mismatch(EdgeGruError):
    pass


def check(module: nn.Module, followed: Followed, examples: Mapping[str, Any]) -> None:
    plan, lengths = followed.plan, set()
    first = examples[next(iter(plan.data))]
    shown = _example_trial(plan, examples)
    # Code written for one sequence at a time often runs on a batch too, and then ignores most of it.
    is_single = (
        plan.batch == 1 and isinstance(first, Tensor) and shown is not None and len(shown.rows[0]) == 1
    )
    for trial in (*_trials(module, plan, filler(followed.graph)), *filter(None, [shown])):
        try:
            expected, _ = run_copy(module, plan, trial, followed.cleared)
        except DoesNotRun:
            continue
        problem = _difference(module, followed, trial, expected, is_single and len(trial.rows[0]) > 1)
        if problem:
            cause = _PADDING_LEAKS if _holds_unpadded(module, followed, trial) else _CAUSES
            raise Mismatch(
                f"{type(module).__name__}.forward could not be followed exactly: on {trial.describe()}, "
                f"{problem}. {cause} {WAY_FORWARD}"
            )
        lengths.add(trial.rows[0].shape[1])
    if len(lengths) < 2 and not plan.fixed_length and followed.graph.inputs[0].port.is_sequence:
        raise LengthRequired(f"{type(module).__name__}.forward only runs at one length")


def _holds_unpadded(module: nn.Module, followed: Followed, trial: Trial) -> bool:
    if trial.lengths is None:
        return False
    steps = trial.lengths.min()
    cut = Trial((trial.rows[0][:, :steps], *trial.rows[1:]), np.full_like(trial.lengths, steps))
    try:
        expected, _ = run_copy(module, followed.plan, cut, followed.cleared)
    except DoesNotRun:
        return False
    return not _difference(module, followed, cut, expected, False)


def _trials(module: nn.Module, plan: Plan, padding: int) -> Iterator[Trial]:
    can_batch = all(BATCH in data.axes for data in plan.data.values())
    ranks = [sorted(set(plan.steps)).index(steps) for steps in plan.steps]
    yield random_trial(plan, plan.batch, plan.steps, 1, padding)
    sizes = [(plan.batch, SHORT), (plan.batch, MEDIUM), (3, plan.steps[0] + 1)]
    sizes += [(PADDED_BATCH, SHORT)] * plan.is_ragged
    limits = sorted({limit for limit in thresholds(module) if MEDIUM <= limit <= MAX_THRESHOLD})
    sizes += [(plan.batch, limit + SHORT) for limit in limits[-1:]]
    for seed, (batch, steps) in enumerate(sizes, 2):
        lengths = plan.steps if plan.fixed_length else [steps + rank for rank in ranks]
        yield random_trial(plan, batch if can_batch else 1, lengths, seed, padding)


def _example_trial(plan: Plan, examples: Mapping[str, Any]) -> Trial | None:
    """The user's own values reach parts of the module that random ones may saturate or miss."""
    if not all(isinstance(examples[name], Tensor) for name in plan.data):
        return None
    inputs = []
    for name, data in plan.data.items():
        array = examples[name].to(data.dtype).numpy()
        rows = plan.port(name).to_rows(array[None] if plan.feedback else array)
        inputs.append(
            rows[: plan.batch if plan.batch > 1 else 3, : None if plan.fixed_length else MAX_EXAMPLE_STEPS]
        )
    is_usable = len({len(rows) for rows in inputs}) == 1 and all(np.isfinite(rows).all() for rows in inputs)
    if is_usable and plan.padding_id is not None:  # unpacking would cut the steps that no sequence has
        lengths = counted_lengths(inputs[0], plan.padding_id)
        return Trial((inputs[0][:, : lengths.max()], *inputs[1:]), lengths)
    return Trial(tuple(inputs)) if is_usable else None


def _difference(
    module: nn.Module, followed: Followed, trial: Trial, expected: list[Tensor], may_ignore_batch: bool
) -> str | None:
    graph = followed.graph
    inputs = [*trial.rows, *_start_rows(module, followed, trial)]
    for terminal, place, rows in zip(
        graph.outputs, followed.results, evaluate(graph, inputs, trial.lengths), strict=True
    ):
        wanted = (
            expected[place].detach().double().numpy().reshape(-1) if place < len(expected) else np.empty(0)
        )
        if wanted.size != rows.size:
            if may_ignore_batch:
                return None
            return f"'{terminal.name}' has {wanted.size} values, where {rows.size} were expected"
        real = np.broadcast_to(real_steps(graph, terminal.node, inputs, trial.lengths)[..., None], rows.shape)
        counted = terminal.port.from_rows(real).reshape(-1) & np.isfinite(wanted)
        got, wanted = terminal.port.from_rows(rows).reshape(-1)[counted], wanted[counted]
        error = np.abs(got - wanted).max(initial=0)
        if not error <= allowed_error(wanted, ROUNDING):
            return f"'{terminal.name}' is off by {error:.2g}"
    return None


def _start_rows(module: nn.Module, followed: Followed, trial: Trial) -> list[Any]:
    """The values of the state arguments that stayed inputs."""
    plan, ends = followed.plan, followed.graph.inputs[len(trial.rows) :]
    values = arguments(module, plan, trial) if ends else {}
    parts = {
        label: part
        for name in plan.states
        for place, part in enumerate(leaves(values.get(name)))
        for label in (name, f"{name}_{place}")
    }
    return [end.port.to_rows(parts[end.name].numpy()) for end in ends]
