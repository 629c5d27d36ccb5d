import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

import edge_gru
from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, count_states, read_graph, run_graph, snr, unpack_fixture
from keras_models import BOTH, assert_reads, chain, noise, saved, steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

CHAINS = {
    "upsampled time": lambda: [steps(), L.MaxPool1D(2), L.MaxPool1D(2), L.UpSampling1D(2)],
    "lengthened time": lambda: [
        steps(),
        *(
            L.Conv1DTranspose(2, size, 2, padding)
            for size, padding in ((3, "same"), (4, "valid"), (1, "valid"))
        ),
    ],
    "deep stack": lambda: [steps(5), steps(4), steps(2), L.GRU(6), L.Dense(2, "softmax")],
    "reset before": lambda: [steps(reset_after=False)],
    "no bias": lambda: [
        steps(use_bias=False),
        steps(use_bias=False, reset_after=False),
        L.Dense(2, use_bias=False),
    ],
    "hard sigmoid": lambda: [steps(recurrent_activation="hard_sigmoid")],
    "relu and linear candidates": lambda: [steps(activation="relu"), steps(2, activation=None)],
    "backwards": lambda: [steps(go_backwards=True), L.GRU(2, go_backwards=True)],
    "lstm and rnn": lambda: [L.LSTM(4, "softsign", return_sequences=True), L.SimpleRNN(5), L.Dropout(0.5)],
    "cells": lambda: [L.RNN(L.GRUCell(4), True), L.RNN([L.LSTMCell(2), L.SimpleRNNCell(5)], True)],
    "merge modes": lambda: [L.Bidirectional(steps(), mode) for mode in ("concat", "sum", "mul", "ave")],
    "bidirectional summary": lambda: [L.Bidirectional(L.LSTM(4))],
    "own backward layer": lambda: [
        L.Bidirectional(steps(), backward_layer=L.LSTM(4, return_sequences=True, go_backwards=True))
    ],
    "backward layer first": lambda: [L.Bidirectional(steps(go_backwards=True), backward_layer=steps())],
    "time distributed": lambda: [
        steps(),
        L.TimeDistributed(keras.Sequential([L.Dense(5, "elu"), L.Dense(2)])),
    ],
    "causal convolution": lambda: [L.Conv1D(6, 3, padding="causal", dilation_rate=2, groups=3), steps()],
    "strided convolutions": lambda: [
        L.Conv1D(4, 4, 3, "same"),
        steps(),
        L.Conv1D(2, 2, 2, activation="gelu"),
    ],
    "separable convolutions": lambda: [
        L.SeparableConv1D(4, 2, padding="same", depth_multiplier=2),
        L.DepthwiseConv1D(3, depth_multiplier=2),
        steps(),
    ],
    "channels first": lambda: [
        L.Permute((2, 1)),
        L.Conv1D(4, 2, data_format="channels_first"),
        L.BatchNormalization(axis=1),
        L.Permute((2, 1)),
        steps(),
    ],
    "pooling": lambda: [L.MaxPooling1D(3, 2, "same"), steps(), L.AveragePooling1D(2), L.GlobalMaxPooling1D()],
    "padded average": lambda: [
        steps(),
        L.AveragePooling1D(3, 1, "same"),
        L.GlobalAveragePooling1D(keepdims=True),
    ],
    "padding and cropping": lambda: [L.ZeroPadding1D((2, 1)), steps(), L.Cropping1D((1, 3))],
    "norms": lambda: [
        L.Normalization(),
        L.BatchNormalization(scale=False),
        steps(),
        L.LayerNormalization(center=False),
        L.RMSNormalization(),
        L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1], invert=True),
        L.Rescaling(0.5, 1),
    ],
    "activation layers": lambda: [
        steps(),
        L.PReLU(shared_axes=[1]),
        L.Dense(5, L.LeakyReLU(0.1)),
        L.ELU(0.7),
        L.ReLU(0.8, 0.3),
        L.Softmax(axis=1),
    ],
    "repeat vector": lambda: [L.GRU(4), L.RepeatVector(7), steps(), L.TimeDistributed(L.Dense(3))],
    "two-dimensional windows": lambda: [
        L.Reshape((-1, 3, 1)),
        L.ZeroPadding2D(((1, 0), (0, 1))),
        L.DepthwiseConv2D((2, 4), depth_multiplier=2),
        L.Conv2D(4, (3, 1), (2, 1), "same"),
        L.SeparableConv2D(3, (2, 1)),
        L.MaxPooling2D((2, 1)),
        L.Reshape((-1, 3)),
        steps(),
    ],
    "stateless operations": lambda: [L.GaussianNoise(1.0), steps(dropout=0.3), L.Reshape((-1, 2, 2))],
}


