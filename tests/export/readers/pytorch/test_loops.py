"""Loops over time, modules that compute one step, and cells written by hand."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import public_models
from edge_gru_export.graph.nodes import Delay, Dense, Gru
from followed import assert_same, count, follow, network, noise, outputs, randomised


def stacked(self, x):
    h, outs = x.new_zeros(len(x), 6), []
    for t in range(x.size(1)):
        h = self.cell(x[:, t, :], h)
        outs.append(h)
    return self.fc(torch.stack(outs, dim=1)), h


def last_only(self, x):
    h = None
    for frame in x.transpose(0, 1):
        h = self.cell(frame, h)
    return self.fc(h)


def buffered(self, x):
    h, out = self.h0.repeat(len(x), 1), torch.zeros(len(x), x.size(1), 2)
    for t in range(x.size(1)):
        h = self.cell(x[:, t], h)
        out[:, t] = self.fc(h)
    return out


def grown(self, x):
    h, out = None, torch.empty(0)
    for frame in x.split(1, dim=1):
        y, h = self.gru(frame, h)
        out = torch.cat([out, y], 1)
    return out


def layered(self, x):
    h, outs = torch.zeros(2, len(x), 6), []
    for frame in x.unbind(1):
        for level, cell in enumerate((self.cell, self.upper)):
            frame = h[level] = cell(frame, h[level].clone())
        outs.append(frame.unsqueeze(0))
    return torch.cat(outs).transpose(0, 1), h


def both_ways(self, x):
    forward, backward, f, b = [], [], None, None
    for t in range(x.size(1)):
        forward.append(f := self.cell(x[:, t], f))
    for t in reversed(range(x.size(1))):
        backward.insert(0, b := self.other(x[:, t], b))
    return torch.stack([torch.cat(pair, 1) for pair in zip(forward, backward, strict=True)], 1), f + b


def fed_back(self, x):
    h, y, outs = torch.zeros(len(x), 6), torch.zeros(len(x), 2), []
    for t in range(x.size(1)):
        h = self.cell(torch.cat([x[:, t, :2], y], 1), h)
        outs.append(y := self.fc(h))
    return torch.stack(outs, 1)


def forecast(self, x):
    h, y, outs = self.gru(x)[1][0], x[:, -1], []
    for _ in range(9):
        h = self.cell(y, h)
        outs.append(y := self.back(h))
    return torch.stack(outs, 1)


def loop_then_loop(self, x):
    h, outs = None, []
    for t in range(x.size(1)):
        h = self.cell(x[:, t], h)
    for t in range(x.size(1)):
        outs.append(h := self.other(x[:, t], h))
    return torch.stack(outs, 1)


def with_lstm(self, x):
    state, total = None, torch.zeros(len(x), 6)
    for t in range(x.size(1)):
        state = self.lstm(x[:, t], state)
        total = total + state[0]
    return total, state[1]


@pytest.mark.parametrize(
    ("forward", "fused"),
    [
        (stacked, 1),
        (last_only, 1),
        (buffered, 1),
        (grown, 1),
        (layered, 2),
        (both_ways, 2),
        (fed_back, 1),
        (forecast, 2),
        (loop_then_loop, 2),
        (with_lstm, 0),
    ],
)
def test_a_loop_over_time_holds_at_any_length(forward, fused):
    module = network(
        forward,
        cell=nn.GRUCell(4, 6),
        other=nn.GRUCell(4, 6, bias=False),
        upper=nn.GRUCell(6, 6),
        lstm=nn.LSTMCell(4, 6),
        gru=nn.GRU(4, 6, batch_first=True),
        fc=nn.Linear(6, 2),
        back=nn.Linear(6, 4),
        h0=nn.Parameter(torch.empty(1, 6)),
    )
    source = follow(module)
    assert count(source, Gru) == fused and count(source, Dense) <= 3
    for steps in (1, 2, 60):
        assert_same(outputs(source, x := noise(3, steps, 4)), module(x))


def test_a_loop_that_holds_its_state_on_padding():
    def forward(self, x, lengths):
        h = torch.zeros(len(x), 6)
        for t in range(x.size(1)):
            real = (t < lengths).float().unsqueeze(1)
            h = real * self.cell(x[:, t], h) + (1 - real) * h
        return h

    module, x, lengths = network(forward, cell=nn.GRUCell(4, 6)), noise(3, 9, 4), torch.tensor([2, 9, 5])
    source = follow(module)
    assert count(source, Gru) == 1
    assert_same(outputs(source, x, lengths=lengths), module(x, lengths))


def test_a_loop_of_a_set_length_is_one_step_too():
    def forward(self, x):
        h = None
        for t in range(self.seq_len):
            h = self.cell(x[:, t], h)
        return h

    module = network(forward, cell=nn.GRUCell(4, 6), seq_len=10)
    source = follow(module)
    assert count(source, Gru) == 1 and source.graph.inputs[0].node.clock.required == 10
    assert_same(outputs(source, x := noise(3, 10, 4)), module(x))


def two_matrices(self, x, h):
    hr, hz, hn = self.h3(h).chunk(3, 1)
    xr, xz, xn = self.x3(x).chunk(3, 1)
    new = torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
    return new + torch.sigmoid(hz + xz) * (h - new)


def textbook(self, x, h):
    both = torch.cat([h, x], dim=1)
    z, r = torch.sigmoid(self.a(both)), torch.sigmoid(self.b(both))
    return (1 - z) * h + z * torch.tanh(self.c(torch.cat([r * h, x], dim=1)))


def raw_parameters(self, x, h):
    gates = torch.sigmoid(x @ self.w[:, :12] + torch.mm(h, self.u[:, :12]) + self.bias[:12])
    z, r = gates[:, :6], gates[:, 6:]
    new = torch.tanh(torch.addmm(self.bias[12:], x, self.w[:, 12:]) + (h * r) @ self.u[:, 12:])
    return h * z + new * (1.0 - z)


def update_only(self, x, h):
    both = torch.cat([x, h], dim=-1)
    return torch.lerp(h, self.b(both).tanh(), self.a(both).sigmoid())


def one_gate_for_both(self, x, h):
    f = self.a(torch.cat([x, h], 1)).sigmoid()
    return h - f * h + f * self.b(torch.cat([x, f * h], 1)).tanh()


def relu_candidate(self, x, h):
    z = self.a(both := torch.cat([x, h], 1)).sigmoid()
    return z * h + (1 - z) * F.relu(self.b(both))


def hard_gates(self, x, h):
    z = F.hardsigmoid(self.a(both := torch.cat([x, h], 1)))
    return z * h + (1 - z) * self.b(both).tanh()


def not_quite_a_gru(self, x, h):
    z = self.a(both := torch.cat([x, h], 1)).sigmoid()
    return z * h + (0.9 - z) * self.b(both).tanh()


def elman(self, x, h):
    return self.a(torch.cat([x, h], 1)).tanh()


CELLS = {
    two_matrices: ["after"],
    textbook: ["before"],
    raw_parameters: ["before"],
    update_only: ["none"],
    one_gate_for_both: ["before"],
    relu_candidate: [],
    hard_gates: [],
    not_quite_a_gru: [],
    elman: [],
}


def handwritten(forward):
    linears = {name: nn.Linear(10, 6) for name in "abc"}
    shapes = {"w": (4, 18), "u": (6, 18), "bias": (18,)}
    weights = {name: nn.Parameter(torch.empty(shape)) for name, shape in shapes.items()}
    return network(forward, x3=nn.Linear(4, 18), h3=nn.Linear(6, 18), **linears, **weights)


def stepped(step, x, state):
    """`step` returns an output and the next state."""
    ys = []
    for frame in x.unbind(1):
        y, state = step(frame, state)
        ys.append(y)
    return torch.stack(ys, 1)


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize("forward", CELLS)
def test_handwritten_cells_are_fused_exactly_when_they_are_grus(forward, in_a_loop):
    def run(self, x):
        return stepped(lambda frame, h: (self.cell(frame, h),) * 2, x, torch.zeros(len(x), 6))

    looped = network(run, cell=handwritten(forward))
    source = follow(looped if in_a_loop else looped.cell)
    assert [node.reset for node in source.graph.nodes if isinstance(node, Gru)] == CELLS[forward]
    assert count(source, Gru | Delay) == 1
    assert_same(outputs(source, x := noise(3, 20, 4)), looped(x))


@pytest.mark.parametrize("state_first", [False, True])
def test_a_step_whose_output_is_shaped_like_its_state(state_first):
    def forward(self, x, h):
        h = self.cell(x, h)
        return (h, self.fc(h)) if state_first else (self.fc(h), h)

    module, x = network(forward, cell=nn.GRUCell(4, 6), fc=nn.Linear(6, 6)), noise(3, 8, 4)
    expected = stepped(lambda *args: module(*args)[:: -1 if state_first else 1], x, None)
    assert_same(outputs(follow(module, (noise(2, 4), noise(2, 6))), x), expected)


def test_a_step_with_all_its_states_in_one_vector():
    def forward(self, x, state):
        low = self.low(x, state[:, :6])
        high = self.high(low, state[:, 6:])
        return high, torch.cat([low, high], 1)

    module, x = network(forward, low=nn.GRUCell(4, 6), high=nn.GRUCell(6, 3)), noise(3, 8, 4)
    source = follow(module)
    assert (count(source, Gru), count(source, Delay)) == (2, 0)
    assert_same(outputs(source, x), stepped(module, x, torch.zeros(3, 9)))


def test_a_step_with_a_learned_default_state():
    def forward(self, x, state=None):
        h = self.cell(x, 3 * self.h0.expand(len(x), -1) if state is None else state)
        return 2 * h, h

    module, x = network(forward, cell=nn.GRUCell(4, 6), h0=nn.Parameter(torch.empty(6))), noise(3, 8, 4)
    assert_same(outputs(follow(module), x), stepped(module, x, None))


def test_a_step_that_keeps_its_own_state():
    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.h

    module, x = network(forward, cell=nn.GRUCell(4, 6), h=None), noise(3, 8, 4)
    assert_same(outputs(follow(module), x), torch.stack([module(frame) for frame in x.unbind(1)], 1))


def test_a_decoder_that_takes_one_token_at_a_time():
    def forward(self, token, hidden):
        out, hidden = self.gru(F.relu(self.embedding(token).view(1, 1, -1)), hidden)
        return F.log_softmax(self.fc(out[0]), dim=1), hidden

    module = network(forward, embedding=nn.Embedding(9, 4), gru=nn.GRU(4, 6), fc=nn.Linear(6, 9))
    ids = torch.tensor([[3, 8, 0, 1, 1]])
    for example in (None, (torch.tensor([[2]]), torch.zeros(1, 1, 6))):
        source = follow(module, example)
        assert count(source, Gru) == 1
        assert_same(outputs(source, ids), stepped(module, ids, None))


def test_an_lstm_cell_has_the_states_h_and_c():
    cell, x = randomised(nn.LSTMCell(4, 6)), noise(3, 8, 4)
    source = follow(cell)
    assert [[state.group for state in group] for group in source.graph.state_groups] == [["h"], ["c"]]
    assert_same(outputs(source, x), stepped(lambda *args: ((state := cell(*args))[0], state), x, None))


def test_rnnoise_through_its_step_module(shared):
    folder = shared / "models" / "rnnoise"
    sample = np.load(folder / "sample.npz")
    gains, speech = outputs(follow(public_models.load_rnnoise(folder)), sample["x"])
    np.testing.assert_allclose(gains, sample["expected"], atol=1e-4)
    np.testing.assert_allclose(speech, sample["expected_1"], atol=1e-4)


def test_g2p_as_encoder_and_decoder(shared):
    folder = shared / "models" / "g2p_en"
    sample = np.load(folder / "sample.npz")
    encoder, decoder = public_models.load_g2p(folder)
    (state,) = outputs(follow(encoder), sample["x"][:50], lengths=sample["lengths"][:50])
    np.testing.assert_allclose(state[0], sample["enc_state_fp32_first500"][:50], atol=1e-4)
    ids = torch.tensor(sample["labels"][:5])
    assert_same(outputs(follow(decoder), ids), decoder(ids, None)[0])


def attending_from_its_state(queries):
    def forward(self, x):
        h = x.new_zeros(len(x), 6)
        for t in range(x.size(1)):
            shares = (h.view(-1, queries, 6 // queries) @ self.key(x[:, t]).mT).softmax(-1)
            h = self.cell((shares @ x[:, t]).flatten(1), h)
        return h

    return network(forward, key=nn.Linear(3, 6 // queries), cell=nn.GRUCell(3 * queries, 6))


def attending_for_each_band():
    def forward(self, x):
        h, outs = x.new_zeros(len(x), x.size(2), 6), []
        for t in range(x.size(1)):
            mixed = (self.query(h) @ x[:, t].mT).softmax(-1) @ x[:, t]
            h = self.cell(mixed.flatten(0, 1), h.flatten(0, 1)).view(h.shape)
            outs.append(h)
        return torch.stack(outs, 1)

    return network(forward, query=nn.Linear(6, 3), cell=nn.GRUCell(3, 6))


@pytest.mark.parametrize("queries", [1, 2])
def test_a_loop_that_multiplies_the_data_by_its_state_runs_at_any_length(queries):
    module, x = attending_from_its_state(queries), noise(3, 17, 4, 3)
    assert_same(outputs(follow(module, noise(2, 9, 4, 3)), x), module(x))


@pytest.mark.parametrize("bands", [4, 5])
def test_a_state_for_each_band_is_not_taken_for_one_for_each_sequence(bands):
    module, x = attending_for_each_band(), noise(3, 17, bands, 3)
    assert_same(outputs(follow(module, noise(2, 9, bands, 3)), x), module(x))
