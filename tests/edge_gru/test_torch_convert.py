"""edge_gru.torch.convert, against the PyTorch layers that it replaces."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from edge_gru import AccuracyError, EdgeGruError, export
from edge_gru.torch import GRU, GRUCell, convert
from edge_gru_export.measure.snr import snr_db
from followed import network, noise, randomised


def assert_close(got, expected, floor=38):
    if isinstance(expected, PackedSequence):
        assert all(a is b or torch.equal(a, b) for a, b in zip(got[1:], expected[1:], strict=True))
        assert_close(got.data, expected.data, floor)
    elif isinstance(expected, tuple):
        for pair in zip(got, expected, strict=True):
            assert_close(*pair, floor)
    else:
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert snr_db(expected.detach().double().numpy(), got.detach().double().numpy()) > floor


@pytest.fixture(scope="module")
def small():
    layer = randomised(nn.GRU(5, 7))
    return layer, convert(layer)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "num_layers": 3, "dropout": 0.5},
        {"bidirectional": True, "bias": False},
        {"bidirectional": True, "batch_first": True, "num_layers": 2},
    ],
)
def test_a_gru_takes_every_call_that_pytorchs_does(options):
    layer = randomised(nn.GRU(5, 19, **options))
    converted, stack = convert(layer), layer.num_layers * (1 + layer.bidirectional)
    x, h = noise(3, 11, 5) if layer.batch_first else noise(11, 3, 5), noise(stack, 3, 19, seed=2)
    ragged = [noise(steps, 5, seed=steps) for steps in (4, 9, 1)]
    packed, in_order = pack_sequence(ragged, False), pack_sequence(sorted(ragged, key=len, reverse=True))
    strided = x.transpose(0, 2).contiguous().transpose(0, 2).requires_grad_()
    for call in [
        (x,),
        (strided, h),
        (ragged[1],),
        (ragged[1], h[:, 0]),
        (packed,),
        (packed, h),
        (in_order, h),
    ]:
        assert_close(converted(*call), layer(*call))
    assert_close(converted(input=x, hx=h), layer(x, h))


@pytest.mark.parametrize("bias", [True, False])
def test_a_cell_takes_every_call_that_pytorchs_does(bias):
    cell = randomised(nn.GRUCell(5, 19, bias))
    converted, x, h = convert(cell), noise(40, 5), noise(40, 19, seed=2)
    assert isinstance(converted, GRUCell)
    for call in [(x,), (x, h), (x[:1], h[:1]), (x[0],), (x[0], h[0]), (x[::2], h[::2])]:
        assert_close(converted(*call), cell(*call))
    assert converted(x[:0], h[:0]).shape == (0, 19)


def test_steps_give_the_bits_of_one_call(small):
    _, converted = small
    x, state, steps = noise(50, 2, 5), None, []
    for frame in x.split(1):
        y, state = converted(frame, state)
        steps.append(y)
    whole, final = converted(x)
    assert torch.equal(torch.cat(steps), whole) and torch.equal(state, final)


def test_a_cell_keeps_a_long_memory():
    cell = randomised(nn.GRUCell(2, 4))
    cell.bias_ih.data[4:8] = 9
    converted, x = convert(cell), torch.ones(1, 2)
    expected = got = torch.zeros(1, 4)
    with torch.no_grad():
        for _ in range(2000):
            expected, got = cell(x, expected), converted(x, got)
    assert_close(got, expected)


def test_threads_share_a_layer_and_large_batches_are_split(small, monkeypatch):
    _, converted = small
    calls = [(noise(1 + seed % 2, 2, 5, seed=seed), noise(1, 2, 7, seed=seed)) for seed in range(200)]
    calls.append((noise(2000, 101, 5), noise(1, 101, 7)))
    alone = [converted(*call) for call in calls]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(lambda call: converted(*call), calls), alone, strict=True):
            assert all(map(torch.equal, got, expected))


def cluttered(self, x):
    self.gru.flatten_parameters()
    assert isinstance(self.gru, nn.GRU)
    start = next(self.gru.parameters()).new_zeros(self.gru.num_layers, len(x), self.gru.hidden_size)
    y = self.gru(self.conv(x[:, None])[:, 0], start)[0]
    state = None
    for frame in (y + self.again[0](x)[0]).unbind(1):
        state = self.cell(frame, state)
    return state


@pytest.mark.parametrize(
    "example", [None, noise(8, 30, 5), lambda net: [net(noise(4, n, 5)) for n in (9, 20)]]
)
def test_a_network_is_copied_with_all_its_grus_converted(example):
    gru = nn.GRU(5, 7, batch_first=True)
    parts = {"conv": nn.Conv2d(1, 1, 3, padding=1), "gru": gru, "again": nn.ModuleList([gru])}
    net = network(cluttered, **parts, cell=nn.GRUCell(7, 6)).train()
    weights, random = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    converted = convert(net, example)
    assert isinstance(converted.gru, GRU) and converted.gru is converted.again[0] and not converted.training
    for layer in (converted.gru, converted.cell):
        assert layer.model.record["measured_on"]["kind"] == ("probes" if example is None else "data")
        assert all(weight.numel() == 1 for weight in layer.parameters())
    assert_close(converted(noise(3, 12, 5)), net(noise(3, 12, 5)))
    assert type(net.gru) is nn.GRU and net.training and torch.equal(random, torch.get_rng_state())
    assert all(torch.equal(value, weights[key]) for key, value in net.state_dict().items())


class Doubled(nn.GRU):
    def forward(self, x):
        return 2 * super().forward(x.flip(-1))[0]


@pytest.mark.parametrize("kind", [nn.GRU, nn.GRUCell, Doubled])
def test_copies_pickles_and_state_dicts_give_the_same_bits(kind):
    layer, x = randomised(kind(5, 7)), noise(9, 5)
    converted = convert(layer, x)
    assert_close(converted(x), layer(x))
    file, other = io.BytesIO(), convert(randomised(kind(5, 7), seed=1))
    torch.save(converted.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for twin in (copy.deepcopy(converted), pickle.loads(pickle.dumps(converted)), other, convert(converted)):
        assert isinstance(twin, kind) and torch.equal(twin.to("cpu")(x)[0], converted(x)[0])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [parametrizations.weight_norm, nn.utils.weight_norm, lambda *given: prune.l1_unstructured(*given, 0.5)],
)
def test_computed_weights_are_converted_as_they_stand(change):
    layer = nn.GRU(5, 7)
    change(layer, "weight_hh_l0")
    converted = convert(randomised(layer))
    assert_close(converted(noise(9, 2, 5)), layer(noise(9, 2, 5)))


class Shrinking(nn.GRU):
    def forward(self, x):
        self.weight_hh_l0.data.clamp_(-0.05, 0.05)
        return super().forward(x)


def test_a_layer_is_compared_with_the_original_on_the_example():
    with pytest.raises(AccuracyError, match="against the original"):
        convert(randomised(Shrinking(5, 7)), noise(9, 2, 5))


def test_the_floor_holds_from_the_start_states_that_a_layer_is_given():
    layer, x, h = randomised(nn.GRU(5, 32)), noise(1, 200, 5), 50 * noise(1, 200, 32, seed=2).tanh()
    assert_close(convert(layer, (x, h))(x, h), layer(x, h))


class WeightDrop(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(5, 7)
        self.weight_hh_l0_raw = nn.Parameter(noise(21, 7) / 3)

    def forward(self, x):
        self.gru.weight_hh_l0 = nn.Parameter(self.weight_hh_l0_raw.clone())
        return self.gru(x)[0]


def test_weights_that_a_wrapper_has_yet_to_hand_over_are_refused():
    net, x = WeightDrop(), noise(9, 2, 5)
    with pytest.raises(EdgeGruError, match="Call the module once"):
        convert(net)
    expected = net(x)
    assert_close(convert(net)(x), expected)


def test_torch_compile_goes_round_the_kernels(small):
    x = noise(9, 2, 5)
    assert torch.equal(torch.compile(small[1], backend="eager")(x)[0], small[1](x)[0])


def test_an_example_may_be_arrays_or_keywords_and_a_wrong_one_is_named(small):
    layer, x = small[0], noise(9, 2, 5)
    assert (
        convert(layer, x.numpy()).model.data == convert(layer, {"input": x}).model.data != small[1].model.data
    )
    with pytest.raises(EdgeGruError, match="does not run on the example"):
        convert(layer, noise(9, 2, 6))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_outputs_have_the_inputs_type(dtype):
    layer, x = randomised(nn.GRU(5, 7)).to(dtype), noise(9, 2, 5).to(dtype)
    assert_close(convert(layer)(x), layer(x), floor=30)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ((noise(9, 2, 6),), "has shape"),
        ((noise(9, 2, 5, 1),), "has shape"),
        ((noise(9, 2, 5).long(),), "takes floats"),
        ((noise(9, 2, 5) / 0,), "NaN"),
        ((noise(9, 2, 5), noise(1, 1, 7)), "must be .layers"),
        ((noise(9, 2, 5), noise(2, 7)), "must be .layers"),
        ((noise(9, 2, 5), torch.full((1, 2, 7), torch.nan)), "finite"),
        ((noise(9, 2, 5), torch.full((1, 2, 7), 1e30)), "finite"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_bad_call_is_named(small, call, cause):
    with pytest.raises(EdgeGruError, match=cause):
        small[1](*call)


@pytest.mark.filterwarnings("ignore")
def test_what_would_silently_go_wrong_is_refused(small):
    layer, converted = small
    with pytest.raises(EdgeGruError, match="cannot be traced"):
        torch.jit.trace(converted, noise(9, 2, 5))
    with pytest.raises(EdgeGruError, match="cannot be traced"):
        torch.export.export(converted, (noise(9, 2, 5),))
    with pytest.raises(EdgeGruError, match="does not fit"):
        copy.deepcopy(converted).load_state_dict(convert(nn.GRU(5, 8)).state_dict())
    with pytest.raises(AccuracyError, match="Layer '0'"):
        convert(nn.Sequential(layer), noise(30, 4, 5), min_snr=150)
    other = type("Other", (nn.GRUCell,), {"forward": lambda self, x: x @ self.weight_ih.T})(5, 7)
    for module, cause in [
        (nn.LSTM(5, 7), "no nn.GRU"),
        (other, "super"),
        (torch.jit.script(layer), "TorchScript"),
    ]:
        with pytest.raises(EdgeGruError, match=cause):
            convert(module)


def test_a_backward_pass_stops_at_a_converted_layer_and_trains_what_follows(small):
    gru, cell, head = small[1], convert(nn.GRUCell(5, 7)), nn.Linear(7, 1)
    x, h = noise(9, 2, 5), noise(1, 2, 7)
    live_x, live_h = x.clone().requires_grad_(), h.clone().requires_grad_()
    assert torch.equal(gru(live_x)[0].relu_(), gru(x)[0].relu())
    packed = gru(pack_sequence([live_x[:, 0]]))[0].data
    for y in gru(live_x)[0], gru(x, live_h)[1], packed, cell(live_x[0]), cell(x[0], live_h[0]):
        with pytest.raises(EdgeGruError, match="no gradients"):
            head(y).sum().backward()
    head.zero_grad()
    head(gru(x)[0]).sum().backward()
    assert head.bias.grad == 18


def test_a_tangent_stops_at_a_converted_layer_and_not_after_it(small):
    gru, cell = small[1], convert(nn.GRUCell(5, 7))
    x, h = noise(9, 2, 5), noise(1, 2, 7)
    with torch.no_grad(), forward_ad.dual_level():
        dual_x, dual_h = forward_ad.make_dual(x, x.clone()), forward_ad.make_dual(h, torch.ones_like(h))
        for layer, *args in (
            (gru, dual_x),
            (gru, x, dual_h),
            (cell, dual_x[0].double()),
            (cell, x[0], dual_h[0]),
        ):
            with pytest.raises(EdgeGruError, match="no tangent"):
                layer(*args)
        assert torch.equal(forward_ad.unpack_dual(gru(x)[1] * dual_h).tangent, gru(x)[1])
    for transform in torch.func.jacfwd, torch.func.jacrev, torch.func.vmap:
        with pytest.raises(EdgeGruError, match="original module"):
            transform(gru)(x)


def test_a_layout_that_is_changed_later_is_followed(small):
    layer, converted = map(copy.deepcopy, small)
    layer.batch_first = converted.batch_first = True
    assert_close(converted(noise(3, 9, 5)), layer(noise(3, 9, 5)))


def test_a_use_of_the_weights_that_are_gone_shows(small):
    assert all(weight.norm().isnan() for weight in small[1].parameters())
    with pytest.raises(EdgeGruError, match="Give the original"):
        export(small[1])


def test_dropout_between_layers_is_refused_and_not_skipped():
    converted = convert(nn.GRU(3, 4, 2, dropout=0.5)).train()
    with torch.no_grad(), pytest.raises(EdgeGruError, match="no dropout"):
        converted(torch.zeros(5, 3))
