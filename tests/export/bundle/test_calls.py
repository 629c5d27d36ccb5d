"""Programs that use a bundle as firmware would."""

import re
from dataclasses import replace

import numpy as np
import pytest

from bundles import family_model, run_program, runtime_objects, small_model
from edge_gru_export.bundle import write_bundle
from edge_gru_export.bundle.text import hexadecimal
from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import FixedClock
from edge_gru_export.graph.graph import Graph
from edge_gru_export.writer.container import with_checksum
from edge_gru_kernels._native import ffi
from edge_gru_kernels.model import load
from networks import file_of, graph_of, gru, plain_gru
from toolchains import check, require, require_programs

pytestmark = pytest.mark.slow
X = np.array([0.5, -1, 0.25, 2, 0], np.float32)
PRELUDE = """
#include "net.h"
static net_context context;
static float x[5] = {0.5f, -1, 0.25f, 2, 0}, y[NET_OUTPUT_WIDTH];
static void step(net_context *which)
{
    egru_status status = net_step(which, x, y);
    printf("%.9g %s\\n", (double)y[0], egru_status_text(status));
}
"""


def steps_of(model, count):
    return [f"{y:.9g} no error" for y in model.run(np.tile(X, (count, 1)))[:, 0]]


@pytest.fixture
def gcc():
    return require("gcc")


def test_a_refused_step_keeps_the_state_and_a_copy_goes_its_own_way(gcc, tmp_path):
    folder = write_bundle(small_model(), tmp_path / "gru", "net").folder
    main = """
    #include <math.h>
    static struct { void *shift; net_context context; } moved;
    int main(void)
    {
        step(&context);
        net_init(&context);
        step(&context);
        x[4] = NAN, step(&context), x[4] = 0;
        moved.context = context;
        step(&context);
        memset(&context, 0x55, sizeof context);
        step(&moved.context);
        net_reset(&moved.context);
        step(&moved.context);
        return !net_init(NULL) || !net_reset(NULL) || !net_step(NULL, x, y) ||
               !net_step(&moved.context, NULL, y);
    }"""
    unready, first, refused, *rest = run_program(gcc, folder, PRELUDE + main, gcc.runtime())
    expected = steps_of(small_model(), 2)
    assert "null or out of range" in unready and "NaN" in refused
    assert [first, *rest] == [expected[0], expected[1], expected[1], expected[0]]


def test_steps_after_a_feed_or_a_refusal_are_checked_as_the_first_is(gcc, tmp_path):
    folder = write_bundle(small_model(), tmp_path / "gru", "net").folder
    main = """
    static float two[10], ys[2 * NET_OUTPUT_WIDTH];
    static int32_t words[NET_OUTPUT_WIDTH + 5];
    int main(void)
    {
        memcpy(two, x, sizeof x), memcpy(two + 5, x, sizeof x);
        net_init(&context);
        step(&context);
        net_feed(&context, two, 2, ys);
        step(&context);
        int refusals = net_step(&context, (float *)(void *)((char *)two + 1), y) == EGRU_MISALIGNED;
        step(&context);
        refusals += net_step_fixed(&context, words, 901, words, 0) == EGRU_BAD_ARGUMENT;
        step(&context);
        memset(context.state, 0, sizeof context.state);
        return refusals + (net_step(&context, x, y) == EGRU_FOREIGN_STATE) != 3;
    }"""
    expected = steps_of(small_model(), 6)
    assert run_program(gcc, folder, PRELUDE + main, gcc.runtime()) == [expected[0], *expected[3:]]


def test_a_state_can_be_set(gcc, tmp_path):
    folder = write_bundle(small_model(), tmp_path / "gru", "net").folder
    main = """int main(void) {
        net_init(&context);
        for (int i = 0; i < NET_GRU0_WIDTH; i++) context.state[NET_GRU0_START + i] = 1 << 23;
        step(&context);
        return 0; }"""
    expected = small_model().run(X[None], state=np.full((1, 20), 0.5, np.float32))[0, 0]
    assert run_program(gcc, folder, PRELUDE + main, gcc.runtime()) == [f"{expected:.9g} no error"]


@pytest.mark.parametrize("target", ["gcc", "cortex-m4"])
def test_all_ops_loads_another_file_at_run_time(target, tmp_path):
    rng, x = np.random.default_rng(3), g.Input((), 5)
    update = load(file_of(graph_of([x], [g.Softmax((gru(rng, x, 3, "before"),))])))
    damaged = bytearray(update.data)
    damaged[-9] ^= 1
    files = [small_model(outputs=4).data, small_model(hidden=64).data, bytes(damaged), update.data]
    folder = write_bundle(small_model(), tmp_path / "gru", "net", all_ops=True).folder
    arrays = "".join(
        f"static const uint32_t file{n}[] = {{{hexadecimal(file)}}};\n" for n, file in enumerate(files)
    )
    loads = "".join(
        f"puts(egru_status_text(net_load(&context, file{n}, sizeof file{n}))); step(&context);"
        for n in range(4)
    )
    main = f"{PRELUDE}{arrays}int main(void) {{ net_init(&context); {loads} return 0; }}"
    toolchain = require(target)
    lines = run_program(toolchain, folder, main, runtime_objects(toolchain, folder, ["-O0"]))
    assert lines[1::2] == steps_of(small_model(), 3) + steps_of(update, 1)
    for line, cause in zip(lines[::2], ["out of range", "too small", "damaged", "no error"], strict=True):
        assert cause in line


def test_a_loaded_file_that_claims_to_stream_cannot_overrun_the_output(gcc, tmp_path):
    x = g.Input((), 5)
    longer = g.Repeat((g.Reduce((layers.columns(x, 0, 3),), "last"),), FixedClock(9))
    file = bytearray(file_of(graph_of([x], [longer])))
    honest = load(bytes(file))
    summary = file.index(ffi.buffer(honest.runtime.handle.summary)[:])
    file[summary + ffi.offsetof("egru_summary", "can_stream")] = 1
    folder = write_bundle(small_model(), tmp_path / "gru", "net", all_ops=True).folder
    main = f"""static const uint32_t file[] = {{{hexadecimal(with_checksum(bytes(file)))}}};
    int main(void) {{ if (net_load(&context, file, sizeof file)) return 1; step(&context); return 0; }}"""
    assert run_program(gcc, folder, PRELUDE + main, gcc.runtime()) == ["0 a buffer is too small"]


def test_two_models_share_one_runtime_and_a_third_is_told_what_it_lacks(tmp_path):
    toolchain, folder = require("cortex-m4"), tmp_path / "gru"
    write_bundle(small_model(), folder, "net")
    assert write_bundle(family_model("functions"), folder, "second").models == ("net", "second")
    write_bundle(family_model("windows"), tmp_path / "other", "third")
    main = """
    #include "second.h"
    #include "../other/third.c"
    static second_context second;
    static third_context third;
    int main(void) {
        puts(egru_status_text(second_init(&second)));
        puts(egru_status_text(third_init(&third)));
        puts(egru_status_text(egru_load(&third.model, third_file, sizeof third_file)));
        net_init(&context);
        step(&context);
        return 0; }"""
    assert run_program(toolchain, folder, PRELUDE + main, flags=["-O0"]) == [
        "no error",
        *["it needs an operation that this runtime lacks"] * 2,
        *steps_of(small_model(), 1),
    ]


def test_a_sequence_past_the_compiled_length_is_refused(gcc, tmp_path):
    rng, x = np.random.default_rng(0), g.Input((), 5)
    model = load(file_of(graph_of([x], [gru(rng, x, 3, reverse=True)])))
    folder = write_bundle(model, tmp_path / "gru", "net", max_steps=4).folder
    main = """
    #include "net.h"
    static net_context context;
    static float x[5 * 5], y[5 * 3];
    int main(void) {
        net_init(&context);
        printf("%d ", net_run(&context, x, NET_MAX_STEPS, y));
        printf("%d\\n", net_run(&context, x, 5, y) == EGRU_TOO_LARGE);
        return 0; }"""
    assert run_program(gcc, folder, main, gcc.runtime()) == ["0 1"]


def test_names_stay_text_and_are_there_to_ask_for(gcc, tmp_path):
    hostile = '*/ #error "??/\\ {{name}} $(x) 語'
    graph = plain_gru(np.random.default_rng(0))
    graph = Graph((replace(graph.inputs[0], name=f"\n{hostile}"),), graph.outputs)
    model = load(file_of(graph, classes=["a", hostile, "c"], vocab=["v", "w", "x", hostile, "z"]))
    folder = write_bundle(model, tmp_path / "gru", "net").folder
    main = """
    #include "net.h"
    static net_context context;
    int main(void) {
        const char *name, *token;
        int32_t id;
        if (net_init(&context) || egru_class_name(&context.model, 1, &name) ||
            egru_token_id(&context.model, name, &id) || egru_token_name(&context.model, id + 1, &token))
            return 1;
        printf("%s\\n%d %s %d %d\\n", name, (int)id, token, NET_CLASSES, NET_VOCABULARY);
        return egru_token_name(&context.model, -1, &token) != EGRU_NOT_FOUND; }"""
    assert run_program(gcc, folder, main, gcc.runtime()) == [hostile, "3 z 3 5"]


def test_the_header_works_from_cpp(gcc, tmp_path):
    require_programs("g++")
    folder = write_bundle(small_model(), tmp_path / "gru", "net").folder
    (tmp_path / "main.cpp").write_text(
        f"#include <cstdio>\n{PRELUDE}int main() {{ net_init(&context); step(&context); }}"
    )
    objects = [*gcc.compile([folder / "net.c"]), *gcc.runtime()]
    flags = ["-std=c++11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{folder}"]
    check(["g++", *flags, tmp_path / "main.cpp", *objects, "-o", tmp_path / "main"])
    assert check([tmp_path / "main"]).splitlines() == steps_of(small_model(), 1)


@pytest.mark.parametrize(("target", "file"), [("gcc", "net.c"), ("cortex-m4", "net_dsp.inc")])
@pytest.mark.parametrize(("repaired", "cause"), [(False, "damaged"), (True, "differ")])
def test_the_test_fails_when_a_weight_is_changed(target, file, repaired, cause, tmp_path):
    toolchain, model = require(target), small_model()
    path = write_bundle(model, tmp_path, "net").folder / file
    words = np.array([int(word, 16) for word in re.findall(r"0x\w{8}", path.read_text())], "<u4")
    image = bytearray(words.tobytes())
    image[len(image) // 2] ^= 1
    changed = with_checksum(bytes(image)) if repaired else bytes(image)
    path.write_text(path.read_text().replace(hexadecimal(words.tobytes()), hexadecimal(changed)))
    inputs = [tmp_path / "tests/net_test.c", tmp_path / "net.c", *toolchain.runtime()]
    result = toolchain.run(toolchain.link(inputs, tmp_path / "test"))
    assert result.returncode == 1
    assert re.fullmatch(f"FAIL net: .*{cause}.*\n", result.stdout)
