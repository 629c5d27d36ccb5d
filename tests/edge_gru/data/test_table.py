import numpy as np
import pytest

from edge_gru import EdgeGruError
from edge_gru.data.selection import Selection
from edge_gru.data.table import read_table

VALUES = [[0.25, -1200.5], [1.5, 3.0], [-0.125, 40.0]]
PLAIN = "load,temp\n0.25,-1200.5\n1.5,3\n-0.125,40\n"
SAVED = {
    "plain": PLAIN,
    "no header": PLAIN.partition("\n")[2],
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "legacy header": PLAIN.replace("temp", "°C").encode("cp1252"),
    "spaces": "0.25  -1200.5 \n 1.5  3 \n-0.125 40 \n",
    "decimal commas": "load;temp\n0,25;-1.200,5\n1,5;3\n-0,125;40\n",
    "quoted": '"day","load","temp"\n"Jan 1, 2024",0.25,"-1,200.5"\n"Jan 2, 2024",1.5,3\n\n"x\ny",-0.125,40\n',
    "title and total": "Plant 7, week 12\n\n" + PLAIN + ",\nTotal,5\n",
    "dates": "date,load,temp\n01.02.2024,0.25,-1200.5\n02.02.2024,1.5,3\n03.02.2024,-0.125,40\n",
    "numbered times": "time,load,temp\n0,0.25,-1200.5\n1,1.5,3\n2,-0.125,40\n",
    "pandas": ",0,1\n0,0.25,-1200.5\n1,1.5,3.0\n2,-0.125,40.0\n",
    "trailing commas": PLAIN.replace("\n", ",,\n"),
    "comments": "# 48000, 2\n" + PLAIN.replace("1.5,3", "# paused\n# 9,9\n1.5,3"),
    "rows that end in semicolons": "a,0.25,-1200.5;\na,1.5,3;\nb,-0.125,40;\n",
    "R": '"load" "temp"\n"1" 0.25 -1200.5\n"2" 1.5 3\n"3" -0.125 40\n',
    "typographic minus": PLAIN.replace("-", "\u2212"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, known=(), **selection):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", Selection(**selection), 2, known).values.tolist()

    return read


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_values(read, way):
    assert read(SAVED[way]) == VALUES


@pytest.mark.parametrize("columns", ["temp,load", " TEMP, Load", "2,1", ["temp", 1]])
def test_columns_by_name_or_number(read, columns):
    assert read(PLAIN, columns=columns) == [row[::-1] for row in VALUES]


@pytest.mark.parametrize(
    "text",
    [SAVED["R"], "# " + PLAIN, "load,temp,\n0.25,-1200.5,7\n1.5,3,7\n-0.125,40,7\n"],
)
def test_names_stand_over_their_own_columns(read, text):
    assert read(text, columns="load,temp") == VALUES


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("time load temp wind\n2024-01-01 10:00 0.25 -1200.5 7\n", "3-4"),
        ("time (s) load temp wind\n0.1 0.25 -1200.5 7\n", "2-3"),
        ("load,temp\n17,0.25,-1200.5\n", "2-3"),
    ],
)
def test_names_that_do_not_line_up_with_the_cells_are_not_trusted(read, text, numbers):
    for choice in ({"columns": "load,temp"}, {"known": ["load", "temp"]}):
        with pytest.raises(EdgeGruError, match="one name for each cell"):
            read(text, **choice)
    assert read(text, columns=numbers) == VALUES[:1]


def test_known_names_pick_columns_unless_the_user_does_or_the_table_has_no_header(read):
    assert read(PLAIN, known=["temp", "load"]) == [row[::-1] for row in VALUES]
    assert read(PLAIN, known=["temp", "load"], columns="1-2") == VALUES
    assert read(SAVED["no header"], known=["temp", "load"]) == VALUES


def test_a_mark_that_could_be_either_must_be_named(read):
    text = "a;b\n1,500;2\n3,250;4\n"
    with pytest.raises(EdgeGruError, match="--decimal"):
        read(text)
    assert (read(text, decimal=",")[0], read(text, decimal=".")[0]) == ([1.5, 2], [1500, 2])


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "n/a", "#DIV/0!", "12%", "(1.5)", "about 2", "1_0"])
@pytest.mark.parametrize("line", [2, 3, 9000])
def test_a_cell_that_is_no_number_is_named_wherever_it_is(read, cell, line):
    lines = ["load,temp", *["0.5,1.5"] * 9100]
    lines[line - 1] = f"0.5,{cell}"
    with pytest.raises(EdgeGruError, match=rf"Line {line} .* column 'temp'"):
        read("\n".join(lines))


@pytest.mark.parametrize(
    ("text", "selection", "cause"),
    [
        ("load,temp\n", {}, "no numbers"),
        (PLAIN + "1,2,3\n", {}, "Line 5 .* 3 cells"),
        ("0,1,2\n512,498,7\n", {}, "a header or data"),
        ("load\n1.5\n\n2.5\n3.5\n", {}, "Line 3 .* is empty"),
        ("day,a,b\nMon,1.5,2\nSubtotal,1.5,2\nTue,3.5,1\n", {}, "Line 3 .* total"),
        (PLAIN, {"columns": "wind"}, "by name: load, temp"),
        (PLAIN, {"columns": "0"}, "from 1 to 2"),
        ("a,a\n1.5,2\n", {"columns": "a"}, "Several columns"),
    ],
)
def test_refusals(read, text, selection, cause):
    with pytest.raises(EdgeGruError, match=cause):
        read(text, **selection)


def test_the_public_series_reads_as_numpy_reads_it(shared):
    (path,) = (shared / "data/ett").glob("*.csv")
    expected = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 8))
    np.testing.assert_array_equal(read_table(path, Selection(), 7).values, expected)


@pytest.mark.parametrize(("first", "row"), [("0", "0.5"), ("0,1", "0.5,2.0"), ("400,410", "0.5,2.0")])
def test_a_first_row_that_could_be_a_header_is_asked_about(read, first, row):
    rows = f"{first}\n" + f"{row}\n" * 5
    with pytest.raises(EdgeGruError, match="a header or data"):
        read(rows)
    assert len(read(",".join("ab"[: row.count(",") + 1]) + f"\n{rows}")) == 6
    assert len(read(f"{rows}{first}\n")) == 7
