"""What a bundled model takes of a target's flash and RAM."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from edge_gru_export.bundle.image import flash_image
from edge_gru_export.bundle.interface import buffers_of, context_bytes, longest_call
from edge_gru_export.bundle.project import write_sources
from edge_gru_export.bundle.targets import TARGETS, Target
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

SIZE_FLAGS = ("-O2", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
# For memcpy, memset and the compiler's helpers, which come compiled. These are Cortex-M0's, the deepest.
_LIBRARY_STACK = 20
_HELPER_STACK = {"__aeabi_lmul": 28, "__aeabi_ldivmod": 96, "__aeabi_uldivmod": 72}
# What assembly pushes, unseen by the compiler.
_ASSEMBLY_STACK = {
    "egru_dsp.c:multiply_column": 12,
    "egru_dsp.c:multiply_paired": 48,
    "egru_dsp.c:update": 16,
    "egru_helium.c:multiply_groups": 4,
}


@dataclass(frozen=True)
class TargetMemory:
    """Bytes for one sequence."""

    target: str
    steps: int  # in one call
    weights: int
    state: int
    scratch: int
    packed: int
    ram: int  # the model's whole context, without stack
    code: int | None  # linked with SIZE_FLAGS
    stack: int | None  # the deepest chain of calls
    flash: int
    compiler: str
    note: str | None  # why code or stack is missing


def target_memory(
    model: Model, target: str, max_steps: int | None = None, *, all_ops: bool = False
) -> TargetMemory:
    if target not in TARGETS:
        raise EdgeGruError(f"There is no target {target!r}. Choose one of: {', '.join(TARGETS)}.")
    cpu, steps = TARGETS[target], longest_call(model, max_steps)
    need, weights = buffers_of(model, steps), len(flash_image(model))
    code = stack = note = None
    try:
        linked, stack = _measure(model, cpu, max_steps, all_ops)
        code = linked - weights
        if stack is None:
            note = f"{cpu.compiler} does not report the stack."
    except FileNotFoundError as error:
        note = f"Install {error.filename} to measure code and stack."
    except subprocess.CalledProcessError as error:
        cause = next((line for line in error.stderr.splitlines() if "error" in line), error.stderr.strip())
        note = f"{cpu.compiler} could not build for {target}, so code and stack are not measured: {cause}"
    return TargetMemory(
        target=target,
        steps=steps if model.stream_obstacle else 1,
        weights=weights,
        state=need.state,
        scratch=need.lean_scratch if cpu.is_microcontroller else need.scratch,
        packed=0 if cpu.is_microcontroller else need.packed,
        ram=context_bytes(model, need, cpu),
        code=code,
        stack=stack,
        flash=weights + (code or 0),
        compiler=cpu.compiler,
        note=note,
    )


def _measure(model: Model, cpu: Target, max_steps: int | None, all_ops: bool) -> tuple[int, int | None]:
    """The size of an image that holds the model and its calls alone, and their stack."""
    calls = ("init", "run", "run_fixed") if model.stream_obstacle else ("init", "reset", "step", "step_fixed")
    entries = [f"model_{call}" for call in (*calls, *["load"] * all_ops)]
    is_gcc = cpu.compiler.endswith("gcc")
    if is_gcc:
        flags = ["-fcallgraph-info=su", "-save-temps", f"-Wl,--entry={entries[0]}"]
        flags += [f"-Wl,-u,{name}" for name in entries]
    else:
        flags = ["-Wl,--no-entry,--strip-all", *(f"-Wl,--export={name}" for name in entries)]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_sources(model, folder, "model", all_ops, max_steps)

        def run(*command: str | Path) -> str:
            return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout

        sources = [folder / "model.c", *sorted(folder.glob("runtime/*.c"))]
        run(cpu.compiler, *cpu.cflags.split(), *SIZE_FLAGS, *flags, "-nostartfiles", *sources, "-o", "image")
        if not is_gcc:
            return (folder / "image").stat().st_size, None
        tools = cpu.compiler.removesuffix("gcc")
        text, data = map(int, run(f"{tools}size", "image").splitlines()[1].split()[:2])
        linked = set(run(f"{tools}nm", "image").split())
        graphs, assembly = ("".join(map(Path.read_text, folder.glob(kind))) for kind in ("*.ci", "*.s"))
        return text + data, _deepest_stack(graphs, entries, _HELPER_STACK | _frames(graphs, assembly, linked))


def _frames(graphs: str, assembly: str, linked: set[str]) -> dict[str, int]:
    """From GCC's call graphs, in which a static function's name follows its file's."""
    sizes = re.findall(r'node: \{ title: "([^"]+)" label: "[^"]*?\\n(\d+) bytes', graphs)
    # On 32-bit Arm those leave out the room for a struct argument that came partly in registers.
    spills = dict(re.findall(r"^(\S+):\n(?:\t@.*\n)*?\t@ args = \d+, pretend = ([1-9]\d*)", assembly, re.M))
    return {
        name: int(size) + int(spills.get(symbol, 0)) + _ASSEMBLY_STACK.get(Path(name).name, 0)
        for name, size in sizes
        if (symbol := name.rpartition(":")[2]) in linked
    }


def _deepest_stack(graphs: str, entries: list[str], frames: dict[str, int]) -> int:
    callees: dict[str, set[str]] = defaultdict(set)
    edges = r'sourcename: "([^"]+)" targetname: "([^"]+)"(?: label: "([^"]+):(\d+):\d+")?'
    for caller, callee, file, line in re.findall(edges, graphs):
        is_indirect = callee == "__indirect_call"
        callees[caller] |= _primitives(Path(file), int(line), frames) if is_indirect else {callee}

    @cache
    def depth(function: str) -> int:
        return frames.get(function, _LIBRARY_STACK) + max(map(depth, callees[function]), default=0)

    return max(map(depth, entries))


def _primitives(file: Path, line: int, functions: Collection[str]) -> set[str]:
    """What a call through a backend's table may reach. A primitive is named after its member there."""
    statement = " ".join(file.read_text("utf-8").splitlines()[max(line - 2, 0) : line + 1])
    members = "|".join(re.findall(r"backend->(?:lanes\.)?(\w+)", statement))
    # Other files have functions with such names too. Every backend's file has this one.
    backends = (name.rpartition(":")[0] for name in functions if name.endswith(":linear"))
    primitive = rf"({'|'.join(map(re.escape, backends))}):(egru_lanes_)?({members})|egru_({members})_scalar"
    return {name for name in functions if re.fullmatch(primitive, name)}
