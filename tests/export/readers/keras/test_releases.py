"""Keras's rules have changed between releases. Each file here comes with its own release's outputs."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest
from keras import layers as L

from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, read_graph, run_graph
from keras_models import chain, saved, steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
FOLDER = Path(__file__).parent / "releases"


def unpacked(name, folder):
    (folder / name).write_bytes(gzip.decompress((FOLDER / f"{name}.gz").read_bytes()))
    return folder / name


def claiming(version, path):
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = version
    return path


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.gz")))
def test_a_file_is_read_as_its_release_ran_it(name, tmp_path):
    with np.load((FOLDER / name).with_suffix(".npz")) as sample:
        assert_outputs(run_graph(read_graph(unpacked(name, tmp_path)), sample["x"]), [sample["expected"]])


def test_tensors_whose_names_contradict_their_order_are_refused(tmp_path):
    path = unpacked("frozen_and_shared-2.15.0.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(
            '"trainable": false', '"trainable": true'
        )
    with pytest.raises(EdgeGruError, match=r"where a tensor of .* belongs"):
        read_graph(path)


def test_a_later_release_is_refused_only_where_the_rules_have_changed_before(tmp_path):
    path = saved(chain(L.Masking(), steps(), L.Dense(2)), tmp_path, "h5")
    x = np.ones((2, 5, 3)) * [[1], [0], [2], [3], [0]]
    known = run_graph(read_graph(path), x)
    assert_outputs(run_graph(read_graph(claiming("3.99.0", path)), x), known)
    path = saved(chain(L.Masking(), steps(name="odd"), L.Dense(2), steps()), tmp_path, "h5")
    with pytest.raises(EdgeGruError, match=r"'odd'.*cannot follow it further"):
        read_graph(claiming("3.99.0", path))


def test_a_mask_that_a_cast_may_have_lost_is_refused_where_it_is_used(tmp_path):
    cast = L.Dense(3, dtype="float64")
    read_graph(claiming("3.12.0", saved(chain(L.Masking(), steps(3), cast), tmp_path, "h5")))
    with pytest.raises(EdgeGruError, match="cannot follow it further"):
        read_graph(claiming("3.12.0", saved(chain(L.Masking(), cast, steps()), tmp_path, "h5")))


@pytest.mark.parametrize(
    ("name", "version"), [("gelu", "2.2.4"), ("swish", "2.2.4"), ("leaky_relu", "2.4.0")]
)
def test_an_activation_that_the_release_lacked_is_the_users_own(name, version, tmp_path):
    path = saved(chain(steps(), L.Dense(2)), tmp_path, "h5")
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"linear"', f'"{name}"')
    with pytest.raises(EdgeGruError, match=rf"activation '__main__\.{name}'"):
        read_graph(claiming(version, path))
