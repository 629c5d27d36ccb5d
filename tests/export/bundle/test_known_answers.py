"""Bundles give Python's bits on every target. Each target builds its runtime once."""

import platform
import re
import subprocess
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import device
from bundles import AUDIO, family_model, rate_model, runtime_objects, small_model
from edge_gru_export.bundle import write_bundle
from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.writer import serialize
from edge_gru_export.writer.stored_matrices import Int8Matrix, LowBitMatrix, representable
from edge_gru_kernels import c_sources
from edge_gru_kernels.model import load
from edge_gru_kernels.runtime import backends
from networks import FAMILIES, file_of, graph_of, gru, round_matrix
from once import exported_without_data
from random_graphs import band_extremes, extremes, random_graph
from rate_networks import AT_RATES, WHOLE_ONLY
from toolchains import Toolchain, check, require

pytestmark = pytest.mark.slow
BACKENDS = {
    "gcc": backends()[0],
    "clang": backends()[0],
    "aarch64": "neon-dot",
    "aarch64-no-dot": "neon",
    "armv7": "neon",
    "cortex-m0": "scalar",
    "cortex-m3": "scalar",
    "cortex-m4": "dsp",
    "cortex-m7": "dsp",
    "cortex-m33": "dsp",
    "cortex-m55": "helium",
    "rv32imc": "scalar",
    "rv64gcv": "rvv",
    "wasm": "wasm-simd",
}
NATIVE = Path(__file__).parents[2] / "kernels/native"


def awkward_products():
    """Every way into the unrolled loops, short groups, zeros at an input's ends, and residuals anywhere."""
    rng, x = np.random.default_rng(0), g.Input((), 35)
    outputs = []
    for columns in range(1, 36):
        rows = rng.integers(1, 23)
        first, last = sorted(rng.integers(0, columns, 2))
        inside = (first <= np.arange(columns)) & (np.arange(columns) <= last)
        whole = layers.columns(x, 0, columns)
        bias = None if columns % 3 == 0 else rng.normal(0, 100.0 ** (columns % 2), rows)
        for source in whole, layers.combine("multiply", whole, layers.constant(inside * 1.0)):
            outputs.append(layers.dense(source, rng.normal(0, 1, (rows, columns)), bias, "fc"))
    graph, quantized = graph_of([x], outputs), []
    for matrix in matrices(graph):
        rows, columns = matrix.weight.shape
        weights, residual = rng.integers(-128, 128, (2, rows, columns), np.int8)
        start, stop = sorted(np.minimum(rng.integers(0, 24, 2) // rng.choice([1, 4]) * 4 // 2, rows))
        scales = representable(np.broadcast_to(rng.uniform(0.01, 0.02, rng.choice([1, rows])), rows))
        fine = residual[start:stop] if stop > start else None
        quantized.append(Int8Matrix(weights, scales, fine, int(start)))
    return load(serialize(graph, quantized))


def low_bit_and_short_products():
    """Each width of weight, on odd and even columns, with rows left over; and each short row's length."""
    rng, x = np.random.default_rng(0), g.Input((), 40)
    cases = [(bits, *shape) for bits in range(2, 8) for shape in ((3, 1), (43, 6), (8, 13))]
    cases += [(8, 10, columns) for columns in range(4, 41, 4)]
    outputs, quantized = [], {}
    for bits, rows, columns in cases:
        weight = rng.normal(size=(rows, columns))
        bias = rng.normal(0, 1000 if bits % 2 == 0 else 1, rows)  # products are shifted down to a large one
        outputs.append(layers.dense(layers.columns(x, 0, columns), weight, bias, "fc"))
        weights = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), weight.shape, np.int8)
        scales = representable(rng.uniform(1, 2, rows) / 2**bits)
        quantized[weight.tobytes()] = (
            Int8Matrix(weights, scales) if bits == 8 else LowBitMatrix(weights, scales, bits=bits)
        )
    graph = graph_of([x], outputs)
    return load(serialize(graph, [quantized[matrix.weight.tobytes()] for matrix in matrices(graph)]))


def loud_gru():
    """Its products rise above the gates' exponent."""
    rng, x = np.random.default_rng(0), g.Input((), 6)
    return load(file_of(graph_of([x], [gru(rng, x, 18, scale=400.0)])))


