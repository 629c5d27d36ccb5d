import calendar

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from edge_gru import EdgeGruError
from edge_gru.data.selection import Selection
from edge_gru.data.stacked import stacked_steps
from edge_gru.data.table import read_table


def walks(series, steps, width=3, seed=0):
    """Each starts at a level of its own."""
    random = np.random.default_rng(seed)
    return random.normal(size=(series, 1, width)) + random.normal(0, 0.02, (series, steps, width)).cumsum(1)


@pytest.mark.parametrize(("series", "steps", "width"), [(4, 300, 5), (12, 40, 2), (200, 16, 6)])
def test_the_length_of_stacked_series_is_found(series, steps, width):
    assert stacked_steps(walks(series, steps, width).reshape(-1, width)) == steps


def test_one_series_may_have_noise_spikes_steps_and_a_clock():
    walk, rows = walks(1, 480)[0], np.arange(480)[:, None]
    noise = np.random.default_rng(1).standard_cauchy(walk.shape)
    spike, step, pulses = walk + 5 * (rows == 240), walk + 5 * (rows > 200), rows // 40 % 2.0
    for values in (walk, noise, spike, step, pulses, np.hstack([walk, rows % 24]), walk[:1]):
        assert not stacked_steps(values)


def test_one_series_may_jump_at_even_intervals():
    random, rows = np.random.default_rng(0), np.arange(480)[:, None]
    noise, days = random.normal(0, 0.01, (480, 3)), random.normal(size=(20, 1)).repeat(24, 0)
    jumping = {
        "a switch half-way": (rows >= 240) * [1, -2, 3],
        "on and off": rows // 40 % 2 * [1, -2, 3],
        "set points": random.normal(size=(20, 3)).repeat(24, 0),
        "a sawtooth": rows % 48 * [1, 2, 3],
        "totals that start at midnight": random.uniform(size=(20, 24, 3)).cumsum(1).reshape(-1, 3),
        "prices that open at a gap, with their volume": np.hstack([days, days, 5 * (rows % 24 == 0)]),
    }
    for name, values in jumping.items():
        assert not stacked_steps(values + noise), name
    assert not stacked_steps(days + noise[:, :1])


def test_stacked_series_are_refused_until_they_are_cut_apart_or_called_one(tmp_path):
    gru, x, path = nn.GRU(3, 8, batch_first=True), walks(6, 40), tmp_path / "t.csv"
    np.savetxt(path, x.reshape(-1, 3), delimiter=",")
    model = edge_gru.export(gru, example=torch.randn(2, 9, 3))
    for selection in ({}, {"window": 30}, {"window": 40, "stride": 5}):
        with pytest.raises(EdgeGruError, match=r"every 40 rows.* --window 40 .* --row-order file"):
            edge_gru.check(model, path, reference=gru, **selection)
    for selection in ({"window": 40}, {"window": 20}, {"row_order": "file"}):
        assert edge_gru.check(model, path, reference=gru, **selection).snr_db > 35


@pytest.mark.parametrize(
    ("lengths", "is_stacked"),
    [
        ([50, 37, 64], True),
        ([192, 287, 179], True),
        ([25] * 5, False),
        ([31, 28, 31], False),
        ([100] * 3, False),
    ],
)
def test_a_count_without_a_name_shows_several_series(tmp_path, lengths, is_stacked):
    rows = [f"{each},{step + 1},{step % 5}.5" for each, steps in enumerate(lengths) for step in range(steps)]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    if is_stacked:
        with pytest.raises(EdgeGruError, match=r"Column 2 .* several series"):
            read_table(tmp_path / "t.csv", Selection("3"), 1)
    else:
        assert len(read_table(tmp_path / "t.csv", Selection("3"), 1).values) == sum(lengths)


def table(tmp_path, header, row):
    (tmp_path / "t.csv").write_text("\n".join([f"{header},v", *(f"{row(i)},{i % 7}.5" for i in range(120))]))
    return read_table(tmp_path / "t.csv", Selection("v"), 1)


SEVERAL = {
    "date,city": lambda i: f"2024-01-{i // 4 + 1:02},{['Rome', 'Oslo', 'Bern', 'Riga'][i % 4]}",
    "country,year": lambda i: f"{'ABCD'[i // 30]},{1990 + i % 30}",
    "date,id": lambda i: f"2024-01-{i // 4 + 1:02},{i % 4}",
    "date,store_nbr": lambda i: f"2024-01-{i // 4 + 1:02},{i % 4}",
    "time,trip": lambda i: f"{i},{i // 40}",
    "t": lambda i: f"{i % 50 * 0.02:.2f}",
    "trade_date": lambda i: 20240101 + i % 20,
}
ONE = {
    "date,side": lambda i: f"2024-01-{i // 4 + 1:02},{['buy', 'sell'][i % 3 % 2]}",
    "date,time": lambda i: f"2024-01-{i // 4 + 1:02},{i % 4 * 6}:00",
    "year,quarter": lambda i: f"{1990 + i // 4},Q{i % 4 + 1}",
    "date,shift": lambda i: f"2024-01-{i // 4 + 1:02},{'ABCD'[i % 4]}",
    "sunrise,date": lambda i: f"06:{i * 7 % 13:02},{2024 + i // 12}-{i % 12 + 1:02}-01",
    "Month": lambda i: f"{calendar.month_abbr[i % 12 + 1]}-{(95 + i // 12) % 100:02}",
    "Date": lambda i: f"{i % 12 + 1}/15/{65 + i // 12}",
    "time,engine": lambda i: f"{i},{['off', 'on'][i // 60]}",
    "time,id": lambda i: f"{i},{[800, 801, 500][i // 7 % 3]}",
    "timestamp": lambda i: 1000 * i % 2**16,
    "frame": lambda i: i % 25,
    "T": lambda i: 20 + i * 7 % 13,
    "time": lambda i: (60_000 + 600 * i) % 86_400,
    "trade_date": lambda i: 20240101 + i // 28 * 100 + i % 28,
}


@pytest.mark.parametrize("header", SEVERAL)
def test_times_show_several_series_under_any_name(tmp_path, header):
    with pytest.raises(EdgeGruError, match="several series"):
        table(tmp_path, header, SEVERAL[header])


@pytest.mark.parametrize("header", ONE)
def test_the_times_of_one_series_may_repeat_or_pass_midnight(tmp_path, header):
    assert len(table(tmp_path, header, ONE[header]).values) == 120


def test_dates_written_as_numbers_show_that_the_newest_is_first(tmp_path):
    with pytest.raises(EdgeGruError, match="newest row first"):
        table(tmp_path, "trade_date", lambda i: ONE["trade_date"](119 - i))
