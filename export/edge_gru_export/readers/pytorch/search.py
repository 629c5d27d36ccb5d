"""Chooses among the ways in which a module might be called, and explains why if none holds."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import UnionType
from typing import get_args

from torch import nn

from edge_gru_export.graph.nodes import Delay, Gru
from edge_gru_export.readers.pytorch.convention import Convention, Feedback
from edge_gru_export.readers.pytorch.example import STATE_NAME
from edge_gru_export.readers.pytorch.follow import Followed, follow, remembers
from edge_gru_export.readers.pytorch.guesses import Guesser
from edge_gru_export.readers.pytorch.original import OriginalModule
from edge_gru_export.tracing import LengthRequired, refusal, takes_batch_for_bands
from edge_gru_export.tracing.checking import check, is_close, random_rows
from edge_gru_export.tracing.original import WrongShape
from edge_gru_export.tracing.refusals import WAY_FORWARD, DoesNotRun, TooShort
from edge_gru_export.tracing.search import LONGEST, Attempt, CallSearch, has_features_first
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

MAX_REFUSALS = 24  # conventions under which the module ran; more of them will not find a way
_MOST_INPUT_VALUES = 2**26
_OR_ONE_LAYER = ", or one layer with --only NAME"
_NO_LAYER = "Change that in the module. It has no recurrent layer that could be exported alone."
_NEVER_SUPPORTED = (nn.Conv3d, nn.ConvTranspose3d)


def find_convention(guesser: Guesser) -> Followed:
    search = CallSearch()
    stateless = None  # right for a module with no recurrence, and a misreading of any other
    refuses_sequences = False
    for convention in _worth_trying(guesser, search):
        feedbacks = get_args(Feedback) if convention.feedback and convention.states else [convention.feedback]
        variants, refusals = (replace(convention, feedback=way) for way in feedbacks), search.refusals
        found = list(search.holding(variants, partial(_attempt, guesser)))
        if recurrent := [followed for followed in found if _count(followed, Gru | Delay)]:
            return max(recurrent, key=lambda followed: _count(followed, Gru))
        if found and not (stateless or convention.states or convention.feedback):
            # Where steps could not be followed from call to call, one step alone would lose their state.
            is_whole = found[0].original.graph.inputs[0].port.is_sequence or not remembers(found[0].original)
            stateless = found[0] if is_whole else None
        if search.refusals > refusals:
            refuses_sequences |= any({BATCH, TIME} <= set(data.axes) for data in convention.data.values())
    # A layer that takes sequences takes a lone step too, and that guess would hide why they failed.
    hides_refusal = refuses_sequences and not guesser.example.is_given
    if stateless and (stateless.original.graph.inputs[0].port.is_sequence or not hides_refusal):
        return stateless
    error = _explanation(guesser, search)
    if any(map(_may_be_recurrent, guesser.hints.module.modules())):
        raise error
    raise EdgeGruError(str(error).replace(WAY_FORWARD, _NO_LAYER).replace(_OR_ONE_LAYER, ""))


def _may_be_recurrent(layer: nn.Module) -> bool:
    """One of PyTorch's recurrent layers, or a cell written by hand, which takes a state."""
    names = inspect.signature(layer.forward).parameters
    return isinstance(layer, nn.RNNBase) or any(STATE_NAME.search(name) for name in list(names)[1:])


def _worth_trying(guesser: Guesser, search: CallSearch) -> Iterator[Convention]:
    """Any length first. After a mismatch, a set length could only hide it from the check."""
    for is_long, fixed_length in ((False, False), (True, False), (False, True)):
        limit = search.refusals + MAX_REFUSALS
        for convention in () if is_long and search.refusals else guesser.conventions(is_long, fixed_length):
            if search.refusals >= limit or (search.has_mismatch and fixed_length):
                break
            # Where samples were refused, taking them for features is slow and finds nothing.
            framings, first = guesser.hints.framings, next(iter(convention.data.values()))
            if not (search.refusals and framings) or first.axes in framings or convention.states:
                yield convention