def bundle_all(models, folder):
    for name, model in models.items():
        write_bundle(model, folder, name, all_ops=True)
    return folder


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    rng = np.random.default_rng(0)
    models = {family: family_model(family) for family in FAMILIES}
    models |= {f"random{seed}": load(file_of(random_graph(seed), rng)) for seed in range(3)}
    models |= {name: rate_model(name) for name in AT_RATES | WHOLE_ONLY}
    models |= {
        "effect": small_model(inputs=1, outputs=1, **AUDIO),
        "extremes": load(file_of(extremes(rng, 7))),
        "band_extremes": load(file_of(band_extremes(rng, 7))),
        "products": awkward_products(),
        "cheap": low_bit_and_short_products(),
        "loud": loud_gru(),
    }
    return bundle_all(models, tmp_path_factory.mktemp("generated"))


def exported(cases):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {re.sub(r"\W+", "_", name): load(exported_without_data(name, case())) for name, case in cases}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    from racing.networks import networks

    cases = [(name, case) for name, case in networks(None) if name.startswith("example")]
    return bundle_all(exported(cases), tmp_path_factory.mktemp("examples"))


@pytest.fixture(scope="module")
def public(shared, tmp_path_factory):
    from accuracy_cases import PUBLIC, gtcrn_cases

    cases = [(name, lambda build=build: build(shared / "models")) for name, build in PUBLIC.items()]
    cases += [
        (f"gtcrn {name}", lambda c=case: c)
        for name, case in list(gtcrn_cases(shared / "models").items())[::5]
    ]
    return bundle_all(exported(cases), tmp_path_factory.mktemp("public"))


def build_tests(toolchain, folder, program, runtime):
    """One program that runs every model's test. Only the runtime is optimised, for time."""
    names = sorted(path.stem for path in folder.glob("*.c"))
    sources = [program.with_name(f"{name}_renamed.c") for name in names]
    for name, source in zip(names, sources, strict=True):
        source.write_text(f'#define main {name}_main\n#include "tests/{name}_test.c"\n#include "{name}.c"\n')
    main = program.with_name("main.c")
    calls = " | ".join(f"{name}_main()" for name in names)
    main.write_text(
        "".join(f"int {name}_main(void);\n" for name in names) + f"int main(void) {{ return {calls}; }}\n"
    )
    return names, toolchain.link([main, *sources, *runtime], program, ["-O0"], folder)


def check_answers(toolchain, folder, program, backend, runtime=None):
    names, program = build_tests(toolchain, folder, program, runtime or toolchain.runtime())
    result = toolchain.run(program)
    expected = [f"PASS {name}: the same bits as Python, on the backend {backend}" for name in names]
    assert sorted(result.stdout.splitlines()) == sorted(expected), result.stderr
    assert result.returncode == 0


@pytest.mark.parametrize("target", BACKENDS)
def test_every_operation(generated, target, tmp_path):
    check_answers(require(target), generated, tmp_path / "tests", BACKENDS[target])


@pytest.mark.parametrize("models", ["examples", "public"])
@pytest.mark.parametrize(
    "target", [name for name in BACKENDS if name not in ("cortex-m0", "cortex-m7", "cortex-m33")]
)
def test_real_networks(models, target, request, tmp_path):
    check_answers(require(target), request.getfixturevalue(models), tmp_path / "tests", BACKENDS[target])


def test_mingw_builds(generated, tmp_path):
    mingw = require("mingw")
    _, program = build_tests(mingw, generated, tmp_path / "tests.exe", mingw.runtime())
    assert program.read_bytes().startswith(b"MZ")


@pytest.mark.parametrize(
    ("target", "level", "cpu"),
    [
        ("cortex-m4", "-Ofast", "-mcpu=cortex-m4 -mfloat-abi=soft"),
        ("cortex-m4", "-Os", "-mcpu=cortex-m4 -mfloat-abi=hard -mno-unaligned-access"),
        ("cortex-m55", "-Ofast", "-mcpu=cortex-m55 -mfloat-abi=hard"),
        ("cortex-m55", "-O0", "-march=armv8.1-m.main+mve -mfloat-abi=softfp"),
    ],
)
def test_other_compiler_flags(generated, target, level, cpu, tmp_path):
    toolchain = replace(require(target), cflags=cpu)
    runtime = toolchain.runtime(level)
    check_answers(toolchain, generated, tmp_path / "tests", BACKENDS[target], runtime)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_clang_builds_the_assembly_too(generated, target, tmp_path):
    gcc = require(target)
    require("clang")
    headers = Path(check([gcc.compiler, "-print-file-name=libc.a"]).strip()).resolve().parents[1] / "include"
    clang = Toolchain("clang", f"--target=arm-none-eabi {gcc.cflags} -fshort-enums -isystem {headers}")
    check_answers(gcc, generated, tmp_path / "tests", BACKENDS[target], clang.runtime())


