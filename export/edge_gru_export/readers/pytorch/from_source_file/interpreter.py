"""Steps through Python in which any value may be unknown. A subclass decides what calls and imports do.

Code that may or may not run is stepped through too, and whatever it changed is unknown afterwards.
"""

from __future__ import annotations
import __future__

import ast
import copy
import os
import sys
from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.effects import Effects
from edge_gru_export.readers.pytorch.from_source_file.library_calls import ACCELERATOR_WORDS
from edge_gru_export.readers.pytorch.from_source_file.memory import (
    CREATED,
    WHOLE,
    Place,
    Variables,
    is_mutable,
    is_own,
    one_of,
)
from edge_gru_export.readers.pytorch.from_source_file.unknown import FAILURES, Needed, Unknown
from edge_gru_export.readers.untrusted_files.scripts import line_of

MAX_PASSES = 64  # through one loop's body
MAX_ITEMS = 20_000  # of a comprehension
Left = Literal[None, "surely", "perhaps"]  # whether a block was left by return, break or continue
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(frozen=True)
class Scope:
    names: ChainMap[str, Any]  # the last map is the file's
    shared: dict[str, Any] = field(default_factory=dict)  # the maps of global and nonlocal names
    results: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Code:
    """Kept on each of the script's functions and classes, as `__edge_gru_code__`."""

    node: syntax.Definition | ast.Lambda
    scope: Scope
    line: str

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.node)

    def enclosed(self) -> dict[str, Any]:
        """The variables of the functions around it that it may read."""
        outer = ChainMap(*self.scope.names.maps[:-1])
        return {
            name: outer[name]
            for name in sorted(syntax.words(self.node) & {*outer} - {"self", vars(self.node).get("name")})
        }


@dataclass(frozen=True)
class ScriptCall:
    function: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    is_whole: bool = True  # false if it may have more arguments, as with an unknown **config
    name: str = ""  # `dump` of json.dump(...)
    root: str = ""  # `json`
    owner: Any = None  # the value of `json`


def code_of(value: object) -> Code | None:
    code: Code | None = getattr(value, "__dict__", {}).get("__edge_gru_code__")
    return code


