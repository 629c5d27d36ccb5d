"""Against Python's own formatting and parsing."""

import numpy as np

from bits import assert_same_bits
from edge_gru_kernels.decimal_text import csv_lines


def test_floats_of_every_size_come_back_the_same():
    anywhere = np.random.default_rng(0).integers(0, 0x7F800000, 100_000)
    powers = np.r_[10.0 ** np.arange(-44, 39), 2.0 ** np.arange(-148, 128)].astype(np.float32).view(np.int32)
    bits = np.r_[anywhere, powers - 1, powers, powers + 1, 0, 1, 0x7F7FFFFF, 0x7F800000]
    sizes = bits.astype(np.int32).view(np.float32)
    table = np.column_stack([sizes, -sizes])
    assert_same_bits(np.loadtxt(csv_lines(table).splitlines(), np.float32, delimiter=","), table)


def test_the_text_is_that_of_nine_significant_digits():
    rng = np.random.default_rng(0)
    edges = [0, -0.0, 1, 10, 1e8, 1e9, 1e-4, 1.1e-4, 1e-5, 1e-45, 3e38, 1024.015625, np.inf, -np.inf, np.nan]
    values = np.r_[edges, rng.normal(size=6000) * 10.0 ** rng.integers(-6, 12, 6000)].astype(np.float32)
    table = values.reshape(3, -1).T
    lines = [",".join(f"{value:.9g}" for value in row) + "\n" for row in table.tolist()]
    assert csv_lines(table).splitlines(keepends=True) == lines


def test_counts_stay_whole():
    assert csv_lines(np.array([[0, 16_777_217, 999_999_999]])) == "0,16777217,999999999\n"
