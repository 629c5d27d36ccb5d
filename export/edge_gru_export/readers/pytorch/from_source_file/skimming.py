"""Runs the imports, definitions and constant assignments of a script and its neighbours, and nothing else.

Every call asks `Skimmer.call` first. The script's own functions are skimmed by the same rules, a module's
constructor is only noted, and what would load data, train or save gives an Unknown.
"""

from __future__ import annotations
import __future__

import argparse
import ast
import builtins
import copy
import inspect
import sys
from abc import ABC
from collections import Counter
from collections.abc import Callable, ItemsView, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.constants import command_line, constant_call, is_one_of
from edge_gru_export.readers.pytorch.from_source_file.neighbours import Neighbours, source_of
from edge_gru_export.readers.pytorch.from_source_file.recipe import Pending, Recipe, recipe_for
from edge_gru_export.readers.pytorch.from_source_file.unknown import Needed, Unknown
from edge_gru_export.readers.pytorch.nested import leaves

MAX_DEPTH = 8
MAX_CALLS = 50  # of one function
MAX_ITEMS = 12
_ITEM = "__item__"
_COMPILERS = (torch.jit.script, torch.compile)
_WRAPPERS = (*_COMPILERS, nn.DataParallel, nn.parallel.DistributedDataParallel)
_PREFIX = "edge_gru_script."


@dataclass(frozen=True)
class Scope:
    names: dict[str, Any]
    is_main: bool = False


class _Return(BaseException):
    def __init__(self, value: Any) -> None:
        self.value = value