def test_assembly_that_takes_addresses_stays_on_a_word_in_a_build_for_size(tmp_path):
    m4, folder = require("cortex-m4"), write_bundle(small_model(), tmp_path / "bundle", "net").folder
    runtime = runtime_objects(m4, folder, ["-Os", "-ffunction-sections"])
    assert re.search(r"multiply_paired .* 2\*\*2", check(["arm-none-eabi-objdump", "-h", *runtime]))
    check_answers(m4, folder, tmp_path / "tests", "dsp", runtime)


@pytest.mark.parametrize("flags", ["-O2", "-Ofast -mfloat-abi=soft"])
def test_tiny_models_whose_steps_are_inlined(flags, tmp_path):
    """Residuals, rows left over, products that rise, each cell, and an operation that is not inlined."""
    require("cortex-m4")
    rng, x = np.random.default_rng(0), g.Input((), 2)
    skip = layers.combine("add", x, layers.dense(gru(rng, x, 4, "before"), rng.normal(size=(2, 4))))
    models = {"odd": small_model(inputs=3, hidden=5), "skip": load(file_of(graph_of([x], [skip])))}
    loud = g.Softmax((gru(rng, layers.dense(x, rng.normal(size=(7, 2))), 6, scale=400.0),))
    models["loud"] = load(file_of(graph_of([x], [loud]), np.random.default_rng(3)))
    models |= {cell: device.exported(2, 3, ["relu", "fc", "sigmoid"], 2, cell) for cell in ("lstm", "rnn")}
    for name, model in models.items():
        folder = write_bundle(model, tmp_path / "bundle", name).folder
    strict = f"CFLAGS={flags} -Wall -Wextra -pedantic -Werror"
    printed = check(["make", "-s", "-C", folder, "test", "TARGET=cortex-m4", strict])
    for name in models:
        assert f"PASS {name}" in printed
        assert "egru_run_inlined" in (folder / f"{name}.c").read_text()


def common_widths():
    """The narrowest and widest, rows left over, and each kind of run that their loops leave to others."""
    rng, x = np.random.default_rng(0), g.Input((), 256)
    inner = layers.combine("multiply", x, layers.constant((np.arange(256) > 8) * 1.0))
    outputs = [gru(rng, layers.columns(x, 0, 75), 80)]
    cases = [(x, 1053, 16, 1), (x, 86, 256, 1), (inner, 32, 256, 1)]
    for source, rows, columns, bias in cases + [(x, 32, 256, bias) for bias in (0, 1e-6, 1e6)]:
        weight, biases = rng.normal(size=(rows, columns)), rng.normal(0, bias, rows) if bias else None
        outputs.append(layers.dense(layers.columns(source, 0, columns), weight, biases, "fc"))
    graph, quantized = graph_of([x], outputs), []
    for matrix in matrices(graph):
        rows = len(matrix.weight)
        rounded = round_matrix(matrix.weight, slice(20, 40) if rows == 86 else slice(0, 0))
        quantized.append(replace(rounded, scales=np.full(rows, rounded.scales[0])) if rows == 80 else rounded)
    return load(serialize(graph, quantized))


@pytest.mark.parametrize("level", ["-Og", "-O2", "-Ofast -fno-omit-frame-pointer"])
def test_the_loops_that_risc_v_gets_for_common_widths(level, tmp_path):
    require("rv32imc")
    folder = write_bundle(common_widths(), tmp_path, "net").folder
    assert "does(16) does(75) does(80) does(256)" in (folder / "runtime/egru_config.h").read_text()
    strict = f"CFLAGS={level} -Wall -Wextra -pedantic -Werror"
    assert "PASS net" in check(["make", "-s", "-C", folder, "test", "TARGET=rv32imc", strict])


def test_x86_assembly_means_the_same_in_intels_syntax(tmp_path):
    gcc = require("gcc")
    if platform.machine() != "x86_64":
        pytest.skip("this CPU is not x86-64")
    sources = [c_sources.FILES[f"egru_{name}.c"] for name in ("avx2", "avx_vnni", "avx512")]
    usual, intel = (gcc.compile(sources, ["-O0", f"-masm={syntax}"]) for syntax in ("att", "intel"))
    assert [path.read_bytes() for path in usual] == [path.read_bytes() for path in intel]


