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
