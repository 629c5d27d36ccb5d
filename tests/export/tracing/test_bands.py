"""Layers with a frequency axis and geometry drawn from a seed, against PyTorch, in floats and in INT8."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import edge_gru
from edge_gru_export.graph.nodes import GruStep, LstmOutput
from edge_gru_export.passes import simplify
from followed import assert_same, follow, network, noise, outputs
from graph_runs import read_graph, snr
from onnx_models import from_torch
from public_models import RnnoiseStep

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = 23


def convolution(pick, channels):
    groups = pick(*(n for n in (1, 2, 3, channels) if not channels % n))
    kernel, dilation = (pick(1, 2, 3), pick(1, 2, 3, 5)), (pick(1, 2), pick(1, 2))
    mode, stride = pick("zeros", "reflect", "replicate"), (pick(1, 1, 2), pick(1, 2, 3))
    layer = nn.Conv2d(
        channels, groups * pick(1, 2, 17), kernel, stride, (0, pick(0, 1, 2)), dilation, groups, True, mode
    )
    return nn.Sequential(nn.ZeroPad2d((0, 0, (kernel[0] - 1) * dilation[0], 0)), layer), stride[0] == 1


class Transposed(nn.ConvTranspose2d):
    def forward(self, x):
        return super().forward(x)[:, :, : x.shape[2]]


def transposed(pick, channels):
    groups, stride = pick(*(n for n in (1, 2, channels) if not channels % n)), pick(1, 2, 3)
    kernel, ends = (pick(1, 2), pick(1, 2, 3, 5)), ((0, pick(0, 1, 2)), (0, pick(*range(stride))))
    return Transposed(
        channels, groups * pick(1, 3), kernel, (1, stride), *ends, groups, True, (1, pick(1, 2))
    ), True


def pooling(pick, channels):
    kernel, stride, ceil_mode = (pick(1, 1, 2), pick(2, 3, 4)), (1, pick(1, 2, 3)), pick(False, True)
    layer = pick(
        nn.MaxPool2d(kernel, stride, (0, pick(0, 1)), ceil_mode=ceil_mode),
        nn.AvgPool2d(kernel, stride, (0, pick(0, 1)), ceil_mode, pick(False, True)),
        nn.LPPool2d(pick(2, 4), kernel, stride),
    )
    return nn.Sequential(nn.ZeroPad2d((0, 0, kernel[0] - 1, 0)), layer), True


class Resized(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.settings = settings

    def forward(self, x):
        return F.interpolate(x, **self.settings)


def upsampling(pick, channels):
    mode = pick("nearest", "nearest-exact", "bilinear")
    corners = pick(False, True) if mode == "bilinear" else None
    return Resized(scale_factor=(1, pick(0.5, 1.5, 2, 3)), mode=mode, align_corners=corners), True


class BandCell(nn.Module):
    def __init__(self, cell, across):
        super().__init__()
        self.cell, self.across = cell, across

    def forward(self, x):
        x = x.permute((0, 2, 3, 1) if self.across else (0, 3, 2, 1))
        y = self.cell(x.flatten(0, 1))[0].unflatten(0, x.shape[:2])
        return y.permute((0, 3, 1, 2) if self.across else (0, 3, 2, 1))


def band_cell(pick, channels):
    across, both_ways = pick(False, True), pick(False, True)
    cell = pick(nn.GRU, nn.LSTM, nn.RNN)(
        channels, pick(1, 4, 7, 17), pick(1, 2), batch_first=True, bidirectional=both_ways
    )
    return BandCell(cell, across), across or not both_ways


def beside_a_gru(self, x):
    return self.layer(x), self.gru(x[:, 0])[0]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("draw", [convolution, transposed, pooling, upsampling, band_cell])
def test_a_layer_matches_pytorch_and_streams_if_it_is_causal(draw, seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    channels, bands = pick(1, 4, 6, 18), pick(9, 12, 17)
    layer, is_causal = draw(pick, channels)
    module = network(beside_a_gru, layer=layer, gru=nn.GRU(bands, 2, batch_first=True))
    example, x = noise(2, channels, 14, bands, seed=2), noise(3, channels, STEPS, bands)
    assert_same(outputs(follow(module, example), x), module(x))
    model = edge_gru.export(module, example=example, data=noise(12, channels, STEPS, bands, seed=3))
    found = model.run(x.numpy())[0]
    assert snr(module(x)[0].detach().numpy(), found) > 38
    if is_causal:
        stream = model.stream(batch=3)
        chunks = [stream.feed(chunk.numpy())[0] for chunk in x.split([1, 1, 7, STEPS - 9], 2)]
        np.testing.assert_array_equal(np.concatenate(chunks, 2), found)


def along_time(self, x):
    return self.gru(self.layers(x.transpose(1, 2)).transpose(1, 2))[0]


def over_a_picture(self, x):
    return self.gru(self.layers(x[:, None]).mean(3).transpose(1, 2))[0]


GROUPED = {
    "depthwise": (along_time, 256, lambda: [nn.Conv1d(256, 256, 9, padding=4, groups=256) for _ in range(8)]),
    "pairs": (along_time, 256, lambda: [nn.Conv1d(256, 256, 5, padding=2, groups=128) for _ in range(8)]),
    "small groups": (
        along_time,
        256,
        lambda: [nn.Conv1d(256, 256, 3, padding=1, groups=32) for _ in range(4)],
    ),
    "pointwise groups": (along_time, 256, lambda: [nn.Conv1d(256, 256, 1, groups=16) for _ in range(5)]),
    "2-D depthwise": (
        over_a_picture,
        40,
        lambda: [nn.Conv2d(1, 128, 1), *(nn.Conv2d(128, 128, 5, padding=2, groups=128) for _ in range(6))],
    ),
    "2-D separable": (
        over_a_picture,
        64,
        lambda: [
            nn.Conv2d(1, 64, 3),
            *(nn.Conv2d(64, 64, k, 1, k // 2, groups=g) for k, g in [(3, 64), (1, 1)] * 4),
        ],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUPED)
def test_grouped_convolutions_make_a_file_smaller_than_fp32(name):
    forward, width, make = GROUPED[name]
    torch.manual_seed(0)
    layers = nn.Sequential(
        *(
            part
            for layer in make()
            for part in (
                layer,
                nn.BatchNorm2d(layer.out_channels) if isinstance(layer, nn.Conv2d) else nn.Identity(),
                nn.ReLU(),
            )
        )
    )
    module = network(forward, layers=layers, gru=nn.GRU(layers[-3].out_channels, 2, batch_first=True))
    weights = sum(map(torch.numel, module.parameters()))
    assert weights >= 20_000
    assert len(edge_gru.export(module, data=noise(4, 16, width), min_snr=20).data) <= 4 * weights


class WrittenLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = nn.Linear(3 + 4, 16)

    def forward(self, x):
        h = c = x.new_zeros(x.shape[0], 4)
        states = []
        for step in range(x.shape[1]):
            i, f, g, o = self.gates(torch.cat([x[:, step], h], 1)).chunk(4, 1)
            c = torch.sigmoid(f + 1) * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            states.append(h)
        return torch.stack(states, 1)


class CollectedLstm(WrittenLstm):
    """As TorchScript can make an ONNX Loop of it."""

    def forward(self, x):
        h = c = torch.zeros(x.size(0), 4)
        for step in range(x.size(1)):
            i, f, g, o = self.gates(torch.cat([x[:, step], h], 1)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h


def fused(graph, kind):
    return sum(isinstance(node, kind) for node in simplify(graph).nodes)


def test_cells_that_are_written_by_hand_are_fused(tmp_path):
    torch.manual_seed(0)
    looped = from_torch(torch.jit.script(CollectedLstm()), [noise(2, 12, 3)], tmp_path)
    assert fused(read_graph(looped), LstmOutput) == 1
    assert fused(follow(WrittenLstm(), noise(2, 12, 3)).graph, LstmOutput) == 1
    assert fused(follow(RnnoiseStep()).graph, GruStep) == 3
