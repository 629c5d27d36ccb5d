import numpy as np
import pytest

from edge_gru import EdgeGruError
from edge_gru.data.selection import Selection
from edge_gru.data.table import read_table

VALUES = np.random.default_rng(0).normal(size=(40, 2)).round(3)


@pytest.fixture
def read(tmp_path):
    def read(header, row, width, known=(), **selection):
        rows = [row.format(*pair, i=at, down=40 - at, odd=at % 2) for at, pair in enumerate(VALUES)]
        (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
        return read_table(tmp_path / "t.csv", Selection(**selection), width, known).values

    return read


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,a,b", "17000000{i:02},{},{}"),
        ("Time (ms),a,b", "{i},{},{}"),
        (",a,b", "{down},{},{}"),
        ("Unnamed: 0,step,a,b", "{i},{i},{},{}"),
        ("x,y,label", "{},{},walk"),
        ("run,a,b,notes", "run_{odd},{},{},"),
        ("a,,b", "{},,{}"),
        ("T,time_delta", "{},{}"),
        ("day,a,b", "Mon 1 Jan 20{i:02},{},{}"),
        ("date,0,1", "20{i:02}-01-01,{},{}"),
        ("grade,a,b", "good,{0},{1}\naverage,{0},{1}"),
    ],
)
def test_the_only_possible_inputs_are_taken(read, header, row):
    np.testing.assert_array_equal(read(header, row, 2), VALUES.repeat(row.count("\n") + 1, 0))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,a,b", "17000000{i:02},{},{}"),
        ("", "17000000{i:02},{},{}"),
        ("", "{i}.5,{},{}"),
        (",a,b", "{i},{},{}"),
        ("k,a,b", "{i},{},{}"),
        ("a,b,elapsed_ms", "{},{},{i}0"),
        ("step,a,b", "{odd},{},{}"),
        ("subjectID,a,b", "7,{},{}"),
        ("a,b,Label", "{},{},{odd}"),
        ("x1,x2,y", "{},{},{odd}"),
    ],
)
def test_a_time_index_or_label_is_an_input_only_if_the_user_says_so(read, header, row):
    with pytest.raises(EdgeGruError, match=r"looks like .* --columns 1-3"):
        read(header, row, 3)
    assert read(header, row, 3, columns="1-3").shape == (40, 3)


@pytest.mark.parametrize("cell", ["1.5V", "12 kg", "9.8 m/s2", "-5°C", "<0.1", "v=3", "USD 1.50", "0x1F", ""])
@pytest.mark.parametrize("header", ["a,volt,b", ""])
def test_a_spoilt_or_empty_column_is_not_passed_over(read, header, cell):
    row = f"{{}},{cell},{{}}"
    with pytest.raises(EdgeGruError, match=r"column '(volt|2)'.* --columns"):
        read(header, row, 2)
    np.testing.assert_array_equal(read(header, row, 2, columns="1,3"), VALUES)


def test_a_named_reading_may_rise_steadily(read):
    assert read("level,a,b", "{i}.5,{},{}", 3).shape == (40, 3)


def test_a_table_with_none_of_the_stored_names(read):
    with pytest.raises(EdgeGruError, match=r"no 'a'.* --columns"):
        read("price,qty", "{},{}", 2, ["a", "b"])
    np.testing.assert_array_equal(read("price,qty", "{},{}", 2, ["a", "b"], columns="1-2"), VALUES)


def test_a_number_that_also_names_another_column(read):
    with pytest.raises(EdgeGruError, match="1-1 or 2-2"):
        read("0,1,2", "{},{},0.5", 2, columns="1,2")
    for columns in ("0,1", "1-2"):
        np.testing.assert_array_equal(read("0,1,2", "{},{},0.5", 2, columns=columns), VALUES)
