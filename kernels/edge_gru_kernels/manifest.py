"""The META section: what Python needs to know about a model beyond what the C runtime does."""

from __future__ import annotations

from typing import TypedDict


class PortEntry(TypedDict):
    name: str
    axes: list[str | int]
    follows: int  # the input whose length decides this one's


class LayerEntry(TypedDict):
    value: int
    width: int
    clock: int
    follows: int


class _OptionalState(TypedDict, total=False):
    is_gru: bool  # though it has a delay, a fused GRU reads it
    is_memory: bool  # a fused LSTM's c, which is kept as floats while it is large


class StateEntry(_OptionalState):
    """States that stack into one array."""

    offsets: list[int]
    width: int
    delay: int  # how many steps each keeps; 0 for a fused GRU


class RatesEntry(TypedDict):
    """Of a model that streams, but not step for step."""

    hop: int
    latency: int
    first_word: int  # of the state that no array of `states` shows


class _Optional(TypedDict, total=False):
    rates: RatesEntry
    frame_hop: int  # samples from one frame of a signal to the next
    samples: str  # what the first input takes, if it is a signal: see `SAMPLE_PORTS`
    padding_id: int | None  # from which `run` counts the first input's lengths
    layout_unstated: bool  # `run` takes one sequence and no batch


class Manifest(_Optional):
    inputs: list[PortEntry]
    outputs: list[PortEntry]
    layers: dict[str, LayerEntry]
    states: list[StateEntry]
    operations: dict[str, int]  # so that an older runtime can name one that it lacks
    stream_obstacle: str | None
    layout_assumed: bool  # true only from version 0.1
