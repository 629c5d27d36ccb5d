"""The summary says what its figure was measured against, and where it holds."""

import pytest

import edge_gru
from edge_gru.reports.model_text import overview
from front_door import Net

pytestmark = pytest.mark.usefixtures("here")


def summary_with(**changes):
    model = edge_gru.load("series.egru")
    model.record.update(changes)
    return dict(overview(model))


def test_the_summary_names_what_the_figure_is_against():
    assert "own reading of the weights alone" in summary_with()["Against"]
    live = dict(overview(edge_gru.export(Net(), data="x.npy")))
    assert live["Against"] == "the FP32 source"
    by_data = edge_gru.export("series.pth", layers="gru,fc", data="series.npz")
    assert dict(overview(by_data))["Against"] == "the data's `expected`"


def test_a_file_of_version_0_1_was_measured_against_our_reading():
    assert "own reading" in dict(overview(edge_gru.load("assumed.egru")))["Against"]


def test_probes_state_the_range_that_they_assumed():
    assert summary_with()["Assumes"].startswith("x from -")
    ranges = [
        {"name": "x", "features": [0, 0], "low": 101295.0, "high": 101355.0},
        {"name": "x", "features": [1, 3], "low": -2.6, "high": 2.6},
    ]
    said = summary_with(assumed_inputs=ranges, quietest=10)["Assumes"]
    assert said.startswith("x[0] from 101,295 to 101,355; x[1..3] from -2.6 to 2.6, filling at least 1/10 of")
    assert "filling most of that range" in summary_with(quietest=1)["Assumes"]


def test_a_figure_from_data_is_for_inputs_like_it():
    assert dict(overview(edge_gru.export(Net(), data="x.npy")))["Assumes"].startswith("inputs like the data.")


def test_an_error_that_grows_with_length_has_its_own_line():
    said = summary_with(longest_measured=64, long_run={"steps": 2048, "snr_db": 23.0})["Long runs"]
    assert all(words in said for words in ("64 steps only", "2,048", "23.0 dB"))
