import json

import pytest

from edge_gru import EdgeGruError
from edge_gru.data.names import load_names

NAMES = ("walk", "café", "学习")
SAVED = {
    "lines": "walk\ncafé\n学习\n",
    "notepad": "\ufeffwalk \r\ncafé\r\n学习\r\n\r\n",
    "heading": "Class\nwalk\ncafé\n学习",
    "one line": "walk, café, 学习",
    "ids first": "id;name\n2;学习\n0;walk\n1;café\n",
    "ids last": "学习\t2\nwalk\t0\ncafé\t1\n",
    "ids as floats": "id,name\n0.0,walk\n1.0,café\n2.0,学习\n",
    "counts": "walk,70\ncafé,9\n学习,9\n",
    "counts after a space": "walk 70\ncafé 9\n学习 9\n",
    "scores": "walk\t-1.5\ncafé\t-2.25\n学习\t-7\n",
    "list": json.dumps(NAMES),
    "name to id": json.dumps({"学习": 2, "walk": 0, "café": 1}),
    "nested id to name": json.dumps({"size": 8, "id2label": {2: "学习", 0: "walk", 1: "café"}}),
}


@pytest.fixture
def read(tmp_path):
    def read(content, size=3, option="--vocab", name="names"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_names(tmp_path / name, size, option)

    return read


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_names(read, way):
    assert read(SAVED[way]) == NAMES


def test_punctuation_and_spaces_may_be_tokens(read):
    assert read('[PAD]\n"\n,\n \n]\n', 5) == ("[PAD]", '"', ",", " ", "]")
    assert read("abc\n") == ("a", "b", "c")


def test_a_class_name_may_end_in_a_number(read):
    assert read("Pixel 7\nGalaxy 21\nNokia 3310\n", option="--classes")[2] == "Nokia 3310"


def test_ids_from_one_leave_zero_for_padding():
    assert load_names({"the": 1, "cat": 2}, 3, "--vocab") == ("<pad>", "the", "cat")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("a\nb\n", "names.txt", "has 2 names, and --vocab needs 3"),
        ("word,count\na,70\nb,9\n", "names.csv", "has 2 names"),
        ('// names\n["a",\n"b"]', "names.json", "not valid JSON"),
        ("3", "names.json", "no list of names"),
        (SAVED["lines"].encode("gbk"), "names.txt", "Save it as UTF-8"),
    ],
)
def test_refusals(read, content, name, cause):
    with pytest.raises(EdgeGruError, match=cause):
        read(content, name=name)
