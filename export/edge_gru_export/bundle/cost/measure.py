"""What a bundled model takes of a target's flash, RAM and time."""

from __future__ import annotations

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from edge_gru_export.bundle.cost import call_graphs
from edge_gru_export.bundle.cost.instructions import counted
from edge_gru_export.bundle.cost.multiply_adds import multiply_adds
from edge_gru_export.bundle.image import flash_image
from edge_gru_export.bundle.interface import buffers_of, context_bytes, describe, has_rates, longest_call
from edge_gru_export.bundle.project import write_sources
from edge_gru_export.bundle.targets import TARGETS, Target, words
from edge_gru_export.bundle.text import render
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

SIZE_FLAGS = ("-O2", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_COUNTED_STEPS = 32
_COUNTED_WORK = 20_000_000  # multiply-adds, which take an emulator about a second


@dataclass(frozen=True)
class TargetMemory:
    """Bytes and instructions for one sequence."""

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
    note: str | None  # why a figure is missing
    hop: int = 1  # steps from one answer to the next
    instructions: int | None = None  # emulated, for a hop with floats; of a whole sequence, a step's mean
    instructions_per_second: int | None = None  # where the input's rate is known


def target_memory(
    model: Model, target: str, max_steps: int | None = None, *, all_ops: bool = False
) -> TargetMemory:
    if target not in TARGETS:
        raise EdgeGruError(f"There is no target {target!r}. Choose one of: {', '.join(TARGETS)}.")
    cpu, steps = TARGETS[target], longest_call(model, max_steps)
    need, weights = buffers_of(model, steps), len(flash_image(model))
    code = stack = instructions = note = None
    with tempfile.TemporaryDirectory() as folder:
        write_sources(model, Path(folder), "model", all_ops, max_steps)
        build, missing = _Build(cpu, Path(folder)), "code, stack and instructions"
        try:
            linked, stack = build.sizes(_entries(model, all_ops))
            code, missing = linked - weights, "instructions"
            instructions = build.instructions(model, steps) if cpu.run.startswith("qemu") else None
            if lacking := ["the stack"] * (stack is None) + ["instructions"] * (instructions is None):
                note = f"The tools for {target} do not report {' or '.join(lacking)}."
        except FileNotFoundError as error:
            note = f"Install {error.filename} to measure {missing}."
        except subprocess.CalledProcessError as error:
            cause = next(
                (line for line in error.stderr.splitlines() if "error" in line), error.stderr.strip()
            )
            note = f"{error.cmd[0]} failed, so {missing} are not measured: {cause}"
    rate = model.record.get("sample_rate")
    return TargetMemory(
        target=target,
        steps=steps if model.stream_obstacle else model.hop if has_rates(model) else 1,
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
        instructions=instructions,
        instructions_per_second=instructions and rate and instructions * rate // model.hop,
        hop=model.hop,
    )


def _entries(model: Model, all_ops: bool) -> list[str]:
    """The calls that a program is likely to make."""
    if model.keeps_pace:
        calls = ["init", "reset", "step", "step_fixed"]
    else:
        calls = ["init", "run", "run_fixed", *["reset", "feed", "feed_fixed"] * has_rates(model)]
    names = ["egru_class_name"] * bool(model.classes) + ["egru_token_id", "egru_token_name"] * bool(
        model.vocab
    )
    return [*(f"model_{call}" for call in (*calls, *["load"] * all_ops)), *names]


@dataclass(frozen=True)
class _Build:
    """In the folder of a bundle named "model". `sizes` leaves the object files that `instructions` links."""

    cpu: Target
    folder: Path

    def sizes(self, entries: list[str]) -> tuple[int, int | None]:
        """Of an image that holds the model and these calls alone, and of their stack."""
        is_gcc = self.cpu.compiler.endswith("gcc")
        sources = [self.folder / "model.c", *sorted(self.folder.glob("runtime/*.c"))]
        self._compile(*call_graphs.FLAGS * is_gcc, "-c", *sources)
        if "wasm" in self.cpu.cflags:
            self._link(
                "-nostartfiles", "-Wl,--no-entry,--strip-all", *(f"-Wl,--export={name}" for name in entries)
            )
            return (self.folder / "image").stat().st_size, None
        memory = [word for word in words(self.cpu.ldflags) if word.startswith("-Wl,--defsym")]
        roots = [f"-Wl,--entry={entries[0]}", *(f"-Wl,-u,{name}" for name in entries)]
        self._link("-nostartfiles", *memory, *roots)
        tools = self.cpu.binutils or self.cpu.compiler.removesuffix("gcc")
        text, data = map(int, self._run(f"{tools}size", "image").splitlines()[1].split()[:2])
        linked = set(self._run(f"{tools}nm", "image").split())
        return text + data, call_graphs.deepest_stack(self.folder, entries, linked) if is_gcc else None

    def instructions(self, model: Model, max_steps: int) -> int:
        fields = describe(model, "model", max_steps)
        affordable = max(_COUNTED_WORK // max(multiply_adds(model), 1), 1)
        if model.stream_obstacle or model.window:
            warm_up, repeats = 0, 1
        else:  # the first call is checked in full, and skips the product with a fresh state's zeros
            warm_up, repeats = fields["first_answer"] // model.hop + 2, min(_COUNTED_STEPS, affordable)
        source = render("count.c", {**fields, "warm_up": warm_up, "repeats": repeats})
        (self.folder / "count.c").write_text(source)
        self._link("count.c", *words(self.cpu.ldflags))
        return round(
            counted(self.cpu, self.folder / "image") / (max_steps if model.stream_obstacle else repeats)
        )

    def _link(self, *arguments: str) -> None:
        self._compile(*sorted(self.folder.glob("*.o")), *arguments, "-o", "image")

    def _compile(self, *arguments: str | Path) -> None:
        self._run(self.cpu.compiler, *words(self.cpu.cflags), *SIZE_FLAGS, *arguments)

    def _run(self, *command: str | Path) -> str:
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout
