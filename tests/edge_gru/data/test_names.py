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
    "assignments": "学习 = 2\nwalk = 0\ncafé=1\n",
    "ids as floats": "id,name\n0.0,walk\n1.0,café\n2.0,学习\n",
    "counts": "walk,70\ncafé,9\n学习,9\n",
    "counts after a space": "walk 70\ncafé 9\n学习 9\n",
    "scores": "walk\t-1.5\ncafé\t-2.25\n学习\t-7\n",
    "index, name and id": ",name,id\n0,café,1\n1,学习,2\n2,walk,0\n",
    "index, id and name": ",id,name\n0,2,学习\n1,0,walk\n2,1,café\n",
    "index and name": ",0\n0,walk\n1,café\n2,学习\n",
    "count and id": "name,count,id\ncafé,3,1\n学习,2,2\nwalk,1,0\n",
    "counts that could be ids": "name,count\nwalk,3\ncafé,2\n学习,1\n",
    "title and colours": "Classes\ncolour,label,name\nred,1,café\nblue,0,walk\npink,2,学习\n",
    "descriptions": "name,description\nwalk,on foot\ncafé,a drink\n学习,to study\n",
    "beside other lists": json.dumps({"features": list("xyz"), "vocab": NAMES}),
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


def test_a_class_name_may_have_several_words(read):
    assert read("1 traffic light\n0 car\n2 stop sign\n", option="--classes") == (
        "car",
        "traffic light",
        "stop sign",
    )


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("none,2\ntrue,1\nfalse,0\n", ("false", "true", "none")),
        ("30,2\n10,0\n20,1\n", ("10", "20", "30")),
        ("<pad>,0\n7,2\n8,1\n", ("<pad>", "8", "7")),
        ("class 0\nclass 1\nclass 2\n", ("class 0", "class 1", "class 2")),
    ],
)
def test_names_that_look_like_numbers(read, text, names):
    assert read(text, option="--classes") == names


def test_a_heading_does_not_make_up_for_a_missing_class(read):
    with pytest.raises(EdgeGruError, match="has 2 names"):
        read("class\nwalk\nrun\n", option="--classes")


def test_ids_from_one_leave_zero_for_padding():
    assert load_names({"the": 1, "cat": 2}, 3, "--vocab") == ("<pad>", "the", "cat")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("a\nb\n", "names.txt", "has 2 names, and --vocab needs 3"),
        ("word,count\na,70\nb,9\n", "names.csv", "has 2 names"),
        ('// names\n["a",\n"b"]', "names.json", "not valid JSON"),
        ("a,0,2\nb,1,0\nc,2,1\n", "names.csv", "in two ways"),
        ("name,id\na,5\nb,0\nc,2\n", "names.csv", "skip or repeat"),
        ('{"source": ["a", "b", "c"], "target": ["x", "y", "z"]}', "names.json", "in two ways"),
        ("a,70\n,,60\nc,9\n", "names.csv", "lacks the number"),
        ("name,count,id\n,70,0\n,9,1\n,5,2\n", "names.csv", "and no names"),
        ("3", "names.json", "no list of names"),
        (SAVED["lines"].encode("gbk"), "names.txt", "Save it as UTF-8"),
    ],
)
def test_refusals(read, content, name, cause):
    with pytest.raises(EdgeGruError, match=cause):
        read(content, name=name)
