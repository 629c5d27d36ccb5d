"""Keras's layers on a frequency axis, against Keras itself."""

import keras
import pytest
from keras import layers as L
from keras import ops

from keras_models import assert_reads, chain, noise, steps

LAYERS = {
    "strided": lambda: [L.Conv2D(4, (2, 3), (1, 2), "same", groups=2), L.BatchNormalization()],
    "separable": lambda: [
        L.DepthwiseConv2D(3, depth_multiplier=2),
        L.SeparableConv2D(3, (1, 3), dilation_rate=2),
    ],
    "transposed": lambda: [L.Conv2DTranspose(3, (2, 3), (1, 2)), L.Conv2DTranspose(2, 1, (1, 2))],
    "transposed to the same size": lambda: [
        L.Conv2DTranspose(2, (1, size), (1, 2), "same") for size in (3, 4, 5)
    ],
    "transposed in each step": lambda: [L.TimeDistributed(L.Conv1DTranspose(2, 3, 2))],
    "pools": lambda: [L.MaxPooling2D((1, 3), (1, 2), "same"), L.AveragePooling2D(2, padding="same")],
    "upsampling": lambda: [L.UpSampling2D((1, 3)), L.UpSampling2D((1, 2), interpolation="bilinear")],
    "padding": lambda: [L.ZeroPadding2D(((1, 0), (2, 1))), L.Cropping2D(((0, 0), (0, 2)))],
    "groups": lambda: [L.Dense(6), L.GroupNormalization(2), L.TimeDistributed(L.GroupNormalization(-1))],
    "two axes": lambda: [L.LayerNormalization((2, 3)), L.PReLU(shared_axes=[1, 2])],
    "across bands": lambda: [L.TimeDistributed(L.Bidirectional(L.LSTM(2, return_sequences=True)))],
    "for each band": lambda: [L.Permute((2, 1, 3)), L.TimeDistributed(steps()), L.Permute((2, 1, 3))],
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_on_bands(name, tmp_path):
    model = chain(*LAYERS[name](), L.TimeDistributed(L.Flatten()), steps(), shape=(10, 9, 2))
    assert_reads(model, tmp_path, noise(3, 10, 9, 2))


def test_operations_on_bands(tmp_path):
    x = L.Input((None, 8))
    padded = ops.pad(ops.stack([x, 2 * x], -1), ((0, 0), (0, 0), (2, 1), (0, 0)), "reflect")
    model = keras.Model(x, steps()(L.Reshape((-1, 22))(padded)))
    assert_reads(model, tmp_path, noise(3, 10, 8), suffixes=["keras"])


@pytest.mark.parametrize("length", [None, 12])
def test_time_may_come_after_frequency(length, tmp_path):
    layers = L.Conv2D(2, 3), L.Permute((2, 1, 3)), L.Reshape((-1, 14)), steps()
    graph = assert_reads(
        chain(*layers, shape=(9, length, 1)), tmp_path, noise(2, 9, 12, 1), noise(1, 9, 12, 1)
    )
    assert graph.inputs[0].axes == ("batch", 9, "time", 1)
