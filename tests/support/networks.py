"""Small random graphs, and a plain way into the runtime that does not go through the quantizer."""

from dataclasses import replace

import numpy as np

from edge_gru_export.graph import bands, cells, fused_cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, FixedClock, InputClock
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.matrices import matrices, sharing_operands
from edge_gru_export.writer import serialize
from edge_gru_export.writer.stored_matrices import RESIDUAL_STEPS, Int8Matrix, LowBitMatrix, representable
from edge_gru_kernels.model import load


def graph_of(inputs, outputs):
    def terminal(name, node):
        time = () if node.clock == PER_SEQUENCE else ("time",)
        features = () if getattr(node, "tokens", 0) else (node.width,)
        return Terminal(name, node, ("batch", *time, *features))

    return Graph(
        tuple(terminal(f"x{index}", node) for index, node in enumerate(inputs)),
        tuple(terminal(f"y{index}", node) for index, node in enumerate(outputs)),
    )


def round_matrix(weight, fine_rows):
    scales = representable(np.abs(weight).max(1) / 127)
    steps = weight / scales[:, None]
    rounded = np.rint(steps)
    residual = np.rint((steps - rounded)[fine_rows] * RESIDUAL_STEPS).clip(-127, 127).astype(np.int8)
    return Int8Matrix(rounded.astype(np.int8), scales, residual if len(residual) else None, fine_rows.start)


def file_of(graph, rng=None, **extras):
    """With a residual on every row, so that only the arithmetic errs; or, given `rng`, on a random run.

    Given `rng`, a graph with a basis also gets low-bit weights and byte operands.
    """
    quantized = []
    for matrix in matrices(graph):
        rows = len(matrix.weight)
        start, stop = (0, rows) if rng is None else sorted(rng.integers(0, rows + 1, 2) * rng.integers(2))
        quantized.append(round_matrix(matrix.weight, slice(int(start), int(stop))))
    if rng is not None and any(matrix.is_basis for matrix in matrices(graph)):
        _cheapen(matrices(graph), quantized, rng)
    return serialize(graph, quantized, **extras)


