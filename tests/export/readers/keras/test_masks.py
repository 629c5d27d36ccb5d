import h5py
import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

import edge_gru
from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, count_states, read_graph, run_graph, snr
from keras_models import assert_reads, chain, noise, saved, steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

MASKED = {
    "gru": lambda: [steps(), L.Dense(3), L.GRU(2, reset_after=False)],
    "every step": lambda: [steps(recurrent_activation="hard_sigmoid"), L.SimpleRNN(3, return_sequences=True)],
    "lstm": lambda: [L.LSTM(3, return_sequences=True), L.GlobalAveragePooling1D()],
    "bidirectional": lambda: [L.Bidirectional(steps()), L.Bidirectional(L.GRU(2))],
    "backwards": lambda: [steps(go_backwards=True, zero_output_for_mask=True)],
    "nested": lambda: [keras.Sequential([L.Dropout(0.1), steps()]), L.GRU(2)],
    "kept by other layers": lambda: [
        *(L.Dense(3), L.LayerNormalization(), L.BatchNormalization(), L.Activation("tanh"), L.LeakyReLU()),
        *(
            L.ELU(),
            L.ReLU(),
            L.PReLU(shared_axes=[1]),
            L.GaussianNoise(1.0),
            L.SpatialDropout1D(0.5),
            L.GRU(2),
        ),
    ],
    "time distributed": lambda: [L.TimeDistributed(L.Dense(3)), L.GRU(2)],
    "average": lambda: [L.GlobalAveragePooling1D(), L.RepeatVector(3), L.GRU(2)],
    "ended by a convolution": lambda: [L.Conv1D(3, 1), L.GRU(2)],
}
PADDED_IDS = np.array([[3, 1, 4, 0, 0, 0], [0, 0, 2, 6, 5, 3], [5, 0, 0, 1, 0, 2], [1, 2, 3, 4, 5, 6]])


@pytest.mark.parametrize("name", MASKED)
def test_masked_steps_are_skipped_wherever_they_stand(name, tmp_path):
    assert_reads(
        chain(L.Embedding(7, 3, mask_zero=True), *MASKED[name](), shape=(None,)), tmp_path, PADDED_IDS
    )


@pytest.mark.parametrize("explicit", [True, False])
def test_a_decoder_is_masked_only_where_keras_masks_it(explicit, tmp_path):
    source, target = keras.Input((None,)), keras.Input((None,))
    embed = L.Embedding(7, 3, mask_zero=True)
    mask = {"mask": ops.not_equal(target, 0)} if explicit else {}
    decoded = steps(return_state=True)(embed(target), initial_state=L.GRU(4)(embed(source)), **mask)
    graph = assert_reads(
        keras.Model([source, target], list(decoded)), tmp_path, [PADDED_IDS[:, 1:], PADDED_IDS]
    )
    assert count_states(graph)[0] == 2


def test_a_merge_whose_values_a_mask_changes_is_refused(tmp_path):
    ids = keras.Input((None,))
    embedded = L.Embedding(7, 4, mask_zero=True)(ids)
    with pytest.raises(EdgeGruError, match=r"'odd'.*mask"):
        read_graph(saved(keras.Model(ids, L.Multiply(name="odd")([embedded, steps()(embedded)])), tmp_path))


def padded(value):
    return np.where(PADDED_IDS[..., None], noise(4, 6, 3), np.float32(value))


@pytest.mark.parametrize("name", ["gru", "bidirectional", "backwards", "average", "ended by a convolution"])
def test_masking_skips_steps_wherever_they_stand(name, tmp_path):
    assert_reads(chain(L.Masking(-1.0), *MASKED[name]()), tmp_path, padded(-1))


@pytest.mark.parametrize(
    ("value", "near", "layer"),
    [(0.0, [0, 1e-20, 0], L.GRU), (0.1, [0.1, 0.10000001, 0.1], L.LSTM), (-1e9, [0, 0, 0], L.GRU)],
)
def test_masking_is_exact_in_integers_whatever_the_datas_offset(value, near, layer, tmp_path):
    model = chain(L.Masking(value), layer(4, return_sequences=True))
    path, x = saved(model, tmp_path), padded(value)
    x[3, 2] = near
    exported = edge_gru.export(path, data=noise(40, 6, 3) / 4 + 1)
    assert snr(ops.convert_to_numpy(model(x)), exported.run(x)) > 42
    stream = exported.stream()
    np.testing.assert_array_equal([np.array(stream.step(row)) for row in x[2]], exported.run(x)[2])


