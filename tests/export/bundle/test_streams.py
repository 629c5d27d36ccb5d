"""Audio through a bundle: streams at several rates, 16-bit samples, and blocks that are refused."""

import numpy as np
import pytest

import rate_networks
from bundles import AUDIO, rate_model, run_program, small_model
from edge_gru_export.bundle import multiply_adds, target_memory, write_bundle
from edge_gru_export.bundle.interface import buffers_of, longest_call
from edge_gru_export.bundle.text import hexadecimal
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph import signals
from edge_gru_export.passes import simplify
from edge_gru_export.passes.streams import stream_windows
from edge_gru_kernels.model import load
from networks import dense, file_of, graph_of, model_of
from toolchains import STRICT, check, require

pytestmark = pytest.mark.slow
PRELUDE = """
#include <math.h>
#include "net.h"
static net_context context;
static float x[1000], y[1000];
static void begin(void)
{
    net_init(&context);
    for (int i = 0; i < 1000; i++)
        x[i] = (float)(i % 17) / 32, y[i] = 7;
}
static void show(egru_status status, const float *numbers, uint32_t count)
{
    printf("%s:", egru_status_text(status));
    while (count--)
        printf(" %.9g", (double)*numbers++);
    puts("");
}
"""
X = (np.arange(1000, dtype=np.float32) % 17 / 32)[:, None]


def outcomes(model, folder, main, **options):
    gcc, bundle = require("gcc"), write_bundle(model, folder / "gru", "net", **options)
    lines = run_program(gcc, bundle.folder, f"{PRELUDE}int main(void) {{ begin(); {main} }}", gcc.runtime())
    return [
        (cause, np.float32(numbers.split()).tolist())
        for cause, numbers in (line.split(":") for line in lines)
    ]


def test_a_block_with_a_nan_is_silent_and_keeps_the_state(tmp_path):
    model = small_model(inputs=1, outputs=1, **AUDIO)
    main = """x[99] = NAN;
    show(net_feed(&context, x, 100, y), y, 101);
    net_step(&context, x, y);
    show(net_step(&context, x + 99, y), y, 1);
    show(net_feed(&context, x + 1, 98, x + 1), x + 1, 98);"""
    block, step, in_place = outcomes(model, tmp_path, main)
    assert "NaN" in block[0] and block[1] == [0] * 100 + [7]
    assert "NaN" in step[0] and step[1] == [0]
    assert in_place == ("no error", model.run(X[:99])[1:, 0].tolist())


def test_a_feed_of_many_pieces_is_refused_whole(tmp_path):
    model = rate_model("denoiser")
    main = """uint32_t given;
    x[994] = INFINITY;
    egru_status status = net_feed(&context, x, 995, y, &given);
    show(status, y, given + 1);
    status = net_feed(&context, x + 5, 20, x, &given);
    show(status, y, given);
    show(net_run(&context, x, 20, x), y, 0);
    show(net_feed(&context, NULL, 20, y, NULL), y, 0);
    status = net_feed(&context, x, 994, y, &given);
    show(status, y, given);"""
    silent, *refused, after = outcomes(model, tmp_path, main)
    assert "NaN" in silent[0] and silent[1] == [0] * 990 + [7]
    assert [("null or out of range" in cause, y) for cause, y in refused] == [(True, [])] * 3
    assert after == ("no error", model.stream().feed(X[:994])[:, 0].tolist())


@pytest.mark.parametrize("fault", ["token", "overflow"])
def test_a_fault_in_a_later_piece_leaves_the_stream_as_it_was(fault, tmp_path):
    rng, tokens = np.random.default_rng(0), 17 * (fault == "token")
    x = g.Input((), 1, tokens=tokens, shift=None if tokens else np.full(1, 20))
    first = g.Embedding((x,), rng.normal(size=(17, 2))) if tokens else dense(rng, x, 2)
    graph = graph_of([x], [dense(rng, g.Window((first,), 3, 2, before=2), 1)])
    model = model_of(stream_windows(graph))
    main = f"""uint32_t given;
    {"int32_t" if tokens else "float"} steps[300];
    for (int i = 0; i < 300; i++)
        steps[i] = i % 17;
    steps[299] = {tokens or 3e38};
    show(net_feed(&context, steps, 300, y, NULL), y, 0);
    egru_status status = net_feed(&context, steps, 299, y, &given);
    show(status, y, given);"""
    (cause, _), after = outcomes(model, tmp_path, main)
    assert ("token" if tokens else "NaN") in cause
    steps = (np.arange(299) % 17).reshape(-1, *model.inputs[0].features)
    assert after == ("no error", model.stream().feed(steps).ravel().tolist())


