"""Gives each value a place in scratch. Values that are never alive together share one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from edge_gru_export.graph.clocks import Clock
from edge_gru_export.writer.program import Operation, Value

Lifetime = tuple[int, int]  # the first and last operations that touch a value
Region = Clock | None  # None for values that live for one block

_STRETCH = 64  # operations


@dataclass(frozen=True)
class Storage:
    offsets: dict[Value, int]
    slots: dict[Value, int]
    sizes: dict[Region, tuple[int, int]]  # words in a row, and slots


def region_of(value: Value) -> Region:
    return value.owner.clock if value.owner.kept else None


def allocate(operations: Sequence[Operation]) -> Storage:
    regions: dict[Region, dict[Value, Lifetime]] = defaultdict(dict)
    for value, lifetime in _lifetimes(operations).items():
        regions[region_of(value)][value] = lifetime
    storage = Storage({}, {}, {})
    for region, lifetimes in regions.items():
        words = _place(lifetimes, {value: value.stride for value in lifetimes}, storage.offsets)
        storage.sizes[region] = words, _place(lifetimes, dict.fromkeys(lifetimes, 1), storage.slots)
    return storage


def _lifetimes(operations: Sequence[Operation]) -> dict[Value, Lifetime]:
    """A scan revisits its kept values for each block, and a loop all of its values for each step."""
    lifetimes: dict[Value, Lifetime] = {}
    extents = {"SCAN": (0, -1), "LOOP": (0, -1)}
    for index, operation in enumerate(operations):
        if operation.code in extents:
            count = operation.parameters["count"]
            assert isinstance(count, int)
            extents[operation.code] = index, index + count
        here = extents["LOOP"] if index <= extents["LOOP"][1] else (index, index)
        for value in filter(None, (operation.out, *operation.reads)):
            first, last = extents["SCAN"] if value.owner.kept else here
            lifetimes[value.owner] = lifetimes.get(value.owner, (first, last))[0], last
    return lifetimes


def _place(lifetimes: dict[Value, Lifetime], sizes: dict[Value, int], offsets: dict[Value, int]) -> int:
    """Largest first, each in the lowest gap that it fits. Returns the room needed."""
    placed: dict[int, list[Value]] = defaultdict(list)  # by the stretches of the program that they live in
    for value in sorted(lifetimes, key=lambda value: -sizes[value]):
        first, last = lifetimes[value]
        stretches = [placed[at] for at in range(first // _STRETCH, last // _STRETCH + 1)]
        near = set[Value]().union(*stretches)
        rivals = [other for other in near if lifetimes[other][0] <= last and first <= lifetimes[other][1]]
        offset = 0
        for other in sorted(rivals, key=offsets.__getitem__):
            if offsets[other] < offset + sizes[value]:
                offset = max(offset, offsets[other] + sizes[other])
        offsets[value] = offset
        for stretch in stretches:
            stretch.append(value)
    return max(offsets[value] + sizes[value] for value in lifetimes)
