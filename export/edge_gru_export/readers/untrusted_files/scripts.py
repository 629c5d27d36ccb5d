"""Turns a Python file or a notebook into statements, each of which knows its place."""

from __future__ import annotations

import ast
import json
import re
from functools import lru_cache
from pathlib import Path

from edge_gru_kernels.errors import EdgeGruError

_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")
_JUPYTER_LINES = {  # each with the Python that has the same effect on the script's values
    r"%time(it)? +([^-].*)": r"\2",
    r"%(run|store +-r)\b.*": "exec()",
    r"([\w, ]+)= *[%!].*": r"\1= input()",
    r"[%!?].*|[\w.*]+\?+|(pip3?|conda|cd|ls|cat|cp|mv|rm|mkdir|env|matplotlib|load_ext) [^=].*": "pass",
}


def parse(path: Path) -> ast.Module:
    try:
        return _parse(path.read_bytes(), path.name)
    except OSError as error:
        raise EdgeGruError(f"Cannot read {path}: {error.strerror}. Check the path after --model.") from None
    except (SyntaxError, ValueError, LookupError, TypeError) as error:
        raise EdgeGruError(
            f"{path} is not valid Python ({error}). Give --model the file that defines the module's class."
        ) from None


@lru_cache  # a script is read again for each value that is tried
def _parse(content: bytes, name: str) -> ast.Module:
    if not name.lower().endswith(".ipynb"):
        return ast.Module(_placed(ast.parse(content, name), f"{name}:"), [])
    cells = [cell for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    statements = []
    for number, cell in enumerate(cells, 1):
        for statement in _placed(_cell("".join(cell["source"])), f"{name}:cell {number}:"):
            vars(statement)["turn"] = int(cell.get("execution_count") or 0)
            statements.append(statement)
    return ast.Module(statements, [])


def as_run(tree: ast.Module) -> list[ast.stmt]:
    """In the order that a notebook's cells last ran, after its imports and the cells that never did."""
    imports = [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
    turns = [vars(each).get("turn", 0) for each in tree.body]
    if turns == sorted(turns):
        return tree.body
    return imports + sorted(tree.body, key=lambda each: vars(each)["turn"])


def line_of(statement: ast.stmt) -> str:
    """Such as train.py:12, or train.ipynb:cell 3:2, which counts code cells."""
    return str(vars(statement)["place"])


def _placed(tree: ast.Module, prefix: str) -> list[ast.stmt]:
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            vars(node)["place"] = f"{prefix}{node.lineno}"
    return tree.body


def _cell(code: str) -> ast.Module:
    """Only a line that Python rejects is taken for Jupyter's, as a string or a formula may look the same."""
    lines = [] if _OTHER_LANGUAGE.match(code) else re.split(r"\r?\n|\r", code)
    first = next(filter(str.strip, lines), "")
    lines = [line.removeprefix(first.removesuffix(first.lstrip())) for line in lines]  # as Jupyter does
    while True:
        try:
            return ast.parse("\n".join(lines))
        except SyntaxError as error:
            row = min(error.lineno or 1, len(lines)) - 1
        text = lines[row].strip()
        found = [
            match.expand(new) for old, new in _JUPYTER_LINES.items() if (match := re.fullmatch(old, text))
        ]
        if not found:
            return _unreadable(code)
        end = next((n for n in range(row, len(lines)) if not lines[n].endswith("\\")), row)
        lines[row : end + 1] = [lines[row].replace(text, found[0])] + [""] * (end - row)


def _unreadable(code: str) -> ast.Module:
    """The cell may have run before it was broken: it may have set or changed whatever it seems to."""
    used = re.findall(r"(?<![\w.])([^\W\d]\w*)(?=\.\w|[\[,)])", code)
    assigned = re.findall(r"(?m)^\s*(?:(?:class|def) +|(?=\w+ *[-+*/]?=))([^\W\d]\w*)", code)
    call = ast.Call(ast.Name("unreadable_cell", ast.Load()), [ast.Name(n, ast.Load()) for n in used], [])
    statement = ast.Assign([ast.Name(name, ast.Store()) for name in assigned], call)
    return ast.fix_missing_locations(ast.Module([statement], []))
