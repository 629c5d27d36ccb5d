import numpy as np
import pytest

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, FixedClock, InputClock, ResampledClock
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.streaming import is_causal, keeps_pace, stream_obstacle
from networks import STREAMING, graph_of, network, rows_for


@pytest.mark.parametrize(
    ("clock", "streams"),
    [(InputClock(), True), (FixedClock(3), False), (ResampledClock(InputClock(), 0, 2), False)],
)
def test_a_repeat_keeps_pace_only_on_the_clock_of_the_input(clock, streams):
    x, side = g.Input((), 2), g.Input((), 3, PER_SEQUENCE)
    assert keeps_pace(graph_of([x, side], [x, g.Repeat((side,), clock)])) == streams


@pytest.mark.parametrize("family", STREAMING)
def test_a_graph_that_streams_gives_the_same_in_pieces(family):
    rng, carried = np.random.default_rng(0), {}
    graph = network(family, rng)
    inputs = rows_for(graph, rng, 2, 12)
    pieces = [
        evaluate(graph, [x[:, span] if x.shape[1] > 1 else x for x in inputs], carried=carried)
        for span in np.split(np.arange(12), [1, 2, 9])
    ]
    for end, whole, *parts in zip(graph.outputs, evaluate(graph, inputs), *pieces, strict=True):
        np.testing.assert_allclose(np.concatenate(parts, 1) if end.port.is_sequence else parts[-1], whole)


def test_a_long_delay_reaches_across_several_pieces():
    x, carried = g.Input((), 1), {}
    delay = g.Delay((), 1, x.clock, steps=5)
    delay.connect(x)
    graph, ramp = graph_of([x], [delay]), np.arange(1.0, 9).reshape(1, 8, 1)
    pieces = [evaluate(graph, [piece], carried=carried)[0] for piece in np.split(ramp, 4, axis=1)]
    assert np.ravel(pieces).tolist() == [0, 0, 0, 0, 0, 1, 2, 3]


def test_a_last_step_streams_but_depends_on_the_rest_of_the_sequence():
    x = g.Input((), 2)
    last = graph_of([x], [g.Reduce((x,), "last")])
    assert (stream_obstacle(last), is_causal(last), is_causal(graph_of([x], [x]))) == (None, False, True)
