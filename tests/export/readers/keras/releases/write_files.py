"""Writes the files beside this script, each with the outputs of the Keras release that saved it.

Run it once in each of these environments: tensorflow-cpu==2.15.*; keras==3.3.3 and keras==3.10.0 with
KERAS_BACKEND=torch.
"""

import gzip
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import layers as L

FOLDER = Path(__file__).parent
IS_2 = keras.__version__.startswith("2")
IDS = np.array([[3, 1, 4, 0, 0, 0], [0, 0, 2, 6, 5, 3], [5, 0, 0, 1, 0, 2], [1, 2, 3, 4, 5, 6]], np.int32)
VALUES = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
VALUES[0], VALUES[2] = 0, 1

if IS_2:
    import tensorflow as ops
else:
    from keras import ops


def steps():
    return L.GRU(3, return_sequences=True)


def chain(*layers):
    return keras.Sequential([keras.Input((6, 3)), *layers])


def merged_masks():
    x = keras.Input((6, 3))
    zeros, ones = L.Masking()(x), L.Masking(1.0)(x)
    passed = [
        L.Add()([zeros, ones]),
        L.Average()([L.Dense(3)(x), zeros]),
        L.Rescaling(2.0)(zeros),
        zeros * 2.0,
    ]
    passed += [steps()(zeros, initial_state=L.GRU(3)(x)), steps()(zeros, mask=None)]
    if keras.__version__ != "3.10.0":  # which cannot build it
        passed.append(L.Dense(3)(L.Concatenate()([zeros, L.Dense(3)(zeros)])))
    last = L.GRU(2)
    return keras.Model(x, L.Concatenate()([last(each) for each in passed])), VALUES[IDS]


def explicit_mask():
    ids = keras.Input((6,), dtype="int32")
    return keras.Model(ids, L.GRU(2)(steps()(L.Embedding(7, 3)(ids), mask=ops.not_equal(ids, 0)))), IDS


def frozen_and_shared():
    frozen, shared = L.Bidirectional(steps(), "sum"), L.Dense(3)
    frozen.trainable = False
    first = chain(frozen, L.BatchNormalization(), shared, L.Bidirectional(steps(), "sum"))
    return chain(chain(first, chain(shared, L.Dense(3)))), VALUES[IDS]


def cudnn():
    """These layers need a GPU, so the outputs are those of the plain layers that Keras loads them into."""
    old = ops.compat.v1.keras.layers
    model = chain(L.Bidirectional(old.CuDNNGRU(4, return_sequences=True)), old.CuDNNLSTM(5))
    return model, VALUES[IDS], chain(L.Bidirectional(L.GRU(4, return_sequences=True)), L.LSTM(5))


def write(build, scratch):
    model, x, *plain = build()
    random = np.random.default_rng(0)
    for weight in model.weights:
        values = random.normal(0, 0.5, tuple(weight.shape))
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    name = f"{build.__name__}-{keras.__version__}"
    for suffix in ["h5"] if plain else ["h5", "keras"]:
        model.save(path := scratch / f"{name}.{suffix}")
        (FOLDER / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    if plain:
        (model,) = plain
        model.load_weights(path)
    np.savez(FOLDER / f"{name}.npz", x=x, expected=model.predict(x, verbose=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for each in (merged_masks, explicit_mask, frozen_and_shared, *[cudnn] * IS_2):
            write(each, Path(folder))
