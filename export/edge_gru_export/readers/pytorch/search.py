"""Tries the ways in which a module might be called, until one gives a graph that matches it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from types import UnionType
from typing import get_args

from torch import nn

from edge_gru_export.graph.nodes import Delay, Gru
from edge_gru_export.readers.pytorch.checking import Mismatch, check
from edge_gru_export.readers.pytorch.following import Followed, follow
from edge_gru_export.readers.pytorch.guesses import Guesser
from edge_gru_export.readers.pytorch.plan import Feedback, Plan
from edge_gru_export.readers.pytorch.tracer import Refused
from edge_gru_export.tracing import LengthRequired, refusal
from edge_gru_export.tracing.agreement import DoesNotRun
from edge_gru_export.tracing.refusals import WAY_FORWARD
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

MAX_REFUSALS = 24  # plans under which the module ran; more of them will not find a way
_NEVER_SUPPORTED = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.MultiheadAttention)


@dataclass
class _Failures:
    refusals: list[tuple[Plan, Refused]] = field(default_factory=list)
    first_error: str = ""

    def has_mismatch(self) -> bool:
        return any(isinstance(refused.error, Mismatch) for _, refused in self.refusals)


def search(guesser: Guesser) -> Followed:
    failures = _Failures()
    stateless = None  # right for a module with no recurrence, and a misreading of any other
    for fixed_length in (False, True):
        limit = len(failures.refusals) + MAX_REFUSALS
        for plan in () if failures.has_mismatch() else guesser.plans(fixed_length):
            if len(failures.refusals) >= limit:
                break
            feedbacks = get_args(Feedback) if plan.feedback and plan.states else [plan.feedback]
            found = [
                f for way in feedbacks if (f := _attempt(guesser, replace(plan, feedback=way), failures))
            ]
            if recurrent := [followed for followed in found if _count(followed, Gru | Delay)]:
                return max(recurrent, key=lambda followed: _count(followed, Gru))
            if found and not (stateless or plan.states or plan.feedback):
                stateless = found[0]
    if stateless and not _is_one_step_of_a_refusal(guesser, stateless, failures):
        return stateless
    raise _explanation(guesser, failures)


def _is_one_step_of_a_refusal(guesser: Guesser, stateless: Followed, failures: _Failures) -> bool:
    """A layer that takes sequences takes a lone step too, and that guess would hide why they failed."""
    is_guess = guesser.example is None and not stateless.graph.inputs[0].port.is_sequence
    shapes = (set(data.axes) for plan, _ in failures.refusals for data in plan.data.values())
    return is_guess and any({BATCH, TIME} <= axes for axes in shapes)


def _attempt(guesser: Guesser, plan: Plan, failures: _Failures) -> Followed | None:
    try:
        followed = follow(guesser.module, plan)
        if isinstance(followed, Followed):
            if plan.feedback and followed.state_inputs:
                return None
            check(guesser.module, followed, guesser.given[0])
            return followed
    except DoesNotRun as error:
        failures.first_error = failures.first_error or str(error)
        return None
    except EdgeGruError as error:
        followed = Refused(error, math.inf)
    failures.refusals.append((plan, followed))
    return None


def _count(followed: Followed, kinds: type | UnionType) -> int:
    return sum(isinstance(node, kinds) for node in followed.graph.nodes)


def _explanation(guesser: Guesser, failures: _Failures) -> EdgeGruError:
    """The refusal of the most general plan that got furthest."""
    module, owner = guesser.module, type(guesser.module).__name__
    if failures.refusals:
        batch = failures.refusals[0][0].batch
        plan, refused = max(
            failures.refusals,
            key=lambda pair: (
                pair[0].batch == batch,
                pair[0].feedback is None,
                pair[1].progress,
                pair[0].fixed_length,
            ),
        )
        if isinstance(refused.error, LengthRequired):
            remedy = "Export the live module with example= of the length that it is meant for."
            return EdgeGruError(f"{refused.error}. {remedy if guesser.example is None else WAY_FORWARD}")
        shapes = " and ".join(plan.port(name).describe() for name in plan.data)
        doubt = f" The input was taken to be {shapes}; if it is not, export the live module with example=."
        return EdgeGruError(str(refused.error) + doubt * (guesser.example is None))
    for name, child in module.named_modules():
        if isinstance(child, _NEVER_SUPPORTED):
            return refusal(name or owner, f"is a {type(child).__name__}")
    if guesser.example is None:
        return EdgeGruError(
            f"The arguments of {owner}.forward could not be worked out from its layers; the likeliest gave "
            f"{failures.first_error or 'no recurrence'}. Export the live module with "
            "edge_gru.export(module, path, example=...), or one layer with --only NAME."
        )
    return EdgeGruError(
        f"{owner}.forward does not run on input shaped like the example ({failures.first_error}). "
        "Give example= what forward() takes: a tensor, or a tuple with one item for each argument."
    )
