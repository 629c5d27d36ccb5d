"""What bundles take of a microcontroller: instructions, code, stack and RAM. Emulated counts are exact."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

import device
from bundles import family_model, run_program, small_model
from edge_gru_export.bundle import TARGETS, target_memory, write_bundle
from edge_gru_export.bundle.cost.measure import SIZE_FLAGS
from edge_gru_export.bundle.targets import words
from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.writer import serialize
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import load
from networks import file_of, fused, graph_of, gru, round_matrix
from toolchains import check, require

pytestmark = pytest.mark.slow
STREAM_CALLS = ("init", "reset", "step", "step_fixed")
PAINTING_MAIN = """
#include "net.h"
static net_context context;
static int32_t x[2 * NET_INPUT_WIDTH], y[2 * NET_OUTPUT_WIDTH];
int main(void)
{
    volatile uint32_t *top, *word;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (word = top - 1024; word < top; word++)
        *word = 0xa5a5a5a5;
#ifdef NET_LATENCY
    if (net_init(&context) || net_feed_fixed(&context, x, 0, 1, y, 0, NULL))
#elif defined(NET_MAX_STEPS)
    if (net_init(&context) || net_run_fixed(&context, x, 0, 1, y, 0))
#else
    if (net_init(&context) || net_feed_fixed(&context, x, 0, 2, y, 0) ||
        net_step_fixed(&context, x, 0, y, 0) || net_step(&context, (float *)(void *)x, (float *)(void *)y))
#endif
        return 1;
    for (word = top - 1024; *word == 0xa5a5a5a5; word++)
        ;
    printf("%d %d\\n", (int)(top - word) * 4, (int)sizeof context);
    return 0;
}"""


@functools.cache
def surname_classifier():
    """The example's layers."""
    return device.exported(57, 128, ["last", "fc", "log_softmax"], 18)


@functools.cache
def gru_and_linear():
    return device.exported(57, 50, ["last", "fc"], 18)


gtcrn = functools.cache(device.gtcrn)


def link_alone(toolchain, folder, flags, calls=STREAM_CALLS):
    """The sizes of an image's sections, and its symbols' kinds."""
    roots = [f"-Wl,-e,net_{calls[0]}", *(f"-Wl,-u,net_{call}" for call in calls)]
    sources = [folder / "net.c", *sorted(folder.glob("runtime/*.c"))]
    command = [toolchain.compiler, *words(toolchain.cflags), *SIZE_FLAGS, *flags, "-nostartfiles", *roots]
    check([*command, *sources, "-o", folder / "image"])
    sections = re.findall(
        r"^(\.text|\.rodata|\.data|\.bss|\.ARM\.exidx) +(\d+)",
        check(["arm-none-eabi-size", "-A", folder / "image"]),
        re.M,
    )
    symbols = re.findall(r"(\w) (\S+)$", check(["arm-none-eabi-nm", folder / "image"]), re.M)
    return {name: int(size) for name, size in sections}, {name: kind for kind, name in symbols}


@pytest.mark.parametrize(("target", "inputs", "hidden"), device.CMSIS_NN)
def test_a_step_takes_at_most_half_the_instructions_of_cmsis_nn(target, inputs, hidden):
    require(target)
    count = device.instructions(device.exported(inputs, hidden, scales="tensor"), target)
    multiplies = 3 * hidden * (inputs + hidden)
    assert multiplies / 8 < count <= device.CMSIS_NN[target, inputs, hidden] / 2


def step_cost(model, target):
    return device.instructions(model, target, floats=True, level="-O2")


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (1, 5, 1), (3, 6, 2), (8, 8, 4), (1, 1, 1, "gru", 2), (1, 1, 1, "lstm"), (1, 4, 1, "lstm")],
    ids=str,
)
def test_a_tiny_network_takes_fewer_instructions_than_in_plain_float(shape):
    require("cortex-m4")
    model = device.exported(*shape[:2], ["fc"], *shape[2:])
    assert step_cost(model, "cortex-m4") < device.float_instructions(*shape)


def test_klon_takes_fewer_instructions_than_in_plain_float(shared):
    require("cortex-m4")
    plain = min(device.float_instructions(1, 8, 1), 2414)  # ours, and one written for klon
    assert step_cost(device.klon(shared), "cortex-m4") < plain


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_other_fused_cells_cost_little_more_than_a_gru(target):
    def cost(y):
        graph = graph_of([x], [y])
        weights = [round_matrix(matrix.weight, slice(0, 0)) for matrix in matrices(graph)]
        return step_cost(load(serialize(graph, weights)), target)

    require(target)
    rng, x = np.random.default_rng(0), g.Input((), 8)
    plain = cost(gru(rng, x, 32))
    assert cost(fused(rng, x, 32, "lstm")[0]) <= 1.5 * plain
    assert cost(gru(rng, x, 32, "before")) <= 1.1 * plain
    assert cost(fused(rng, x, 32, "relu")[0]) <= 1.3 * plain


@pytest.mark.slow
@pytest.mark.parametrize(("target", "most"), [("cortex-m4", 2_500_000), ("cortex-m55", 1_200_000)])
def test_gtcrn_gives_its_known_answers_within_its_budgets(target, most, shared, tmp_path):
    toolchain, model = require(target), gtcrn(shared)
    folder, need = write_bundle(model, tmp_path / "gtcrn", "net").folder, target_memory(model, target)
    assert "PASS net" in check(["make", "-s", "-C", folder, "test", f"TARGET={target}"])
    stack, ram = map(int, run_program(toolchain, folder, PAINTING_MAIN)[0].split())
    assert ram == need.ram and ram + need.stack <= 128 * 1024
    assert stack <= need.stack <= stack + 64
    assert sum(link_alone(toolchain, folder, [])[0].values()) == pytest.approx(need.flash, abs=16)
    assert need.flash <= 160 * 1024
    assert most / 2 < step_cost(model, target) <= most