@pytest.mark.parametrize("name", CHAINS)
def test_layers_match_keras_at_two_lengths(name, tmp_path):
    assert_reads(chain(*CHAINS[name]()), tmp_path)


def test_every_named_activation_matches_keras(tmp_path):
    names = (
        "relu6 selu mish swish softplus exponential hard_swish hard_tanh leaky_relu log_sigmoid log_softmax"
    )
    x = keras.Input((None, 3))
    wide = L.Rescaling(8.0)(steps()(x))
    assert_reads(keras.Model(x, [L.Activation(name)(wide) for name in names.split()]), tmp_path)


@pytest.mark.parametrize("reset_after", [True, False])
def test_standard_cells_reach_the_fused_node(reset_after, tmp_path):
    graph = read_graph(saved(chain(L.Bidirectional(steps(reset_after=reset_after))), tmp_path))
    assert count_states(graph) == (2, 0)


def test_merges_and_operations_match_keras(tmp_path):
    x = keras.Input((None, 3))
    a, b = L.Bidirectional(steps(), merge_mode=None)(x)
    merged = [kind()([a, b]) for kind in (L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum)]
    weights = L.Softmax(axis=1)(L.Dense(1)(a))
    outputs = {
        "merged": L.Concatenate()([*merged, L.Add()([a, b[:, 0]])]),
        "attended": L.Dot(1)([weights, b]),
        "computed": 1 - a[:, -1, :] * 2 + ops.mean(ops.tanh(b), axis=1) / 3,
        "sliced": ops.concatenate([a[..., :2], ops.softmax(b)], axis=-1)[:, 2:],
    }
    assert_reads(keras.Model(x, outputs), tmp_path)


def test_nested_shared_and_frozen_layers_get_their_own_weights(tmp_path):
    frozen = L.Dense(4, trainable=False)
    encoder = keras.Sequential([frozen, L.BatchNormalization(), L.Dense(4), steps()])
    inner = keras.Input((None, 4))
    head = keras.Model(inner, L.Dense(4)(L.BatchNormalization()(inner)))
    head.trainable = False
    x, twice = keras.Input((None, 3)), L.Dense(4, "tanh")
    assert_reads(keras.Model(x, head(twice(head(twice(encoder(x)))))), tmp_path)


def test_a_layer_may_be_shared_between_nested_models(tmp_path):
    shared, x, inner = steps(3), keras.Input((None, 3)), keras.Input((None, 3))
    first = keras.Model(inner, L.Dense(3)(shared(inner)))
    second = chain(chain(L.Dense(3), shared), chain(shared, steps(3)))
    assert_reads(keras.Model(x, second(first(shared(x)))), tmp_path)


def test_layers_of_two_models_that_are_merely_alike_keep_their_own_weights(tmp_path):
    assert_reads(chain(chain(*(chain(steps(3, name="same")) for _ in range(2)))), tmp_path)


def test_an_input_may_be_passed_by_keyword(tmp_path):
    x = keras.Input((None, 3))
    assert_reads(keras.Model(x, steps()(sequences=L.Dense(3)(inputs=x))), tmp_path)


def test_a_dict_for_a_list_of_inputs_is_refused(tmp_path):
    x, first, second = (keras.Input((None, 3), name=name) for name in "xza")
    inner = keras.Model([first, second], steps()(first - second))
    with pytest.raises(EdgeGruError, match="called with a dict"):
        read_graph(saved(keras.Model(x, inner({"z": x, "a": 2 * x})), tmp_path))