@pytest.mark.parametrize("cpu", ["armeb-none-eabi", "msp430"])
def test_a_cpu_that_would_get_other_bits_is_refused(cpu):
    command = [require("clang").compiler, f"--target={cpu}", "-ffreestanding", "-fsyntax-only"]
    includes = [f"-I{folder}" for folder in c_sources.INCLUDE_FOLDERS]
    result = subprocess.run(
        [*command, *includes, c_sources.FILES["egru_sizes.c"]], capture_output=True, text=True
    )
    assert result.returncode and "needs a little-endian CPU" in result.stderr


def check_with_its_own_runtime(model, target, folder):
    write_bundle(model, folder / "bundle", "net")
    toolchain = require(target)
    runtime = runtime_objects(toolchain, folder / "bundle", ["-O0"])
    check_answers(toolchain, folder / "bundle", folder / "tests", BACKENDS[target], runtime)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", ["cortex-m4", "wasm"])
def test_a_runtime_of_only_the_operations_in_use(family, target, tmp_path):
    check_with_its_own_runtime(family_model(family), target, tmp_path)


@pytest.mark.parametrize("name", [*AT_RATES, "refined", "magnitudes"])
def test_a_runtime_of_only_the_operations_at_several_rates(name, tmp_path):
    check_with_its_own_runtime(rate_model(name), "cortex-m4", tmp_path)


ALONE = {
    "last": lambda y: g.Reduce((y,), "last"),
    "first": lambda y: g.Reduce((y,), "first"),
    "max": lambda y: g.Reduce((y,), "max"),
    "sum": lambda y: g.Reduce((y,), "sum"),
    "softmax": lambda y: g.Softmax((y,)),
    "log-softmax": lambda y: g.Softmax((y,), log=True),
    "normalize": lambda y: layers.layer_norm(y, np.ones(y.width), 0.0),
    "concat": lambda y: layers.concat([y, y]),
    "add": lambda y: layers.combine("add", y, y),
    "window": lambda y: g.Window((y,), 3, 2),
    "a window's length": lambda y: g.Repeat((g.Reduce((y,), "last"),), g.Window((y,), 2, 2).clock),
    "reset before": lambda y: gru(np.random.default_rng(0), y, 7, "before"),
    "band dense": lambda y: g.BandDense((y,), np.eye(3, 2), np.ones(3), 4, 1),
    "band normalize": lambda y: g.Normalize((y,), 0.5, False, 5),
    "power": lambda y: g.Power((y,), 0.3),
    **{kind: partial(layers.activation, kind=kind) for kind in ("relu", "sigmoid", "tanh", "exp", "gelu")},
}


@pytest.mark.parametrize("operation", ALONE)
@pytest.mark.parametrize("target", ["cortex-m4", "wasm"])
def test_no_operation_relies_on_code_that_another_brings(operation, target, tmp_path):
    x = g.Input((), 5)
    check_with_its_own_runtime(load(file_of(graph_of([x], [ALONE[operation](x)]))), target, tmp_path)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "rv32imc"])
def test_each_primitive_equals_scalar_at_the_extremes(target, tmp_path):
    toolchain, source = require(target), tmp_path / "sweep.c"
    source.write_text(
        '#define main reads_models\n#include "check_backends.c"\n#undef main\n'
        "int main(void) { egru_backend plain = egru_scalar_backend; plain.update = egru_update_scalar;\n"
        "backends[0] = &plain, backends[1] = egru_default_backend();\n"
        "check_primitives(); return puts(backends[1]->name) < 0; }\n"
    )
    inputs = [source, NATIVE / "harness.c", *toolchain.runtime()]
    result = toolchain.run(toolchain.link(inputs, tmp_path / "sweep", [f"-I{NATIVE}", "-Wno-format"]))
    assert (result.returncode, result.stdout.strip()) == (0, BACKENDS[target]), result.stderr


def test_a_lean_build_stays_inside_its_exact_buffers(generated, tmp_path):
    clang = replace(
        require("clang"), cflags="-DEGRU_LEAN=1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    )
    check_answers(clang, generated, tmp_path / "tests", "scalar", clang.runtime("-O0"))
