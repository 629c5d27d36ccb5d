"""What a forward() does only to rare values or lengths is followed or refused."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence

import edge_gru
from edge_gru_kernels.errors import EdgeGruError
from followed import assert_same, follow, network, noise, outputs

FAR = 500  # no input of the export's own check is so large


def gru():
    return nn.GRU(4, 6, batch_first=True)


def after(change):
    """The change is made to a copy of the input, in place or by returning another tensor."""

    def forward(self, x):
        x = x.clone()
        changed = change(x)
        return self.gru((x if changed is None else changed) / FAR)[0]

    return network(forward, gru=gru())


def in_a_column(x):
    x[..., 0].clamp_(-FAR, FAR)


def in_data(x):
    x.data.clamp_(-FAR, FAR)


def as_data(x):
    x.data = x.data.clamp(-FAR, FAR)


def under_an_earlier_view(x):
    view = x.transpose(1, 2)[:, 1:]
    x.clamp_(-FAR, FAR)
    return torch.cat([view.transpose(1, 2), x[..., :1]], -1)


def by_a_mask(x):
    x[..., 1:][x[..., 1:] > FAR] = 0
    x[x != x] = 0


def and_then_copied(x):
    x[..., 1] = x[..., 0].clamp_(max=FAR)
    x[..., 2] *= 2
    x[..., 3].copy_(x[..., 3].clamp(min=-FAR))


def flags_as_bool(x):
    return x * ~(x > FAR).sum(-1, keepdim=True).bool()


def flags_added(x):
    return x * (1 - ((x[..., :1] > FAR) + (x[..., 1:2] > FAR)).float())


@pytest.mark.parametrize(
    "change",
    [
        in_a_column,
        in_data,
        as_data,
        under_an_earlier_view,
        by_a_mask,
        and_then_copied,
        flags_as_bool,
        flags_added,
    ],
)
def test_what_only_large_values_show_is_followed(change):
    module, x = after(change), 2 * FAR * noise(3, 9, 4)
    assert_same(outputs(follow(module, noise(2, 7, 4)), x), module(x))


def test_a_constant_mask_hides_scores_of_any_size():
    def attend(x):
        return FAR * (3 * x).masked_fill(torch.tensor([True, False, True, False]), -torch.inf).softmax(-1)

    module, x = after(attend), 2 * FAR * noise(3, 9, 4)
    assert_same(outputs(follow(module, noise(2, 7, 4)), x), module(x))


def in_the_last_step(x):
    x[:, -1].clamp_(max=FAR)


def halved_if_far(x):
    return x / 2 if bool(x.max() > 500) else x


REFUSED = {
    "TorchScript function halved_if_far": torch.jit.script(halved_if_far),
    "through a view": in_the_last_step,
    "calls nonzero": lambda x: x / 2 if len(torch.nonzero(x > FAR)) else x,
    "picks elements": lambda x: x / 2 if x[x > FAR].numel() else x,
    "takes values out": lambda x: x / 2 if FAR in x else x,
    "to branch on them": lambda x: x / 2 if torch.is_nonzero((x > FAR).any()) else x,
    "calls new_tensor": lambda x: x - x.new_tensor((x - FAR).relu()),
    "had large values": lambda x: FAR * (x + 8).log().nan_to_num(),
    "had zeros": lambda x: FAR * torch.where((x / x).isnan(), 3.0, x),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_followed_is_refused(cause):
    with pytest.raises(EdgeGruError, match=cause):
        follow(after(REFUSED[cause]), noise(2, 7, 4))


def test_a_scripted_function_that_the_module_holds_is_refused_by_name():
    module = network(
        lambda self, x: self.gru(self.first(x))[0], gru=gru(), first=torch.jit.script(halved_if_far)
    )
    with pytest.raises(EdgeGruError, match="TorchScript function halved_if_far"):
        follow(module)
    assert module.first(torch.tensor([600.0])) == 300


def hidden_by(is_padding):
    def forward(self, ids):
        return self.gru(self.table(ids.clamp(max=49).masked_fill(ids > 49, 1)))[0].masked_fill(
            is_padding(ids)[..., None], 0
        )

    return network(forward, table=nn.Embedding(50, 4), gru=gru())


@pytest.mark.parametrize(
    "is_padding",
    [
        lambda ids: (ids != 0) == 0,
        lambda ids: ids.sign().ne(1),
        lambda ids: (1 - (ids > 0).float() * (ids != 3)).bool(),
    ],
)
def test_a_mask_of_ids_is_tested_for_equality(is_padding):
    module, ids = hidden_by(is_padding), torch.tensor([[7, 49, 3, 0, 0], [1, 0, 0, 0, 0]])
    assert_same(outputs(follow(module), ids), module(ids))


def by_heads(self, y, is_padding):
    return self.heads(self.query.expand(len(y), -1, -1), y, y, key_padding_mask=is_padding)[0]


def by_product(self, y, is_padding):
    return F.scaled_dot_product_attention(y[:, :1], y, y, ~is_padding[:, None])


def by_maximum(self, y, is_padding):
    return (y - is_padding.float()[..., None] * 1e30).amax(1)


@pytest.mark.parametrize("pool", [by_heads, by_product, by_maximum])
def test_a_pool_leaves_out_padding_ids(pool):
    module = network(
        lambda self, ids: pool(self, self.gru(self.table(ids))[0], ids == 0),
        table=nn.Embedding(50, 4),
        gru=gru(),
        heads=nn.MultiheadAttention(6, 2, batch_first=True),
        query=nn.Parameter(torch.empty(1, 1, 6)),
    )
    ids = torch.tensor([[7, 49, 3, 0, 0], [1, 0, 0, 0, 0]])
    torch.testing.assert_close(torch.tensor(edge_gru.export(module).run(ids)), module(ids), atol=0.01, rtol=0)


def test_ids_that_are_numbers_too_are_refused():
    def forward(self, ids):
        return self.gru(torch.cat([self.table(ids), ids[..., None].float()], -1))[0]

    with pytest.raises(EdgeGruError, match="used as numbers"):
        follow(network(forward, table=nn.Embedding(9, 3), gru=gru()))


def test_inputs_that_equal_a_threshold_do_so_though_the_data_is_centred_elsewhere():
    def forward(self, x):
        is_padding = x.abs().sum(-1, keepdim=True) == 0
        return torch.cat([x >= 3, x > 3, x <= -1, x != 0, is_padding], -1).float(), self.gru(x / 20)[0]

    module = network(forward, gru=gru())
    data = noise(32, 20, 4) * torch.tensor([0.1, 0.001, 0.3, 0.03]) + torch.tensor([5.3, 0.1, 17.77, 3.01])
    x = torch.tensor([3.0, 0, -1])[None, :, None].repeat(1, 1, 4)
    assert (edge_gru.export(module, example=data, data=data).run(x)[0] == module(x)[0].numpy()).all()


def test_the_padding_of_each_sequence_is_overwritten_in_turn():
    def forward(self, x, lengths):
        y = self.gru(x)[0].clone()
        for row, length in enumerate(lengths):
            y[row, length:] = -1e9
        return y.amax(1)

    module, x, lengths = network(forward, gru=gru()), noise(3, 9, 4), torch.tensor([4, 9, 1])
    assert_same(outputs(follow(module), x, lengths=lengths), module(x, lengths))


def test_an_activation_that_is_spelled_out_keeps_its_bits_beside_a_large_value():
    def forward(self, x):
        return torch.cat([1 / (1 + torch.exp(-x)), torch.log(1 + torch.exp(x)), self.gru(x)[0]], -1)

    module, x = network(forward, gru=gru()), torch.tensor([[[-40.0, 0.3, 40, -1]]])
    torch.testing.assert_close(
        torch.tensor(edge_gru.export(module).run(x))[..., :8], module(x)[..., :8], atol=0.01, rtol=0
    )


def fill_data(scores, is_padding):
    scores.data.masked_fill_(is_padding.data, -torch.inf)


def assign(scores, is_padding):
    scores[is_padding] = -torch.inf


@pytest.mark.parametrize("hide", [fill_data, assign])
def test_padding_is_masked_in_place_though_random_ids_hold_none(hide):
    def forward(self, ids):
        y = self.gru(self.table(ids))[0]
        scores = self.score(y).squeeze(-1)
        hide(scores, ids.eq(0))
        return (scores.softmax(1)[..., None] * y).sum(1)

    module = network(forward, table=nn.Embedding(30_000, 4), gru=gru(), score=nn.Linear(6, 1))
    ids = torch.tensor([[7, 912, 3, 0, 0], [5, 0, 0, 0, 0]])
    assert_same(outputs(follow(module), ids), module(ids))


@pytest.mark.parametrize("batch", [1, 3])
def test_running_statistics_are_not_cleared_as_a_state_is(batch):
    def forward(self, x):
        y = self.gru(x - self.state_mean)[0]
        self.state_mean = 0.9 * self.state_mean + 0.1 * x.mean((0, 1))
        return y

    module, x = network(forward, gru=gru(), state_mean=3 * noise(4)), noise(batch, 9, 4)
    source = follow(module, x)
    assert_same(outputs(source, x), copy.deepcopy(module)(x))
    assert any("remembers earlier calls" in note for note in source.notes)


def test_a_step_keeps_the_start_of_its_running_mean():
    def forward(self, x):
        self.norm_state = 0.9 * self.norm_state + 0.1 * x
        self.h = self.cell(x - self.norm_state, self.h)
        return self.h

    module = network(forward, cell=nn.GRUCell(4, 6), h=None, norm_state=torch.linspace(-6, -9, 4)[None])
    source, x = follow(module, noise(1, 4)), noise(3, 8, 4)
    assert_same(outputs(source, x), torch.stack([module(frame) for frame in x.unbind(1)], 1))


def test_a_step_whose_memory_cannot_be_followed_is_not_exported_without_it():
    def forward(self, x):
        self.calls += 1
        self.h = self.cell(x, self.h if self.calls % 40 else None)
        return self.h

    with pytest.raises(EdgeGruError, match="could not be followed"):
        follow(network(forward, cell=nn.GRUCell(4, 6), h=None, calls=0), noise(1, 4))


def test_inference_mode_and_sparse_attributes_are_no_obstacle():
    @torch.inference_mode()
    def forward(self, x):
        x = x @ self.mixing.to_dense()
        x[..., 0].clamp_(max=FAR)
        return self.gru(x / FAR)[0]

    module, x = network(forward, gru=gru(), mixing=torch.eye(4).flip(0).to_sparse()), 2 * FAR * noise(3, 9, 4)
    assert_same(outputs(follow(module), x), module(x))


@pytest.mark.parametrize("batch", [1, 3])
def test_a_state_that_is_left_over_from_training_is_cleared(batch):
    def forward(self, x):
        if self.hidden.size(1) != len(x):
            self.hidden = torch.zeros(1, len(x), 6)
        y, self.hidden = self.gru(x, self.hidden)
        return y

    module, x = network(forward, gru=gru(), hidden=noise(1, batch, 6).tanh()), noise(batch, 9, 4)
    assert_same(outputs(follow(module), x), module.gru(x)[0])


def test_a_kept_state_starts_as_it_was_set():
    def forward(self, x):
        y, self.hidden = self.gru(x, self.hidden)
        return y

    module, x = network(forward, gru=gru(), hidden=torch.full((1, 1, 6), 0.5)), noise(1, 9, 4)
    assert_same(outputs(follow(module, x), x), copy.deepcopy(module)(x))


@pytest.mark.parametrize("count", [4, 10])
def test_a_sum_of_the_last_steps_keeps_its_divisor_where_there_are_fewer(count):
    module = network(lambda self, x: self.gru(x)[0][:, -count:].sum(1) / count, gru=gru())
    source = follow(module)
    assert source.fewest_steps == 0
    assert_same(outputs(source, x := noise(2, 2, 4)), module(x))


def test_a_length_at_which_padding_leaks_in_is_refused(tmp_path):
    def forward(self, x, lengths):
        pooled = F.avg_pool1d(x.transpose(1, 2), 2).transpose(1, 2)
        return self.gru(pack_padded_sequence(pooled, (lengths // 2).clamp(min=1), True, False))[1][0]

    model = edge_gru.export(network(forward, gru=gru()), tmp_path / "model.egru")
    with pytest.raises(EdgeGruError, match="at least 2 steps"):
        model.run(noise(2, 8, 4), lengths=[8, 1])


def test_an_argument_that_gives_the_inputs_length_follows_it():
    def forward(self, x, seq_len, gain):
        return self.gru(x)[0][:, seq_len - 1] * gain

    module = network(forward, gru=gru())
    source = follow(module, (noise(2, 12, 4), 12, 12))
    assert_same(outputs(source, x := noise(3, 20, 4)), module(x, 20, 12))
    assert source.notes == ("The model holds for gain=12, as in the example.",)
