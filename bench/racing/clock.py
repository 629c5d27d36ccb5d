"""Times rivals in turn, so that a change in the machine's load falls on all alike."""

from __future__ import annotations

import random
import statistics
from collections.abc import Callable, Mapping
from timeit import timeit

_SAMPLE_SECONDS = 0.005
_WARM_SECONDS = 0.04  # a longer call warms the caches itself
_FEWEST_ROUNDS = 3
_HOPELESS = 4  # times the second fastest

Call = Callable[[], object]


def median_seconds(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """Each call's median time over rounds in shuffled order. One that is far behind stops early."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    for number in range(rounds):
        random.Random(number).shuffle(order)
        for name in order:
            once = timeit(calls[name], number=1)
            if once < _WARM_SECONDS:
                repeats = 1 + int(_SAMPLE_SECONDS / once)
                once = timeit(calls[name], number=repeats) / repeats
            samples[name].append(once)
        if number + 1 >= _FEWEST_ROUNDS:
            second = sorted(min(samples[name]) for name in order)[:2][-1]
            order = [name for name in order if min(samples[name]) < max(_HOPELESS * second, _WARM_SECONDS)]
    return {name: statistics.median(seen) for name, seen in samples.items()}
