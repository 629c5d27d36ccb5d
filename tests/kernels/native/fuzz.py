"""Fuzzes the loader, and the running of what it accepts, under ASan and UBSan. Prints runs and line coverage.

    python tests/kernels/native/fuzz.py FOLDER --seconds 3600

FOLDER keeps the corpus, so that a later run goes on from it, and any input that fails.
"""

import argparse
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))

from edge_gru_kernels import c_sources
from native_programs import FUZZED, NATIVE, SANITIZED, model_files
from toolchains import check, require, require_programs

COVERED = ("-fprofile-instr-generate", "-fcoverage-mapping")
# Each is a seed, flags, batch, steps and chunk, as fuzz_model.c reads them.
PLANS = [(0, 0, 1, 3, 1), (1, 1, 5, 4, 0), (2, 15, 3, 6, 4), (3, 17, 35, 2, 0), (4, 32, 1, 70, 66)]
PLANS += [(6, 70, 2, 60, 7), (7, 128, 1, 50, 11)]


def write_seeds(folder):
    """Returns the environment that the target needs."""
    files = model_files(3, 18)
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    (folder / "seeds").write_bytes(b"".join(files))
    for index, file in enumerate(files):
        for plan in PLANS:
            (folder / "corpus" / f"seed-{index}-{plan[0]}").write_bytes(struct.pack("<I4B", *plan) + file)
    return {**os.environ, "EGRU_FUZZ_SEEDS": str(folder / "seeds")}


def build_target(program, runtime_flags, flags):
    """The harness is left without coverage counters, so that only the runtime guides the search."""
    clang = require("clang")
    harness = clang.compile([NATIVE / "fuzz_model.c", NATIVE / "harness.c"], flags)
    return clang.link([*harness, *clang.runtime(*runtime_flags)], program, [*flags, "-fsanitize=fuzzer"])


def fuzz(folder, *options, flags=()):
    """Returns how many inputs ran. A failure raises, with the sanitizer's report."""
    environment = write_seeds(folder)
    target = build_target(folder / "fuzz_model", (*FUZZED, *flags), (*SANITIZED, *flags, "-O1"))
    command = [target, "corpus", "-print_final_stats=1", "-verbosity=0", "-reload=0", *options]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return int(re.search(r"number_of_executed_units: (\d+)", result.stderr)[1])


def coverage(folder, flags):
    """llvm-cov's table for the corpus."""
    require_programs("llvm-profdata", "llvm-cov")
    target = build_target(folder / "covered", (*COVERED, *flags), (*COVERED, *flags))
    environment = {**write_seeds(folder), "LLVM_PROFILE_FILE": "corpus.profraw"}
    check([target, "corpus", "-runs=0"], cwd=folder, env=environment)
    check(["llvm-profdata", "merge", "corpus.profraw", "-o", "corpus.profdata"], cwd=folder)
    options = ["-instr-profile=corpus.profdata", "-show-region-summary=0", "-show-branch-summary=0"]
    return check(["llvm-cov", "report", target, *options, c_sources.FOLDER], cwd=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--lean", action="store_true", help="build as for a microcontroller")
    arguments = parser.parse_args()
    build = ["-DEGRU_LEAN=1"] * arguments.lean
    options = f"-max_total_time={arguments.seconds}", "-entropic_scale_per_exec_time=1"
    runs = fuzz(arguments.folder, *options, flags=[*build, "-O1"])
    print(f"{runs:,} runs in {arguments.seconds} s, with no failure\n")
    print(coverage(arguments.folder, build))
