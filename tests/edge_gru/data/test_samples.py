import os
import pickle
import zipfile
from functools import partial

import numpy as np
import pytest
import soundfile
import torch

from edge_gru import EdgeGruError
from edge_gru.data import limits
from edge_gru.data.samples import Signature, load_samples
from edge_gru.data.selection import Selection
from edge_gru_kernels.ports import Port

X = np.arange(30.0).reshape(3, 5, 2)
FLOATS, SCORES = Port("x", ("batch", "time", 2)), Port("y", ("batch", 2))


def load(data, port=FLOATS, vocab=None, **selection):
    signature = Signature((port,), (SCORES,), vocab, classes=("no", "yes"))
    return load_samples(data, signature, Selection(**selection)).samples


@pytest.fixture
def file(tmp_path):
    """Kinds are told by content, so the name says nothing."""
    return tmp_path / "data.bin"


@pytest.mark.parametrize(
    "save",
    [
        lambda out: np.save(out, np.asfortranarray(X.astype(">f4"))),
        lambda out: np.savez(out, X),
        lambda out: np.savez_compressed(out, x=X.astype(np.float16), extra=np.array([{}])),
    ],
)
def test_arrays_as_numpy_saves_them(file, save):
    with file.open("wb") as out:
        save(out)
    np.testing.assert_array_equal(load(file).inputs[0], X)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_audio_is_scaled_to_one(file, subtype):
    sound = X[0] / 16 - 0.25
    soundfile.write(file, sound, 8000, subtype, format="WAV")
    np.testing.assert_array_equal(load(file).inputs[0], sound[None])
    right = load(file, Port("x", ("batch", "time", 1)), columns="2")
    np.testing.assert_array_equal(right.inputs[0], sound[None, :, 1:])


def test_columns_never_choose_the_steps_of_a_channels_first_array():
    with pytest.raises(EdgeGruError, match="columns are steps"):
        load(X.swapaxes(1, 2), Port("x", ("batch", 2, "time")), columns="1-2")


def test_windows_are_whole_and_in_order():
    series = X.reshape(15, 2)
    np.testing.assert_array_equal(load(series, window=4).inputs[0], series[:12].reshape(3, 4, 2))
    np.testing.assert_array_equal(load(series, window=6, stride=9).inputs[0], [series[:6], series[9:]])


def test_labels_may_be_class_names():
    assert load({"x": X, "labels": ["yes", "no", "yes"]}).labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "cause"), [("2,1\n\n1,1\n0,2\n", "Line 2 .* is empty"), ("a,b,label\n2,1,0\n", "'label'")]
)
def test_rows_of_ids_keep_their_places_and_hold_no_label(file, text, cause):
    file.write_text(text)
    with pytest.raises(EdgeGruError, match=cause):
        load(file, Port("x", ("batch", "time"), tokens=3))


def test_text_is_read_by_word_or_by_character(file):
    file.write_text("b a\r\n\r\nc\r\n")
    ids = Port("x", ("batch", "time"), tokens=3)
    words = load(file, ids, ["<unk>", "a", "bb"])
    assert (words.inputs[0][..., 0].tolist(), words.lengths.tolist()) == ([[0, 1], [0, 0], [0, 0]], [2, 0, 1])
    one_hot = load(file, Port("x", ("batch", "time", 4)), ["a", "b", "c", " "])
    assert one_hot.inputs[0][0].tolist() == np.eye(4)[[1, 3, 0]].tolist()


@pytest.mark.parametrize(
    ("text", "vocab", "wanted"),
    [
        ("Great film", ["great", "film"], "lower case"),
        ("Ab", ["a", "b"], "lower case"),
        ("great, film", ["great", "film"], "punctuation"),
        ("great film.", ["great", "film"], "punctuation"),
        ("great films", ["great", "film", "##s"], "pieces"),
        ("Great film", ["great", "film", "Bad"], [0, 2]),
        ("great, film", ["great", "film", "bad,"], [0, 2]),
        ("great. Zorro film", ["great", "film"], [0, 0, 2]),
    ],
)
def test_text_that_training_would_have_prepared_is_not_read_as_unknown(text, vocab, wanted, file):
    file.write_text(text)
    read = partial(load, file, Port("x", ("batch", "time"), tokens=len(vocab) + 1), ["[UNK]", *vocab])
    if isinstance(wanted, str):
        with pytest.raises(EdgeGruError, match=wanted):
            read()
    else:
        assert read().inputs[0].ravel().tolist() == wanted


@pytest.mark.parametrize(
    ("data", "selection", "cause"),
    [
        ({"inputs": X, "targets": X}, {}, "no `x`; it has: inputs, targets"),
        ({"x": X, "lengths": [1, 2, 6]}, {}, "x has 5 steps"),
        ({"x": X, "lengths": [1.5, 2, 3]}, {}, "fractions"),
        ({"x": X, "labels": [0] * 5}, {}, "swap the first two axes"),
        ({"x": X, "labels": ["maybe"] * 3}, {}, "'maybe'"),
        ({"x": X, "labels": [0] * 3}, {"window": 2}, "cannot cut"),
        ([X[0], X[1, :2]], {}, "Pad sequences"),
        ((X, [0, 1, 0]), {}, "Give labels by name"),
        ((rows for rows in X), {}, "is a generator"),
        (np.ma.masked_equal(X, 7), {}, "masked"),
        ({"x": X, "labels": np.ma.masked_equal([0, 1, 0], 1)}, {}, "masked"),
        (X[:0], {}, "empty"),
        (X * 1e300, {}, "at step 0 of sequence 0"),
        (np.full((1, 1, 2), np.inf, np.float16), {}, "holds inf"),
        (X + 0j, {}, "real numbers"),
        (X, {"row_order": "reversed"}, "rows of a CSV file"),
        (X, {"window": 6}, "has 5 steps"),
    ],
)
def test_data_that_does_not_fit(data, selection, cause):
    with pytest.raises(EdgeGruError, match=cause):
        load(data, **selection)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (pickle.dumps(X), "a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x93NUMPY\x01\x00", "damaged"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"RIFF\0\0\0\0WAVE", "as audio"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a kind of file"),
    ],
)
def test_files_that_hold_no_data(file, content, cause):
    file.write_bytes(content)
    with pytest.raises(EdgeGruError, match=cause):
        load(file)


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "ragged.npz", x=np.array([X[0], X[1, :2]], object))
    with pytest.raises(EdgeGruError, match="Python objects"):
        load(tmp_path / "ragged.npz")


def test_an_archive_is_measured_unpacked(file, monkeypatch):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(3 << 20))
    monkeypatch.setattr(limits, "ARRAY_BYTES", 1 << 20)
    with pytest.raises(EdgeGruError, match=r"3 MiB.*limit"):
        load(file)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_rather_than_read_in_part(file):
    os.mkfifo(file)
    with pytest.raises(EdgeGruError, match="pipe"):
        load(file)


def test_a_bfloat16_tensor_keeps_its_values():
    np.testing.assert_array_equal(load(torch.tensor(X).bfloat16()).inputs[0], X)
