"""Columns are matched by name wherever both sides have names."""

import numpy as np
import pytest

import edge_gru
from edge_gru import EdgeGruError
from front_door import Net, fp32

ROWS = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
NAMES = ["load", "temp", "flow"]


class Frame:
    """What edge-gru sees of a pandas or Polars data frame."""

    def __init__(self, values, columns):
        self.values, self.columns = values, columns

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.fixture(scope="module")
def model():
    return edge_gru.export(Net(3, last=False), data=Frame(ROWS, NAMES))


def test_a_frame_in_another_order_is_refused_by_runs_and_streams(model):
    assert model.record["columns"] == NAMES
    for names in (NAMES, [0, 1, 2]):
        np.testing.assert_array_equal(model.run(Frame(ROWS, names)), model.run(ROWS))
    stream = model.stream()
    for call, rows in ((model.run, ROWS), (stream.feed, ROWS), (stream.step, ROWS[0])):
        with pytest.raises(EdgeGruError, match="Select those in that order"):
            call(Frame(rows[..., ::-1], NAMES[::-1]))


def test_a_frame_of_data_is_put_in_order(model):
    expected = fp32(Net(3, last=False), ROWS)
    data = {"x": Frame(ROWS[:, ::-1], NAMES[::-1]), "expected": expected}
    assert edge_gru.check(model, data).snr_db > 40


def test_a_scaler_with_other_names_than_the_data_needs_the_columns_chosen():
    scaling = {"mean": [0.1, 0.2, 0.3], "std": [1, 2, 3], "features": ["Last", "Temperatur", "Fluss"]}
    with pytest.raises(EdgeGruError, match=r"other features.* --columns"):
        edge_gru.export(Net(3), data=Frame(ROWS, NAMES), normalize=scaling)
    model = edge_gru.export(Net(3), data=Frame(ROWS, NAMES), normalize=scaling, columns=NAMES, window=20)
    assert model.record["normalize"]["std"] == [1, 2, 3]
