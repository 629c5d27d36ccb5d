"""Whole networks from both of PyTorch's exporters, against PyTorch at sizes other than the exported ones."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import edge_gru
from edge_gru_export.passes import simplify
from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, count_states, read_graph, run_graph, snr
from onnx_models import from_torch, noise


class Net(nn.Module):
    """A forward pass, with a GRU and whichever other layers it names."""

    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in {"gru": nn.GRU(3, 4, batch_first=True), **layers}.items():
            self.add_module(name, layer)
        random = torch.Generator().manual_seed(0)
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.rand(tensor.shape, generator=random) + (0.5 if "_var" in name else -0.5))

    def forward(self, *inputs):
        return self.run(self, *inputs)

    def steps(self, x):
        return self.gru(x)[0]

    def channels(self, x):
        return self.steps(x).transpose(1, 2)


def both_ways(kind=nn.GRU, features=3):
    return kind(features, 5, 2, batch_first=True, bidirectional=True)


def expected(module, *inputs):
    results = module(*map(torch.as_tensor, inputs))
    return [y.detach().numpy() for y in (results if isinstance(results, tuple) else [results])]


def attend(m, x):
    y, h = m.gru(m.conv(F.pad(x.transpose(1, 2), (2, 0))).relu().transpose(1, 2))
    y = m.norm(y)
    pooled = (m.score(y).softmax(1) * y).sum(1)
    return m.fc(torch.cat([pooled, h[-2], h[-1]], 1)), y[:, -1], h


def attention():
    layers = {"conv": nn.Conv1d(3, 6, 3), "norm": nn.LayerNorm(10), "score": nn.Linear(10, 1)}
    return Net(attend, gru=both_ways(features=6), fc=nn.Linear(20, 2), **layers)


def front_end():
    front = nn.Sequential(
        nn.Conv1d(3, 6, 4, 2, 1, groups=3), nn.BatchNorm1d(6), nn.GELU(), nn.MaxPool1d(2, ceil_mode=True)
    )
    return Net(
        lambda m, x: m.fc(m.steps(m.front(x.transpose(1, 2)).transpose(1, 2)).mean(1)).log_softmax(-1),
        front=front,
        gru=both_ways(nn.LSTM, 6),
        fc=nn.Linear(10, 3),
    )


def activations(m, x):
    y = 6 * m.steps(x)
    functions = (
        F.silu,
        F.mish,
        F.selu,
        F.hardswish,
        F.hardsigmoid,
        F.relu6,
        F.softplus,
        F.softsign,
        F.leaky_relu,
    )
    others = (
        F.gelu(y, approximate="tanh"),
        F.elu(y, 0.5),
        F.celu(y, 2.0),
        y.clamp(min=0.2),
        1 - y**2,
        -y.abs(),
    )
    return torch.cat(
        [*(function(y) for function in functions), *others, m.prelu(y.transpose(1, 2)).transpose(1, 2)], -1
    )


def learned_start(m, x):
    return m.gru(x, m.start.weight[None].expand(-1, x.size(0), -1).contiguous())[0]


def repeated_summary(m, x):
    return m.decoder(m.gru(x)[1].transpose(0, 1).repeat(1, x.size(1), 1))[0]


NETWORKS = {
    "attention": attention,
    "front end": front_end,
    "activations": lambda: Net(activations, prelu=nn.PReLU(4)),
    "learned start": lambda: Net(learned_start, start=nn.Linear(4, 1)),
    "flat head": lambda: Net(
        lambda m, x: m.fc(m.steps(x).reshape(-1, 4)).view(x.size(0), -1, 2), fc=nn.Linear(4, 2)
    ),
    "skip": lambda: Net(lambda m, x: m.fc(torch.cat([m.steps(x), x], 2)) + x[..., :1], fc=nn.Linear(7, 1)),
    "summed directions": lambda: Net(lambda m, x: sum(m.steps(x).chunk(2, -1)).amax(1), gru=both_ways()),
    "spread over time": lambda: Net(lambda m, x: torch.cat([(y := m.steps(x)).mean(1), y.std(1, False)], 1)),
    "unit length": lambda: Net(lambda m, x: F.normalize(m.steps(x).cumsum(1), dim=-1).softmax(-1).log()),
    "batch norm": lambda: Net(lambda m, x: m.norm(m.channels(x)), norm=nn.BatchNorm1d(4)),
    "average pool": lambda: Net(lambda m, x: F.avg_pool1d(m.channels(x), 3, 2, 1, count_include_pad=False)),
    "global pools": lambda: Net(
        lambda m, x: F.adaptive_avg_pool1d(y := m.channels(x), 1) + y.max(2, True)[0]
    ),
    "same padding": lambda: Net(lambda m, x: m.conv(m.channels(x)), conv=nn.Conv1d(4, 2, 4, padding="same")),
    "chomp": lambda: Net(lambda m, x: m.conv(m.channels(x))[..., :-4], conv=nn.Conv1d(4, 2, 3, 1, 4, 2)),
    "reflection": lambda: Net(lambda m, x: F.pad(m.channels(x), (2, 1), "reflect").flip(2)),
    "product attention": lambda: Net(
        lambda m, x: ((y := m.steps(x)) @ y[:, -1, :, None]).softmax(1).transpose(1, 2) @ y
    ),
    "counted from the end": lambda: Net(lambda m, x: m.steps(x)[:, x.size(1) - 3 :].sum(1) / x.size(1)),
    "encoder and decoder": lambda: Net(
        lambda m, x: m.back(x, m.gru(x)[1])[0], back=nn.GRU(3, 4, batch_first=True)
    ),
    "autoencoder": lambda: Net(repeated_summary, decoder=nn.GRU(4, 3, batch_first=True)),
}


def assert_any_size(module, graph):
    for x in (noise(5, 14, 3), noise(1, 23, 3)):
        assert_outputs(run_graph(graph, x), expected(module, x))


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_from_the_legacy_exporter(name, tmp_path):
    module = NETWORKS[name]()
    assert_any_size(module, read_graph(from_torch(module, [noise(2, 9, 3)], tmp_path, opset_version=17)))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("name", ["attention", "front end", "flat head", "chomp"])
def test_stated_sizes_do_not_freeze_the_model(name, opset, batch, tmp_path):
    module = NETWORKS[name]()
    path = from_torch(module, [noise(batch, 9, 3)], tmp_path, open_axes=(), opset_version=opset)
    assert_any_size(module, read_graph(path))


@pytest.mark.parametrize(
    ("name", "batch"), [("attention", 1), ("front end", 2), ("learned start", 3), ("activations", 1)]
)
def test_networks_from_the_dynamo_exporter_are_thawed(name, batch, tmp_path):
    module = NETWORKS[name]()
    path = from_torch(module, [noise(batch, 9, 3)], tmp_path, dynamo=True, optimize=name != "learned start")
    assert path.with_suffix(".onnx.data").exists()
    assert_any_size(module, read_graph(path))


def test_a_length_that_is_declared_open_but_frozen_inside_is_thawed(tmp_path):
    module = Net(lambda m, x: m.fc(m.steps(x).reshape(-1, 4)).view(-1, 9, 2), fc=nn.Linear(4, 2))
    graph = read_graph(from_torch(module, [noise(2, 9, 3)], tmp_path))
    x = noise(5, 14, 3)
    assert_outputs(run_graph(graph, x), [module.fc(module.steps(torch.tensor(x))).detach().numpy()])


def test_a_gru_whose_reset_variant_the_exporter_dropped_is_refused(tmp_path):
    path = from_torch(Net(Net.steps), [noise(2, 9, 3)], tmp_path, dynamo=True)
    model = onnx.load(path)
    gru = next(node for node in model.graph.node if node.op_type == "GRU")
    gru.attribute.remove(next(entry for entry in gru.attribute if entry.name == "linear_before_reset"))
    onnx.save(model, path)
    for options in ({}, {"only": "gru"}):
        with pytest.raises(EdgeGruError, match="Layer 'gru' lacks linear_before_reset"):
            read_graph(path, **options)


ONE_LENGTH = {
    "flattened": lambda: Net(lambda m, x: m.fc(m.steps(x).flatten(1)), fc=nn.Linear(36, 2)),
    "divided by it": lambda: Net(lambda m, x: m.steps(x).sum(1) / 9),
    "divided by its values": lambda: Net(lambda m, x: m.steps(x).sum((1, 2)) / 36),
    "sliced by it": lambda: Net(lambda m, x: m.steps(x)[:, 6:].mean(1)),
    "indexed by it": lambda: Net(lambda m, x: m.steps(x)[:, 7]),
}


@pytest.mark.parametrize("name", ONE_LENGTH)
def test_a_file_that_may_depend_on_its_stated_length_takes_no_other(name, tmp_path):
    module, x = ONE_LENGTH[name](), noise(5, 9, 3)
    model = edge_gru.export(from_torch(module, [x[:1]], tmp_path, open_axes=()), tmp_path / "model.egru")
    assert snr(expected(module, x)[0], model.run(x)) > 54
    with pytest.raises(EdgeGruError, match="9"):
        model.run(noise(5, 10, 3))


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize("open_axes", [True, False])
def test_the_time_axis_is_found_wherever_it_stands(order, open_axes, tmp_path):
    module = Net(lambda m, x: m.steps(x.permute(*np.argsort(order))).permute(*order))
    axes = (order.index(0), order.index(1)) * open_axes
    graph = read_graph(from_torch(module, [noise(3, 3, 3)], tmp_path, open_axes=axes))
    x = noise(5, 14, 3).transpose(order)
    assert_outputs(run_graph(graph, x), expected(module, x))


def test_a_model_for_one_sequence_without_a_batch_axis(tmp_path):
    module = Net(lambda m, x: m.steps(x[None])[0])
    model = edge_gru.export(
        from_torch(module, [noise(9, 3)], tmp_path, open_axes=(0,)), tmp_path / "model.egru"
    )
    assert snr(expected(module, noise(14, 3))[0], model.run(noise(14, 3))) > 71


def packed(m, ids, lengths):
    y, h = m.gru(pack_padded_sequence(m.embed(ids), lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(y, batch_first=True)[0], h


def masked_attention(m, ids, lengths):
    y = m.steps(m.embed(ids))
    is_padding = torch.arange(ids.size(1))[None] >= lengths[:, None]
    return (y[..., 0].masked_fill(is_padding, -1e9).softmax(1)[..., None] * y).sum(1)


def masked_mean(m, ids, lengths):
    mask = (torch.arange(ids.size(1))[None] < lengths[:, None]).float()
    return (m.steps(m.embed(ids)) * mask[..., None]).sum(1) / lengths[:, None]


RAGGED = {
    "packed": packed,
    "masked attention": masked_attention,
    "masked mean": masked_mean,
    "indexed": lambda m, ids, lengths: m.steps(m.embed(ids))[torch.arange(ids.size(0)), lengths - 1],
    "gathered": lambda m, ids, n: m.steps(m.embed(ids)).gather(1, (n - 1).view(-1, 1, 1).expand(-1, 1, 4)),
}
IDS, LENGTHS = np.arange(44).reshape(4, 11) % 7, np.array([4, 11, 1, 7])


@pytest.mark.parametrize("name", RAGGED)
def test_a_lengths_input_becomes_the_lengths_argument(name, tmp_path):
    module = Net(RAGGED[name], embed=nn.Embedding(7, 3), **{"gru": both_ways()} if name == "packed" else {})
    graph = read_graph(from_torch(module, [IDS[:2, :4], np.array([4, 2])], tmp_path))
    assert_outputs(run_graph(graph, IDS, lengths=LENGTHS), expected(module, IDS, LENGTHS))


def test_lengths_stay_an_input_where_the_padded_length_is_written_into_the_file(tmp_path):
    module = Net(masked_mean, embed=nn.Embedding(7, 3))
    model = edge_gru.export(from_torch(module, [IDS[:2], LENGTHS[:2]], tmp_path, open_axes=()))
    assert snr(*expected(module, IDS, LENGTHS), model.run((IDS, LENGTHS))) > 40


def test_a_model_that_lets_padding_leak_in_is_refused(tmp_path):
    module = Net(RAGGED["indexed"], embed=nn.Embedding(7, 3), gru=both_ways())
    with pytest.raises(EdgeGruError, match=r"could not be followed exactly.*padding"):
        read_graph(from_torch(module, [IDS[:2, :4], np.array([4, 2])], tmp_path))


def attend_where(m, y, is_padding):
    return (y[..., 0].masked_fill(is_padding, -torch.inf).softmax(1)[..., None] * y).sum(1)


ON_IDS = {
    "padding id": lambda m, ids: attend_where(m, m.steps(m.embed(ids)), ids == 0),
    "mask first": lambda m, ids: ((ids > 0) & (ids != 3)).float()[..., None] * m.steps(m.embed(ids)),
    "shifted and cropped": lambda m, ids: (
        m.steps(m.embed((ids - 1).clamp(min=0))) + m.steps(m.embed(ids[:, :1]))
    ),
}


@pytest.mark.parametrize("name", ON_IDS)
def test_functions_of_ids_become_tables(name, tmp_path):
    module = Net(ON_IDS[name], embed=nn.Embedding(7, 3))
    path = from_torch(module, [IDS[:2, :4]], tmp_path)
    assert_outputs(run_graph(read_graph(path), IDS), expected(module, IDS))
    assert snr(expected(module, IDS)[0], edge_gru.export(path, tmp_path / "model.egru").run(IDS)) > 67


def test_a_boolean_mask_stays_an_input(tmp_path):
    module, inputs = Net(lambda m, x, mask: attend_where(m, m.steps(x), ~mask)), [noise(4, 11, 3), IDS > 1]
    path = from_torch(module, inputs, tmp_path, dynamic_axes={"x": [0, 1], "second": [0, 1]})
    assert_outputs(run_graph(read_graph(path), *inputs), expected(module, *inputs))


def test_several_inputs_keep_their_roles(tmp_path):
    def run(m, ids, x, static):
        context = m.encoder(F.one_hot(ids, 7).float())[1]
        return torch.cat([m.gru(x, context)[0], static[:, None].expand(-1, x.size(1), -1)], 2)

    module, inputs = Net(run, encoder=nn.GRU(7, 4, batch_first=True)), [IDS, noise(4, 6, 3), noise(4, 2)]
    axes = {"x": [0, 1], "second": [0, 1], "third": [0]}
    graph = read_graph(
        from_torch(module, [IDS[:2, :5], noise(2, 3, 3), noise(2, 2)], tmp_path, dynamic_axes=axes)
    )
    assert_outputs(run_graph(graph, *inputs), expected(module, *inputs))


def cell_loop(m, x):
    h = x.new_zeros(x.size(0), 4)
    for step in range(x.size(1)):
        h = m.cell(x[:, step], h)
    return h


def loop_after_a_gru(m, x):
    h = None
    for step in m.steps(x).unbind(1):
        h = m.cell(step[:, :3], h)
    return h


@pytest.mark.parametrize("run", [cell_loop, loop_after_a_gru])
@pytest.mark.parametrize(("length", "open_axes"), [(2, (0, 1)), (5, (0, 1)), (20, (0, 1)), (5, ())])
def test_an_unrolled_loop_is_refused(run, length, open_axes, tmp_path):
    path = from_torch(Net(run, cell=nn.GRUCell(3, 4)), [noise(2, length, 3)], tmp_path, open_axes=open_axes)
    with pytest.raises(EdgeGruError, match=r"a loop was unrolled.*--model"):
        read_graph(path)


def test_an_unrolled_loop_from_keras_gets_advice_for_keras(tmp_path):
    path = from_torch(Net(cell_loop, cell=nn.GRUCell(3, 4)), [noise(2, 5, 3)], tmp_path)
    model = onnx.load(path)
    model.producer_name = "tf2onnx"
    onnx.save(model, path)
    with pytest.raises(EdgeGruError, match=r"a loop was unrolled.*give the Keras file"):
        read_graph(path)


@pytest.mark.parametrize("open_axes", [(), (0,)])
def test_a_vector_may_be_made_a_sequence_of_one_step(open_axes, tmp_path):
    net, x = Net(lambda m, x: m.steps(x.unsqueeze(1))[:, -1]), noise(5, 3)
    path = from_torch(net, [x[:1]], tmp_path, open_axes=open_axes)
    assert_outputs(run_graph(read_graph(path), x), expected(net, x))


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.input, self.memory, self.fc = nn.Linear(3, 12), nn.Linear(4, 12), nn.Linear(4, 2)

    def forward(self, x):
        h = torch.zeros(x.size(0), 4)
        for step in range(x.size(1)):
            a, b = self.input(x[:, step]), self.memory(h)
            gates = torch.sigmoid(a[:, :8] + b[:, :8])
            fresh = torch.tanh(a[:, 8:] + gates[:, :4] * b[:, 8:])
            h = (1 - gates[:, 4:]) * fresh + gates[:, 4:] * h
        return self.fc(h)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_loop_becomes_the_fused_gru(tmp_path):
    module = Scripted()
    graph = read_graph(from_torch(torch.jit.script(module), [noise(2, 9, 3)], tmp_path))
    assert_any_size(module, graph)
    assert count_states(graph) == (1, 0)


@pytest.mark.parametrize("opset", [13, 20])
def test_the_graph_is_as_lean_as_the_modules_own(opset, tmp_path):
    module = attention()
    graph = read_graph(from_torch(module, [noise(2, 9, 3)], tmp_path, opset_version=opset))
    direct = read_graph(module, example=torch.zeros(2, 9, 3))
    assert len(simplify(graph).nodes) <= len(simplify(direct).nodes)


REFUSED = {
    r"'odd' \(Resize\) resizes time by 1.5": lambda: Net(
        lambda m, x: m.odd(m.channels(x)), odd=nn.Upsample(scale_factor=1.5)
    ),
    r"\(MatMul\) relates every step": lambda: Net(lambda m, x: (y := m.steps(x)) @ y.transpose(1, 2)),
    r"\(ArgMax\)": lambda: Net(lambda m, x: m.steps(x).argmax(-1)),
    r"\(RandomNormalLike\)": lambda: Net(lambda m, x: m.steps(x + torch.randn_like(x))),
    "mixes the sequences": lambda: Net(lambda m, x: m.steps(x - x.mean(0))),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_run_is_refused_by_name(cause, tmp_path):
    with pytest.raises(EdgeGruError, match=rf"Layer .*{cause}.*--only are: gru"):
        read_graph(from_torch(REFUSED[cause](), [noise(2, 9, 3)], tmp_path))


def test_only_takes_a_stack_or_one_of_its_levels(tmp_path):
    module = Net(
        lambda m, x: m.steps(m.odd(x.transpose(1, 2)).transpose(1, 2)),
        odd=nn.ConvTranspose1d(3, 3, 2),
        gru=both_ways(),
    )
    path, x = from_torch(module, [noise(2, 9, 3)], tmp_path), noise(5, 14, 3)
    y, h = (result.detach().numpy() for result in module.gru(torch.tensor(x)))
    assert_outputs(run_graph(read_graph(path, only="gru", layout="batch-first"), x), [y])
    assert_outputs(run_graph(read_graph(path, only="gru"), x.swapaxes(0, 1)), [y.swapaxes(0, 1)])
    for name in ("gru.l0", "/gru/GRU"):
        (lower,) = run_graph(read_graph(path, only=name), x.swapaxes(0, 1))
        assert_outputs([lower[-1, 0], lower[0, 1]], h[:2])
    with pytest.raises(EdgeGruError, match=r"one of: gru\.l0, gru\.l1"):
        read_graph(path, only="absent")


def test_a_layout_that_the_file_contradicts_is_refused(tmp_path):
    with pytest.raises(EdgeGruError, match="not time-first"):
        read_graph(from_torch(Net(Net.steps), [noise(2, 9, 3)], tmp_path), layout="time-first")


def gru_step(m, x, h):
    y, h = m.gru(x, h)
    return m.fc(y[:, -1]), h


def lstm_step(m, x, h, c):
    h, c = m.cell(x, (h, c))
    return m.fc(h), c, h


def cached_step(m, x, cache, h):
    window = torch.cat([cache, x.transpose(1, 2)], 2)
    y, h = m.gru(m.conv(window).transpose(1, 2), h)
    return m.fc(y), window[..., -2:], h


# The module, the shapes of its frame and states, each state's place among the results, and the fused GRUs.
STEPS = {
    "gru": lambda: (
        Net(gru_step, gru=nn.GRU(3, 4, 2, batch_first=True), fc=nn.Linear(4, 4)),
        [(1, 1, 3), (2, 1, 4)],
        [1],
        2,
    ),
    "cell": lambda: (
        Net(lambda m, x, h: (m.fc(h := m.cell(x, h)), h), cell=nn.GRUCell(3, 4), fc=nn.Linear(4, 4)),
        *([(1, 3), (1, 4)], [1], 1),
    ),
    "lstm": lambda: (
        Net(lstm_step, cell=nn.LSTMCell(3, 4), fc=nn.Linear(4, 4)),
        [(1, 3), (1, 4), (1, 4)],
        [2, 1],
        0,
    ),
    "cache": lambda: (
        Net(cached_step, conv=nn.Conv1d(3, 3, 3), fc=nn.Linear(4, 4)),
        *([(1, 1, 3), (1, 3, 2), (1, 1, 4)], [1, 2], 1),
    ),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"open_axes": ()}) for name in STEPS),
        ("gru", {"dynamo": True}),
        ("lstm", {"open_axes": (0,)}),
        (
            "lstm",
            {"open_axes": (), "input_names": ["x", "in1", "in2"], "output_names": ["y", "out1", "out0"]},
        ),
        ("cache", {"dynamic_axes": {"x": [1]}}),
    ],
)
def test_a_graph_for_one_step_runs_over_time(name, options, tmp_path):
    module, (frame, *shapes), places, fused = STEPS[name]()
    x, states, outputs = noise(1, 12, 3), [np.zeros(shape, np.float32) for shape in shapes], []
    path = from_torch(module, [noise(*frame), *states], tmp_path, **options)
    for step in x[0]:
        results = expected(module, step.reshape(frame), *states)
        states = [results[place] for place in places]
        outputs.append(results[0].reshape(4))
    graph = read_graph(path)
    assert_outputs(run_graph(graph, x), [np.array([outputs])])
    assert count_states(graph)[0] == fused
    stream = edge_gru.export(path, tmp_path / "model.egru").stream()
    assert snr(np.array(outputs), np.array([stream.step(step) for step in x[0]])) > 59


def test_an_input_that_may_or_may_not_be_a_state_is_refused_until_it_is_named(tmp_path):
    def run(m, x, setting, h):
        h = m.cell(x + m.mix(setting), h)
        return m.fc(h), h

    module = Net(run, cell=nn.GRUCell(3, 4), mix=nn.Linear(2, 3), fc=nn.Linear(4, 2))
    inputs = [noise(1, 3), noise(1, 2), noise(1, 4)]
    with pytest.raises(EdgeGruError, match=r"'second' is shaped like.*h_in and h_out"):
        read_graph(from_torch(module, inputs, tmp_path, open_axes=()))
    names = {"input_names": ["x", "setting", "h_in"], "output_names": ["y", "h_out"]}
    graph = read_graph(from_torch(module, inputs, tmp_path, open_axes=(), **names))
    assert [end.name for end in graph.inputs + graph.outputs] == ["x", "setting", "y"]


@pytest.mark.parametrize(("old", "new"), [("c0", "c0_out"), ("c_0", "c_n")])
def test_a_cache_that_is_only_replaced_is_paired_by_its_name(old, new, tmp_path):
    def run(m, x, last, h):
        h = m.cell(x + m.mix(last), h)
        return m.fc(h), x.relu(), h

    module = Net(run, cell=nn.GRUCell(3, 4), mix=nn.Linear(3, 3), fc=nn.Linear(4, 2))
    names = {"input_names": ["x", old, "h1"], "output_names": ["y", new, "h1_out"]}
    inputs = [noise(1, 3), noise(1, 3), noise(1, 4)]
    graph = read_graph(from_torch(module, inputs, tmp_path, open_axes=(), **names))
    assert [end.name for end in graph.inputs + graph.outputs] == ["x", "y"]


@pytest.mark.parametrize("axes", [("batch", "time", 1), ("time", "batch", 1)])
def test_a_frozen_batch_is_not_taken_for_bands_where_there_is_one_feature(axes, tmp_path):
    net = Net(Net.steps, gru=nn.GRU(1, 4, batch_first=axes[0] == "batch"))
    x = torch.randn([{"batch": 2, "time": 26}.get(axis, axis) for axis in axes])
    torch.onnx.export(net, (x,), tmp_path / "m.onnx", dynamo=False)
    assert edge_gru.export(tmp_path / "m.onnx").inputs[0].axes == axes


@pytest.mark.parametrize("open_axes", [None, {"x": {0: "batch", 2: "time"}}])
def test_a_group_norm_that_is_spelled_as_an_instance_norm(open_axes, tmp_path):
    net = Net(
        lambda m, x: m.steps(m.norm(x).transpose(1, 2)),
        gru=nn.GRU(6, 4, batch_first=True),
        norm=nn.GroupNorm(2, 6, 0.1),
    )
    x, path = torch.randn(3, 6, 11), tmp_path / "m.onnx"
    torch.onnx.export(net, (x[:2],), path, dynamo=False, input_names=["x"], dynamic_axes=open_axes)
    x = x.repeat(1, 1, 2) if open_axes else x
    assert snr(net(x).detach().numpy(), edge_gru.export(path).run(x)) > 45
