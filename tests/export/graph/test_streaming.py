import pytest

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, FixedClock, InputClock, ResampledClock
from edge_gru_export.graph.streaming import stream_obstacle
from networks import graph_of


@pytest.mark.parametrize(
    ("clock", "streams"),
    [(InputClock(), True), (FixedClock(3), False), (ResampledClock(InputClock(), 0, 2), False)],
)
def test_a_repeat_streams_only_if_it_keeps_pace_with_the_input(clock, streams):
    x, side = g.Input((), 2), g.Input((), 3, PER_SEQUENCE)
    assert (stream_obstacle(graph_of([x, side], [x, g.Repeat((side,), clock)])) is None) == streams
