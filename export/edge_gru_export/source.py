"""What a reader is asked for, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edge_gru_export.graph.nodes import Array, Graph
from edge_gru_export.measure.samples import Samples

Layout = Literal["batch-first", "time-first"]


@dataclass(frozen=True)
class ReadOptions:
    layers: str | None = None  # the forward pass in words
    layout: Layout | None = None
    only: str | None = None  # one recurrent layer out of a larger model
    model: str | None = None  # FILE.py:NAME
    model_args: Mapping[str, Any] | Sequence[Any] = field(default_factory=dict)
    example: Any = None  # an input for a module's forward(), or a tuple of them
    # Given a question and its answers, returns the index of the user's choice. None away from a terminal.
    ask: Callable[[str, Sequence[str]], int] | None = None
    # The caller has expected outputs: give candidates, with a `refusal`, in place of stopping.
    search: bool = False


@dataclass(frozen=True)
class Source:
    graph: Graph
    kind: str  # in words, such as "PyTorch state dict"
    forward: str  # the forward pass, as lines of code or a chain of layers, for people to read
    parameters: int  # how many weights and biases the source holds for this graph
    # Runs the user's own module or file, and gives each output as (sequences, steps, features), with any
    # values at padded steps. None where only the weights are at hand.
    run: Callable[[Samples], Sequence[Array]] | None = None
    layers: str | None = None  # the --layers text that gives this graph, where one does
    forward_assumed: bool = False
    layout_assumed: bool = False
    padding_id: int | None = None  # set if the first input's lengths are counted from this id
    # Options of the training script that decide the outputs, and were taken at their defaults.
    assumed_options: Mapping[str, Any] = field(default_factory=dict)
    alternatives: tuple[Source, ...] = ()  # other usual forward passes, where this one is assumed
    refusal: str | None = None  # the message to stop with, unless expected outputs match a forward pass
    notes: tuple[str, ...] = ()  # what the user should know about how the file was read
    files: frozenset[Path] = frozenset()  # others that held weights, and must not be overwritten
