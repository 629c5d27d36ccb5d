from datetime import datetime, timedelta

import numpy as np
import pytest

from edge_gru import EdgeGruError
from edge_gru.data.selection import Selection
from edge_gru.data.table import read_table

START = datetime(2023, 12, 5, 9)
STAMPS = [
    *(
        (form, timedelta(days=1))
        for form in ("%Y-%m-%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%b %d, %Y", "%a %d-%b-%y", "%Y%m%d")
    ),
    ("%Y-%m", timedelta(days=31)),
    ("%B %Y", timedelta(days=31)),
    ("%Y-%m-%dT%H:%M:%S.%f+01:00", timedelta(milliseconds=5)),
    ("%m/%d/%Y %I:%M %p", timedelta(hours=1)),
    ("%H:%M", timedelta(minutes=30)),
    ("%Y-%m-%d", timedelta(minutes=5)),
]


@pytest.fixture
def read(tmp_path):
    def read(rows, form, step, **selection):
        lines = [f'"{(START + int(row) * step).strftime(form)}",{row}.5' for row in rows]
        (tmp_path / "t.csv").write_text("\n".join(["date,load", *lines]))
        return read_table(tmp_path / "t.csv", Selection(**selection), 1).values[:, 0].astype(int).tolist()

    return read


@pytest.mark.parametrize(("form", "step"), STAMPS)
def test_newest_first_is_refused_until_the_order_is_given(read, form, step):
    rows = list(range(500))
    assert read(rows, form, step) == read(rows[::-1], form, step, row_order="reversed") == rows
    assert read(rows[::-1], form, step, row_order="file") == rows[::-1]
    with pytest.raises(EdgeGruError, match=r"newest row first.* --row-order reversed"):
        read(rows[::-1], form, step, columns="load")


def test_shuffled_rows(read):
    with pytest.raises(EdgeGruError, match="not in the order of column 'date'"):
        read(np.random.default_rng(0).permutation(50), *STAMPS[0])


def stacked(header, row, series=3, steps=40):
    rows = (f"{row(each, step)},{step % 7}.5,{each}.25" for each in range(series) for step in range(steps))
    return "\n".join([f"{header},load,temp", *rows])


def day(number):
    return f"{START + timedelta(days=number):%Y-%m-%d}"


@pytest.mark.parametrize("steps", [40, 3000])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("date", lambda each, step: day(step)),
        ("date", lambda each, step: day(step + 3 * each)),
        ("time", lambda each, step: step / 100),
        ("Ticker", lambda each, step: "ABC"[each]),
        ("subject_id", lambda each, step: each + 1),
    ],
)
def test_several_series_in_one_table_are_refused_until_the_order_is_given(tmp_path, header, row, steps):
    (tmp_path / "t.csv").write_text(stacked(header, row, steps=steps))
    with pytest.raises(EdgeGruError, match=rf"'{header}' .* several series .* --row-order file"):
        read_table(tmp_path / "t.csv", Selection("load,temp"), 2)
    assert (
        len(read_table(tmp_path / "t.csv", Selection("load,temp", row_order="file"), 2).values) == 3 * steps
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id", lambda each, step: 40 * each + step),
        ("date", lambda each, step: f"{step % 12 + 1}/1/{(97 + 4 * each + step // 12) % 100:02}"),
        ("day,time", lambda each, step: f"{each},{step}"),
        ("station", lambda each, step: "Oslo"),
        ("activity", lambda each, step: ("walk", "run", "sit")[each]),
        ("date,time", lambda each, step: f"{day(each)},{step // 2:02}:{step % 2 * 30:02}"),
        ("time", lambda each, step: f"{(22 + each) % 24:02}:{step:02}"),
    ],
)
def test_one_series_may_have_row_ids_labels_and_midnights(tmp_path, header, row):
    (tmp_path / "t.csv").write_text(stacked(header, row))
    assert len(read_table(tmp_path / "t.csv", Selection("load,temp"), 2).values) == 120


@pytest.mark.parametrize("gap", ["", ","])
def test_an_empty_row_is_passed_over_only_if_rows_have_times_or_the_user_says_so(tmp_path, gap):
    path, values = tmp_path / "t.csv", [[1.5, 2], [3.5, 4], [0.5, 1]]
    path.write_text(f"a,b\n1.5,2\n{gap}\n3.5,4\n0.5,1\n")
    with pytest.raises(EdgeGruError, match=r"Line 3 .* is empty.* --row-order file"):
        read_table(path, Selection(), 2)
    assert read_table(path, Selection(row_order="file"), 2).values.tolist() == values
    path.write_text(f"time,a,b\n0,1.5,2\n{gap}\n1,3.5,4\n2,0.5,1\n")
    assert read_table(path, Selection(), 2).values.tolist() == values
