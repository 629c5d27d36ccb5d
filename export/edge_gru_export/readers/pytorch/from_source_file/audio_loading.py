"""Tells from a project's text whether it trains on audio samples as the integers that a file holds."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

_LOADS = re.compile(
    r"\bwav(file)?\.read\(|wavfile import .*\bread\b|\.readframes\(|\.get_array_of_samples\("
    r"|\.read\(.{0,200}dtype=\S*int16|\.load\(.{0,200}normalize=False"
)
_SCALES = re.compile(
    r"3276[78]|2(\.0)? \*\* |1 << |iinfo|buf_to_float|(?<!\w)normali[sz]e\w*\("
    r"|/=? .{0,80}(max|std|peak|rms|scale|norm)",
    re.IGNORECASE,
)


def reads_integers(trees: Sequence[ast.AST]) -> bool:
    """Anything that may scale them counts, wherever it is."""
    text = "\n".join(map(ast.unparse, trees))
    return bool(_LOADS.search(text)) and not _SCALES.search(text)
