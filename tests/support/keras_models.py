"""Small Keras models, saved and compared with what edge-gru reads from them."""

import keras
import numpy as np
from keras import layers as L
from keras import ops

from graph_runs import assert_outputs, read_graph, run_graph

BOTH = ("keras", "h5")


def chain(*layers, shape=(None, 3)):
    return keras.Sequential([keras.Input(shape), *layers])


def steps(units=4, **settings):
    return L.GRU(units, return_sequences=True, **settings)


def saved(model, folder, suffix="keras"):
    """Every weight is distinct, since Keras's zero biases would hide a wrong order."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        values = random.normal(0, 0.5, weight.shape)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    model.save(folder / f"model.{suffix}")
    return folder / f"model.{suffix}"


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_reads(model, folder, *cases, suffixes=BOTH):
    for suffix in suffixes:
        graph = read_graph(saved(model, folder, suffix))
        for case in cases or (noise(2, 11, 3), noise(5, 14, 3)):
            expected = [ops.convert_to_numpy(y) for y in keras.tree.flatten(model(case))]
            assert_outputs(run_graph(graph, *keras.tree.flatten(case)), expected)
    return graph
