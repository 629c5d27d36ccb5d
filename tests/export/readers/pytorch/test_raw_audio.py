"""Modules that take raw audio, against PyTorch itself."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edge_gru
from edge_gru_kernels.errors import EdgeGruError
from followed import follow, network, noise, outputs
from graph_runs import snr

HANN = torch.hann_window(32)


def spectrum(x, **settings):
    return torch.stft(x, 32, **{"hop_length": 8, "window": HANN, "return_complex": True} | settings)


def with_gru(forward, **parts):
    return network(forward, gru=nn.GRU(17, 8, batch_first=True), fc=nn.Linear(8, 17), **parts)


def mask(self, z):
    return self.fc(self.gru(torch.log(z.abs() + 0.1).mT)[0]).sigmoid().mT


def denoiser(**settings):
    shared = {"hop_length": 8, "window": HANN} | settings
    shared.pop("pad_mode", None)
    has_length = shared.pop("length", True)

    def forward(self, x):
        z = spectrum(x, **{key: value for key, value in settings.items() if key != "length"})
        masked = (
            z * mask(self, z[:, :17]).mean(1, keepdim=True).expand(z.shape)
            if len(z[0]) > 17
            else z * mask(self, z)
        )
        return torch.istft(masked, 32, length=x.shape[-1] if has_length else None, **shared)

    return with_gru(forward)


def on_spectrum(function):
    def forward(self, x):
        z = spectrum(x)
        result = function(z, mask(self, z))
        return torch.view_as_real(result) if result.is_complex() else result

    return with_gru(forward)


def on_samples(function):
    return with_gru(lambda self, x: mask(self, spectrum(function(x), pad_mode="constant")))


def on_mask(function):
    return with_gru(lambda self, x: function(mask(self, spectrum(x)), x))


def framed(self, x):
    padded = F.pad(x, (24, 31))
    z = torch.fft.rfft(padded.unfold(1, 32, 8) * HANN).mT
    frames = torch.fft.irfft(z * mask(self, z), dim=1) * HANN[:, None]
    summed = F.fold(frames, (1, padded.shape[1]), (1, 32), stride=(1, 8))
    return (summed[:, 0, 0] / 1.5)[:, 24 : 24 + x.shape[1]]


def learned(self, x):
    basis = self.encoder(x[:, None]).relu()
    y = self.decoder(basis * self.fc(self.gru(basis.mT)[0]).sigmoid().mT)[:, 0]
    return F.pad(y, (0, x.shape[1] - y.shape[1]))


def looking_ahead(self, x):
    z = spectrum(x, pad_mode="constant")
    return torch.istft(z * mask(self, F.pad(z, (0, 2)))[..., 2:], 32, 8, window=HANN, length=x.shape[-1])


def normalised(start, update=lambda mean, level: 0.9 * mean + 0.1 * level):
    def forward(self, x):
        levels, steps = spectrum(x, pad_mode="constant").abs(), []
        mean = start(self, levels)
        for level in levels.unbind(-1):
            mean = update(mean, level)
            steps.append(level / mean)
        return self.gru(torch.stack(steps, 1))[0]

    return with_gru(forward, first=nn.Parameter(torch.ones(17)))


def emphasised_in_place(x):
    x = x.clone()
    x[..., 1:] -= 0.97 * x[..., :-1]
    return x


def phases_turned(z, m):
    return torch.polar(m, (torch.atan2(z.imag, z.real).mT - m.mT).mT)


STREAMING = {
    "zeros around": lambda: denoiser(pad_mode="constant"),
    "its own length": lambda: denoiser(pad_mode="constant", length=False),
    "not centred": lambda: denoiser(center=False, window=torch.hamming_window(32), hop_length=12),
    "padded to look ahead": lambda: with_gru(looking_ahead),
    "unfold and fold": lambda: with_gru(framed),
    "transposed convolution": lambda: with_gru(
        lambda self, x: self.up(mask(self, spectrum(x, center=False)))[..., 3:-5],
        up=nn.ConvTranspose1d(17, 2, 20, 8, padding=3, output_padding=1),
    ),
    "learned basis": lambda: with_gru(
        learned, encoder=nn.Conv1d(1, 17, 32, 16), decoder=nn.ConvTranspose1d(17, 1, 32, 16, bias=False)
    ),
    "emphasis by cat": lambda: on_samples(lambda x: torch.cat([x[:, :1], x[:, 1:] - 0.97 * x[:, :-1]], 1)),
    "emphasis by pad": lambda: on_samples(lambda x: x - 0.97 * F.pad(x, (1, 0))[:, :-1]),
    "emphasis by crop": lambda: on_samples(lambda x: x - 0.97 * F.pad(x[:, :-1], (1, 0))),
    "emphasis in place": lambda: on_samples(emphasised_in_place),
    "running mean": lambda: normalised(lambda self, x: torch.linspace(1, 2, 17).expand(len(x), -1)),
    "running mean from a vector": lambda: normalised(lambda self, x: torch.linspace(1, 2, 17)),
    "running mean from zero": lambda: normalised(lambda self, x: 0),
    "running mean in small steps": lambda: normalised(lambda self, x: 1.0, lambda m, x: m + 0.1 * (x - m)),
    "running mean from a parameter": lambda: normalised(lambda self, x: self.first.abs().repeat(len(x), 1)),
    "repeated": lambda: with_gru(
        lambda self, x: F.interpolate(mask(self, spectrum(x, center=False)), scale_factor=3)
    ),
}
WHOLE = {
    "reflected": denoiser,
    "half overlap": lambda: denoiser(hop_length=16),
    "short window": lambda: denoiser(win_length=21, window=torch.hann_window(21), normalized=True),
    "no window": lambda: denoiser(window=None, pad_mode="replicate", hop_length=32),
    "both sides": lambda: denoiser(onesided=False, pad_mode="circular"),
    "real pairs": lambda: with_gru(
        lambda self, x: mask(self, spectrum(x, return_complex=False).square().sum(-1).sqrt())
    ),
    "complex mask": lambda: on_spectrum(lambda z, m: z * torch.complex(m, 1 - m) + (2 - 1j) * z.conj() - m),
    "pairs": lambda: on_spectrum(lambda z, m: torch.view_as_complex(torch.stack([z.imag, m], -1)) ** 2),
    "power": lambda: on_spectrum(lambda z, m: (z * z.conj()).real * m),
    "quotient": lambda: on_spectrum(lambda z, m: z / (m + 1j) + m / (z.abs() + 1) * z.sgn()),
    "polar": lambda: on_spectrum(lambda z, m: torch.polar(m, z.angle())),
    "polar, with its sizes": lambda: on_spectrum(lambda z, m: torch.polar(m * z.abs(), z.angle() + m)),
    "phasor": lambda: on_spectrum(lambda z, m: m * torch.exp(-1j * z.angle()) + z.angle().cos()),
    "turned": lambda: on_spectrum(phases_turned),
    "rearranged": lambda: on_spectrum(
        lambda z, m: F.pad(torch.cat([z[:, :3], m, *z.chunk(2, 1)], 1), (1, 2))
    ),
    "complex weights": lambda: on_spectrum(
        lambda z, m: (z * m).mT @ torch.complex(noise(17, 3), noise(17, 3, seed=2))
    ),
    "other sizes": lambda: on_spectrum(
        lambda z, m: torch.fft.irfft(torch.fft.rfft(m, 21, 1, "ortho"), 30, 1, "forward")
    ),
    "full transforms": lambda: on_spectrum(
        lambda z, m: torch.fft.ifft(torch.fft.fft(z * m, 20, 1), 16, 1, "ortho")
    ),
    "nearest": lambda: on_mask(lambda m, x: F.interpolate(m, x.shape[1])),
    "linear": lambda: on_mask(lambda m, x: F.interpolate(m, x.shape[1], mode="linear")),
    "corners": lambda: on_mask(
        lambda m, x: F.interpolate(m, scale_factor=2, mode="linear", align_corners=True)
    ),
}
REFUSED = {
    "uses a phase as a number": lambda: on_spectrum(lambda z, m: z.angle() * m),
    "calls log.. on complex numbers": lambda: on_spectrum(lambda z, m: z.log() * m),
    "returns complex numbers": lambda: on_mask(lambda m, x: (m, spectrum(x))),
    "resizes time by 1.5": lambda: on_mask(lambda m, x: F.interpolate(m, scale_factor=1.5)),
    "align_to_window": lambda: on_mask(lambda m, x: spectrum(x, center=False, align_to_window=True).real),
    "could not be followed exactly": lambda: on_mask(lambda m, x: m if x.shape[1] % 8 else 2 * m),
}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", STREAMING | WHOLE)
def test_a_module_of_samples_is_followed_at_any_length(name):
    module = (STREAMING | WHOLE)[name]()
    source = follow(module)
    for samples in (96, 101, 407):
        x = noise(2, samples)
        (found,), wanted = outputs(source, x), module(x).detach().numpy()
        assert found.shape == wanted.shape
        assert snr(wanted, found) > 90


# These give an empty bin's phase at full size. Some probes have such bins, and so miss the floor.
BARE_PHASES = ("polar", "phasor", "turned")


@pytest.mark.slow
def test_a_bare_phase_asks_for_data():
    with pytest.raises(EdgeGruError, match=r"generated probes.*--data"):
        edge_gru.export((STREAMING | WHOLE)["polar"](), example=noise(2, 1007))


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAMING | WHOLE)
def test_its_export_holds_and_streams_where_it_can(name):
    module, x = (STREAMING | WHOLE)[name](), noise(2, 1007)
    model = edge_gru.export(module, example=x, data=noise(8, 1007, seed=3) if name in BARE_PHASES else None)
    assert snr(module(x).detach().numpy(), model.run(x.numpy())) > 38
    assert (model.stream_obstacle is None) == (name in STREAMING)
    if name in STREAMING:
        stream, (port,) = model.stream(2), model.outputs
        fed = np.concatenate([port.to_rows(stream.feed(part.numpy())) for part in x.split(150, 1)], 1)
        whole = port.to_rows(model.run(x.numpy()))
        kept = whole.shape[1] * 3 // 4
        assert any(np.array_equal(fed[:, lag : lag + kept], whole[:, :kept]) for lag in (0, model.latency))


def test_the_envelope_is_precise_where_the_last_window_fades():
    """One sample short of a further hop, PyTorch divides by 1e-9."""
    window = torch.hann_window(512)

    def forward(self, x):
        z = torch.stft(x, 512, 256, window=window, return_complex=True)
        return torch.istft(
            z * mask(self, z[:, :17]).mean(1, keepdim=True), 512, 256, window=window, length=x.shape[1]
        )

    module, x = with_gru(forward), noise(1, 256 * 8 - 1)
    found = edge_gru.export(module, data=x.numpy()).run(x.numpy())
    error = found[0, -4:] - module.double()(x.double()).detach().numpy()[0, -4:]
    assert np.abs(error * window[-5:-1].numpy()).max() < 2e-5


def flatly_masked(size, **settings):
    window = torch.hann_window(size)

    def forward(self, x):
        z = torch.stft(x, size, size // 2, window=window, return_complex=True, **settings)
        gain = mask(self, z[:, :17]).mean(1, keepdim=True).clamp(max=0.25)
        return torch.istft(z * gain, size, size // 2, window=window, length=x.shape[1])

    return with_gru(forward)


@pytest.mark.parametrize("size", [512, 1024])
def test_the_last_samples_survive_a_window_that_has_all_but_faded(size):
    """A flat gain gives the signal back, though the last frame holds a billionth of those samples."""
    x = noise(1, 4 * size - 1).numpy()
    found = edge_gru.export(flatly_masked(size), data=x).run(x)
    assert np.abs(found - x / 4).max() < 2e-3


@pytest.mark.parametrize(("settings", "fewest"), [({"center": False}, 128), ({}, 65)])
def test_a_clip_that_pytorch_cannot_frame_is_refused(settings, fewest):
    def forward(self, x):
        z = torch.stft(x, 128, 32, window=torch.hann_window(128), return_complex=True, **settings)
        return mask(self, z[:, :17])

    module, x = with_gru(forward), noise(2, fewest)
    model = edge_gru.export(module, data=noise(2, 2000).numpy())
    assert snr(module(x).detach().numpy(), model.run(x.numpy())) > 38
    with pytest.raises(RuntimeError):
        module(x[:, 1:])
    for short, lengths in ((x[:, 1:], None), (x, [fewest, fewest - 1])):
        with pytest.raises(EdgeGruError, match=f"at least {fewest} steps"):
            model.run(short.numpy(), lengths)
    if settings:
        assert not model.stream().feed(x[0, 1:].numpy()).size


def test_nearest_interpolation_takes_pytorchs_step_at_every_length():
    module = WHOLE["nearest"]()
    source = follow(module)
    for samples in range(160, 260):
        x = noise(1, samples)
        assert snr(module(x).detach().numpy(), outputs(source, x)[0]) > 90


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_followed_is_refused_by_name(cause):
    with pytest.raises(EdgeGruError, match=cause):
        follow(REFUSED[cause](), noise(2, 400))


def test_a_complex_example_is_refused():
    with pytest.raises(EdgeGruError, match="view_as_real"):
        follow(with_gru(mask), spectrum(noise(2, 400)))
