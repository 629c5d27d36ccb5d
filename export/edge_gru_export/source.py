"""What a reader is asked for, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array
from edge_gru_export.measure.samples import Samples

Layout = Literal["batch-first", "time-first"]


@dataclass(frozen=True)
class ReadOptions:
    layers: str | None = None  # the forward pass in words
    layout: Layout | None = None
    only: str | None = None  # one recurrent layer out of a larger model
    model: str | None = None  # FILE.py:NAME
    model_args: Mapping[str, Any] | Sequence[Any] = field(default_factory=dict)
    fix: Mapping[str, float] = field(default_factory=dict)  # the values of an ONNX file's scalar inputs
    inputs: int = 0  # how many the data holds; start states stay inputs if it holds them too
    shapes: tuple[tuple[int, ...], ...] = ()  # of the data's inputs, where they are arrays
    frame: int = 0  # how many features --before makes at each step, where it cuts frames
    example: Any = None  # an input for a module's forward(), or a tuple of them
    is_recorded: bool = False  # `layers` are those of an earlier export, which settled them
    search: bool = False  # the caller has expected outputs, so an Undecided should bring candidates


@dataclass(frozen=True)
class Source:
    graph: Graph
    kind: str  # in words, such as "PyTorch state dict"
    forward: str  # the forward pass, as lines of code or a chain of layers, for people to read
    parameters: int  # how many weights and biases the source holds for this graph
    # Runs the user's own module or file, and gives each output as (sequences, steps, features), with any
    # values at padded steps. None where only the weights are at hand.
    run: Callable[[Samples], Sequence[Array]] | None = None
    # Given samples and a number of threads, one bare call of the user's own module or file, to be timed.
    bind: Callable[[Samples, int], Callable[[], object]] | None = None
    layers: str | None = None  # the --layers text that gives this graph, where one does
    layout_unstated: bool = False  # nothing says which axis is the batch, so the model takes one sequence
    padding_id: int | None = None  # set if the first input's lengths are counted from this id
    fewest_steps: int = 0  # on shorter sequences, the graph does not compute what the source does
    reads_integers: bool = False  # its script loads audio as integers, and nothing there scales them
    notes: tuple[str, ...] = ()  # what the user should know about how the file was read
    other_weights: tuple[str, ...] = ()  # the values of --only for the file's sets that were not read
    files: frozenset[Path] = frozenset()  # others that held weights, and must not be overwritten
