"""Small networks in the manner of the published denoisers, keyword spotters and event detectors."""

import torch
from torch import nn
from torch.nn import functional as F

NETWORKS = {}  # each class, with the shape of an input: its batch of 2, and 12 steps


def takes(*shape):
    def register(kind):
        NETWORKS[kind.__name__] = kind, shape
        return kind

    return register


def causal(convolution, x):
    return convolution(F.pad(x, (0, 0, (convolution.kernel_size[0] - 1) * convolution.dilation[0], 0)))


class DualPath(nn.Module):
    """Across the bands and then along time, on (batch, channels, time, bands)."""

    def __init__(self, kind, channels, bands):
        super().__init__()
        self.intra = kind(channels, channels // 2, batch_first=True, bidirectional=True)
        self.inter = kind(channels, channels, batch_first=True)
        self.fc, self.norm = nn.Linear(channels, channels), nn.LayerNorm((bands, channels))

    def across(self, x):
        batch, steps, bands, channels = x.shape
        return x + self.norm(
            self.fc(self.intra(x.reshape(batch * steps, bands, channels))[0]).reshape(x.shape)
        )

    def along(self, x, state=None):
        batch, steps, bands, channels = x.shape
        y, state = self.inter(x.transpose(1, 2).reshape(batch * bands, steps, channels), state)
        return x + y.reshape(batch, bands, steps, channels).transpose(1, 2), state

    def forward(self, x):
        return self.along(self.across(x.permute(0, 2, 3, 1)))[0].permute(0, 3, 1, 2)


@takes(2, 2, 12, 17)
class Dpcrn(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(2, 6, (2, 5), (1, 2), (0, 2))
        self.after = nn.Sequential(nn.BatchNorm2d(6), nn.PReLU(6), DualPath(nn.LSTM, 6, 9))
        self.up = nn.ConvTranspose2d(12, 2, (2, 5), (1, 2), (0, 2))

    def forward(self, x):
        skip = causal(self.down, x)
        mask = self.up(torch.cat([self.after(skip), skip], 1))[:, :, :-1]
        real, imaginary = (
            x[:, 0] * mask[:, 0] - x[:, 1] * mask[:, 1],
            x[:, 1] * mask[:, 0] + x[:, 0] * mask[:, 1],
        )
        return torch.stack([real, imaginary], 1)


@takes(2, 17, 12, 2)
class Gtcrn(nn.Module):
    """Neighbouring bins as channels, a gated depthwise block with a shuffle, and dual paths."""

    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(9, 8, (1, 5), (1, 2), (0, 2))
        self.depthwise = nn.Conv2d(4, 4, (3, 3), padding=(0, 1), dilation=(2, 1), groups=4)
        self.attention, self.fc = nn.GRU(4, 8, batch_first=True), nn.Linear(8, 4)
        self.paths = DualPath(nn.GRU, 8, 9)
        self.up = nn.ConvTranspose2d(8, 2, (1, 5), (1, 2), (0, 2), groups=2)

    def encode(self, spectrum):
        x = spectrum.permute(0, 3, 2, 1)
        x = torch.cat([torch.sqrt(x[:, :1] ** 2 + x[:, 1:] ** 2 + 1e-12), x], 1)
        return self.down(F.unfold(x, (1, 3), padding=(0, 1)).reshape(x.shape[0], 9, -1, 17)).chunk(2, 1)

    def gate(self, x, other, state=None):
        energy, state = self.attention(x.pow(2).mean(-1).transpose(1, 2), state)
        x = x * self.fc(energy).sigmoid().transpose(1, 2)[..., None]
        return torch.stack([x, other], 2).flatten(1, 2), state

    def decode(self, x, spectrum):
        return self.up(x).tanh().permute(0, 3, 2, 1) * spectrum

    def forward(self, spectrum):
        x, other = self.encode(spectrum)
        return self.decode(self.paths(self.gate(causal(self.depthwise, x), other)[0]), spectrum)


class GtcrnStep(Gtcrn):
    """One frame of it, with packed caches that are written in place."""

    CACHES = ((2, 1, 4, 4, 9), (2, 1, 1, 8), (2, 1, 9, 8))

    def forward(self, spectrum, conv_cache, tra_cache, inter_cache):
        x, other = self.encode(spectrum)
        past = conv_cache[0]
        window = torch.cat([past[:, :, :4], x], 2)
        past[:, :, :2], past[:, :, 2:] = window[:, :, 1:3], window[:, :, 3:]
        conv_cache[0] = past
        x, tra_cache[0] = self.gate(self.depthwise(window), other, tra_cache[0])
        x, inter_cache[1] = self.paths.along(self.paths.across(x.permute(0, 2, 3, 1)), inter_cache[1])
        return self.decode(x.permute(0, 3, 1, 2), spectrum), conv_cache, tra_cache, inter_cache


class GtcrnFlatStep(GtcrnStep):
    """With one flat cache, written anew."""

    CACHES = ((1, 224),)

    def forward(self, spectrum, cache):
        past, energy, inter = cache.split([144, 8, 72], 1)
        x, other = self.encode(spectrum)
        window = torch.cat([past.reshape(1, 4, 4, 9), x], 2)
        x, energy = self.gate(self.depthwise(window), other, energy[None])
        x, inter = self.paths.along(self.paths.across(x.permute(0, 2, 3, 1)), inter.reshape(1, 9, 8))
        cache = torch.cat([part.reshape(1, -1) for part in (window[:, :, 1:], energy, inter)], 1)
        return self.decode(x.permute(0, 3, 1, 2), spectrum), cache


@takes(2, 2, 16, 12)
class Dccrn(nn.Module):
    """Complex layers, with time last."""

    def __init__(self):
        super().__init__()
        self.real, self.imaginary = (nn.Conv2d(1, 3, (5, 2), (2, 1), (2, 0)) for _ in range(2))
        self.lstm = nn.LSTM(24, 24)
        self.up = nn.ConvTranspose2d(6, 2, (5, 2), (2, 1), (2, 0), (1, 0))

    def forward(self, x):
        a, b = F.pad(x, (1, 0)).chunk(2, 1)
        parts = self.real(a) - self.imaginary(b), self.real(b) + self.imaginary(a)
        parts = [self.lstm(part.permute(3, 0, 1, 2).flatten(2))[0].unflatten(2, (3, 8)) for part in parts]
        mask = self.up(torch.cat(parts, 2).permute(1, 2, 3, 0))[..., :-1]
        size = (mask[:, :1] ** 2 + mask[:, 1:] ** 2 + 1e-8) ** 0.5
        return x * size.tanh() * mask / size


@takes(2, 12, 17)
class Cruse(nn.Module):
    """A GRU for each group of features, and skips that are added."""

    def __init__(self):
        super().__init__()
        self.down, self.skip = nn.Conv2d(1, 4, (2, 3), (1, 2)), nn.Conv2d(4, 4, 1, groups=4)
        self.grus = nn.ModuleList(nn.GRU(16, 16, batch_first=True) for _ in range(2))
        self.up = nn.ConvTranspose2d(4, 1, (1, 3), (1, 2))

    def forward(self, x):
        x = F.leaky_relu(causal(self.down, torch.log10(x[:, None] ** 2 + 0.1)))
        groups = x.transpose(1, 2).flatten(2).chunk(2, -1)
        y = torch.cat([gru(group)[0] for gru, group in zip(self.grus, groups, strict=True)], -1)
        return self.up(y.unflatten(2, (4, 8)).transpose(1, 2) + self.skip(x)).sigmoid()[:, 0]


@takes(2, 1, 17, 12)
class FullSubNet(nn.Module):
    """A full-band LSTM, and one that the bins share, each with its neighbours."""

    def __init__(self):
        super().__init__()
        self.full, self.spread = nn.LSTM(17, 8, batch_first=True), nn.Linear(8, 17)
        self.sub, self.fc = nn.LSTM(6, 8, 2, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        batch, _, bins, steps = x.shape
        full = self.spread(self.full(x[:, 0].transpose(1, 2))[0]).relu().transpose(1, 2)
        near = (
            F.unfold(F.pad(x, (0, 0, 2, 2), "reflect"), (5, 1)).reshape(batch, 5, bins, steps).movedim(1, 3)
        )
        y = self.sub(torch.cat([near, full[..., None]], -1).reshape(batch * bins, steps, 6))[0]
        return self.fc(y.reshape(-1, 8)).reshape(batch, bins, steps, 2).permute(0, 3, 1, 2)


@takes(2, 3, 12, 16)
class LiSenNet(nn.Module):
    """Bands of two widths, a norm over channels and bands, and upsampling."""

    def __init__(self):
        super().__init__()
        self.low, self.high = nn.Conv2d(3, 4, (2, 3), padding=(0, 1)), nn.Conv2d(3, 4, (2, 5), (1, 3), (0, 1))
        self.paths, self.last = DualPath(nn.GRU, 4, 8), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        x = torch.cat([causal(self.low, x[..., :4]), causal(self.high, x[..., 4:])], -1)
        x = (x - x.mean((1, 3), keepdim=True)) / (x.var((1, 3), keepdim=True, unbiased=False) + 1e-5).sqrt()
        value, gate = self.last(F.interpolate(self.paths(x), scale_factor=(1, 2))).chunk(2, 1)
        return value * F.mish(gate)


@takes(2, 12, 3, 16)
class TruNet(nn.Module):
    """One-dimensional layers on each frame."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv1d(3, 4, 5, 2, 2), nn.InstanceNorm1d(4, affine=True), nn.Conv1d(4, 4, 3, 1, 1, groups=4)
        )
        self.paths = DualPath(nn.GRU, 4, 8)
        self.up = nn.Sequential(nn.ConvTranspose1d(4, 2, 3, 1, 1), nn.Upsample(scale_factor=2, mode="linear"))

    def forward(self, x):
        batch, steps = x.shape[:2]
        y = self.paths(self.down(x.reshape(-1, 3, 16)).reshape(batch, steps, 4, 8).transpose(1, 2))
        return self.up(y.transpose(1, 2).reshape(-1, 4, 8)).reshape(batch, steps, 2, 16)


@takes(2, 1, 12, 10)
class SeparableSpotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 6, (4, 3), 2, 1),
            nn.ReLU(),
            nn.Conv2d(6, 6, 3, 1, 1, groups=6),
            nn.BatchNorm2d(6),
            nn.Conv2d(6, 5, 1),
        )
        self.gru, self.fc = nn.GRU(5, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.fc(self.gru(self.features(x).mean(3).transpose(1, 2))[0][:, -1])


@takes(2, 12, 16)
class EventDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 3, 1, 1), nn.GLU(1), nn.MaxPool2d((1, 4)), nn.AvgPool2d(2)
        )
        self.gru, self.fc = nn.GRU(8, 4, batch_first=True, bidirectional=True), nn.Linear(8, 3)

    def forward(self, x):
        chances = self.fc(self.gru(self.features(x[:, None]).transpose(1, 2).flatten(2))[0]).sigmoid()
        return (chances * chances).sum(1) / chances.sum(1)
