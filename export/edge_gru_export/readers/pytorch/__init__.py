"""Reads a live PyTorch module by following its real forward()."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from edge_gru_export.graph.graph import Graph
from edge_gru_export.readers.pytorch.convention import Fixed, tensors_in
from edge_gru_export.readers.pytorch.copies import contained, copy_module
from edge_gru_export.readers.pytorch.example import read_example
from edge_gru_export.readers.pytorch.follow import Followed, remembers
from edge_gru_export.readers.pytorch.guesses import Guesser
from edge_gru_export.readers.pytorch.hints import Hints
from edge_gru_export.readers.pytorch.search import find_convention
from edge_gru_export.readers.untrusted_files.damage import diverged
from edge_gru_export.source import ReadOptions, Source
from edge_gru_export.tracing.finishing import check_layout, with_step_axes
from edge_gru_export.tracing.refusals import no_such_layer
from edge_gru_export.tracing.summary import describe_graph
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH


def read_module(module: nn.Module, options: ReadOptions) -> Source:
    """The module itself is never run or changed."""
    part = _chosen(module, options.only)
    example = None if options.only else options.example
    with contained():
        private = _private_copy(part)
        given = read_example(private, example)
        hints = Hints(private, [*options.shapes, *(tensor.shape for tensor in tensors_in(given.values))])
        guesser = Guesser(hints, given, options.layout, options.shapes)
        followed = find_convention(guesser)
        if followed.original.convention.states and len(followed.original.graph.inputs) < options.inputs:
            followed = find_convention(replace(guesser, keeps_states=True))
        original = followed.original
        has_memory = not (original.convention.feedback or original.cleared) and remembers(original)
    graph = original.graph
    if original.convention.feedback:
        graph = with_step_axes(graph, options.layout == "time-first")
    check_layout(original.name, graph, options.layout)
    return Source(
        graph,
        "PyTorch module",
        describe_graph(graph),
        sum(followed.used.values()),
        run=original.run,
        bind=original.bind,
        fewest_steps=original.fewest_steps,
        padding_id=original.padding_id,
        notes=tuple(_notes(followed, graph, example is None, has_memory)),
    )


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without the wrappers that only change where and how fast it runs."""
    wrappers = (nn.DataParallel, nn.parallel.DistributedDataParallel)
    inner = module.module if isinstance(module, wrappers) else getattr(module, "_orig_mod", None)
    if not isinstance(inner, nn.Module):
        return module
    has_own_forward = isinstance(module, wrappers) and type(module).forward not in [
        w.forward for w in wrappers
    ]
    if has_own_forward or module._forward_hooks or module._forward_pre_hooks:
        raise EdgeGruError(
            f"{type(module).__name__} wraps the module, and has a hook or a forward() of its own. Move that "
            "to the module inside, or export that module alone."
        )
    return _unwrapped(inner)


def _chosen(module: nn.Module, only: str | None) -> nn.Module:
    module = _unwrapped(module)
    children: dict[str, nn.Module] = dict(module.named_modules(remove_duplicate=False))
    if only is not None and only not in children:
        names = [name for name, child in children.items() if isinstance(child, nn.RNNBase | nn.RNNCellBase)]
        raise no_such_layer(type(module).__name__, only, filter(None, names or children))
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
    private.requires_grad_(False)
    return private


def _notes(followed: Followed, graph: Graph, inferred: bool, has_memory: bool) -> Iterator[str]:
    original = followed.original
    module, convention = original.module, original.convention
    if inferred and not isinstance(module, nn.RNNBase | nn.RNNCellBase):
        shapes = " and ".join(terminal.port.describe() for terminal in graph.inputs)
        yield f"The input was worked out from the layers to be {shapes}."
    if convention.feedback:
        fed = f", with its {convention.feedback} result as the next state" * bool(convention.states)
        yield f"forward() computes one step. The model runs it over time{fed}."
    if not convention.feedback and any(BATCH not in data.axes for data in convention.data.values()):
        yield "forward() only holds without a batch axis. The model runs each sequence of a batch by itself."
    if convention.fixed_length:
        yield f"forward() only holds at {convention.steps[0]} steps, so the model takes no other length."
    if convention.padding_id is not None:
        yield (
            f"forward() counts lengths from the padding id {convention.padding_id}, and so does run(). "
            "Give a stream or C code the real steps alone."
        )
    if followed.has_whole_numbers:
        yield "forward() also returns whole numbers, such as classes or lengths. The model leaves those out."
    if original.cleared:
        names = ", ".join(".".join(filter(None, attribute)) for attribute in original.cleared)
        yield f"forward() keeps {names} between calls. The model starts from zeros there."
    if has_memory:
        yield "forward() remembers earlier calls. Each run of the model is like the module's next call."
    for name, role in convention.roles.items():
        if isinstance(role, Fixed) and isinstance(role.value, int | float | str | list | torch.Tensor):
            yield f"The model holds for {name}={role.value!r}, as in the example."
    if unused := [name for name, _ in module.named_parameters() if name not in followed.used]:
        yield f"forward() does not use {', '.join(unused)}."
