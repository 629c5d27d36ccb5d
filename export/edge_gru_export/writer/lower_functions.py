"""The operations for each node that needs neither a matrix nor a state."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.bands import DEPTHWISE_UNIT
from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.gathers import Picked
from edge_gru_export.graph.nodes import Node
from edge_gru_export.writer.emitter import FROM_30_BITS, FROM_Q24, Emitter, named
from edge_gru_export.writer.moves import moves_for
from edge_gru_export.writer.numbers import block_float, pattern
from edge_gru_export.writer.program import Operation, Parameter, Value
from edge_gru_export.writer.tables import curve_table, twiddle_table
from edge_gru_kernels._native import lib
from edge_gru_kernels.states import padded

Read = Callable[..., Value]  # a node's value, spread to a width if one is given
_OWN_OPERATION = ("relu", "sigmoid", "tanh", "exp", "step")
_FAR_BOUND = 64
_MANY_TAPS = 16
_STEEP = 4


def lower_function(emit: Emitter, node: Node, read: Read) -> Value:
    match node:
        case g.Combine():
            return _combine(emit, node, read)
        case g.Gather():
            return _gather(emit, node, read)
        case g.Concat():
            parts = tuple(map(read, node.sources))
            return emit.make(
                "CONCAT", node.width, parts, FROM_30_BITS, count=len(parts), values_at=list(parts)
            )
        case g.Hypot():
            return emit.make("HYPOT", node.width, tuple(map(read, node.sources)), is_fourth=node.order == 4)
        case g.MatMul():
            operands = tuple(map(read, node.sources))
            return emit.make(
                "MATMUL", node.width, operands, rows=node.rows, depth=node.depth, columns=node.columns
            )
        case g.Repeat() if node.source.clock is None:
            return read(node.source)
    return _unary(emit, node, read(node.source))


def _unary(emit: Emitter, node: Node, x: Value) -> Value:
    def make(code: str, narrowing: int = 0, /, **parameters: Parameter) -> Value:
        return emit.make(code, node.width, (x,), narrowing, **parameters)

    match node:
        case g.Activation() if node.kind in _OWN_OPERATION:
            return make(node.kind.upper(), FROM_Q24 * (node.kind == "tanh"))
        case g.Activation():
            return make("CURVE", cubics_at=curve_table(node.kind).tobytes())
        case g.Rectify():
            if np.abs(node.slopes).max() >= _STEEP:  # positive numbers give up the slopes' whole bits
                x = _with_all_bits(emit, node, x)
            return make("RECTIFY", slopes_at=pattern(node.slopes, -30))
        case g.Affine():
            return make("AFFINE", scales_at=pattern(node.scale), shifts_at=pattern(node.shift))
        case g.Log():
            return make("LOG", at_zero=round(math.ldexp(node.at_zero, lib.EGRU_LOG_BITS)))
        case g.Power():
            return make("POWER", power=round(math.ldexp(node.exponent, lib.EGRU_POWER_BITS)))
        case g.Sine():
            return make("SINE", phase=round(node.phase / math.tau * 2**32) % 2**32)
        case g.Depthwise():
            return _depthwise(emit, node, x)
        case g.Slice():
            return x.part(node.start, node.stop)
        case g.Normalize() | g.Softmax():
            return _normalisation(emit, node, x)
        case g.Reduce():
            out = Value(node.width, PER_SEQUENCE, x.least_shift * (node.kind in ("last", "first")), kept=True)
            emit.operations.append(Operation("REDUCE", out, (x,), {"kind": named("REDUCE", node.kind)}))
            return out
        case g.Fourier() | g.InverseFourier():
            size = node.width if isinstance(node, g.InverseFourier) else node.size
            code = "FOURIER" if isinstance(node, g.Fourier) else "INVERSE_FOURIER"
            out = make(code, size=size, twiddles_at=twiddle_table(size).tobytes())
            out.spare = 4 * padded(size // 2 + 1) + lib.EGRU_ROW_WORDS - node.width
            return out
        case g.Filterbank():
            return make("FILTERBANK", is_norm=node.is_norm, **_filters(node))
        case g.Unpack():
            x.owner.kept = True
            return make("UNPACK", x.least_shift, before=node.before)
        case g.Interpolate():
            x.owner.kept = True
            return make("INTERPOLATE", kind=getattr(lib, f"EGRU_{node.kind.upper()}"))
    assert isinstance(node, g.Repeat)
    return make("REPEAT", x.least_shift)


def _normalisation(emit: Emitter, node: g.Normalize | g.Softmax, x: Value) -> Value:
    settings: dict[str, Parameter] = {}
    if isinstance(node, g.Normalize):
        epsilon, exponent = block_float(np.array([node.epsilon]))
        code, settings = (
            "NORMALIZE",
            {"centre": node.centre, "epsilon": int(epsilon[0]), "epsilon_exponent": exponent},
        )
    else:
        code = "LOG_SOFTMAX" if node.log else "SOFTMAX"
    if node.bands == 1:
        return emit.make(code, node.width, (x,), **settings)
    out = emit.make(
        "BAND_FUNCTION",
        node.width,
        (x,),
        code=named("OP", code),
        band_width=node.width // node.bands,
        **settings,
    )
    out.spare = lib.EGRU_ROW_WORDS
    return out


def _with_all_bits(emit: Emitter, node: Node, x: Value) -> Value:
    """The node's operand, with mantissas that fill their words."""
    return _unary(emit, g.Affine(node.sources, np.ones(1), np.zeros(1)), x)


