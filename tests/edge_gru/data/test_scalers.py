import gzip
import pickle
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn import pipeline
from sklearn import preprocessing as sk

from edge_gru import EdgeGruError
from edge_gru.data import limits
from edge_gru.data.scaling import load_scaling

X = np.random.default_rng(0).normal((2, -30, 5), (1, 7, 0), (50, 3))
SCALERS = [
    *(sk.StandardScaler(with_mean=mean, with_std=std) for mean in (True, False) for std in (True, False)),
    *(sk.RobustScaler(with_centering=a, with_scaling=b) for a in (True, False) for b in (True, False)),
    sk.RobustScaler(unit_variance=True, quantile_range=(5, 95)),
    sk.MinMaxScaler(),
    sk.MinMaxScaler((-1, 3)),
    sk.MaxAbsScaler(),
]


def dump(value, path, protocol=None):
    path.write_bytes(pickle.dumps(value, protocol))


SAVERS = [
    *(partial(dump, protocol=protocol) for protocol in range(6)),
    *(partial(joblib.dump, compress=way) for way in (0, 3, 9, "gzip", "bz2", "xz", "lzma")),
]


class Logarithmic(sk.StandardScaler):
    def transform(self, x):
        return super().transform(np.log(x))


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "scaler"


def assert_scales_as(given, scaler):
    mean, std, _ = load_scaling(given, 3)
    np.testing.assert_allclose((3 * X - mean) / std, scaler.transform(3 * X), 1e-5, 1e-5)


@pytest.mark.parametrize("scaler", SCALERS, ids=str)
def test_a_scaler_is_read_as_it_transforms_however_it_comes(scaler, file):
    assert_scales_as(scaler.fit(X), scaler)
    assert_scales_as(vars(scaler), scaler)
    for save in SAVERS:
        save(scaler, file)
        assert_scales_as(file, scaler)


@pytest.mark.parametrize("save", SAVERS)
def test_names_and_plain_arrays(save, file):
    scaler = sk.StandardScaler().fit(X.astype(np.float32))
    for value in (
        (scaler.mean_, scaler.scale_),
        {"mean": list(scaler.mean_), "std": scaler.scale_.astype(">f4")},
    ):
        save(value, file)
        assert_scales_as(file, scaler)
    scaler.feature_names_in_ = np.array(["load", "温度", "wind"], object)
    save(scaler, file)
    assert load_scaling(file, 3).names == ["load", "温度", "wind"]


@pytest.mark.parametrize(
    ("scaler", "cause"),
    [
        (sk.MinMaxScaler(clip=True).fit(X), "`clip`"),
        (sk.PowerTransformer().fit(X[:, :2]), "PowerTransformer"),
        (sk.Normalizer().fit(X), "Normalizer"),
        (pipeline.make_pipeline(sk.StandardScaler()).fit(X), "Pipeline"),
        (Logarithmic().fit(X), "Logarithmic"),
        (sk.StandardScaler(), "not been fitted"),
    ],
)
def test_what_is_not_a_shift_and_a_scale_is_refused(scaler, cause, file):
    joblib.dump(scaler, file)
    for given in (scaler, file):
        with pytest.raises(EdgeGruError, match=cause):
            load_scaling(given, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps(Touching()), "can store only"),
        (pickle.dumps({"x": sk.StandardScaler().fit(X), "y": sk.MinMaxScaler().fit(X)}), "scaler alone"),
        (pickle.dumps(sk.StandardScaler().fit(X))[:-40], "truncated"),
        (gzip.compress(b"mean,1\nstd,2\n"), "compressed"),
        (gzip.compress(bytes(2 << 20)), "limit"),
    ],
    ids=range(5),
)
def test_other_files_are_refused_and_nothing_is_run(content, cause, file, monkeypatch):
    monkeypatch.setattr(limits, "NAMES_BYTES", 1 << 20)
    file.write_bytes(content)
    with pytest.raises(EdgeGruError, match=cause):
        load_scaling(file, 3)
    assert not Path("touched").exists()


def test_the_fields_of_a_scaler_that_does_not_centre():
    scaling = load_scaling({"mean_": [2.0] * 3, "scale_": [1.5] * 3, "with_mean": False}, 3)
    np.testing.assert_array_equal(scaling[:2], [[0] * 3, [1.5] * 3])
