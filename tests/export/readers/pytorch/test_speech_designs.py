"""Parts of well-known speech networks, as their authors spell them, against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import edge_gru
from edge_gru_kernels.errors import EdgeGruError
from followed import assert_same, follow, network, noise, outputs
from graph_runs import snr
from onnx_models import from_torch

pytestmark = pytest.mark.filterwarnings("ignore")
HIDDEN = torch.tensor(np.eye(4, k=1, dtype=bool))


def then_gru(function, width=24, **parts):
    """The function takes (batch, time, 4 bands, 6 features)."""

    def forward(self, x):
        return self.gru(function(self, x.view(*x.shape[:2], 4, 6)).reshape(*x.shape[:2], -1))[0]

    return network(forward, gru=nn.GRU(width, 5, batch_first=True), **parts)


def attending(**settings):
    def across_bands(self, x):
        parts = self.fc(x.flatten(0, 1)).unflatten(2, (2, 9)).transpose(1, 2).chunk(3, -1)
        return F.scaled_dot_product_attention(*parts, **settings)

    return then_gru(across_bands, fc=nn.Linear(6, 18))


def with_heads(result, width, layer, **settings):
    def across_bands(self, x):
        bands = x.flatten(0, 1)
        keys = bands[..., : layer.kdim]
        return self.heads(bands, keys, keys, **settings)[result]

    return then_gru(across_bands, width, heads=layer)


def cumulative_norm(self, x):
    counts = torch.arange(6, 6 * x.shape[1] + 1, 6).view(1, -1, 1)
    return x - (x.sum(3).cumsum(1) / counts)[..., None]


def sub_bands(self, x):
    batch, steps, _ = x.shape
    padded = F.pad(x.mT[:, None], [0, 0, 2, 2], mode="reflect")
    near = F.unfold(padded, (5, steps)).reshape(batch, 5, steps, 24).permute(0, 3, 2, 1)
    return self.lstm(near.reshape(batch * 24, steps, 5))[0].reshape(batch, 24, steps, 3).transpose(1, 2)


def projected(**settings):
    lstm = nn.LSTM(24, 9, 2, batch_first=True, proj_size=4, **settings)
    return network(lambda self, x: self.lstm(x)[0], lstm=lstm)


STREAMING = {
    "attention": attending,
    "attention, scaled and masked": lambda: attending(scale=0.3, attn_mask=~HIDDEN),
    "attention, causal": lambda: attending(is_causal=True),
    "attention, masked by a sum": lambda: attending(attn_mask=-1e9 * HIDDEN),
    "attention, biased": lambda: attending(attn_mask=noise(4, 4)),
    "heads": lambda: with_heads(0, 24, nn.MultiheadAttention(6, 2, batch_first=True), attn_mask=HIDDEN),
    "heads' shares": lambda: with_heads(
        1, 16, nn.MultiheadAttention(6, 3, 0.1, False, kdim=4, vdim=4, batch_first=True)
    ),
    "cumulative norm": lambda: then_gru(cumulative_norm),
    "sub-bands": lambda: network(sub_bands, lstm=nn.LSTM(5, 3, batch_first=True)),
    "projected LSTM": projected,
}
DESIGNS = STREAMING | {"projected both ways": lambda: projected(bidirectional=True, bias=False)}


@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_holds_at_any_length_and_streams_if_it_is_causal(name):
    module, x = DESIGNS[name](), noise(2, 150, 24, seed=2)
    model = edge_gru.export(module, example=noise(2, 11, 24), data=noise(4, 40, 24))
    whole = model.run(x.numpy())
    assert snr(module(x).detach().numpy(), whole) > 38
    if name in STREAMING:
        stream = model.stream(2)
        np.testing.assert_array_equal(
            np.hstack([stream.feed(part.numpy()) for part in x.split(70, 1)]), whole
        )


PRODUCTS = {
    "rows by rows": (lambda a, b: a @ b.transpose(2, 3), 16),
    "columns by columns": (lambda a, b: a.transpose(2, 3) @ b, 36),
    "two axes summed": (
        lambda a, b: torch.einsum("btqij,btkji->btkq", a.unflatten(3, (2, 3)), b.unflatten(3, (3, 2))),
        16,
    ),
    "one side shared by groups": (lambda a, b: a.unflatten(2, (2, 2)) @ b.transpose(2, 3)[:, :, None], 16),
    "one side for a whole sequence": (lambda a, b: a @ b.mean(1, keepdim=True).transpose(2, 3), 16),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("route", ["module", "onnx"])
def test_a_product_of_two_values_is_one_operation(name, route, tmp_path):
    product, width = PRODUCTS[name]
    module = then_gru(lambda self, x: product(x, self.fc(x).tanh()), width, fc=nn.Linear(6, 6))
    source = module if route == "module" else from_torch(module, [noise(2, 11, 24)], tmp_path)
    example, x = noise(2, 11, 24) if route == "module" else None, noise(3, 50, 24, seed=2)
    model = edge_gru.export(source, example=example, data=noise(4, 40, 24))
    assert "matmul" in model.runtime.manifest["operations"]
    assert snr(module(x).detach().numpy(), model.run(x.numpy())) > 45


@pytest.mark.parametrize(
    "settings",
    [
        {"is_causal": True},
        *({"attn_mask": torch.where(HIDDEN, low, 0.0)} for low in (-torch.inf, torch.finfo().min, -1e9)),
    ],
)
def test_a_mask_that_an_onnx_file_adds_to_the_scores_hides_them(settings, tmp_path):
    def across_bands(self, x):
        return F.scaled_dot_product_attention(*self.fc(x).chunk(3, -1), **settings)

    module, x = then_gru(across_bands, fc=nn.Linear(6, 18)), noise(3, 50, 24, seed=2)
    model = edge_gru.export(from_torch(module, [noise(2, 11, 24)], tmp_path), data=noise(4, 40, 24))
    assert snr(module(x).detach().numpy(), model.run(x.numpy())) > 40


def test_a_count_of_steps_is_read_from_onnx_too(tmp_path):
    module, x = then_gru(cumulative_norm), noise(2, 150, 24)
    model = edge_gru.export(from_torch(module, [noise(2, 11, 24)], tmp_path), data=noise(4, 40, 24))
    assert snr(module(x).detach().numpy(), model.run(x.numpy())) > 38


def test_a_table_that_stops_counting_is_not_taken_for_a_count():
    table = torch.arange(1, 20_000).clamp(max=9_000)
    module = then_gru(lambda self, x: x.cumsum(1) / table[: x.shape[1], None, None])
    with pytest.raises(EdgeGruError, match="table of positions"):
        follow(module, noise(2, 11, 24))


def test_a_projected_lstm_gives_both_its_final_states():
    module, x = network(lambda self, x: self.lstm(x)[1], lstm=nn.LSTM(4, 9, 2, proj_size=3)), noise(8, 3, 4)
    assert_same(outputs(follow(module, noise(7, 2, 4)), x), module(x))


def overlap_added(cut):
    def forward(self, x):
        frames = self.gru(self.encoder(F.pad(x[:, None], (24, 24))).mT)[0].mT
        squares = (torch.hamming_window(32) ** 2)[None, :, None].repeat(1, 1, frames.size(-1))
        envelope = F.conv_transpose1d(squares, torch.eye(32)[:, None], stride=8)
        return (self.decoder(frames) / (envelope + 1e-8))[:, 0, cut:-cut]

    parts = {"encoder": nn.Conv1d(1, 6, 32, 8), "decoder": nn.ConvTranspose1d(6, 1, 32, 8, bias=False)}
    return network(forward, gru=nn.GRU(6, 6, batch_first=True), **parts)


def test_samples_may_be_divided_by_the_sum_of_their_windows():
    module, x = overlap_added(24), noise(2, 403)
    assert_same(outputs(follow(module), x), module(x))


def test_that_sum_is_not_taken_to_repeat_where_it_fades():
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        follow(overlap_added(16))


def waveform_unet(self, x):
    first = self.down(F.pad(x[:, None], (0, self.padding))).relu()
    second = self.deeper(first).relu()
    y = self.up(second + self.lstm(second.permute(2, 0, 1))[0].permute(1, 2, 0)).relu()
    return self.out(y + first[..., : y.shape[-1]])[:, 0, : x.shape[-1]]


@pytest.mark.parametrize(
    "padding", [52, 56, 60, 64]
)  # with one, the skip fits at the length that is followed
def test_a_signal_may_enter_by_a_short_convolution(padding):
    down = {"down": nn.Conv1d(1, 3, 8, 4), "deeper": nn.Conv1d(3, 5, 8, 4)}
    up = {"up": nn.ConvTranspose1d(5, 3, 8, 4), "out": nn.ConvTranspose1d(3, 1, 8, 4)}
    module, x = network(waveform_unet, **down, lstm=nn.LSTM(5, 5), **up, padding=padding), noise(2, 403)
    assert_same(outputs(follow(module, shapes=[(1, 64_000)]), x), module(x))


def test_a_slice_on_a_branch_that_never_runs_is_no_limit():
    def forward(self, x, caches=None):
        if caches:
            caches = caches[: self.rate]
        return self.gru(x)[0].reshape(len(x), -1, 5)

    module, x = network(forward, gru=nn.GRU(4, 5, batch_first=True), rate=10**6), noise(2, 9, 4)
    assert_same(outputs(follow(module, x), x), module(x))


def test_starred_caches_are_states():
    def forward(self, frame, *caches):
        seen = torch.cat([caches[0], frame], 2)
        y, h = self.gru(self.conv(seen)[:, 0], caches[1])
        return y, seen[:, :, 1:], h

    module = network(forward, conv=nn.Conv2d(1, 1, (3, 1)), gru=nn.GRU(4, 5, batch_first=True))
    x, caches, wanted = noise(1, 9, 1, 1, 4), [torch.zeros(1, 1, 2, 4), torch.zeros(1, 1, 5)], []
    source = follow(module, (x[:, 0], *caches))
    for frame in x.unbind(1):
        y, *caches = module(frame, *caches)
        wanted.append(y)
    assert_same(outputs(source, x.flatten(2)), torch.cat(wanted, 1))
