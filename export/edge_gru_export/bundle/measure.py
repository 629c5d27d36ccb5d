"""What a bundled model takes of a target's flash and RAM."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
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
_LIBRARY_STACK = 16  # for memcpy, memset and the compiler's helpers, which come compiled
# What assembly pushes, unseen by the compiler.
_ASSEMBLY_STACK = {"egru_dsp.c:multiply_paired": 48, "egru_dsp.c:update": 16, "egru_helium.c:take_groups": 4}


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


def target_memory(model: Model, target: str, max_steps: int | None = None) -> TargetMemory:
    if target not in TARGETS:
        raise EdgeGruError(f"There is no target {target!r}. Choose one of: {', '.join(TARGETS)}.")
    cpu, steps = TARGETS[target], longest_call(model, max_steps)
    need, weights = buffers_of(model, steps), len(flash_image(model))
    code = stack = note = None
    try:
        linked, stack = _measure(model, cpu, max_steps)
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


def _measure(model: Model, cpu: Target, max_steps: int | None) -> tuple[int, int | None]:
    """The size of an image that holds the model and its calls alone, and their stack."""
    calls = ("init", "run", "run_fixed") if model.stream_obstacle else ("init", "reset", "step", "step_fixed")
    entries = [f"model_{call}" for call in calls]
    is_gcc = cpu.compiler.endswith("gcc")
    if is_gcc:
        flags = ["-fcallgraph-info=su", f"-Wl,--entry={entries[0]}", *(f"-Wl,-u,{name}" for name in entries)]
    else:
        flags = ["-Wl,--no-entry,--strip-all", *(f"-Wl,--export={name}" for name in entries)]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_sources(model, folder, "model", False, max_steps)

        def run(*command: str | Path) -> str:
            return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout

        sources = [folder / "model.c", *sorted(folder.glob("runtime/*.c"))]
        run(cpu.compiler, *cpu.cflags.split(), *SIZE_FLAGS, *flags, "-nostartfiles", *sources, "-o", "image")
        if not is_gcc:
            return (folder / "image").stat().st_size, None
        tools = cpu.compiler.removesuffix("gcc")
        text, data = map(int, run(f"{tools}size", "image").splitlines()[1].split()[:2])
        linked = set(run(f"{tools}nm", "image").split())
        graphs = "".join(path.read_text() for path in folder.glob("*.ci"))
        return text + data, _deepest_stack(graphs, entries, linked)


def _deepest_stack(graphs: str, entries: list[str], linked: set[str]) -> int:
    """From GCC's call graphs, in which a static function's name follows its file's."""
    sizes = re.findall(r'node: \{ title: "([^"]+)" label: "[^"]*?\\n(\d+) bytes', graphs)
    frames = {
        name: int(size) + _ASSEMBLY_STACK.get(Path(name).name, 0)
        for name, size in sizes
        if name.rpartition(":")[2] in linked
    }
    callees: dict[str, set[str]] = defaultdict(set)
    edges = r'sourcename: "([^"]+)" targetname: "([^"]+)"(?: label: "([^"]+):(\d+):\d+")?'
    for caller, callee, file, line in re.findall(edges, graphs):
        is_indirect = callee == "__indirect_call"
        callees[caller] |= _primitives(Path(file), int(line), frames) if is_indirect else {callee}

    @cache
    def depth(function: str) -> int:
        if function not in frames:
            return _LIBRARY_STACK
        return frames[function] + max(map(depth, callees[function]), default=0)

    return max(map(depth, entries))


def _primitives(file: Path, line: int, functions: Iterable[str]) -> set[str]:
    """What a call through a backend's table may reach. A primitive is named after its member there."""
    statement = " ".join(file.read_text("utf-8").splitlines()[max(line - 2, 0) : line + 1])
    members = "|".join(re.findall(r"(?:backend->|lanes\.|lanes->)(\w+)", statement))
    return {
        name for name in functions if re.fullmatch(rf"(.*:)?(egru_)?(lanes_)?({members})(_scalar)?", name)
    }