def _attempt(guesser: Guesser, convention: Convention, attempt: Attempt) -> Followed:
    lacks_batch = any(BATCH not in data.axes[:2] for data in convention.data.values())
    attempt.doubt = 2 * convention.fixed_batch + bool(convention.feedback) + lacks_batch
    attempt.inputs = " and ".join(convention.port(name).describe() for name in convention.data)
    attempt.progress = math.inf  # unless following stops early
    forms = [data.axes for data in convention.data.values() if BATCH in data.axes]
    if convention.batch == 1 and any(map(has_features_first, forms)):
        raise DoesNotRun("its batch would be taken for features")
    widths = [convention.port(name).width for name in convention.data]
    if convention.batch * max(convention.steps) * max(widths) > _MOST_INPUT_VALUES:
        raise DoesNotRun("a whole signal would be taken for one step")
    try:
        followed = follow(guesser.hints.module, convention, attempt, guesser.keeps_states)
    except DoesNotRun as error:
        steps = sorted(set(convention.steps))
        if not isinstance(error.__cause__, TooShort) or convention.fixed_length or steps[-1] > LONGEST:
            raise
        longer = dict(zip(steps, guesser.hints.free_sizes(4 * steps[-1], len(steps))[1:], strict=False))
        return _attempt(
            guesser, replace(convention, steps=tuple(longer[n] for n in convention.steps)), attempt
        )
    if takes_batch_for_bands(followed.original.graph, lacks_batch):
        raise DoesNotRun("its batch would be taken for bands")
    if not guesser.example.is_given and not convention.feedback:
        _refuse_other_meaning(followed.original)
    example = guesser.example.samples(followed.original)
    # Code written for one sequence at a time often runs on a batch too, and then ignores most of it.
    is_single = (
        convention.batch == 1 and len(guesser.example.rows(convention, next(iter(convention.data)))) == 1
    )
    original = replace(followed.original, is_single=is_single)
    return replace(followed, original=check(original, followed.steps, not convention.fixed_length, example))


def _refuse_other_meaning(original: OriginalModule) -> None:
    """PyTorch's layers also run without a batch axis, and the module's axes then stand for other things."""
    convention = original.convention
    if all(BATCH in data.axes for data in convention.data.values()):
        return
    ports = [end.port for end in original.graph.inputs]
    rows = random_rows(ports, 1, [convention.steps[0]] * len(ports), 0)
    inputs = {port.name: x for port, x in zip(ports, rows, strict=True)}
    for place in (0, 1):
        roles = {
            name: replace(data, axes=(*data.axes[:place], BATCH, *data.axes[place:]))
            for name, data in convention.data.items()
        }
        batched = replace(original, convention=replace(convention, roles={**convention.roles, **roles}))
        try:
            pairs = zip(original.call(inputs, None), batched.call(inputs, None), strict=True)
            is_same = all(one.shape == other.shape and is_close(one, other) for one, other in pairs)
        except DoesNotRun as error:
            is_same = not isinstance(error, WrongShape)
        if not is_same:
            raise DoesNotRun("it also runs with a batch axis, and then gives something else")


def _count(followed: Followed, kinds: type | UnionType) -> int:
    return sum(isinstance(node, kinds) for node in followed.original.graph.nodes)


def _explanation(guesser: Guesser, search: CallSearch) -> EdgeGruError:
    module, is_guess = guesser.hints.module, not guesser.example.is_given
    owner = type(module).__name__
    if isinstance(search.refusal, LengthRequired):
        remedy = "Export the live module with example= of the length that it is meant for."
        return EdgeGruError(f"{search.refusal}. {remedy if is_guess else WAY_FORWARD}")
    if search.refused:
        doubt = (
            f" The input was taken to be {search.refused.inputs}; if it is not, export the live module with "
            "example=."
        )
        return EdgeGruError(str(search.refusal) + doubt * is_guess)
    for name, child in module.named_modules():
        if isinstance(child, _NEVER_SUPPORTED):
            return refusal(name or owner, f"is a {type(child).__name__}")
    if is_guess:
        return EdgeGruError(
            f"The arguments of {owner}.forward could not be worked out from its layers; the likeliest gave "
            f"{search.failure or 'no recurrence'}. Give --data with real inputs, or export the "
            f"live module with edge_gru.export(module, path, example=...){_OR_ONE_LAYER}."
        )
    return EdgeGruError(
        f"{owner}.forward does not run on input shaped like the example ({search.failure}). "
        "Give example= what forward() takes: a tensor, or a tuple with one item for each argument."
    )
