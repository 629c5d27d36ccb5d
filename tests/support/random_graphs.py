"""Graphs wired at random, for the faults that only an odd order or sharing of layers shows."""

import numpy as np

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, FixedClock
from networks import band_dense, cell, dense, depthwise, fused, graph_of, gru, sweep


class Wiring:
    """Each `add_` method builds on a node that is a sequence, and keeps values near 1 in size."""

    def __init__(self, rng):
        self.rng = rng
        self.inputs = [g.Input((), self.width()), g.Input((), self.width(), PER_SEQUENCE)]
        self.nodes = list(self.inputs)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def width(self):
        return self.pick(1, 2, 5, 16, 17, 35)

    def beside(self, x, width=None):
        """A node that can be combined with `x`: on its clock, one for each sequence, or a constant."""
        constant = layers.constant(self.rng.normal(size=self.width()))
        other = self.pick(constant, *(node for node in self.nodes if node.clock in (x.clock, PER_SEQUENCE)))
        if width is None or other.width == width:
            return other
        return self.columns(other, width) if other.width > width else dense(self.rng, other, width)

    def columns(self, x, width):
        start = int(self.rng.integers(x.width - width + 1))
        return layers.columns(x, start, start + width)

    def start(self, width):
        return self.pick(None, self.beside(self.inputs[1], width))

    def add_dense(self, x):
        return dense(self.rng, x, self.width())

    def add_slice(self, x):
        return self.columns(x, int(self.rng.integers(x.width)) + 1)

    def add_activation(self, x):
        return layers.activation(x, self.pick("relu", "tanh", "sigmoid", "silu", "softsign", "leaky_relu"))

    def add_normalization(self, x):
        return self.pick(g.Softmax((x,)), g.Normalize((x,), 0.5, self.pick(False, True)))

    def add_combination(self, x):
        other = self.beside(x, self.pick(1, x.width))
        kind = self.pick("add", "subtract", "multiply", "maximum", "minimum")
        return layers.combine(kind, *self.pick((x, other), (other, x)))

    def add_concat(self, x):
        return layers.concat([self.beside(x), x, self.beside(x)])

    def add_gru(self, x):
        width, reset = self.width(), self.pick("after", "before", "none")
        return gru(self.rng, x, width, reset, self.pick(False, True), 0.5, start=self.start(width))

    def add_lstm(self, x):
        width = self.width()
        weights = cell(self.rng, x.width, width, 4, self.pick(False, True), 0.5)
        return self.pick(*cells.lstm(x, weights, (self.start(width), self.start(width))))

    def add_fused_cell(self, x):
        kind, reset = self.pick("lstm", "gru", "relu"), self.pick("after", "before", "none")
        hidden, count = self.pick((self.width(), 1), (16, 1 if kind == "relu" else 3))
        starts = self.start(hidden * count), self.start(hidden * count)
        mask = self.pick(None, layers.activation(self.columns(x, 1), "sigmoid"))
        return self.pick(
            *fused(self.rng, x, hidden, kind, count, reset, starts, self.pick(False, True), mask)
        )

    def add_bands(self, x):
        match self.pick("dense", "depthwise", "gather", "sweep"):
            case "dense":
                return band_dense(self.rng, x, self.pick(1, 3, 17), (x.width + 1) // 2, self.pick(2, 5))
            case "depthwise":
                return depthwise(self.rng, x, self.pick(1, 5), self.pick(2, 17), self.pick(1, 5, 17))
            case "gather":
                both = layers.concat([x, self.beside(x)])
                return g.Gather(both.sources, self.rng.integers(both.width, size=self.width()))
        return sweep(self.rng, x, 16, self.pick("lstm", "gru"), self.pick(1, 3), self.pick("after", "before"))

    def add_maths(self, x):
        size = layers.affine(g.Hypot((x, dense(self.rng, x, x.width)), self.pick(2, 4)), 1, 0.5)
        return self.pick(g.Log((size,)), g.Power((size,), -0.5), g.Sine((x,), 1.0))

    def add_delay(self, x):
        start = self.start(x.width)
        delay = g.Delay((start,) if start else (), x.width, x.clock, self.pick(1, 3), self.pick(False, True))
        match self.pick("plain", "loop", "GRU in a loop"):
            case "plain":
                feed = x
            case "loop":
                feed = layers.combine("add", layers.affine(delay, 0.5), x)
            case _:
                feed = gru(self.rng, layers.concat([x, delay]), x.width, reverse=delay.reverse, scale=0.3)
        delay.connect(feed)
        return self.pick(delay, feed)

    def add_reduction(self, x):
        return self.pick(
            layers.mean_over_time(x), *(g.Reduce((x,), kind) for kind in ("last", "first", "max"))
        )

    def add_repeat(self, x):
        return g.Repeat((g.Reduce((x,), "last"),), self.pick(x.clock, FixedClock(3)))

    def add_window(self, x):
        sizes = [
            self.pick(1, 2, 3),
            self.pick(1, 1, 2),
            self.pick(1, 2),
            self.pick(-1, 0, 2),
            self.pick(-1, 0, 3),
        ]
        padding = self.pick("zeros", "replicate", "reflect", "circular")
        anchor = self.pick("start", "start", "end", "centre", "mirror")
        return g.Window((x,), *sizes, padding, anchor, self.pick(0, 0, 4))


def random_graph(seed, size=12):
    wiring = Wiring(np.random.default_rng(seed))
    methods = [getattr(wiring, name) for name in dir(wiring) if name.startswith("add_")]
    for _ in range(size):
        sequences = [node for node in wiring.nodes if node.clock != PER_SEQUENCE and node.width < 200]
        wiring.nodes.append(wiring.pick(*methods)(wiring.pick(*sequences[-4:])))
    return graph_of(wiring.inputs, [*wiring.nodes[-3:], wiring.pick(*wiring.nodes)])


def extremes(rng, width):
    """Operations straight on the input, so that tiny and huge numbers reach their limits and saturations."""
    x = g.Input((), width)
    narrow = layers.columns(x, 0, min(width, 2))
    start = layers.affine(g.Reduce((layers.activation(narrow, "tanh"),), "first"), 1000)
    outputs = [
        x,
        *(layers.activation(x, kind) for kind in ("sigmoid", "tanh", "exp", "elu")),
        *(g.Normalize((x,), epsilon, centre) for epsilon, centre in ((0, True), (1e-5, True), (100, False))),
        *(g.Softmax((x,), log) for log in (False, True)),
        layers.combine("divide", layers.constant(1), x),
        layers.combine("multiply", x, x),
        dense(rng, x, 2),
        gru(rng, x, narrow.width, start=start),
        g.Window((narrow,), 1, 3, anchor="centre"),
        g.Window((narrow,), 1, 9, before=8, padding="reflect"),
    ]
    return graph_of([x], outputs)


def band_extremes(rng, width):
    """The same for the functions of single numbers, the operations on bands and the cells with no bound."""
    x = g.Input((), 2 * width)
    a, b = layers.split(x, 2)
    start = g.Reduce((layers.columns(x, 0, 2),), "first")
    h, c = fused(
        rng, layers.activation(x, "step"), 2, "lstm", starts=(None, layers.constant([65530, -65530]))
    )
    c.source.source.bias[:6] = 30, 30, 30, 30, 30, -30  # so that both cells count past 65,536
    outputs = [
        *(g.Hypot((a, b), order) for order in (2, 4)),
        layers.combine("divide", a, b),
        g.Log((x,)),
        *(g.Power((x,), exponent) for exponent in (0.5, -16, 16)),
        g.Sine((x,), 2.0),
        g.Rectify((x,), 10.0 ** rng.integers(-9, 9, x.width)),
        layers.affine(x, 10.0 ** rng.integers(-9, 9, x.width), rng.normal(0, 1e-9, x.width)),
        g.Normalize((x,), 0, True, 2),
        *(g.Softmax((x,), log, 2) for log in (False, True)),
        band_dense(rng, x, 2, width, width),
        depthwise(rng, x, 2, 2, 1),
        *(y for kind in ("lstm", "gru", "relu") for y in fused(rng, x, 2, kind, starts=(start, start))),
        h,
        c,
        *fused(rng, x, 2, "gru", starts=(layers.constant([63.9, -63.9]),)),
        layers.columns(sweep(rng, x, 16, "lstm", 17), 268, 272),
    ]
    return graph_of([x], outputs)