class Interpreter(ABC):
    def __init__(self, ignored_lines: Sequence[str]) -> None:
        self.memory = Effects()
        self._ignored = ignored_lines
        self._passes: Counter[object] = Counter()

    @abstractmethod
    def call(self, call: ScriptCall, scope: Scope) -> Any: ...

    @abstractmethod
    def import_(self, statement: ast.Import | ast.ImportFrom, scope: Scope) -> None: ...

    @abstractmethod
    def decorate(self, decorator: Any, node: ast.expr, scope: Scope, definition: Any) -> Any: ...

    def ignores(self, line: str) -> bool:
        """Whether the user says that this line leaves the module as it is."""
        return line in self._ignored

    def new_scope(self, outer: Scope, names: dict[str, Any]) -> Scope:
        variables = Variables(names)
        self.memory.note(variables, CREATED)
        return Scope(outer.names.new_child(variables))

    def run(self, statements: Sequence[ast.stmt], scope: Scope) -> Left:
        for index, statement in enumerate(statements):
            outer, self.memory.line = self.memory.line, line_of(statement)
            is_ignored = self.ignores(self.memory.line) and not hasattr(statement, "body")
            left = None if is_ignored else self._statement(statement, scope)
            self.memory.line = outer
            if left == "perhaps":
                return self._branches([statements[index + 1 :]], scope) or left
            if left:
                return left
        return None

    def _branches(self, blocks: Sequence[Sequence[ast.stmt]], scope: Scope) -> Left:
        """One of the blocks runs."""
        ends = set()
        for block in blocks:
            with self.memory.perhaps():
                ends.add(self.run(block, scope))
        return "perhaps" if len(ends) > 1 else ends.pop()

    def _statement(self, statement: ast.stmt, scope: Scope) -> Left:
        match statement:
            case ast.If(test, body, orelse):
                truth = _truth(self.value(test, scope))
                if truth is None:
                    return self._branches([body, orelse], scope)
                return self.run(body if truth else orelse, scope)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(statement, scope)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    self.assign(item.optional_vars, self.value(item.context_expr, scope), scope)
                may_fail = any("suppress" in syntax.words(item) for item in items)
                return self._branches([body, []], scope) if may_fail else self.run(body, scope)
            case _ if hasattr(statement, "handlers"):
                return self._try(statement, scope)
            case ast.Match(subject, cases):
                self.value(subject, scope)
                for part in (part for case in cases for part in ast.walk(case.pattern)):
                    if name := getattr(part, "name", None):
                        self.assign(ast.Name(name), Unknown(), scope)
                return self._branches([[], *(case.body for case in cases)], scope)
            case ast.Return(value):
                scope.results.append(value and self.value(value, scope))
                return "surely"
            case ast.Break() | ast.Continue():
                return "surely"
            case ast.Import() | ast.ImportFrom():
                self.import_(statement, scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.assign(ast.Name(statement.name), self._define(statement, scope), scope)
            case ast.Global(names) | ast.Nonlocal(names):
                for name in names:
                    outer = scope.names.maps[-1 if isinstance(statement, ast.Global) else 1 :]
                    scope.shared[name] = next((each for each in outer if name in each), scope.names.maps[-1])
            case ast.Assign(targets, value):
                result = self.value(value, scope)
                for target in targets:
                    self.assign(target, result, scope)
            case ast.AnnAssign(target, annotation, value):
                scope.names.maps[0].setdefault("__annotations__", {})[ast.unparse(target)] = ast.unparse(
                    annotation
                )
                if value:
                    self.assign(target, self.value(value, scope), scope)
            case ast.AugAssign():
                self._update(statement, scope)
            case ast.Delete(targets):
                for target in targets:
                    if isinstance(target, ast.Subscript):
                        self.memory.set_member(self.value(target.value, scope), Unknown(), True, Unknown())
                    elif isinstance(target, ast.Attribute):
                        self.assign(target, Unknown(), scope)
            case ast.Expr(value):
                self.value(value, scope)
            case ast.Assert() | ast.Raise():
                self.memory.gaps += 1
                self.value(getattr(statement, "test", ast.Constant(None)), scope)
        return None

    def _try(self, statement: Any, scope: Scope) -> Left:
        start, gaps = len(self.memory.log), self.memory.gaps
        left = self.run([*statement.body, *statement.orelse], scope)
        if (
            statement.handlers and self.memory.gaps > gaps
        ):  # what did not run here may have failed in training
            self.memory.doubt_since(start)
            handled = self._branches([each.body for each in statement.handlers], scope)
            left = left if handled == left else "perhaps"
        return self.run(statement.finalbody, scope) or left

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While, scope: Scope) -> Left:
        source = self.value(loop.test if isinstance(loop, ast.While) else loop.iter, scope)
        is_counted = isinstance(loop, ast.While) or isinstance(source, range)  # such as epochs
        items = None if is_counted else _items(source, MAX_PASSES - self._passes[loop])
        is_sure = items is not None and not syntax.contains(loop, (ast.Break, ast.Continue, ast.Return))
        returns = len(scope.results)
        # The second pass over an unknown loop sees what the first has changed.
        for item in [self.memory.member(source, Unknown(), True)] * 2 if items is None else items:
            self._passes[loop] += 1
            start = len(self.memory.log)
            self.assign(getattr(loop, "target", None), item, scope)
            self.run(loop.body, scope)
            if not is_sure:
                self.memory.doubt_since(start)
        left = self._branches([[], loop.orelse], scope)
        return "perhaps" if len(scope.results) > returns else left

    def _update(self, statement: ast.AugAssign, scope: Scope) -> None:
        names = {"old": self.value(statement.target, scope), "by": self.value(statement.value, scope)}
        old, update = names["old"], ast.AugAssign(ast.Name("old", ast.Store()), statement.op, _name("by"))
        try:
            execute(update, names)
        except FAILURES:
            names["old"] = Unknown()
        if is_mutable(old) and names["old"] is old:  # changed in place, under its other names too
            self.memory.note(old, WHOLE)
        else:
            self.memory.give_away(old)
        self.assign(statement.target, names["old"], scope)

    def assign(self, target: ast.expr | None, value: Any, scope: Scope) -> None:
        if type(value) is Unknown and not value._line:
            value._line = self.memory.line
        match target:
            case ast.Name(name):
                self.memory.write(Place(scope.shared.get(name, scope.names.maps[0]), name), value)
            case ast.Attribute(owner, key):
                self.memory.set_member(self.value(owner, scope), key, False, value)
            case ast.Subscript(owner, index):
                self.memory.set_member(self.value(owner, scope), self.value(index, scope), True, value)
            case ast.Starred(rest):
                self.assign(rest, Unknown(), scope)
            case ast.Tuple(parts) | ast.List(parts):
                items = _items(value, len(parts)) or []
                is_known = len(items) == len(parts)
                for at, part in enumerate(parts):
                    self.assign(part, items[at] if is_known else Unknown(choices=items), scope)

    def value(self, node: ast.expr, scope: Scope) -> Any:
        """A failure costs only the smallest expression around it, so no call goes unseen."""
        try:
            value = self._value(node, scope)
        except FAILURES:
            value = Unknown()
        is_the_exporters = value is sys.argv or value is os.environ
        value = Unknown() if is_the_exporters else self.memory.seen(value)
        self.memory.gaps += isinstance(value, Unknown)
        return value

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                file = scope.names.maps[-1]
                if name == "__name__" and file["__is_main__"]:
                    return "__main__"
                return scope.names[name] if name in scope.names else file["__builtins__"][name]
            case ast.Attribute(owner, key):
                return self.memory.member(self.value(owner, scope), key, False)
            case ast.Subscript(owner, index):
                return self.memory.member(self.value(owner, scope), self.value(index, scope), True)
            case ast.Call():
                return self.call(self._call(node, scope), scope)
            case ast.NamedExpr(target, part):
                self.assign(target, result := self.value(part, scope), scope)
                return result
            case ast.Lambda():
                return self._define(node, scope)
            case ast.IfExp(test, body, orelse):
                return self._either(
                    self.value(test, scope), *(partial(self.value, n, scope) for n in (body, orelse))
                )
            case ast.BoolOp(op, [head, *rest]):
                first = self.value(head, scope)
                others = partial(self.value, ast.BoolOp(op, rest) if rest[1:] else rest[0], scope)
                sides = (others, lambda: first) if isinstance(op, ast.And) else (lambda: first, others)
                return self._either(first, *sides)
        if isinstance(node, _Comprehension):
            result = self._comprehension(node, scope)
        else:
            result = self._operation(node, scope)
        if isinstance(result, dict | list):
            self.memory.note(result, CREATED)
        return result

    def _operation(self, node: ast.expr, scope: Scope) -> Any:
        """Python itself does the rest, on the operands' values."""
        operands: dict[str, Any] = {}

        def held(part: Any) -> Any:
            if isinstance(part, ast.Starred):
                return ast.Starred(held(part.value), ast.Load())
            if not isinstance(part, ast.expr):
                return [*map(held, part)] if isinstance(part, list) else part
            operands[name := f"_{len(operands)}"] = self.value(part, scope)
            return _name(name)

        shell = type(node)(**{key: held(part) for key, part in ast.iter_fields(node)})
        unknown = [value for value in operands.values() if isinstance(value, Unknown)]
        if unknown and not isinstance(node, ast.List | ast.Tuple | ast.Dict):
            return Unknown(failure=unknown[0]._failure)
        return eval(compile(ast.fix_missing_locations(ast.Expression(shell)), "", "eval"), operands)

    def _call(self, node: ast.Call, scope: Scope) -> ScriptCall:
        root, owner = node.func, None
        while isinstance(root, ast.Attribute):
            root = root.value
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value, scope)
            function = self.memory.member(owner, node.func.attr, False)
        else:
            function = self.value(node.func, scope)
        args, is_whole = [], True
        kwargs: dict[str, Any] = {}
        for part in node.args:
            is_starred = isinstance(part, ast.Starred)
            value = self.value(part.value if isinstance(part, ast.Starred) else part, scope)
            items = _items(value, MAX_ITEMS) if is_starred else [value]
            is_whole &= items is not None
            args += items or [] if is_whole else []
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            is_whole &= bool(keyword.arg) or isinstance(value, dict)
            kwargs |= {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {}
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        return ScriptCall(function, tuple(args), kwargs, is_whole, name, getattr(root, "id", ""), owner)

    def _either(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if (truth := _truth(test)) is not None:
            return if_true() if truth else if_false()
        with self.memory.perhaps():
            return one_of([if_true(), if_false()], self.memory.line)

    def _comprehension(self, node: _Comprehension, outer: Scope) -> Any:
        scope, results, start = self.new_scope(outer, {}), [], len(self.memory.log)
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]

        def fill(loops: list[ast.comprehension]) -> bool:
            """Whether it is known how often the element is made."""
            if not loops:
                results.append([self.value(part, scope) for part in parts])
                return True
            source = self.value(loops[0].iter, scope)
            items = _items(source, MAX_ITEMS - len(results))
            is_sure = items is not None
            for item in [self.memory.member(source, Unknown(), True)] if items is None else items:
                self.assign(loops[0].target, item, scope)
                truths = [_truth(self.value(test, scope)) for test in loops[0].ifs]
                is_sure &= False in truths or (fill(loops[1:]) and None not in truths)
            return is_sure

        if not fill(node.generators):
            self.memory.doubt_since(start)
            return Unknown(choices=[result[-1] for result in results[-1:]])
        kind = {ast.DictComp: dict, ast.SetComp: set}.get(type(node), list)
        return kind(result if kind is dict else result[0] for result in results)

    def _define(self, node: syntax.Definition | ast.Lambda, scope: Scope) -> Any:
        """Python makes the function or class, as the module will really run it."""
        names = scope.names.maps[0] if len(scope.names.maps) == 1 else dict(scope.names)
        steps: list[Callable[[Scope], Any]] = []
        made: dict[str, Any] = {}

        def step(index: int, local: dict[str, Any]) -> Any:
            return steps[index](scope if local is made else Scope(scope.names.new_child(local)))

        def later(action: Callable[[Scope], Any]) -> ast.expr:
            steps.append(action)
            return ast.parse(f"__step__({len(steps) - 1}, locals())", mode="eval").body

        outer, names["__step__"] = names.get("__step__"), step
        try:
            execute(self._prepared(node, scope, later), names, made)
            return made.popitem()[1]
        except FAILURES as error:
            failure = error.unknown._failure if isinstance(error, Needed) else repr(error)
            return Unknown(getattr(node, "name", ""), failure=failure)
        finally:
            names["__step__"] = outer

    def _prepared(self, node: Any, scope: Scope, later: Callable[[Callable[[Scope], Any]], ast.expr]) -> Any:
        """Leaves to the interpreter what a definition does at once: defaults, decorators, class bodies."""

        def held(parts: list[Any]) -> list[Any]:
            return [part and later(partial(self.value, part)) for part in parts]

        def decorator(part: ast.expr, inner: Scope) -> Any:
            return partial(self.decorate, self.value(part, inner), part, inner)

        def base(part: ast.expr, inner: Scope) -> Any:
            """A stand-in for one whose package was left out lets the class's own methods be seen."""
            value = self.value(part, inner)
            is_left_out = isinstance(value, Unknown) and value._name and not value._failure
            return type(value._name, (), {"__module__": ""}) if is_left_out else value

        def mark(made: Any) -> Any:
            made.__edge_gru_code__ = Code(node, scope, vars(node).get("place", self.memory.line))
            return made

        new, marker = copy.copy(node), later(lambda _: mark)
        new.decorator_list = [later(partial(decorator, each)) for each in getattr(node, "decorator_list", [])]
        new.decorator_list.append(marker)
        if isinstance(node, ast.ClassDef):
            new.bases = [later(partial(base, each)) for each in node.bases]
            new.body = [
                self._prepared(part, scope, later)
                if isinstance(part, syntax.FunctionNode)
                else ast.Expr(later(partial(self.run, [part])))
                for part in node.body
            ]
            return new
        new.args = copy.copy(node.args)
        new.args.defaults, new.args.kw_defaults = held(node.args.defaults), held(node.args.kw_defaults)
        if "checked_body" not in vars(node):
            vars(node)["checked_body"] = _TypeChecks().visit(copy.deepcopy(node)).body
        new.body = vars(node)["checked_body"]
        if isinstance(node, ast.Lambda):
            return ast.Assign([ast.Name("made", ast.Store())], ast.Call(marker, [new], []))
        # It is compiled without the function around it, whose variables stand among its globals.
        new.body = [ast.Global(part.names) if isinstance(part, ast.Nonlocal) else part for part in new.body]
        return new


class _TypeChecks(ast.NodeTransformer):
    """Makes a function's body notice unknown values."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "id", "") in ("isinstance", "callable", "type") and node.args:
            node.args[0] = ast.Call(_name("__compared__"), node.args[:1], [])
        if getattr(node.func, "attr", getattr(node.func, "id", "")) in ACCELERATOR_WORDS:
            node.func = ast.Call(_name("__as_in_training__"), [node.func], [])
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.Is | ast.IsNot):
            node.left = ast.Call(_name("__compared__"), [node.left], [])
        return node


def execute(statement: ast.stmt, names: Any, into: dict[str, Any] | None = None) -> None:
    tree = ast.fix_missing_locations(ast.Module([statement], []))
    exec(compile(tree, names.get("__file__", ""), "exec", __future__.annotations.compiler_flag), names, into)


def _truth(value: Any) -> bool | None:
    try:
        return bool(value)
    except FAILURES:
        return None


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _items(value: Any, most: int) -> list[Any] | None:
    """None if they are unknown or too many. The script's own classes would run code to give theirs."""
    if isinstance(value, Unknown) or (is_own(value) and not isinstance(value, dict | tuple | list)):
        return None
    try:
        items = list(islice(value, max(most, 0) + 1))
    except FAILURES:
        return None
    return items if len(items) <= most else None
