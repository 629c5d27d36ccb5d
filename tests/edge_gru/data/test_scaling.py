import json
from types import SimpleNamespace

import numpy as np
import pytest

from edge_gru import EdgeGruError
from edge_gru.data.scaling import load_scaling

MEAN, STD = [0.25, -12.5, 1000.0], [2.0, 0.5, 4.0]
SAVED = {
    "json": json.dumps({"mean": MEAN, "std": STD}),
    "variance": json.dumps({"mean_": MEAN, "var_": [4, 0.25, 16]}),
    "range": json.dumps({"min": MEAN, "max": [2.25, -12, 1004]}),
    "range of -1 to 1": json.dumps(
        {"data_min_": [-1.75, -13, 996], "data_max_": [2.25, -12, 1004], "feature_range": [-1, 1]}
    ),
    "a range to map to": json.dumps({"min": [-1.75, -13, 996], "max": [2.25, -12, 1004], "range": [-1, 1]}),
    "a range for each feature": json.dumps({"min": MEAN, "max": [2.25, -12, 1004], "range": STD}),
    "by feature": json.dumps(
        {name: {"mean": a, "std": b} for name, a, b in zip("abc", MEAN, STD, strict=True)}
    ),
    "keys in two orders": json.dumps(
        {"mean": dict(zip("abc", MEAN, strict=True)), "std": dict(zip("cba", STD[::-1], strict=True))}
    ),
    "listed": json.dumps({"features": list("abc"), "mean": MEAN, "std": STD}),
    "rows": ",a,b,c\ncount,9,9,9\nmean,0.25,-12.5,1000\nstd,2,0.5,4\n",
    "columns": "Feature;Std;Mean\r\na;2;0,25\r\nb;0,5;-12,5\r\nc;4;1000\r\n",
    "bare": "0.25 -12.5 1000\n2 0.5 4\n",
}


@pytest.fixture
def read(tmp_path):
    def read(text, width=3):
        (tmp_path / "scaling").write_text(text)
        return load_scaling(tmp_path / "scaling", width)

    return read


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_scaling(read, way):
    np.testing.assert_array_equal(read(SAVED[way])[:2], [MEAN, STD])


@pytest.mark.parametrize(
    "given",
    [
        (MEAN, STD),
        {"mean": np.array([[MEAN]]), "std": STD},
        SimpleNamespace(with_mean=True, mean_=np.array(MEAN), scale_=np.array(STD)),
        SimpleNamespace(min_=-np.divide(MEAN, STD), scale_=1 / np.array(STD)),
    ],
)
def test_values_and_fitted_scalers(given):
    np.testing.assert_array_equal(load_scaling(given, 3)[:2], [MEAN, STD])


@pytest.mark.parametrize(
    ("text", "width", "cause"),
    [
        (SAVED["json"], 4, "model has 4 inputs"),
        ("1,2\n3,4\n", 2, "rows or its columns"),
        ("mean,,5.5\nstd,1.5,2.5\n", 2, "an empty cell among its values of mean"),
        ("mean,about 1,5.5\nstd,1.5,2.5\n", 2, "'about 1'"),
        ('{"data_min_": [2], "min_": [-1], "data_max_": [4]}', 1, "twice"),
        ('{"mean": {"a": 1, "b": 2}, "std": {"a": 1, "c": 2}}', 2, "different features"),
        (",a,b\nmean,1,0\nstd,2,1\nmin,0,-1\nmax,4,1\n", 2, "Keep the two"),
        ("2 37 309\n7 70 696\n", 3, "or minima and maxima"),
        ('{"features": ["close"], "min": [2], "max": [7]}', 3, "scales 'close' alone"),
        ('{"offset": [1]}', 1, "it has: offset"),
    ],
)
def test_refusals(read, text, width, cause):
    with pytest.raises(EdgeGruError, match=cause):
        read(text, width)


@pytest.mark.parametrize("way", ["by feature", "keys in two orders", "listed", "rows", "columns"])
def test_features_in_another_order_than_the_datas_are_refused(tmp_path, way):
    (tmp_path / "scaling").write_text(SAVED[way])
    for columns in (["a", "b", "c"], ["z", "y", "x"]):
        np.testing.assert_array_equal(
            load_scaling(tmp_path / "scaling", 3, None, columns, True)[:2], [MEAN, STD]
        )
    for columns, are_chosen in ((["b", "a", "c"], True), (["z", "y", "x"], False)):
        with pytest.raises(EdgeGruError, match="another order"):
            load_scaling(tmp_path / "scaling", 3, None, columns, are_chosen)
