import numpy as np
import pytest

from edge_gru_export.graph import nodes as g
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.splitting import other_conditions, split_samples
from small_graphs import Builder, floats, graph_of, last


def split(rows, lengths=None, readout=lambda states: states):
    x = floats(1)
    return split_samples(graph_of(x, readout(Builder().gru(x, 4))), Samples((rows,), lengths))


def numbered(sequences, steps):
    return np.arange(1, sequences * steps + 1, dtype=np.float32).reshape(sequences, steps, 1)


def values(samples):
    return set(samples.inputs[0].ravel().tolist()) - {0}


def test_a_signal_is_also_tried_quieter_with_more_bass_and_under_a_quiet_rumble():
    x, time = floats(1), np.arange(8000)[None, :, None] / 8000
    tones = np.sin(2 * np.pi * 80 * time) + np.sin(2 * np.pi * 1600 * time)
    found = other_conditions(graph_of(x, Builder().dense(g.Window((x,), 64, 32), 4)), Samples((tones,)))
    quiet, bass, rumble = (np.abs(np.fft.rfft(each.inputs[0].ravel())) / 4000 for each in found)
    np.testing.assert_allclose(quiet[[80, 1600]], 1 / 32)
    assert bass[80] / bass[1600] == pytest.approx(20, 0.1)
    assert np.hypot(bass[80], bass[1600]) == pytest.approx(2**0.5)
    assert np.linalg.norm(rumble[:70]) > rumble[1600] == pytest.approx(1 / 32, 0.01)


def test_small_data_is_all_used_and_no_step_is_in_both_parts():
    parts = split(numbered(9, 5))
    assert not values(parts.fit) & values(parts.held)
    assert len(values(parts.fit) | values(parts.held)) == 45


def test_padding_and_empty_sequences_are_left_out():
    rows = numbered(3, 4)
    rows[0, 2:] = np.nan
    parts = split(rows, np.array([2, 0, 4]))
    assert values(parts.fit) | values(parts.held) == {1, 2, 9, 10, 11, 12}


def test_a_lone_sequence_is_split_in_time_and_measured_with_its_history():
    parts = split(numbered(1, 100))
    assert (max(values(parts.fit)), parts.overlap, len(values(parts.held))) == (50, 50, 100)


def test_a_lone_sequence_gives_a_last_step_model_many_endings():
    parts = split(numbered(1, 100), readout=last)
    assert len(set(parts.held.lengths)) >= 16
    assert parts.held.lengths.min() > max(values(parts.fit))


def test_one_step_cannot_be_split_and_says_so():
    assert not split(numbered(1, 1)).disjoint


@pytest.mark.parametrize("shape", [(1, 10**9), (10**6, 1000)])
def test_huge_data_is_sampled_in_bounded_memory(shape):
    parts = split(np.broadcast_to(np.float32(1), (*shape, 1)))
    assert 10**4 < parts.fit.inputs[0].size + parts.held.inputs[0].size < 10**6


def test_a_long_recording_is_sampled_from_end_to_end():
    parts = split(numbered(1, 4_000_000))
    assert np.ptp(parts.fit.inputs[0]) > 1_000_000