def test_the_keyword_spotters_front_end_takes_no_more_instructions_than_its_network(shared):
    require("cortex-m4")
    models = device.keyword_spotter(shared)[:2]
    front_end, network = (device.clip_instructions(model, "cortex-m4") for model in models)
    assert network / 2 < front_end <= network


def test_the_zeros_of_a_one_hot_input_cost_no_multiplies():
    require("cortex-m4")
    dense, one_hot = (
        device.instructions(surname_classifier(), "cortex-m4", one_hot=hot) for hot in (False, True)
    )
    assert dense - one_hot > 3 * 128 * 50 * 14 / 16


@pytest.mark.parametrize("level", ["-Os", "-O2", "-Ofast"])
def test_a_gru_and_a_linear_fit_8_kib_of_code_and_512_bytes_of_stack(level, tmp_path):
    m4, folder = require("cortex-m4"), write_bundle(gru_and_linear(), tmp_path / "gru", "net").folder
    sections, symbols = link_alone(m4, folder, [level])
    weights = int(re.search(r"NET_FILE_BYTES (\d+)", (folder / "net.h").read_text())[1])
    assert sum(sections.values()) - weights <= 8192
    assert symbols["net_file"] == "R" and not sections.get(".data") and not sections.get(".bss")
    stack, _ = map(int, run_program(m4, folder, PAINTING_MAIN, flags=[level])[0].split())
    assert 100 < stack <= 512


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m3"])
def test_no_operation_links_an_allocator_libm_or_soft_float(target, tmp_path):
    toolchain, folder = require(target), write_bundle(small_model(), tmp_path, "net", all_ops=True).folder
    objects = [*toolchain.runtime(), *toolchain.compile([folder / "net.c"])]
    wanted = set(re.findall(r" U (\S+)", check(["arm-none-eabi-nm", *objects])))
    integer_helpers = r"__aeabi_(u?[il]div(mod)?|lmul|llsl|llsr|lasr)|__clzsi2|__gnu_thumb1_case_\w+"
    assert {name for name in wanted if not re.fullmatch(rf"egru_\w+|{integer_helpers}", name)} <= {
        "memcmp", "memcpy", "memmove", "memset", "strcmp", "strlen",
    }  # fmt: skip


def test_operations_that_are_not_in_use_cost_no_flash(tmp_path):
    m4 = require("cortex-m4")
    few, every = (
        link_alone(
            m4, write_bundle(small_model(), tmp_path / str(all_ops), "net", all_ops=all_ops).folder, ["-Os"]
        )
        for all_ops in (False, True)
    )
    assert "egru_op_window" in every[1].keys() - few[1].keys()
    assert few[0][".text"] < 0.6 * every[0][".text"]


@pytest.mark.parametrize("target", ["cortex-m3", "cortex-m4", "cortex-m55"])
def test_the_surname_classifier_streams_in_4_kib_as_reported(target, tmp_path):
    toolchain, need = require(target), target_memory(surname_classifier(), target)
    folder = write_bundle(surname_classifier(), tmp_path / "gru", "net").folder
    stack, ram = map(int, run_program(toolchain, folder, PAINTING_MAIN)[0].split())
    assert ram == need.ram <= 4096
    assert stack <= need.stack <= stack + 64
    assert sum(link_alone(toolchain, folder, [])[0].values()) == pytest.approx(need.flash, abs=16)


@pytest.mark.parametrize("target", ["cortex-m0", "aarch64"])
def test_the_stack_is_as_reported_beyond_the_products(target, tmp_path):
    """A window goes deeper than a product, and tanh has a function that is named like a primitive."""
    x = g.Input((), 5)
    model = load(file_of(graph_of([x], [layers.activation(g.Window((x,), 3, before=2), "tanh")])))
    toolchain, folder = require(target), write_bundle(model, tmp_path / "gru", "net").folder
    stack, _ = map(int, run_program(toolchain, folder, PAINTING_MAIN, flags=SIZE_FLAGS[:3])[0].split())
    assert stack <= target_memory(model, target).stack <= stack + 256


def test_a_runtime_with_every_operation_is_reported_as_linked(tmp_path):
    m4, folder = require("cortex-m4"), write_bundle(small_model(), tmp_path, "net", all_ops=True).folder
    sections, _ = link_alone(m4, folder, [], (*STREAM_CALLS, "load"))
    need = target_memory(small_model(), "cortex-m4", all_ops=True)
    assert sum(sections.values()) == pytest.approx(need.flash, abs=16)


@pytest.mark.parametrize("target", ["armv7", "aarch64", "wasm"])
def test_a_hosts_ram_is_as_reported_without_its_compiler(target, tmp_path, monkeypatch):
    toolchain, model = require(target), family_model("decoder")
    monkeypatch.setitem(TARGETS, target, replace(TARGETS[target], compiler="absent-gcc"))
    need = target_memory(model, target, 30)
    assert (need.code, need.stack, need.flash) == (None, None, need.weights) and "absent-gcc" in need.note
    folder = write_bundle(model, tmp_path / "gru", "net", max_steps=30).folder
    main = """#include "net.h"
    int main(void) { return printf("%d %d", (int)sizeof(net_context), (int)sizeof net_file) < 0; }"""
    assert run_program(toolchain, folder, main, toolchain.runtime()) == [f"{need.ram} {need.weights}"]


def test_an_unknown_target_lists_the_known():
    with pytest.raises(EdgeGruError, match="cortex-m4"):
        target_memory(small_model(), "m4")