class Skimmer:
    def __init__(self, script: Path, target: str, settings: Mapping[str, Any]) -> None:
        self.modules: dict[Path, ModuleType] = {}
        self.recipes: list[Recipe] = []
        self.needed = {target, "*"}  # the words that the networks' code uses
        self.words: set[str] = set()  # all that the files use
        self.trees: list[ast.AST] = []
        self.uses_target = False
        self.options: dict[str, argparse.Action] = {}  # of the script's command line
        self._script, self._target, self._settings = script, target, settings
        self._neighbours = Neighbours(script, self.load)
        self._functions: dict[tuple[str, int], ast.FunctionDef] = {}
        self.definitions: list[syntax.Definition] = []  # classes, and functions outside them
        self._left_out: list[tuple[str, ast.stmt, Scope]] = []
        self._calls: Counter[ast.FunctionDef] = Counter()
        self._depth = 0

    def load(self, place: Path) -> ModuleType:
        """A file, or a package's folder."""
        if place in self.modules:
            return self.modules[place]
        path = source_of(place)
        tree = syntax.parse(path) if path == place or path.exists() else ast.Module([], [])
        module = self.modules[place] = ModuleType(f"{_PREFIX}{id(self)}.{len(self.modules)}")
        sys.modules[module.__name__] = module  # dataclasses look their module up
        helpers = {
            syntax.CALL: self.call,
            syntax.DECORATOR: _decorator,
            syntax.UNKNOWN: Unknown,
            syntax.ATTEMPT: _attempt,
        }
        own_builtins = vars(builtins) | helpers | {"__import__": self._neighbours.import_}
        vars(module).update(__file__=str(path), __builtins__=own_builtins)
        self.trees.append(tree)
        self.words |= syntax.words(tree)
        self.uses_target |= place == self._script and syntax.is_used(self._target, tree)
        definitions = [node for node in ast.walk(tree) if isinstance(node, syntax.Definition)]
        for node in definitions:
            if isinstance(node, ast.FunctionDef):
                first = node.decorator_list[0] if node.decorator_list else node
                self._functions[str(path), first.lineno] = node
        networks = {node.name for node in definitions if syntax.is_network(node)}
        self.definitions += [
            node for node in definitions if not node.col_offset or isinstance(node, ast.ClassDef)
        ]
        self.needed |= syntax.reached(self.needed | networks, self.definitions)
        for left_out in [each for each in self._left_out if each[0] in self.needed]:  # by an earlier file
            self._left_out.remove(left_out)
            _import(*left_out)
        self._block(tree.body, Scope(vars(module), place == self._script))
        return module

    def close(self) -> None:
        for module in self.modules.values():
            sys.modules.pop(module.__name__, None)

    def definition(self, function: object) -> ast.FunctionDef | None:
        code = function.__code__ if isinstance(function, FunctionType) else None
        return code and self._functions.get((code.co_filename, code.co_firstlineno))

    def is_own(self, value: object) -> bool:
        """Whether this is one of the scripts' modules or classes, or an object of such a class."""
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        return isinstance(name, str) and name.startswith(_PREFIX)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, Unknown | Pending):
            return function  # model.to(device) is the model; its outputs are never looked at
        if isinstance(function, partial):
            return self.call(function.func, *function.args, *args, **function.keywords | kwargs)
        if getattr(function, "__self__", None) is sys.path:
            return self._neighbours.add_root(args[-1])
        if is_one_of(function, _WRAPPERS):
            return args[0]
        if isinstance(function, MethodType) and self.definition(function.__func__):
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        is_network = isinstance(function, type) and issubclass(function, nn.Module)
        if is_network or getattr(function, "__name__", None) == self._target:
            return self._network(function, args, kwargs)
        if definition := self.definition(function):
            return self._skim_call(function, definition, recipe_for(function, args, kwargs))
        if isinstance(function, type) and self.is_own(function):
            return self._instance(function, args, kwargs)
        self.options |= {action.dest: action for action in command_line(function)}
        try:
            return constant_call(function, args, kwargs, self._settings)
        except (Exception, Needed):
            if getattr(function, "__name__", "") in syntax.MUTATORS:
                raise
            return Unknown()

    def _network(self, maker: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_settled = not any(isinstance(leaf, Unknown | Pending) for leaf in leaves((args, kwargs)))
        if is_settled and maker.__module__.startswith("torch.nn."):
            return maker(*args, **kwargs)
        self.recipes.append(recipe_for(maker, args, kwargs))
        return Pending(self.recipes[-1])

    def _instance(self, kind: type[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """An object that holds a configuration."""
        if not all(self.is_own(base) or base in (object, dict, tuple, ABC) for base in kind.__mro__):
            return Unknown()
        if issubclass(kind, dict | tuple):
            return Unknown() if self.definition(kind.__init__) else kind(*args, **kwargs)
        made = object.__new__(kind)
        if self.definition(kind.__init__):
            self.call(kind.__init__, made, *args, **kwargs)
        elif is_dataclass(kind):
            if after := getattr(made, "__post_init__", None):
                vars(made)["__post_init__"] = partial(self.call, after)
            made.__init__(*args, **kwargs)
        return made

    def _skim_call(self, function: FunctionType, definition: ast.FunctionDef, call: Recipe) -> Any:
        self._calls[definition] += 1
        if self._depth >= MAX_DEPTH or self._calls[definition] > MAX_CALLS:
            return Unknown()
        names, given = dict(function.__globals__), dict(call.arguments)
        for name, parameter in inspect.signature(function).parameters.items():
            rest = call.extra if parameter.kind is parameter.VAR_POSITIONAL else given
            names[name] = given.pop(name) if name in given else rest
        self._depth += 1
        try:
            self._block(definition.body, Scope(names))
        except _Return as returned:
            return returned.value
        finally:
            self._depth -= 1
            shared = [name for n in ast.walk(definition) if isinstance(n, ast.Global) for name in n.names]
            function.__globals__.update({name: names[name] for name in shared if name in names})
        return None

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            try:
                self._statement(statement, scope)
            except (Exception, Needed, SystemExit) as error:
                if isinstance(statement, syntax.Definition):
                    cause = error.unknown._cause if isinstance(error, Needed) else repr(error)
                    scope.names[statement.name] = Unknown(statement.name, cause)
                self._forget(statement, scope)

    def _statement(self, statement: ast.stmt, scope: Scope) -> None:
        match statement:
            case ast.Import() | ast.ImportFrom():
                self._import(statement, scope)
            case ast.Return(value=value):
                raise _Return(value and self._value(value, scope))
            case ast.If(test=test) if syntax.is_main_test(test):
                self._block(statement.body if scope.is_main else statement.orelse, scope)
            case ast.If():
                try:
                    taken = statement.body if self._value(statement.test, scope) else statement.orelse
                except (Exception, Needed):
                    self._perhaps(statement, scope)
                else:
                    self._block(taken, scope)
            case ast.For() if items := _few(self._value(statement.iter, scope)):
                binding = syntax.guarded(ast.Assign([statement.target], ast.Name(_ITEM, ast.Load())))
                for scope.names[_ITEM] in items:
                    _execute(binding, scope)
                    self._perhaps(statement, scope)
            case ast.For() | ast.While():
                self._forget(statement, scope)
                self._perhaps(statement, scope)
            case ast.With():
                for item in statement.items:
                    self._forget(item, scope)
                self._block(statement.body, scope)
            case ast.Try():
                self._block([*statement.body, *statement.orelse, *statement.finalbody], scope)
            case ast.Expr() | ast.FunctionDef() | ast.ClassDef():
                _execute(syntax.guarded(statement), scope)
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                if all(self._may_write(target, scope) for target in syntax.written(statement)):
                    _execute(syntax.guarded(statement), scope)
            case _:
                self._forget(statement, scope)

    def _value(self, expression: ast.expr, scope: Scope) -> Any:
        tree = ast.Expression(syntax.guarded(expression))
        return _attempt(lambda: eval(compile(tree, scope.names["__file__"], "eval"), scope.names))

    def _perhaps(self, statement: ast.If | ast.For | ast.While, scope: Scope) -> None:
        """Looks through code that may run any number of times, for the modules that it builds."""
        try:
            self._block([*statement.body, *statement.orelse], scope)
        except _Return:
            raise _Return(Unknown()) from None
        finally:
            self._forget(statement, scope)

    def _forget(self, node: ast.AST, scope: Scope) -> None:
        """What code that was not run would have written is unknown."""
        for target in syntax.written(node):
            name = syntax.base_name(target)
            is_assigned = isinstance(getattr(target, "ctx", None), ast.Store)
            if not name or not (self._may_write(target, scope) and (is_assigned or self._holds(name, scope))):
                continue
            assignment = ast.parse(f"{ast.unparse(target)} = {syntax.UNKNOWN}()").body[0]
            try:
                _execute(syntax.guarded(assignment), scope)
            except (Exception, Needed):
                scope.names[name] = Unknown()

    def _may_write(self, target: ast.expr, scope: Scope) -> bool:
        """A script's own values, but not os.environ or torch.backends."""
        return isinstance(target, ast.Name) or self._holds(syntax.base_name(target), scope)

    def _holds(self, name: str, scope: Scope) -> bool:
        value = scope.names.get(name)
        holders = (dict, list, set, argparse.Namespace, SimpleNamespace, Pending)
        return isinstance(value, holders) or (self.is_own(value) and not isinstance(value, Unknown))

    def _import(self, statement: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """Packages that no network uses are left out: they are often missing, or slow to load."""
        for alias in statement.names:
            name = alias.asname or alias.name.partition(".")[0]
            source = alias.name if isinstance(statement, ast.Import) else statement.module or ""
            single = copy.copy(statement)
            single.names = [alias]
            if getattr(statement, "level", 0) or self._neighbours.is_at_hand(source) or name in self.needed:
                _import(name, single, scope)
            elif name not in scope.names:
                scope.names[name] = Unknown(name)
                self._left_out.append((name, single, scope))


def _few(value: object) -> list[Any]:
    """The items of a short list, such as of the kinds of model to train."""
    return list(value) if isinstance(value, list | tuple | ItemsView) and len(value) <= MAX_ITEMS else []


def _import(name: str, statement: ast.stmt, scope: Scope) -> None:
    try:
        _execute(statement, scope)
    except (Exception, Needed, SystemExit) as error:
        scope.names[name] = Unknown(name, f"importing it failed: {error}")


def _execute(statement: Any, scope: Scope) -> None:
    tree = ast.fix_missing_locations(ast.Module([statement], []))
    exec(compile(tree, scope.names["__file__"], "exec", __future__.annotations.compiler_flag), scope.names)


def _attempt(compute: Callable[[], Any]) -> Any:
    try:
        return compute()
    except (Exception, Needed):
        return Unknown()


def _decorator(decorator: Any) -> Callable[[Any], Any]:
    """Compiled code could not be followed, and launchers such as hydra.main have nothing to add."""
    is_dropped = isinstance(decorator, Unknown) or is_one_of(decorator, _COMPILERS)
    return (lambda definition: definition) if is_dropped else decorator