def test_a_stream_whose_pieces_are_too_short_for_a_whole_run_passes_its_own_test(tmp_path):
    graph = stream_windows(simplify(rate_networks.denoiser(np.random.default_rng(0))))
    gcc, folder = require("gcc"), write_bundle(load(file_of(graph, fewest_steps=200)), tmp_path, "net").folder
    check([gcc.link([folder / "tests/net_test.c", folder / "net.c", *gcc.runtime()], tmp_path / "test")])


def test_a_step_for_step_bundle_refuses_to_load_a_model_with_rates(tmp_path):
    main = f"""static const uint32_t file[] = {{{hexadecimal(rate_model("denoiser").data)}}};
    show(net_load(&context, file, sizeof file), y, 0);"""
    ((cause, _),) = outcomes(small_model(inputs=1, outputs=1), tmp_path, main, all_ops=True)
    assert "whole sequence" in cause


@pytest.mark.parametrize("name", ["strided", "denoiser", "unpadded"])
def test_the_example_and_the_class_suit_a_stream_with_rates(name, tmp_path):
    gcc, folder = require("gcc"), write_bundle(rate_model(name), tmp_path, "net").folder
    sources = [folder / "examples/net_example.c", folder / "net.c", *gcc.runtime()]
    assert "] = " in check([gcc.link(sources, tmp_path / "example")])
    check(["g++", *STRICT[1:], "-fsyntax-only", "-include", folder / "net.hpp", "-xc++", "-"], input="")


def test_the_pcm_calls_link_no_floating_point(tmp_path):
    m0, folder = require("cortex-m0"), write_bundle(rate_model("denoiser"), tmp_path, "net").folder
    roots = ["-nostartfiles", "-Wl,-e,net_init,-u,net_feed_pcm,-u,net_run_pcm"]
    check([*m0.command(roots, folder), folder / "net.c", *m0.runtime(), "-o", tmp_path / "image"])
    symbols = check(["arm-none-eabi-nm", tmp_path / "image"])
    assert "net_feed_pcm" in symbols and "__aeabi_f" not in symbols and "__aeabi_d" not in symbols


@pytest.mark.parametrize("target", ["gcc", "cortex-m4", "cortex-m55"])
def test_frames_of_pcm_give_the_bits_that_floats_do(target, tmp_path):
    """Frames start on and off a word, and a lone sample of each size passes through each of their places."""
    x = g.Input((), 1)
    graph = graph_of([x], [g.Hypot(signals.spectrum(g.Window((x,), 37, 1), 48))])
    model, samples = load(file_of(graph, **AUDIO)), np.zeros(400, np.int16)
    samples[40::40] = -32768, 32767, -16384, 16384, -256, 255, -1, 1, 2
    samples[:40] = np.random.default_rng(0).integers(-3000, 3000, 40)
    expected = model.run(samples[:, None] / np.float32(32768))
    main = f"""#include "net.h"
    static net_context context;
    static const int16_t x[] = {{{", ".join(map(str, samples))}}};
    static const uint32_t expected[] = {{{hexadecimal(expected.tobytes())}}};
    static float y[{expected.size}];
    int main(void) {{
        return net_init(&context) || net_run_pcm(&context, x, 400, y) || memcmp(y, expected, sizeof y);
    }}"""
    toolchain, folder = require(target), write_bundle(model, tmp_path / "gru", "net", max_steps=400).folder
    run_program(toolchain, folder, main, toolchain.runtime())


def test_costs_are_those_of_a_hop():
    require("cortex-m4")
    model = rate_model("denoiser")
    need = target_memory(model, "cortex-m4")
    # A convolution of three frames of 21 bins, a GRU, and a mask.
    assert multiply_adds(model) == 6 * 63 + 3 * 8 * (6 + 8) + 21 * 8
    assert (need.hop, need.steps, need.note) == (10, 10, None) and need.ram < 8192
    assert multiply_adds(model) < need.instructions == need.instructions_per_second / 1600


def test_a_long_receptive_field_does_not_set_the_ram(tmp_path):
    rng, x = np.random.default_rng(0), g.Input((), 1)
    y = x
    for _ in range(4):
        y = dense(rng, g.Window((y,), 12, 4, dilation=8), 16)
    model = model_of(stream_windows(simplify(graph_of([x], [y]))))
    assert not model.runtime.output_steps(0, 7000)
    m4, folder = require("cortex-m4"), write_bundle(model, tmp_path, "net").folder
    program = m4.link([folder / "tests/net_test.c", folder / "net.c", *m4.runtime()], tmp_path / "test")
    assert m4.run(program).stdout.startswith("PASS")
    assert buffers_of(model, longest_call(model, None)).lean_scratch < 40_000
