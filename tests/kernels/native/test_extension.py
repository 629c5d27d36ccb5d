"""The Python extension on CPUs other than this one."""

import pickle
import sys
import sysconfig

import numpy as np
import pytest

from edge_gru_kernels.arrays import as_input
from edge_gru_kernels.build import builder
from edge_gru_kernels.model import load
from native_programs import on_x86
from networks import FAMILIES, file_of, network, rows_for
from toolchains import check, require, require_programs

pytestmark = pytest.mark.slow

# NumPy stays out of it: its own libraries may be told to use instructions that the emulated CPU lacks.
RUN_WITHOUT_NUMPY = """
import pickle, sys
from edge_gru_kernels._native import ffi, lib

def ask(query, *arguments):
    size = ffi.new("size_t *")
    assert not query(model, *arguments, size)
    return size[0]

def aligned(size):
    held.append(ffi.new("char[]", size + lib.EGRU_BEST_ALIGNMENT))
    return held[-1] + -int(ffi.cast("uintptr_t", held[-1])) % lib.EGRU_BEST_ALIGNMENT

backend, held = ffi.string(lib.egru_backend_name(0)), []
print(backend.decode())
with open(sys.argv[1], "rb") as cases:
    for file, inputs, arrays in pickle.load(cases):
        model, start = ffi.new("egru_model *"), aligned(len(file))
        ffi.memmove(start, file, len(file))
        assert not lib.egru_load(model, start, len(file))
        size = ask(lib.egru_packed_size, backend)
        assert not lib.egru_use_backend(model, backend, aligned(size), size)
        buffers = ffi.new("egru_buffer[]", len(arrays))
        for buffer, ((batch, steps, width), content) in zip(buffers, arrays):
            buffer.data, buffer.size, buffer.steps = ffi.from_buffer(content), len(content), steps
            buffer.batch_stride, buffer.step_stride = steps * width, width
        call = ffi.new("egru_call *", (model, buffers, buffers + inputs, inputs, len(arrays) - inputs, batch))
        call.from_start, call.state_size = 1, ask(lib.egru_state_size, batch)
        call.scratch_size = ask(lib.egru_scratch_size, batch, max(buffer.steps for buffer in buffers))
        call.state, call.scratch = aligned(call.state_size), aligned(call.scratch_size)
        assert not lib.egru_run(call)
        print(*(content.hex() for _, content in arrays[inputs:]))
assert "numpy" not in sys.modules
"""


@on_x86
def test_the_same_build_gives_the_same_bits_without_avx(tmp_path):
    require_programs("qemu-x86_64")
    rng, cases, expected = np.random.default_rng(0), [], ["scalar"]
    for family in FAMILIES:
        graph = network(family, rng)
        model = load(file_of(graph, rng))
        inputs = list(map(as_input, rows_for(graph, rng, 3, 9), model.inputs))
        outputs = model.run_rows(inputs)
        arrays = [(rows.shape, bytearray(rows.tobytes())) for rows in (*inputs, *map(np.zeros_like, outputs))]
        cases.append((model.data, len(inputs), arrays))
        expected += [rows.tobytes().hex() for rows in outputs]
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    command = [sys.executable, "-c", RUN_WITHOUT_NUMPY, tmp_path / "cases"]
    assert check(["qemu-x86_64", "-cpu", "Nehalem", *command]).split() == expected


def test_the_extension_links_for_aarch64_with_both_neon_backends(tmp_path):
    """This machine's Python headers stand in for AArch64's, whose types have the same sizes."""
    toolchain, source = require("aarch64"), tmp_path / "native.c"
    builder.emit_c_code(str(source))
    headers = ["-std=gnu11", "-Wno-error", "-O0", f"-I{sysconfig.get_path('include')}"]
    objects = [*toolchain.compile([source], headers), *toolchain.runtime()]
    check([toolchain.compiler, "-r", *objects, "-o", tmp_path / "native.o"])
    symbols = check(["nm", "--defined-only", tmp_path / "native.o"]).split()
    assert {"PyInit__native", "egru_neon_backend", "egru_neon_dot_backend"} <= set(symbols)
