import pickle

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from edge_gru import EdgeGruError

X = np.random.default_rng(0).choice(np.float32([-1, 1]), (32, 20, 1))


def exported(forget_bias, fresh_bias=0):
    """Its one cell adds up the signs of its inputs."""
    lstm = nn.LSTM(1, 1, batch_first=True).requires_grad_(False)
    lstm.weight_hh_l0[:], lstm.bias_hh_l0[:] = 0.001, 0
    lstm.weight_ih_l0[:, 0] = torch.tensor([0.1, 0.1, 8, 0.1])
    lstm.bias_ih_l0[:] = torch.tensor([20, forget_bias, fresh_bias, 2])
    return lstm, edge_gru.export(lstm, data=X, min_snr=20)


def test_a_run_that_could_count_past_the_limit_and_back_is_refused():
    lstm, model = exported(30)
    x = np.repeat(np.float32([1, -1]), [30_000, 30_005])[None, :, None]
    np.testing.assert_allclose(model.run(x)[0, -1], lstm(torch.tensor(x))[0][0, -1], atol=0.02)
    state = model.run(x[:, :30_000], return_state=True)[1]
    for call in (lambda: model.run(np.ones((1, 70_000, 1))), lambda: model.run(x[:, :40_000], state=state)):
        with pytest.raises(EdgeGruError, match="counts to 65,536"):
            call()


def test_a_stream_goes_on_for_as_long_as_its_count_stays_under_the_limit():
    stream, ups = exported(30)[1].stream(), np.ones((30_000, 1), np.float32)
    for sign in (1, -1, 1, -1, 1, 1):
        stream.feed(sign * ups)
    stream = pickle.loads(pickle.dumps(stream))
    with pytest.raises(EdgeGruError, match=r"From (59|60),\d{3}, 30,000 more"):
        stream.feed(ups)
    with pytest.raises(EdgeGruError, match="1 more"):
        for frame in ups:
            stream.step(frame)


@pytest.mark.parametrize(("forget_bias", "fresh_bias"), [(3, 0), (30, 20)], ids=["forgets", "one way"])
def test_other_cells_run_for_any_length(forget_bias, fresh_bias):
    (lstm, model), x = exported(forget_bias, fresh_bias), np.ones((1, 70_000, 1), np.float32)
    np.testing.assert_allclose(model.run(x)[0, -1], lstm(torch.tensor(x))[0][0, -1], atol=0.02)