def _depthwise(emit: Emitter, node: g.Depthwise, x: Value) -> Value:
    taps, channels = node.weight.shape
    if taps > _MANY_TAPS:  # each tap rounds down by up to a unit
        x = _with_all_bits(emit, node, x)
    weights = np.append(np.rint(node.weight / DEPTHWISE_UNIT), np.zeros(lib.EGRU_ROW_WORDS)).astype("<i2")
    return emit.make(
        "DEPTHWISE",
        node.width,
        (x,),
        weights_at=weights.tobytes(),
        taps=taps,
        channels=channels,
        stride=node.stride,
    )


def _filters(node: g.Filterbank) -> dict[str, Parameter]:
    """Each row from its first weight to its last, scaled so that no result passes the largest input."""
    gain = np.linalg.norm(node.weight, 2 if node.is_norm else 1, axis=1).max()
    exponent = math.frexp(gain * (1 + 2**-10))[1]
    mantissas = np.rint(np.ldexp(node.weight, 30 - exponent))
    rows = [np.trim_zeros(row) for row in mantissas]
    filters = np.column_stack([(mantissas != 0).argmax(1), list(map(len, rows))])
    weights = np.concatenate([*rows, np.zeros(lib.EGRU_ROW_WORDS)])
    return {
        "filters_at": filters.astype("<u4").tobytes(),
        "weights_at": weights.astype("<i4").tobytes(),
        "exponent": exponent,
    }


def _gather(emit: Emitter, node: g.Gather, read: Read) -> Value:
    parts, words, written = [], list[Value | int](), 0
    for source, own, columns in Picked(node.sources, node.picks).parts():
        targets = np.flatnonzero(own)
        if isinstance(source, g.Constant):
            targets, columns = (places[source.value[columns] != 0] for places in (targets, columns))
        if len(targets):
            parts.append(read(source).part(int(columns.min()), int(columns.max()) + 1))
            words += [
                word for move in moves_for(columns - columns.min(), targets) for word in (parts[-1], *move)
            ]
            written += len(targets)
    if not parts:
        return emit.constant(np.zeros(1), node.width)
    count, narrowing = sum(isinstance(word, Value) for word in words), FROM_30_BITS * (len(parts) > 1)
    return emit.make(
        "GATHER",
        node.width,
        tuple(parts),
        narrowing,
        count=count,
        moves_at=words,
        clears=written < node.width,
    )


def _combine(emit: Emitter, node: g.Combine, read: Read) -> Value:
    (left, right), width = node.sources, node.width
    for x, bound in (left, right), (right, left):
        if _is_far_bound(node, bound):
            return _bound(emit, read(x, width), read(bound, width), node.kind)
    if node.kind != "divide":
        operands = read(left, width), read(right, width)
        return emit.make("COMBINE", width, operands, kind=getattr(lib, f"EGRU_{node.kind.upper()}"))
    if right.width > 1:
        return emit.make("DIVIDE", width, (read(left, width), read(right)))
    inverse = emit.use(emit.make("RECIPROCAL", 1, (read(right),)), width)
    return emit.make("COMBINE", width, (read(left), inverse), kind=lib.EGRU_MULTIPLY)


def _bound(emit: Emitter, x: Value, bound: Value, kind: g.CombineKind) -> Value:
    """Takes off what passes the bound. Comparing them would round x as coarsely as the bound is large."""
    is_upper = kind == "minimum"
    excess = emit.make("COMBINE", x.width, (x, bound) if is_upper else (bound, x), kind=lib.EGRU_SUBTRACT)
    excess = emit.make("RELU", x.width, (excess,))
    return emit.make("COMBINE", x.width, (x, excess), kind=lib.EGRU_SUBTRACT if is_upper else lib.EGRU_ADD)


def _is_far_bound(node: g.Combine, source: Node) -> bool:
    side = {"minimum": 1, "maximum": -1}.get(node.kind, 0)
    return isinstance(source, g.Constant) and bool((side * source.value > _FAR_BOUND).any())