def _cheapen(found, quantized, rng):
    for turn, group in enumerate(sharing_operands(found), rng.integers(3)):
        for at in group:
            plain, bits = round_matrix(found[at].weight, slice(0, 0)), int(2 + (at + turn // 3) % 6)
            if turn % 3 == 0 or not found[at].operand:
                scales = representable(plain.scales * 2 ** (8 - bits))
                quantized[at] = LowBitMatrix(plain.weights >> (8 - bits), scales, bits=bits)
            elif turn % 3 == 1:
                quantized[at] = replace(plain, takes_bytes=True)


def coarse_gru(rng, width, hidden):
    """A graph and its file, with byte operands, and multiples of 16 in the first rows of each matrix."""
    x = g.Input((), width)
    graph, quantized = graph_of([x], [gru(rng, x, hidden)]), []
    for matrix in matrices(graph):
        plain = round_matrix(matrix.weight, slice(0, 0))
        plain.weights[: 3 * hidden // 2] &= -16
        quantized.append(replace(plain, takes_bytes=True))
    return graph, serialize(graph, quantized)


def model_of(graph, backend=None):
    return load(file_of(graph), backend)


def cell(rng, inputs, hidden, gates=3, reverse=False, scale=1.0, name="cell"):
    rows = gates * hidden
    tensors = [rng.uniform(-scale, scale, (rows, width)) * 2 / np.sqrt(width) for width in (inputs, hidden)]
    return cells.Cell(name, *tensors, *rng.uniform(-0.5, 0.5, (2, rows)), reverse)


def dense(rng, x, width, name="fc"):
    return layers.dense(x, rng.normal(0, x.width**-0.5, (width, x.width)), rng.normal(0, 0.3, width), name)


def gru(rng, x, hidden, reset="after", reverse=False, scale=1.0, name="gru", **options):
    return cells.gru(
        x,
        cell(rng, x.width, hidden, 2 if reset == "none" else 3, reverse, scale, name),
        reset=reset,
        **options,
    )


def band_windows(rng, x, count):
    return rng.integers(x.width, size=(count, 3)) if count > 1 else np.arange(x.width)[None]


def fused(rng, x, hidden, kind, count=1, reset="after", starts=(None, None), reverse=False, mask=None):
    """The new states of an "lstm" or a "gru" for each of `count` bands, or of a "relu" GRU."""
    states = [
        g.Delay((start,) if start else (), count * hidden, x.clock, 1, reverse, group)
        for start, group in zip(starts, "hc" if kind == "lstm" else "h", strict=False)
    ]
    windows = band_windows(rng, x, count)
    weights = cell(rng, windows.shape[1], hidden, gate_count(kind, reset), scale=0.5)
    if kind == "relu":
        results = [fused_cells.relu_gru_step(x, weights, *states, reset)]
    else:
        results = fused_cells.step(x, windows, weights, states, reset)
    for state, new in zip(states, results, strict=True):
        state.connect(cells.gru_blend(new, state, mask, "") if mask else new)
    return results


def sweep(rng, x, hidden, kind, count, reset="after"):
    windows = band_windows(rng, x, count)
    return fused_cells.sweep(x, windows, cell(rng, windows.shape[1], hidden, gate_count(kind, reset)), reset)


def gate_count(kind, reset):
    return 4 if kind == "lstm" else 2 if reset == "none" else 3


def band_dense(rng, x, rows, columns, stride, bias=0.3):
    count = (x.width - columns) // stride + 1
    weight = rng.normal(0, columns**-0.5, (rows, columns))
    return g.BandDense((x,), weight, rng.normal(0, bias, rows), count, stride)


def depthwise(rng, x, count, taps, channels):
    windows = np.arange((count + taps) * channels).reshape(-1, channels) % x.width
    slid = windows[np.add.outer(np.arange(count), np.arange(taps))]
    return bands.depthwise(x, slid, rng.normal(0, taps**-0.5, (taps, channels)), rng.normal(0, 0.3, channels))


def plain_gru(rng, inputs=5, hidden=20, outputs=3):
    x = g.Input((), inputs)
    return graph_of([x], [dense(rng, gru(rng, x, hidden), outputs)])


def _cells(rng, x, hidden):
    offset, shift = rng.normal(0, 2, x.width).astype(np.float32), rng.integers(-2, 1, x.width)
    x = g.Input((), x.width, offset=offset, shift=shift)
    start = layers.constant(rng.uniform(-3, 3, hidden))
    y = gru(rng, gru(rng, gru(rng, x, hidden, start=start), hidden, "before"), hidden, "none")
    clamped = g.Gru(y.sources, y.gate_weight, y.candidate_weight, y.candidate_bias, "none", clamp=(0.3, 0.6))
    return [x], [clamped, g.Softmax((dense(rng, g.Reduce((clamped,), "last"), 7),), log=True)]


def _loops(rng, x, hidden):
    h, c = cells.lstm(x, cell(rng, x.width, hidden, 4), (None, layers.constant(rng.normal(0, 5, hidden))))
    hard = gru(
        rng,
        layers.concat([h, x]),
        hidden,
        "before",
        scale=0.5,
        gate=lambda v: layers.activation(v, "hard_sigmoid"),
        candidate=lambda v: layers.activation(v, "relu"),
    )
    lag = g.Delay((), hidden, x.clock, 3, group="lag")
    lag.connect(hard)
    return [x], [cells.rnn(lag, cell(rng, hidden, hidden, 1, scale=0.5)), c]


def _functions(rng, x, hidden):
    y = dense(rng, x, hidden + 3)
    kinds = [
        "relu",
        "sigmoid",
        "tanh",
        "exp",
        "elu",
        "gelu",
        "mish",
        "silu",
        "softplus",
        "softsign",
        "hard_swish",
    ]
    found = [layers.activation(y, kind) for kind in kinds]
    norms = [
        layers.layer_norm(y, rng.normal(1, 0.1, y.width), 0.2, centre=centre) for centre in (True, False)
    ]
    return [x], [*found, *norms, g.Softmax((y,)), layers.combine("multiply", y, layers.columns(y, 1, 2))]


def _tokens(rng, x, hidden):
    ids, side = g.Input((), 1, tokens=11), g.Input((), 3, PER_SEQUENCE)
    folded = g.Embedding((ids,), rng.normal(0, 1, (11, 3 * hidden)))
    first = g.Gru(
        (folded,),
        *np.split(rng.normal(0, hidden**-0.5, (3 * hidden, hidden)), [2 * hidden]),
        np.zeros(hidden),
    )
    words = g.Embedding((ids,), rng.normal(0, 1, (11, x.width)))
    return [ids, side], [gru(rng, layers.concat([words, first, side]), hidden)]


def _pooling(rng, x, hidden):
    both = layers.concat([gru(rng, x, hidden), gru(rng, x, hidden, reverse=True)])
    back, _ = cells.lstm(both, cell(rng, both.width, hidden, 4, reverse=True))
    weights = layers.softmax_over_time(dense(rng, both, 1))
    attended = g.Reduce((layers.combine("multiply", weights, both),), "sum")
    pools = [g.Reduce((back,), kind) for kind in ("first", "last", "max")]
    return [x], [both, attended, layers.mean_over_time(back), *pools]


def _windows(rng, x, hidden):
    def conv(source, **options):
        window = g.Window((source,), 3, **options)
        weight, bias = rng.normal(0, 0.3, (hidden, source.width * 3)), rng.normal(0, 0.3, hidden)
        taps = np.arange(window.width).reshape(3, -1).T.reshape(1, -1)
        return bands.band_dense(window, taps, weight, bias)

    padded = [
        conv(x, before=2, after=2, dilation=2, padding=padding)
        for padding in ("zeros", "replicate", "reflect", "circular")
    ]
    strided = layers.max_pool(g.Window((conv(padded[0], stride=2, after=2, anchor="centre"),), 2, 2))
    return [x], [*padded, strided, g.Window((x,), anchor="end", limit=4), g.Window((x,), anchor="mirror")]


def _decoder(rng, x, hidden):
    summary = dense(rng, g.Reduce((gru(rng, x, hidden),), "last"), hidden)
    prompt = g.Input((), 2, InputClock("prompt"))
    unrolled = cells.rnn(g.Repeat((summary,), FixedClock(3)), cell(rng, hidden, hidden, 1), summary)
    return [x, prompt], [gru(rng, prompt, hidden, start=summary), unrolled]


def _bands(rng, x, hidden):
    y = dense(rng, x, 3 * hidden + 18)
    runs = [np.add.outer(np.arange(2, -1, -1), np.arange(length)).reshape(-1) for length in (1, 3, 8, 16, 19)]
    mixed = g.Gather((x, layers.constant([0, 0.7]), y), rng.permutation(x.width + 9))
    return [x], [
        layers.concat([g.Gather((y,), np.concatenate(runs)), mixed]),
        band_dense(rng, y, 5, 7, hidden // 2 + 2),
        band_dense(rng, layers.columns(y, 1, 21), min(hidden, 33), 17, 1, bias=0),
        layers.concat([depthwise(rng, y, 5, 3, min(hidden, 21)), depthwise(rng, y, 1, 17, 2)]),
        layers.concat([g.Normalize((y,), 1e-3, centre, 3) for centre in (True, False)]),
        *(g.Softmax((y,), log, 3) for log in (False, True)),
    ]


def _matmul(rng, x, hidden):
    def product(count, rows, depth, columns):
        a, b = (dense(rng, x, count * depth * size + 1) for size in (rows, columns))
        return layers.matmul(*(layers.columns(y, 1, y.width) for y in (a, b)), rows, depth, columns)

    return [x], [product(2, 5, 3, min(hidden, 19)), product(1, 2, 16, 2), product(3, 4, 1, 1)]


def _maths(rng, x, hidden):
    a, b = dense(rng, x, hidden + 3), dense(rng, x, hidden + 3)
    size = layers.affine(g.Hypot((a, b)), rng.uniform(0.5, 2, a.width), 0.3)
    return [x], [
        layers.concat([g.Rectify((a,), rng.normal(0, scale, a.width)) for scale in (0.2, 9)]),
        layers.activation(x, "step"),
        layers.concat([g.Hypot((a, b), 4), layers.combine("divide", a, size)]),
        layers.concat([g.Log((size,)), g.Log((layers.activation(x, "step"),), -3.0)]),
        layers.concat([g.Power((size,), exponent) for exponent in (0.3, -1.5)]),
        layers.concat([layers.activation(a, kind) for kind in ("sin", "cos")]),
    ]


def _fused(rng, x, hidden):
    mask = layers.activation(layers.columns(x, 0, 1), "step")
    starts = [layers.constant(rng.normal(0, size, hidden)) for size in (1, 30)]
    h, c = fused(rng, x, hidden, "lstm", starts=starts)
    masked = [fused(rng, h, 3, kind, mask=mask)[0] for kind in ("lstm", "gru", "relu")]
    relus = [fused(rng, x, hidden, "relu", reset=reset)[0] for reset in ("after", "before", "none")]
    return [x], [h, c, layers.concat(masked), layers.concat(relus), fused(rng, x, hidden, "lstm")[0]]


def _band_cells(rng, x, hidden):
    units, count = 16 * (1 + (hidden > 20)), 2 + hidden % 3
    kinds = [("lstm", "after"), ("gru", "after"), ("gru", "before"), ("gru", "none")]
    each = [fused(rng, x, units, kind, count, reset)[0] for kind, reset in kinds[:3]]
    across = [sweep(rng, x, units, kind, count, reset) for kind, reset in kinds[:2] + kinds[3:]]
    return [x], [layers.concat(each), layers.concat(across)]


def _seeded(rng, x, hidden):
    summary = dense(rng, g.Reduce((x,), "last"), hidden)
    starts = summary, layers.affine(summary, 20)
    ends = [fused(rng, x, hidden, kind, starts=starts, reverse=True) for kind in ("lstm", "gru", "relu")]
    return [x], [*ends[0], *ends[1], g.Reduce(tuple(ends[2]), "first")]


def _low_rank(rng, x, hidden):
    def with_basis(_, node):
        if not isinstance(node, g.Product) or rng.random() < 0.25:
            return node
        weights = {name: value for name, value in vars(node).items() if name.endswith("weight")}
        columns = next(iter(weights.values())).shape[1]
        basis = rng.normal(size=(rng.integers(columns) + 1, columns))
        kept = {name: weight @ np.linalg.pinv(basis) @ basis for name, weight in weights.items()}
        return replace(node, basis=basis, **kept)

    ids = g.Input((), 1, PER_SEQUENCE, tokens=11)
    y = gru(rng, layers.concat([x, g.Embedding((ids,), rng.normal(0, 1, (11, 3)))]), hidden)
    kinds = [("lstm", "after"), ("relu", "after"), ("relu", "before")]
    steps = [fused(rng, x, hidden, kind, reset=reset)[0] for kind, reset in kinds]
    banded = [fused(rng, x, 16, kind, 2)[0] for kind in ("lstm", "gru")]
    others = [gru(rng, y, hidden, "before"), band_dense(rng, dense(rng, y, 23), 9, 7, 4)]
    graph = graph_of([x, ids], [*others, layers.concat(steps), layers.concat(banded)]).rewrite(with_basis)
    return ([end.node for end in ends] for ends in (graph.inputs, graph.outputs))


STREAMING = {
    "cells": _cells,
    "loops": _loops,
    "functions": _functions,
    "tokens": _tokens,
    "bands": _bands,
    "matmul": _matmul,
    "maths": _maths,
    "fused": _fused,
    "band_cells": _band_cells,
    "low_rank": _low_rank,
}
FAMILIES = {**STREAMING, "pooling": _pooling, "windows": _windows, "decoder": _decoder, "seeded": _seeded}


def network(family, rng, inputs=5, hidden=20):
    """Between them, the families use every operation."""
    return graph_of(*FAMILIES[family](rng, g.Input((), inputs), hidden))


def rows_for(graph, rng, batch, steps):
    def rows(node):
        length = {PER_SEQUENCE: 1, InputClock(): steps}.get(node.clock, 6)
        if node.tokens:
            return rng.integers(0, node.tokens, (batch, length, 1))
        return rng.normal(0, 1, (batch, length, node.width)).astype(np.float32)

    return [rows(terminal.node) for terminal in graph.inputs]


def snr(reference, actual):
    return 10 * np.log10(np.mean(np.square(reference)) / (np.mean(np.square(reference - actual)) + 1e-300))
