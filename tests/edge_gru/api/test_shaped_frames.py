"""A stream's step, where features have several axes."""

import numpy as np
import pytest
import torch

import edge_gru
from edge_gru import EdgeGruError
from front_door import Net

X = np.random.default_rng(0).standard_normal((2, 5, 3, 2)).astype(np.float32)


class Masker(Net):
    def __init__(self):
        super().__init__(6, 6, last=False)

    def forward(self, x):
        return super().forward(x.flatten(2)).unflatten(2, (3, 2))


def test_a_frame_may_keep_its_axes_or_be_flat_and_the_result_follows_it():
    model = edge_gru.export(Masker(), example=torch.tensor(X))
    whole, one, both, out = model.run(X), model.stream(), model.stream(batch=2), np.empty((3, 2), np.float32)
    assert np.array_equal(one.step(X[0, 0]), whole[0, 0])
    assert np.array_equal(one.step(X[0, 1].ravel()), whole[0, 1].ravel())
    assert np.array_equal(one.step(X[0, 2].tolist()), whole[0, 2])
    with pytest.raises(EdgeGruError, match=r"shape \(3, 2\) in this stream, not \(2, 3\)"):
        one.step(X[0, 3].T)
    assert np.array_equal(one.step(X[0, 3], out=out), whole[0, 3])
    assert np.array_equal(both.step(X[:, 0]), whole[:, 0])
