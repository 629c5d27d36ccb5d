"""RTNeural's JSON holds Keras's weights layer by layer, so Keras gives the expected values."""

import json

import keras
import numpy as np
import pytest
from keras import layers as L

from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, read_graph, run_graph
from onnx_models import noise

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def amplifier():
    """A Keras model, and the entries that RTNeural's exporter writes for it."""
    parts = [
        (L.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="tanh"), "conv1d", "tanh"),
        (L.BatchNormalization(), "batchnorm", ""),
        (L.GRU(5, return_sequences=True), "gru", ""),
        (L.PReLU(shared_axes=[1]), "prelu", ""),
        (L.LSTM(3, return_sequences=True), "lstm", "tanh"),
        (L.Activation("elu"), "activation", "elu"),
        (L.Dense(2, "sigmoid"), "dense", "sigmoid"),
    ]
    model = keras.Sequential([keras.Input((None, 1)), *(layer for layer, _, _ in parts)])
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.uniform(-1, 1, weight.shape) + 2 * ("variance" in weight.name))
    entries = [
        {"type": kind, "activation": activation, "weights": [w.tolist() for w in layer.get_weights()]}
        for layer, kind, activation in parts
    ]
    entries[0] |= {"kernel_size": [3], "dilation": [2], "groups": 1}
    entries[1] |= {"epsilon": 1e-3}
    return model, {"in_shape": [None, None, 1.0], "layers": entries}  # some writers have floats alone


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_kind_of_layer_matches_keras(encoding, tmp_path):
    model, content = amplifier()
    (tmp_path / "model.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    expected = keras.ops.convert_to_numpy(model(noise(2, 17, 1)))
    assert_outputs(run_graph(read_graph(tmp_path / "model.json"), noise(2, 17, 1)), [expected])


REFUSED = {
    "sets in_skip": lambda content: content.update(in_skip=1),
    "'gru_2'.*trained with relu": lambda content: content["layers"][2].update(activation="relu"),
    "sets strides, which RTNeural does not read": lambda content: content["layers"][0].update(strides=[2]),
    "'activation_5'.*exactly which": lambda content: content["layers"][5].update(activation=""),
    "'dense_6'.*exactly which": lambda content: content["layers"][6].update(activation="hard_sigmoid"),
    "'conv2d_0'": lambda content: content["layers"][0].update(type="conv2d"),
    "'dense_6'.*has 3 tensors": lambda content: content["layers"][6]["weights"].append([1.0]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_honoured_is_refused(cause, tmp_path):
    _, content = amplifier()
    REFUSED[cause](content)
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(EdgeGruError, match=cause):
        read_graph(tmp_path / "model.json")
