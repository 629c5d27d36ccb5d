"""Counts a program's instructions under QEMU, between the two calls of boards/counter.h."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import IO

from edge_gru_export.bundle.targets import Target, words


def counted(cpu: Target, program: Path, *arguments: str, stdin: IO[bytes] | None = None) -> int:
    """A microcontroller's program gets no arguments or input."""
    if cpu.is_microcontroller:
        command = [*words(cpu.run), str(program)]
        return int(subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout)
    command = [*words(cpu.run), "-d", "in_asm,exec,nochain", str(program), *arguments]
    sizes: dict[str, int] = {}
    listed = total = 0
    is_counting = False
    # The log lists a block's instructions before its first run, and names the block at every run.
    with subprocess.Popen(
        command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as emulator:
        for line in emulator.stderr or ():
            if line.startswith("0x"):
                listed += 1
            elif line.startswith("Trace") and (listed or is_counting):
                _, _, block, *_, function = line.split()
                sizes[block], listed = listed or sizes[block], 0
                is_counting = function == "start_counting" or (is_counting and function != "stop_counting")
                total += sizes[block] * is_counting
    if emulator.returncode:
        raise subprocess.CalledProcessError(emulator.returncode, command, stderr="the program failed")
    return total
