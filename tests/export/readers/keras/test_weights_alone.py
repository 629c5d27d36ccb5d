import h5py
import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops
from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group

import edge_gru
from edge_gru_export.undecided import Undecided
from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, read_graph, run_graph, snr
from keras_models import chain, noise, saved, steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
FORMS = pytest.mark.parametrize("is_legacy", [False, True])
X = noise(4, 9, 3)


def weights_of(model, folder, is_legacy=False):
    saved(model, folder)
    if is_legacy:
        with h5py.File(folder / "weights.h5", "w") as file:
            save_weights_to_hdf5_group(file, model)
        return folder / "weights.h5"
    model.save_weights(folder / "model.weights.h5")
    return folder / "model.weights.h5"


# The layers have the names that `.weights.h5` gives their folders.
STATED = {
    "conv1d(padding=causal),batch_normalization,gru,layer_normalization,last,dense,relu": lambda: [
        L.Conv1D(4, 3, padding="causal", name="conv1d"),
        L.BatchNormalization(name="batch_normalization"),
        steps(name="gru"),
        L.LayerNormalization(name="layer_normalization"),
        L.Lambda(lambda x: x[:, -1]),
        L.Dense(4, "relu", use_bias=False, name="dense"),
    ],
    "bidirectional(activation=relu),h_n": lambda: [L.Bidirectional(L.LSTM(4, "relu"), name="bidirectional")],
    "gru(recurrent_activation=keras3_hard_sigmoid),simple_rnn": lambda: [
        steps(reset_after=False, recurrent_activation="hard_sigmoid", name="gru"),
        L.SimpleRNN(2, return_sequences=True, name="simple_rnn"),
    ],
}


@FORMS
@pytest.mark.parametrize("layers", STATED)
def test_stated_layers_match_keras(layers, is_legacy, tmp_path):
    model = chain(*STATED[layers]())
    graph = read_graph(weights_of(model, tmp_path, is_legacy), layers=layers)
    assert_outputs(run_graph(graph, X), [ops.convert_to_numpy(model(X))])


def test_a_subclassed_model_is_named_by_its_attributes(tmp_path):
    class Tagger(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed, self.encoder, self.head = L.Embedding(7, 3), steps(), L.Dense(2)

        def call(self, ids):
            return self.head(self.encoder(self.embed(ids)))

    model, ids = Tagger(), np.arange(12).reshape(2, 6) % 7
    model(ids)
    graph = read_graph(weights_of(model, tmp_path), layers="embed,encoder,head")
    assert_outputs(run_graph(graph, ids), [ops.convert_to_numpy(model(ids))])


@FORMS
@pytest.mark.parametrize("head", [True, False])
def test_nothing_is_assumed_and_the_advice_is_for_keras(head, is_legacy, tmp_path):
    path = weights_of(chain(steps(), *[L.Dense(2)] * head), tmp_path, is_legacy)
    with pytest.raises(Undecided, match="holds Keras weights alone") as stop:
        read_graph(path)
    assert stop.value.ways and "torch" not in str(stop.value).lower() and "--model" not in str(stop.value)


def test_expected_outputs_tell_the_steps(tmp_path):
    model, x = chain(L.GRU(8), L.Dense(3, "tanh")), noise(64, 9, 3)
    path = weights_of(model, tmp_path)
    expected = ops.convert_to_numpy(model(x))
    assert snr(expected, edge_gru.export(path, data={"x": x, "expected": expected}).run(x)) > 38


REFUSED = {
    "recurrent_activation=unknown": ("gru", lambda: [steps(reset_after=False)]),
    "reset_after=unknown": ("gru", lambda: [steps(use_bias=False)]),
    "write h_n": ("bidirectional,last", lambda: [L.Bidirectional(L.GRU(4))]),
    "has a Masking layer": ("gru", lambda: [L.Masking(), steps()]),
    "Keras's differs": ("gru,leaky_relu", lambda: [steps(), L.LeakyReLU()]),
    "do not tell what": ("gru,conv1d_transpose", lambda: [steps(), L.Conv1DTranspose(4, 2)]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_the_words_leave_open_is_refused(cause, tmp_path):
    layers, build = REFUSED[cause]
    with pytest.raises(EdgeGruError, match=cause) as refusal:
        read_graph(weights_of(chain(*build()), tmp_path), layers=layers)
    assert "torch.convert" not in str(refusal.value)


def test_an_old_release_leaves_the_gates_function_open(tmp_path):
    path = weights_of(chain(L.LSTM(4, name="lstm")), tmp_path, is_legacy=True)
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = "2.2.4"
    with pytest.raises(EdgeGruError, match="sigmoid or keras2_hard_sigmoid"):
        read_graph(path, layers="lstm,last")
