import numpy as np
import pytest

from edge_gru import EdgeGruError
from networks import model_of, plain_gru

X = np.random.default_rng(0).normal(size=(2, 4, 5)).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    return model_of(plain_gru(np.random.default_rng(0)))


@pytest.mark.parametrize(
    "call",
    [
        lambda model, mask: model.run(mask(X)),
        lambda model, mask: model.run([list(sequence) for sequence in mask(X)]),
        lambda model, mask: model.run(X, lengths=mask(np.array([4, 2]))),
        lambda model, mask: model.run(X, state=mask(model.run(X, return_state=True)[1])),
        lambda model, mask: model.stream().step(mask(X[0, 0])),
        lambda model, mask: model.stream(2).step(mask(X[:, 0])),
        lambda model, mask: model.stream(2).feed(mask(X)),
        lambda model, mask: model.stream(2).reset(mask(np.array([True, False]))),
    ],
)
def test_masked_values_are_refused_and_an_empty_mask_changes_nothing(model, call):
    with pytest.raises(EdgeGruError, match="masked values"):
        call(model, lambda array: np.ma.masked_equal(array, array.flat[0]))
    np.testing.assert_equal(call(model, np.ma.asarray), call(model, np.asarray))
