"""The Python extension on CPUs other than this one."""

import pickle
import sys
import sysconfig

import numpy as np

from edge_gru_kernels.build import builder
from native_programs import on_x86
from networks import FAMILIES, file_of, network, rows_for
from toolchains import check, require, require_programs

DIGEST = """
import hashlib, pickle, sys
import edge_gru

digest = hashlib.sha256()
with open(sys.argv[1], "rb") as cases:
    for file, inputs in pickle.load(cases):
        for output in edge_gru.load(file).run(inputs if len(inputs) > 1 else inputs[0]):
            digest.update(output.tobytes())
print(digest.hexdigest(), *edge_gru.backends())
"""


@on_x86
def test_the_same_build_gives_the_same_bits_without_avx(tmp_path):
    require_programs("qemu-x86_64")
    rng, cases = np.random.default_rng(0), []
    for family in FAMILIES:
        graph = network(family, rng)
        cases.append((file_of(graph, rng), tuple(rows.squeeze() for rows in rows_for(graph, rng, 3, 9))))
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    command = [sys.executable, "-c", DIGEST, tmp_path / "cases"]
    digest = check(command).split()[0]
    assert check(["qemu-x86_64", "-cpu", "Nehalem", *command]).split() == [digest, "scalar"]


def test_the_extension_links_for_aarch64_with_both_neon_backends(tmp_path):
    """This machine's Python headers stand in for AArch64's, whose types have the same sizes."""
    toolchain, source = require("aarch64"), tmp_path / "native.c"
    builder.emit_c_code(str(source))
    headers = ["-std=gnu11", "-Wno-error", "-O0", f"-I{sysconfig.get_path('include')}"]
    objects = [*toolchain.compile([source], headers), *toolchain.runtime()]
    check([toolchain.compiler, "-r", *objects, "-o", tmp_path / "native.o"])
    symbols = check(["nm", "--defined-only", tmp_path / "native.o"]).split()
    assert {"PyInit__native", "egru_neon_backend", "egru_neon_dot_backend"} <= set(symbols)
