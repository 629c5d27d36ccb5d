"""Modules in the styles that public repositories use, each read with no example and with one."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import Variable
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import edge_gru
from edge_gru_export.measure.snr import snr_db
from edge_gru_export.readers.pytorch.nested import leaves
from followed import assert_same, follow, network, noise, outputs

CASES = {}
LENGTHS = torch.tensor([12, 7, 9])


def ids(*shape, lengths=None):
    drawn = torch.randint(1, 20, shape, generator=torch.Generator().manual_seed(0))
    return drawn if lengths is None else drawn * (torch.arange(shape[1]) < lengths[:, None])


def gru(inputs=4, hidden=6, **options):
    return nn.GRU(inputs, hidden, **{"batch_first": True, **options})


def case(*arguments, **parts):
    def register(forward):
        CASES[forward.__name__] = (forward, arguments or (noise(3, 12, 4),), parts)

    return register


@case(
    ids(3, 12),
    LENGTHS,
    embed=nn.Embedding(20, 4),
    gru=nn.GRU(4, 6, 2, bidirectional=True),
    fc=nn.Linear(12, 3),
)
def sorted_and_unsorted(self, words, lengths):
    lengths, order = lengths.sort(descending=True)
    start = Variable(torch.zeros(4, words.size(0), 6))
    _, h = self.gru(pack_padded_sequence(self.embed(words[order].t()), lengths.cpu().numpy()), start)
    return self.fc(torch.cat([h[-1], h[-2]], 1))[order.argsort()]


@case(ids(3, 12), embed=nn.Embedding(20, 4), gru=gru(bidirectional=True), fc=nn.Linear(24, 3))
def spatial_dropout_and_two_pools(self, words):
    x = F.dropout2d(self.embed(words).unsqueeze(2).permute(0, 3, 2, 1), 0.2, self.training)
    y = self.gru(x.permute(0, 3, 2, 1).squeeze(2))[0].transpose(1, 2)
    return self.fc(torch.cat([F.avg_pool1d(y, y.size(2)), F.max_pool1d(y, y.size(2))], 1).squeeze(2))


@case(ids(3, 12, lengths=LENGTHS), embed=nn.Embedding(20, 4, padding_idx=0), gru=gru(), fc=nn.Linear(6, 3))
def lengths_from_padding(self, words):
    lengths = (words != 0).sum(1).cpu()
    packed = pack_padded_sequence(self.embed(words), lengths, batch_first=True, enforce_sorted=False)
    return self.fc(self.gru(packed)[1].squeeze(0))


@case(ids(3, 12, lengths=LENGTHS), embed=nn.Embedding(20, 4, padding_idx=0), gru=gru(), fc=nn.Linear(6, 3))
def last_word_before_padding(self, words):
    y = self.gru(self.embed(words))[0]
    return self.fc(y[torch.arange(len(y)), words.ne(0).sum(1) - 1])


@case(gru=gru(), score=nn.Linear(6, 6), context=nn.Parameter(torch.empty(6, 1)))
def attention_by_exp(self, x):
    y = self.gru(x)[0]
    scores = torch.tanh(self.score(y)).matmul(self.context).squeeze(-1)
    weights = torch.exp(scores - scores.max(1, keepdim=True).values)
    return (y * (weights / (weights.sum(1, keepdim=True) + 1e-10)).unsqueeze(-1).expand_as(y)).sum(1)


@case(gru=gru(), attention=nn.MultiheadAttention(6, 2, batch_first=True))
def last_step_attends(self, x):
    y = self.gru(x)[0]
    return self.attention(y[:, -1:], y, y)[0].squeeze(1)


@case(gru=gru(), score=nn.Linear(6, 1), fc=nn.Linear(12, 3))
def statistics_pooling(self, x):
    y = self.gru(x)[0]
    return self.fc(torch.cat([y.mean(1), y.var(1)], -1))


@case(gru=gru(), fc=nn.Linear(12, 3))
def deviation_pooling(self, x):
    y = self.gru(x)[0]
    return self.fc(torch.cat([y.mean(1), y.std(1)], -1))


@case(gru=gru(), fc=nn.Linear(6, 4))
def reversible_normalisation(self, x):
    mean = x.mean(1, keepdim=True).detach()
    deviation = torch.sqrt(torch.var(x, dim=1, keepdim=True, unbiased=False) + 1e-5)
    return self.fc(self.gru((x - mean) / deviation)[0][:, -1:]) * deviation + mean


@case(gru=gru(), gain=nn.Parameter(torch.empty(6)))
def handwritten_norms(self, x):
    x = (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6)
    y = self.gru(x)[0]
    y = y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gain
    return y / y.norm(dim=-1, keepdim=True)


@case(gru=gru(), mask=nn.Linear(6, 4))
def log_spectrum_mask(self, x):
    power = x**2
    return torch.sigmoid(self.mask(self.gru(torch.log(power + 1e-3))[0])) * power


@case(gru=gru(), fc=nn.Linear(6, 3))
def log_of_softmax(self, x):
    return torch.log(F.softmax(self.fc(self.gru(x)[0][:, -1]), dim=1))


@case(conv=nn.Conv2d(1, 5, (3, 4)), gru=nn.GRU(5, 6), fc=nn.Linear(6, 4), highway=nn.Linear(3, 1))
def full_width_conv2d_and_highway(self, x):
    features = F.relu(self.conv(x.view(len(x), 1, -1, 4))).squeeze(3)
    y = self.fc(self.gru(features.permute(2, 0, 1).contiguous())[1].squeeze(0))
    recent = x[:, -3:, :].permute(0, 2, 1).contiguous().view(-1, 3)
    return y + self.highway(recent).view(-1, 4)


@case(
    conv=nn.Conv1d(4, 8, 3, padding=1),
    squeeze=nn.Linear(8, 8),
    gru=gru(8),
)
def squeeze_and_excite(self, x):
    y = F.gelu(self.conv(x.transpose(1, 2)))
    y = y * torch.sigmoid(self.squeeze(F.adaptive_avg_pool1d(y, 1).view(len(y), -1))).view(len(y), -1, 1)
    return self.gru(y.transpose(1, 2))[1][-1]


@case(gru=gru(), second=gru(6), before=nn.BatchNorm1d(12), between=nn.BatchNorm1d(12))
def batch_norm_over_the_steps(self, x):
    return self.second(self.between(self.gru(self.before(x))[0]))[0]


@case(gru=gru(), position=nn.Embedding(200, 4))
def learned_positions(self, x):
    return self.gru(x + self.position(torch.arange(x.size(1))))[0]


@case(noise(3, 12, 4), noise(3, 2), gru=gru(), side=nn.Linear(2, 5), fc=nn.Linear(11, 1))
def static_features(self, x, static):
    return self.fc(torch.cat([self.gru(x)[0][:, -1], F.relu(self.side(static))], 1)).squeeze()


@case(noise(3, 12, 4), ids(3), shop=nn.Embedding(20, 3), gru=gru(7), fc=nn.Linear(6, 1))
def an_id_for_each_series(self, x, shop):
    shops = self.shop(shop).unsqueeze(1).repeat(1, x.size(1), 1)
    return self.fc(self.gru(torch.cat([x, shops], 2))[0][:, -1])


@case(encoder=gru(), decoder=gru(6), fc=nn.Linear(6, 4))
def autoencoder(self, x):
    code = self.encoder(x)[1][-1]
    return self.fc(self.decoder(code.unsqueeze(1).repeat(1, x.shape[1], 1))[0])


@case(encoder=gru(), decoder=gru(1), fc=nn.Linear(6, 1))
def free_running_decoder(self, x, target=None, teacher_forcing=0.5):
    _, h = self.encoder(x)
    step, result = x[:, -1:, :1], torch.zeros(x.size(0), 5, 1, device=x.device)
    for t in range(5):
        y, h = self.decoder(step, h)
        step = self.fc(y)
        result[:, t : t + 1] = step
    return result


@case(encoder=gru(), cell=nn.GRUCell(7, 6), score=nn.Linear(12, 1), fc=nn.Linear(6, 1))
def decoder_with_attention(self, x):
    memory, h = self.encoder(x)
    h, step, steps = h[0], x[:, -1, :1], []
    for _ in range(4):
        scores = self.score(torch.cat([h.unsqueeze(1).expand_as(memory), memory], 2)).tanh()
        h = self.cell(torch.cat([step, torch.bmm(scores.softmax(1).transpose(1, 2), memory)[:, 0]], 1), h)
        steps.append(step := self.fc(h))
    return torch.stack(steps, 1)


@case(noise(3, 12, 4), noise(3, 12, 2), decay=nn.Linear(2, 6), cell=nn.GRUCell(4, 6), fc=nn.Linear(6, 2))
def decaying_state(self, x, delta):
    h = x.new_zeros(x.size(0), 6)
    for t in range(x.size(1)):
        h = self.cell(x[:, t], h * torch.exp(-torch.max(torch.zeros_like(h), self.decay(delta[:, t]))))
    return self.fc(h)


@case(gru=gru(), mean=nn.Linear(6, 2), log_std=nn.Parameter(torch.empty(2)), value=nn.Linear(6, 1))
def actor_and_critic(self, x):
    y = self.gru(x)[0]
    mean = self.mean(y)
    return mean, self.log_std.exp().expand_as(mean), self.value(y).squeeze(-1)


@case(gru=gru(), fc=nn.Linear(6, 3))
def prediction_beside_scores(self, x):
    scores = self.fc(self.gru(x)[0][:, -1])
    return scores, scores.argmax(1)


@case(ids(3, 12), embed=nn.Embedding(20, 6), gru=gru(6))
def tied_and_flattened(self, words):
    y = self.gru(self.embed(words) * math.sqrt(6))[0]
    return F.log_softmax(y.reshape(-1, 6) @ self.embed.weight.t(), -1).view(*words.shape, -1)


@case(noise(3, 12, 4), LENGTHS, gru=gru(bidirectional=True))
def last_of_each_in_a_list(self, x, lengths):
    y, lengths = pad_packed_sequence(self.gru(pack_padded_sequence(x, lengths, True, False))[0], True)
    return torch.stack([y[row, length - 1] for row, length in enumerate(lengths)])


@case(gru=gru(8), fc=nn.Linear(6, 2))
def differences_and_checks(self, x):
    assert x.dim() == 3 and not torch.isnan(x).any()
    changes = torch.diff(x, dim=1, prepend=x[:, :1])
    return self.fc(self.gru(torch.cat([x, changes], -1))[0]).cumsum(1)


@case(gru=gru(8))
def differences_by_slices(self, x):
    return self.gru(torch.cat([x[:, 1:], x[:, 1:] - x[:, :-1]], -1))[0]


@case(gru=gru(1), fc=nn.Linear(6, 2))
def channels_as_sequences(self, x):
    batch, steps, channels = x.shape
    y = self.gru(x.permute(0, 2, 1).reshape(batch * channels, steps, 1))[1]
    return self.fc(y[-1]).view(batch, channels, 2)


@case(noise(3, 12, 2, 4), gru=gru(8), fc=nn.Linear(6, 2))
def joints_flattened(self, x):
    return self.fc(self.gru(x.flatten(2))[0][:, -1])


@case(gru=gru(), fc=nn.Linear(6, 4))
def where_positive(self, x):
    y = self.fc(self.gru(x)[0])
    return torch.where(y > 0, y, 0.1 * y)


REFUSED = {
    "learned_positions": "not time",
    "actor_and_critic": "do not compute from the input",
}


CONVERTED = [(name, with_example) for name in CASES if name not in REFUSED for with_example in (False, True)]
CONVERTED.remove(("channels_as_sequences", False))  # only the example tells how many channels there are
CONVERTED.remove(("full_width_conv2d_and_highway", False))  # only the example tells its one length


@pytest.mark.parametrize(("name", "with_example"), CONVERTED)
def test_the_exported_model_matches_the_module(name, with_example):
    forward, arguments, parts = CASES[name]
    module = network(forward, **parts)
    inputs = [argument for argument in arguments if argument is not LENGTHS]
    lengths = LENGTHS if len(inputs) < len(arguments) else None
    expected = [tensor for tensor in leaves(module(*arguments)) if tensor.is_floating_point()]
    if not with_example:  # nothing then shows that the features have axes of their own
        source = follow(module)
        lengths = lengths if source.padding_id is None else LENGTHS
        assert_same(
            outputs(source, *(x.flatten(min(x.ndim - 1, 2)) for x in inputs), lengths=lengths),
            expected,
        )
        return
    model = edge_gru.export(module, example=arguments)
    results = leaves(model.run(inputs if len(inputs) > 1 else inputs[0], lengths))
    for tensor, result in zip(expected, results, strict=True):
        assert result.shape == tensor.shape and snr_db(tensor.detach().numpy(), result) > 41


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_are_refused_with_the_cause_and_a_way_forward(name):
    forward, arguments, parts = CASES[name]
    with pytest.raises(edge_gru.EdgeGruError, match=f"{REFUSED[name]}.*--only.*convert"):
        follow(network(forward, **parts), arguments)


def test_square_roots_hold_over_twelve_orders_of_magnitude():
    squares = torch.logspace(-12, 12, 500).view(1, -1, 1)
    source = follow(network(lambda self, x: x.abs().sqrt()), noise(3, 12, 1))
    np.testing.assert_allclose(outputs(source, squares)[0], squares.sqrt(), rtol=1e-5)