def test_masking_may_follow_an_embedding(tmp_path):
    model = chain(L.Embedding(7, 3), L.Masking(), L.GRU(4), shape=(None,))
    path, table = saved(model, tmp_path), model.layers[0].embeddings
    table.assign(table * ops.convert_to_tensor(np.arange(7)[:, None] % 5 > 0))
    model.save(path)
    assert_outputs(run_graph(read_graph(path), PADDED_IDS), [ops.convert_to_numpy(model(PADDED_IDS))])


def test_a_mask_outlives_a_layer_that_treats_the_steps_as_features(tmp_path):
    model = chain(
        L.Masking(), steps(), L.LayerNormalization((1, 2)), L.GlobalAveragePooling1D(), shape=(6, 3)
    )
    model.layers[1].supports_masking = True  # as it was before 3.16
    path = saved(model, tmp_path, "h5")
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = "3.15.0"
    assert_outputs(run_graph(read_graph(path), padded(0)), [ops.convert_to_numpy(model(padded(0)))])


def test_masks_are_merged(tmp_path):
    x = keras.Input((None, 3))
    zeros, ones, values = L.Masking()(x), L.Masking(1.0)(x), padded(0)
    values[3, 2] = 1
    merged = [L.Add()([zeros, ones]), L.Add()([zeros, x]), L.Concatenate()([zeros, L.Dense(2)(zeros)])]
    assert_reads(keras.Model(x, [L.GRU(2)(each) for each in merged]), tmp_path, values)


UNFOLLOWED = {
    "exactly 0 in computed values": lambda: [L.Dense(3), L.Masking()],
    "features with nan": lambda: [L.Masking(np.nan)],
    "Softmax.*gets a mask": lambda: [L.Masking(), L.Softmax()],
    "makes a mask inside itself": lambda: [L.TimeDistributed(L.Masking())],
}


@pytest.mark.parametrize("cause", UNFOLLOWED)
def test_a_mask_that_cannot_be_honoured_is_refused(cause, tmp_path):
    with pytest.raises(EdgeGruError, match=cause):
        read_graph(saved(chain(*UNFOLLOWED[cause](), steps()), tmp_path))


def test_a_mask_without_its_keyword_is_refused(tmp_path):
    ids = keras.Input((None,))
    mean = L.GlobalAveragePooling1D()(steps()(L.Embedding(7, 3)(ids)), ops.not_equal(ids, 0))
    with pytest.raises(EdgeGruError, match="no keyword"):
        read_graph(saved(keras.Model(ids, mean), tmp_path))


def test_normalizing_the_input_of_masking_is_refused(tmp_path):
    with pytest.raises(EdgeGruError, match="scale the inputs before padding"):
        edge_gru.export(saved(chain(L.Masking(), steps()), tmp_path), normalize=([1.0], [2.0]))


@pytest.mark.parametrize("size", [1e-24, -1e-30, np.finfo(np.float32).tiny])
def test_a_step_of_tiny_numbers_is_not_masked(size, tmp_path):
    model, x = chain(L.Masking(), L.GRU(4), shape=(None, 3)), np.ones((2, 6, 3), np.float32)
    x[:, 2:], x[:, 2:5, 1] = 0, size
    exported = edge_gru.export(saved(model, tmp_path))
    assert snr(ops.convert_to_numpy(model(x)), exported.run(x)) > 30


def test_a_mask_value_may_be_huge_but_not_tiny(tmp_path):
    model, x = chain(L.Masking(-1e30), L.GRU(4), shape=(None, 3)), noise(2, 6, 3)
    x[:, 3:] = -1e30
    exported = edge_gru.export(saved(model, tmp_path))
    assert snr(ops.convert_to_numpy(model(x)), exported.run(x)) > 30
    with pytest.raises(EdgeGruError, match="too near to 0"):
        read_graph(saved(chain(L.Masking(1e-30), steps()), tmp_path))
