"""Reads a live PyTorch module by following its real forward()."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from edge_gru_export.graph.nodes import Array, Graph, Terminal
from edge_gru_export.measure.samples import Samples
from edge_gru_export.readers.pytorch.copies import OnCpu, copy_module
from edge_gru_export.readers.pytorch.following import Followed, call_module
from edge_gru_export.readers.pytorch.guesses import Guesser
from edge_gru_export.readers.pytorch.search import search
from edge_gru_export.readers.untrusted_files.damage import diverged
from edge_gru_export.source import Layout, ReadOptions, Source
from edge_gru_export.tracing.original import Original
from edge_gru_export.tracing.summary import describe_graph
from edge_gru_export.tracing.trials import check_layout
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME


def read_module(module: nn.Module, options: ReadOptions) -> Source:
    """The module itself is never run or changed."""
    part = _chosen(module, options.only)
    example = None if part is not _unwrapped(module) else options.example
    with _contained():
        private = _private_copy(part)
        with OnCpu():
            followed = search(Guesser(private, example, options.layout))
    graph = _over_time(followed.graph, options.layout) if followed.plan.feedback else followed.graph
    name = f"{type(part).__name__}.forward"
    check_layout(name, graph, options.layout)
    notes = tuple(_notes(private, followed, graph, inferred=example is None))
    plan = followed.plan
    call = partial(call_module, private, followed)
    original = Original(name, followed.graph, call, plan.batch * plan.fixed_batch, plan.is_ragged)

    def run(samples: Samples) -> Sequence[Array]:
        with _contained(), OnCpu():
            return original.run(samples)

    size = sum(followed.used.values())
    return Source(
        graph, "PyTorch module", describe_graph(graph), size, run, padding_id=plan.padding_id, notes=notes
    )


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """forward() is called many times, and what it prints must not end up among a command's results."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")
        with torch.inference_mode(False), torch.no_grad():
            yield


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = getattr(module, "_orig_mod", None)
    return _unwrapped(compiled) if isinstance(compiled, nn.Module) else module


def _chosen(module: nn.Module, only: str | None) -> nn.Module:
    module = _unwrapped(module)
    children: dict[str, nn.Module] = dict(module.named_modules(remove_duplicate=False))
    if only is not None and only not in children:
        names = [name for name, child in children.items() if isinstance(child, nn.RNNBase | nn.RNNCellBase)]
        raise EdgeGruError(
            f"{type(module).__name__} has no layer '{only}'. Give --only one of: "
            f"{', '.join(filter(None, names or children))}."
        )
    return children[only or ""]


def _private_copy(module: nn.Module) -> nn.Module:
    for name, child in module.named_modules():
        if isinstance(child, torch.jit.ScriptModule):
            raise EdgeGruError(
                f"Layer '{name or type(child).__name__}' is compiled TorchScript, whose forward() cannot be "
                "followed. Give the module as it was before torch.jit, or export it to ONNX."
            )
    for name, weight in module.named_parameters():
        if nn.parameter.is_lazy(weight) or weight.is_meta:
            raise EdgeGruError(f"'{name}' has no values yet. Load the trained weights into the module first.")
        if not weight.isfinite().all():
            raise diverged(f"'{name}'")
    private = copy_module(module).cpu()
    if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in private.parameters()):
        private.float()
    private.eval()
    return private


def _over_time(graph: Graph, layout: Layout | None) -> Graph:
    """A step's model takes and gives (batch, time, features), whatever shapes the step itself has."""
    leading = (TIME, BATCH) if layout == "time-first" else (BATCH, TIME)

    def shaped(terminal: Terminal) -> Terminal:
        port = terminal.port
        features = [size for size in port.features if size > 1] or [1] * (
            not port.tokens and bool(port.features)
        )
        return replace(terminal, axes=(*leading, *features))

    return Graph(tuple(map(shaped, graph.inputs)), tuple(map(shaped, graph.outputs)))


def _notes(module: nn.Module, followed: Followed, graph: Graph, inferred: bool) -> Iterator[str]:
    plan = followed.plan
    if inferred and not isinstance(module, nn.RNNBase | nn.RNNCellBase):
        shapes = " and ".join(terminal.port.describe() for terminal in graph.inputs)
        yield f"The input was worked out from the layers to be {shapes}."
    if plan.feedback:
        fed = f", with its {plan.feedback} result as the next state" * bool(plan.states)
        yield f"forward() computes one step. The model runs it over time{fed}."
    if not plan.feedback and any(BATCH not in data.axes for data in plan.data.values()):
        yield "forward() only holds without a batch axis. The model runs each sequence of a batch by itself."
    if plan.fixed_length:
        yield f"forward() only holds at {plan.steps[0]} steps, so the model takes no other length."
    if plan.padding_id is not None:
        yield (
            f"forward() counts lengths from the padding id {plan.padding_id}, and so does run(). "
            "Give a stream or C code the real steps alone."
        )
    if followed.has_whole_numbers:
        yield "forward() also returns whole numbers, such as classes or lengths. The model leaves those out."
    if followed.cleared:
        names = ", ".join(".".join(filter(None, attribute)) for attribute in followed.cleared)
        yield f"forward() keeps {names} between calls. The model starts from zeros there."
    if unused := [name for name, _ in module.named_parameters() if name not in followed.used]:
        yield f"forward() does not use {', '.join(unused)}."
