import math

import numpy as np
import pytest

from edge_gru_export.measure.snr import LIMIT_DB, FeatureMeter, SnrMeter, snr_db


def test_an_error_of_one_percent_of_the_spread_is_40_db():
    reference = np.array([3.0, 7.0, 3.0, 7.0])
    assert snr_db(reference, reference + 0.02) == pytest.approx(40)


def test_chunks_add_up_to_the_whole_even_on_a_large_offset():
    rng = np.random.default_rng(0)
    reference = 1e5 + np.linspace(0, 30, 900).reshape(10, 30, 3)
    actual = reference + rng.normal(0, 0.1, reference.shape)
    meter = SnrMeter()
    for part in np.array_split(np.arange(10), [1, 1, 7]):
        meter.add(reference[part], actual[part])
    assert meter.db == pytest.approx(10 * math.log10(reference.var() / np.mean((actual - reference) ** 2)))
    assert meter.max_error == np.abs(actual - reference).max()


def test_padding_does_not_count():
    reference = np.array([[[1.0], [3.0], [500.0]]])
    actual = np.array([[[1.1], [3.1], [0.0]]])
    assert snr_db(reference, actual, np.array([[True, True, False]])) == pytest.approx(20)


@pytest.mark.parametrize("shape", [(1, 1), (50, 2)])
def test_a_constant_is_judged_against_its_size_and_zero_against_one(shape):
    assert snr_db(np.full(shape, 200.0), np.full(shape, 202.0)) == pytest.approx(40)
    assert snr_db(np.zeros(shape), np.full(shape, 0.01)) == pytest.approx(40)


def test_a_saturated_probability_is_judged_against_its_range():
    reference = np.array([1e-6, 3e-6, 2e-6])
    assert snr_db(reference, reference + 3e-5, bounds=[0, 1]) == pytest.approx(60)
    assert snr_db(reference, reference + 0.03, bounds=[0, 1]) == pytest.approx(0)


@pytest.mark.parametrize("bounds", [None, [-1, 1]])
def test_a_small_output_that_is_not_saturated_gets_no_allowance(bounds):
    reference = np.array([1e-6, 3e-6])
    assert snr_db(reference, reference + 1e-6, bounds=bounds) == pytest.approx(0)


def test_the_figure_is_always_finite():
    reference = np.array([1.0, 2.0])
    assert snr_db(reference, reference) == LIMIT_DB
    assert (
        snr_db(reference, np.array([np.nan, 2.0])) == snr_db(reference, np.array([np.inf, 2.0])) == -LIMIT_DB
    )


def test_a_feature_is_judged_beside_any_offset_unless_it_is_constant():
    wave = np.resize([1.0, -1.0], 16)[:, None]
    reference = wave * [1e4, 1e-2, 0] + [1e9, 0, 5]
    meter = FeatureMeter()
    for rows in np.split(reference, [3]):
        meter.add(rows, rows + 1e-3)
    assert "20.0 dB (feature 1," in meter.note("y")
