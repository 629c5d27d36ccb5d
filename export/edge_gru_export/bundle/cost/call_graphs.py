"""The deepest chain of calls in a program, from GCC's call graphs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path

FLAGS = ("-fcallgraph-info=su", "-save-temps")
# For memcpy, memset and the compiler's helpers, which come compiled. These are Cortex-M0's, the deepest.
_LIBRARY_STACK = 20
_HELPER_STACK = {"__aeabi_lmul": 28, "__aeabi_ldivmod": 96, "__aeabi_uldivmod": 72}
_CLONE = re.compile(r"\.(constprop|isra)\b.*")  # what GCC adds to the name of a function that it specialises
# What assembly pushes, unseen by the compiler.
_ASSEMBLY_STACK = {
    "egru_multiply_column": 12,
    "egru_multiply_paired": 48,
    "egru_multiply_short": 4,
    "egru_dsp.c:dsp_pass_of_four": 56,
    "egru_dsp.c:dsp_untangle": 4,
    "egru_dsp.c:dsp_filterbank": 32,
    "egru_helium.c:dsp_filterbank": 32,
    "egru_dsp.c:dsp_fold_columns": 52,
    "egru_dsp.c:dsp_split_runs": 12,
    "egru_dsp.c:dsp_finish_neighbours": 160,
    "egru_dsp.c:dsp_take_moduli": 4,
    "egru_update_dsp": 16,
    "egru_helium.c:multiply_groups": 4,
}


def deepest_stack(folder: Path, entries: list[str], linked: set[str]) -> int:
    """The folder holds what a compilation with FLAGS left."""
    graphs, assembly = ("".join(map(Path.read_text, folder.glob(kind))) for kind in ("*.ci", "*.s"))
    return _deepest_stack(graphs, entries, _HELPER_STACK | _frames(graphs, assembly, linked))


def _frames(graphs: str, assembly: str, linked: set[str]) -> dict[str, int]:
    """From GCC's call graphs, in which a static function's name follows its file's."""
    sizes = re.findall(r'node: \{ title: "([^"]+)" label: "[^"]*?\\n(\d+) bytes', graphs)
    # On 32-bit Arm those leave out the room for a struct argument that came partly in registers.
    spills = dict(re.findall(r"^(\S+):\n(?:\t@.*\n)*?\t@ args = \d+, pretend = ([1-9]\d*)", assembly, re.M))
    return {
        name: int(size) + int(spills.get(symbol, 0)) + _ASSEMBLY_STACK.get(_CLONE.sub("", Path(name).name), 0)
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
    own = rf"({'|'.join(map(re.escape, backends))}):(egru_lanes_)?({members})"
    primitive = rf"{own}|egru_({members})_(scalar|dsp)"
    return {name for name in functions if re.fullmatch(primitive, name)}