def test_an_encoder_starts_a_decoder_of_another_length(tmp_path):
    source, target = keras.Input((None, 3)), keras.Input((None, 2))
    _, *states = L.Bidirectional(L.LSTM(4, return_state=True))(source)
    decoded = L.Bidirectional(L.LSTM(4, return_sequences=True, return_state=True))(
        target, initial_state=states
    )
    assert_reads(keras.Model([source, target], list(decoded)), tmp_path, [noise(5, 7, 3), noise(5, 9, 2)])


def test_inputs_that_are_joined_share_a_length(tmp_path):
    ids, values, static = keras.Input((None,), dtype="int32"), keras.Input((None, 3)), keras.Input((2,))
    summary = L.GRU(4)(L.Concatenate()([L.Embedding(9, 2)(ids), values]))
    model = keras.Model([ids, values, static], L.Concatenate()([summary, static]))
    assert_reads(model, tmp_path, [np.arange(35).reshape(5, 7) % 9, noise(5, 7, 3), noise(5, 2)])


def test_a_start_state_stays_an_input_if_the_data_holds_it(tmp_path):
    x, state = keras.Input((None, 3)), keras.Input((4,))
    model, inputs = keras.Model([x, state], steps()(x, initial_state=state)), [noise(32, 5, 3), noise(32, 4)]
    path, expected = saved(model, tmp_path), ops.convert_to_numpy(model(inputs))
    np.savez(tmp_path / "data.npz", x=inputs[0], x_1=inputs[1], expected=expected)
    assert snr(expected, edge_gru.export(path, data=tmp_path / "data.npz").run(tuple(inputs))) > 40


def test_a_state_that_is_passed_in_and_out_becomes_the_models_own(tmp_path):
    x, state = keras.Input((None, 3)), keras.Input((4,))
    model = keras.Model([x, state], list(steps(return_state=True)(x, initial_state=state)))
    graph = read_graph(saved(model, tmp_path))
    expected = ops.convert_to_numpy(model([noise(2, 6, 3), np.zeros((2, 4))])[0])
    assert_outputs(run_graph(graph, noise(2, 6, 3)), [expected])


@pytest.mark.parametrize("length", [1, 6])
def test_flattening_time_ties_the_model_to_its_length(length, tmp_path):
    graph = assert_reads(
        chain(steps(), L.Flatten(), L.Dense(2), shape=(length, 3)), tmp_path, noise(5, length, 3)
    )
    assert graph.inputs[0].node.clock.required == length


def test_batch_normalization_over_the_steps_may_come_before_a_layer(tmp_path):
    model = chain(L.BatchNormalization(axis=1), L.Bidirectional(steps()), shape=(6, 3))
    assert_reads(model, tmp_path, noise(5, 6, 3))


def test_attention_whose_weights_are_repeated_for_each_feature(tmp_path):
    x = keras.Input((7, 3))
    y = steps()(x)
    weights = L.Activation("softmax")(L.Flatten()(L.Dense(1, "tanh")(y)))
    weighted = L.Multiply()([y, L.Permute([2, 1])(L.RepeatVector(4)(weights))])
    assert_reads(keras.Model(x, L.GlobalAveragePooling1D()(weighted)), tmp_path, noise(5, 7, 3))


def test_a_stated_length_does_not_freeze_the_model(tmp_path):
    model = chain(L.GRU(4), shape=(6, 3))
    graph = read_graph(saved(model, tmp_path))
    assert not graph.inputs[0].node.clock.required
    assert_outputs(run_graph(graph, noise(2, 9, 3)), [ops.convert_to_numpy(model.layers[0](noise(2, 9, 3)))])


def test_a_flat_series_that_is_reshaped_is_a_sequence(tmp_path):
    assert_reads(chain(L.Reshape((6, 1)), L.GRU(4), shape=(6,)), tmp_path, noise(5, 6))


@pytest.mark.parametrize("suffix", BOTH)
@pytest.mark.parametrize("name", ["stack", "branches", "masked"])
def test_files_from_keras_2_match_tensorflow(name, suffix, tmp_path):
    path, x, expected = unpack_fixture(f"{name}.{suffix}", tmp_path)
    assert_outputs(run_graph(read_graph(path), x), expected)


def test_reading_imports_no_framework(tmp_path):
    path, _, _ = unpack_fixture("stack.keras", tmp_path)
    script = (
        "import sys; from edge_gru_export import readers, source;"
        "readers.read(sys.argv[1], source.ReadOptions());"
        "assert not {'keras', 'tensorflow', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


class Dense(L.Layer):
    def call(self, x):
        return 2 * x


def own(base, module):
    return type(base.__name__, (base,), {"__module__": module})


def tanh(x):
    return 2 * x


IMPOSTORS = {
    "layer": lambda module: [own(L.Dense, module)(2)],
    "activation layer": lambda module: [L.Dense(2, own(L.ReLU, module)())],
    "cell": lambda module: [L.RNN(own(L.GRUCell, module)(2), True)],
    "wrapper": lambda module: [own(L.TimeDistributed, module)(L.Dense(2))],
    "model": lambda module: [own(keras.Sequential, module)([L.Dense(2)])],
}


@pytest.mark.parametrize("module", ["__main__", "keras_extras.layers"])
@pytest.mark.parametrize("name", IMPOSTORS)
def test_a_users_class_does_not_pass_for_the_built_in_of_its_name(name, module, tmp_path):
    with pytest.raises(EdgeGruError, match="is not Keras's own class"):
        read_graph(saved(chain(*IMPOSTORS[name](module), steps()), tmp_path))


@pytest.mark.parametrize(
    "name",
    """Dense Activation ELU LeakyReLU Flatten GlobalAveragePooling1D MaxPooling1D Rescaling GaussianNoise
    ActivityRegularization ZeroPadding1D SeparableConv1D""".split(),  # noqa: SIM905
)
def test_an_h5_file_shows_a_users_class_by_the_settings_that_it_lacks(name, tmp_path):
    with pytest.raises(EdgeGruError, match="is not Keras's own class"):
        read_graph(saved(chain(type(name, (Dense,), {})(), steps()), tmp_path, "h5"))


@pytest.mark.parametrize("setting", ["rate", "momentum", "gain_initializer"])
def test_an_h5_file_shows_a_subclass_by_the_settings_that_it_adds(setting, tmp_path):
    layer = own(L.Dense, "__main__")(2)
    layer.get_config = lambda: {**L.Dense.get_config(layer), setting: 0.5}
    with pytest.raises(EdgeGruError, match="is not Keras's own class"):
        read_graph(saved(chain(layer, steps()), tmp_path, "h5"))


@pytest.mark.parametrize("wrap", [lambda layer: layer, L.TimeDistributed])
def test_an_h5_file_shows_a_subclass_by_the_names_of_its_tensors(wrap, tmp_path):
    class Dense(L.Dense):
        def add_weight(self, name, **settings):
            return super().add_weight(name=name[0], **settings)

    with pytest.raises(EdgeGruError, match="is not Keras's own class"):
        read_graph(saved(chain(wrap(Dense(2)), steps()), tmp_path, "h5"))


@pytest.mark.parametrize("suffix", BOTH)
def test_a_users_function_does_not_pass_for_the_activation_of_its_name(suffix, tmp_path):
    with pytest.raises(EdgeGruError, match="uses the activation 'tanh'"):
        read_graph(saved(chain(steps(activation=tanh)), tmp_path, suffix))


def test_advice_is_for_keras(tmp_path):
    with pytest.raises(EdgeGruError, match="along the batch axis") as refusal:
        read_graph(saved(chain(steps(), L.Softmax(axis=0)), tmp_path))
    assert "torch" not in str(refusal.value).lower()


REFUSED = {
    "Lambda.*never runs": lambda: L.Lambda(lambda x: x, name="odd"),
    "threshold": lambda: L.ReLU(threshold=0.5, name="odd"),
    "activation 'soft_shrink'": lambda: L.Dense(2, "soft_shrink", name="odd"),
    "rms_scaling": lambda: L.LayerNormalization(rms_scaling=True, name="odd"),
    r"\.Dense\) is not Keras's own": lambda: Dense(name="odd"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_run_is_refused_by_name(cause, tmp_path):
    with pytest.raises(EdgeGruError, match=f"Layer 'odd'.*{cause}"):
        read_graph(saved(chain(REFUSED[cause](), steps()), tmp_path))


def test_dropout_that_stays_on_is_refused(tmp_path):
    x = keras.Input((None, 3))
    model = keras.Model(x, L.Dropout(0.5, name="odd")(steps()(x), training=True))
    with pytest.raises(EdgeGruError, match=r"'odd'.*training=True"):
        read_graph(saved(model, tmp_path))


@pytest.mark.parametrize("suffix", BOTH)
def test_only_takes_one_layer_from_a_model_that_is_refused(suffix, tmp_path):
    model = chain(L.Conv1DTranspose(5, 2), steps(name="wanted"), L.GRU(2, name="other"))
    path = saved(model, tmp_path, suffix)
    expected = ops.convert_to_numpy(model.get_layer("wanted")(noise(2, 7, 5)))
    assert_outputs(run_graph(read_graph(path, only="wanted"), noise(2, 7, 5)), [expected])
    with pytest.raises(EdgeGruError, match="one of: wanted, other"):
        read_graph(path, only="absent")


def test_a_layout_that_the_file_contradicts_is_refused(tmp_path):
    with pytest.raises(EdgeGruError, match="not time-first"):
        read_graph(saved(chain(steps()), tmp_path), layout="time-first")


def test_a_recurrent_layer_that_does_not_run_along_time_is_named(tmp_path):
    model = chain(L.PReLU("glorot_uniform"), L.LSTM(5, name="turned"), shape=(12, 4))  # a slope for each step
    with pytest.raises(EdgeGruError, match=r"'turned' .* an axis that is not time"):
        read_graph(saved(model, tmp_path))


def test_channels_may_come_before_time(tmp_path):
    model = chain(L.Permute((2, 1)), L.GRU(5), L.Dense(2), shape=(3, 11))
    assert assert_reads(model, tmp_path, noise(2, 3, 11)).inputs[0].axes == ("batch", 3, "time")


def test_a_recurrent_layer_may_run_for_one_step(tmp_path):
    assert_reads(chain(L.Dense(4), L.Reshape((1, 4)), L.GRU(5), shape=(6,)), tmp_path, noise(3, 6))


def test_unit_lengths_and_cosines(tmp_path):
    x = keras.Input((None, 3))
    first = L.GRU(5)(L.UnitNormalization()(steps()(x)))
    assert_reads(keras.Model(x, L.Dot(1, normalize=True)([first, L.GRU(5)(x)])), tmp_path)


def test_attention_is_refused_as_keras_own_layer(tmp_path):
    x = keras.Input((None, 3))
    y = steps()(x)
    with pytest.raises(EdgeGruError, match=r"\(Attention\) is a kind of layer that edge-gru cannot run"):
        read_graph(saved(keras.Model(x, L.Attention()([y, y])), tmp_path, "h5"))


def test_a_model_with_no_recurrent_layer_is_refused(tmp_path):
    with pytest.raises(EdgeGruError, match=r"has no GRU.*Dense") as refusal:
        read_graph(saved(chain(L.Dense(2), L.Dense(2, "soft_shrink")), tmp_path))
    assert "--only" not in str(refusal.value)


def test_half_precision_weights_are_read(tmp_path):
    for dtype in ("float16", "bfloat16"):
        half, full = chain(L.Dense(3, dtype=dtype), steps()), chain(L.Dense(3), steps())
        path = saved(half, tmp_path)
        full.set_weights([ops.convert_to_numpy(ops.cast(weight, "float32")) for weight in half.weights])
        assert_outputs(
            run_graph(read_graph(path), noise(2, 5, 3)), [ops.convert_to_numpy(full(noise(2, 5, 3)))]
        )
