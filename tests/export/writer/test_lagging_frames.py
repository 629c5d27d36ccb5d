import numpy as np
import pytest

from edge_gru_export.graph import layers, signals
from edge_gru_export.graph import nodes as g
from edge_gru_export.passes import simplify
from edge_gru_export.passes.streams import stream_windows
from networks import graph_of, model_of, snr


@pytest.mark.parametrize("cause", ["another reader", "an offset"])
def test_pre_emphasis_holds_where_frames_cannot_be_read_in_place(cause):
    offset = 0.5 * (cause == "an offset")
    x = g.Input((), 1, offset=np.float32([offset]) if offset else None)
    emphasised = layers.combine("subtract", x, layers.affine(signals.delayed(x, 1), 0.9))
    others = [] if offset else [layers.activation(x, "tanh")]
    model = model_of(stream_windows(simplify(graph_of([x], [g.Window((emphasised,), 32, 16), *others]))))
    rows = np.random.default_rng(1).normal(size=(2, 200, 1)).astype(np.float32)
    wanted = rows[..., 0] - offset
    wanted[:, 1:] -= 0.9 * wanted[:, :-1]

    whole = model.run_rows([rows])[0]
    assert snr(np.lib.stride_tricks.sliding_window_view(wanted, 32, 1)[:, ::16], whole) > 60
    stream = model.stream(2)
    parts = [stream.feed(part) for part in np.split(rows, [1, 33, 34, 90], 1)]
    np.testing.assert_array_equal(np.concatenate([part[0] if others else part for part in parts], 1), whole)
