"""Reads a script and the project's files that it imports, without loading data, training or saving.

The script's own functions are stepped through, a module's constructor is only noted, and a library's
function runs only if it computes a constant. Any other call is passed over.
"""

from __future__ import annotations

import argparse
import ast
import builtins
import copy
import functools
import inspect
import sys
from abc import ABC
from collections import ChainMap, Counter
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from torch import nn

from edge_gru_export.readers.pytorch.from_source_file import library_calls as library
from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.effects import is_function, within
from edge_gru_export.readers.pytorch.from_source_file.imports import ProjectImports, source_of
from edge_gru_export.readers.pytorch.from_source_file.interpreter import (
    Interpreter,
    Scope,
    ScriptCall,
    code_of,
    execute,
)
from edge_gru_export.readers.pytorch.from_source_file.memory import (
    CREATED,
    MODULE_PREFIX,
    WHOLE,
    Place,
    is_mutable,
    is_own,
    members,
    one_of,
)
from edge_gru_export.readers.pytorch.from_source_file.other_scripts import OtherScripts
from edge_gru_export.readers.pytorch.from_source_file.recipe import (
    ANY_LAYER,
    Member,
    Recipe,
    bound,
    recipe_of,
)
from edge_gru_export.readers.pytorch.from_source_file.unknown import FAILURES, Unknown, compared
from edge_gru_export.readers.pytorch.nested import leaves
from edge_gru_export.readers.untrusted_files.scripts import as_run, parse

IGNORE_LINES = "ignore_lines"  # the key of --model-args that lists lines which leave the module as it is
CELLS_AS_RUN = "cells_as_run"  # the key that takes a notebook's cells by their counts, not from the top
AS_NAMED = "as_named"  # the key that says that the named class is meant, whatever saved the checkpoint
MAX_CALLS = 12  # from one line to one function, with known arguments


@dataclass(frozen=True)
class Default:
    """A value that holds unless the training run said otherwise, as on its command line."""

    value: Any
    choices: tuple[Any, ...] = ()
    kind: object = None


class Script(Interpreter):
    def __init__(self, path: Path, target: str, told: Mapping[str, Any], others: OtherScripts) -> None:
        """`told` has the values that are known to have replaced defaults."""
        super().__init__(told.get(IGNORE_LINES, ()))
        self.others = others
        self.modules: dict[Path, ModuleType] = {}
        self.trees: list[ast.Module] = []
        self.words: set[str] = set()  # all that the files use
        self.definitions: list[syntax.Definition] = []  # classes, and functions outside them
        self.needed = {target, "*", "forward"}  # the words that the networks' code uses
        self.defaults: dict[str, Default] = {}
        self.layers: dict[str, Any] = {}  # the libraries' that it makes outside any constructor, by line
        self._has_strangers = False  # whether a package that is not well known has been imported
        self._path, self._target, self._told = path, target, told
        self._imports = ProjectImports(path, self.load)
        self._absent: dict[str, str] = {}  # the package of each name that was not imported
        self._left_out: list[tuple[str, ast.stmt, Scope]] = []
        self._launched: set[ast.AST] = set()  # the functions to which a library may give arguments
        self._calls: Counter[object] = Counter()

    def load(self, place: Path) -> ModuleType:
        """A file, or a package's folder."""
        if place in self.modules:
            return self.modules[place]
        path = source_of(place)
        tree = parse(path) if path == place or path.exists() else ast.Module([], [])
        module = self.modules[place] = ModuleType(f"{MODULE_PREFIX}{id(self)}.{len(self.modules)}")
        sys.modules[module.__name__] = module  # dataclasses look their module up
        own_builtins = vars(builtins) | {"__import__": self._imports.import_, "__compared__": compared}
        own_builtins["__as_in_training__"] = self._as_in_training
        vars(module).update(__file__=str(path), __builtins__=own_builtins, __is_main__=place == self._path)
        self.trees.append(tree)
        self.words |= syntax.words(tree)
        found = [node for node in ast.walk(tree) if isinstance(node, syntax.Definition)]
        self.definitions += [node for node in found if not node.col_offset or isinstance(node, ast.ClassDef)]
        networks = [node for node in found if syntax.is_network(node)]
        self.memory.network_members.update(syntax.written_attributes(networks))
        self.needed |= syntax.reached(self.needed | {node.name for node in networks}, self.definitions)
        for left_out in [each for each in self._left_out if each[0] in self.needed]:  # by an earlier file
            self._left_out.remove(left_out)
            self._import_now(*left_out)
        self.memory.note(vars(module), CREATED)
        statements = as_run(tree)
        if statements is not tree.body and self.default(CELLS_AS_RUN, False) is False:
            statements = tree.body
        self.run(statements, Scope(ChainMap(vars(module))))
        return module

    def close(self) -> None:
        for module in self.modules.values():
            sys.modules.pop(module.__name__, None)

    def default(self, name: str, value: Any, choices: Any = (), kind: object = None) -> Any:
        if not isinstance(value, int | float | str | list | tuple | Unknown | None):
            return Unknown(line=self.memory.line, choices=[value])
        if not isinstance(value, Unknown):
            self.defaults[name] = Default(value, tuple(choices or ()), kind)
        return self._told.get(name, value)

    def has_accelerator(self) -> Any:
        return self.default(library.HAS_ACCELERATOR, False)

    def _as_in_training(self, function: Any) -> Any:
        """For the code that really runs, which would otherwise ask about this machine."""
        return self.has_accelerator if library.is_one_of(function, library.ACCELERATOR_TESTS) else function

    def import_(self, statement: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """Packages that no network uses are left out: they are often missing, or slow to load."""
        for alias in statement.names:
            name = alias.asname or alias.name.partition(".")[0]
            source = alias.name if isinstance(statement, ast.Import) else statement.module or ""
            single = copy.copy(statement)
            single.names = [alias]
            is_known = library.is_known(source)
            is_project = getattr(statement, "level", 0) or self._imports.is_own(source)
            self._has_strangers |= not (is_known or is_project)
            if getattr(statement, "level", 0) or self._imports.is_at_hand(source) or name in self.needed:
                self._import_now(name, single, scope)
            else:
                self.memory.gaps += 1
                if name not in scope.names:
                    self.assign(ast.Name(name), Unknown(name, is_familiar=is_known), scope)
                    self._left_out.append((name, single, scope))
            if type(scope.names.get(name)) is Unknown and not self._imports.is_at_hand(source):
                self._absent[name] = source

    def _import_now(self, name: str, statement: ast.stmt, scope: Scope) -> None:
        found: dict[str, Any] = {}
        try:
            execute(statement, scope.names.maps[-1], found)
        except FAILURES as error:
            self.memory.gaps += 1
            found[name] = Unknown(name, failure=f"importing it failed: {error}")
            if name == "*":
                self.memory.lose(scope.names.maps[-1])
        for key, value in found.items():
            old = scope.names.maps[0].get(key)
            if isinstance(old, Unknown) and old._name == key:  # the same import, from another place
                scope.names[key] = value
            else:
                self.assign(ast.Name(key), value, scope)

    def decorate(self, decorator: Any, node: ast.expr, scope: Scope, definition: Any) -> Any:
        """Compiled code could not be followed, and launchers such as hydra.main have nothing to add."""
        if isinstance(decorator, Unknown):
            if (code := code_of(definition)) and not library.KEEPS_FUNCTION.search(ast.unparse(node)):
                self._launched.add(code.node)
                self.memory.patches += [code.line] * (definition.__name__ in self.needed - {"main"})
            return definition
        if is_own(decorator):
            return self.call(ScriptCall(decorator, (definition,)), scope)
        return definition if library.is_one_of(decorator, library.WRAPPERS) else decorator(definition)

    def call(self, call: ScriptCall, scope: Scope) -> Any:
        function, args = call.function, call.args
        if self.ignores(self.memory.line):
            return Unknown()
        if isinstance(function, Member) and function._route and not function._route[-1][1]:
            owner, name = Member(function._recipes, function._route[:-1]), function._route[-1][0]
            return self._method(replace(call, owner=owner, name=name, root=""), scope)
        if isinstance(call.owner, Unknown | nn.Module) and call.root not in self._absent:
            return self._method(call, scope)
        if isinstance(function, Member | nn.Module):
            return Unknown()  # a module's outputs are never looked at
        if isinstance(function, Unknown) and (choices := [*filter(callable, function._choices)]):
            with self.memory.perhaps():
                results = [self.call(replace(call, function=choice), scope) for choice in choices]
            return Unknown(choices=results)
        if isinstance(function, Unknown):
            return self._pass_over(call, scope)
        if isinstance(function, functools.partial):
            kwargs = function.keywords | call.kwargs
            return self.call(ScriptCall(function.func, function.args + args, kwargs, call.is_whole), scope)
        if isinstance(function, MethodType) and is_own(function.__func__):
            return self.call(
                ScriptCall(function.__func__, (function.__self__, *args), call.kwargs, call.is_whole), scope
            )
        is_network = isinstance(function, type) and issubclass(function, nn.Module)
        if library.is_one_of(function, library.WRAPPERS):
            return args[0] if args else Unknown()
        try:
            if is_network or getattr(function, "__name__", None) == self._target:
                return self._network(call, scope)
            if not is_own(function):
                return self._library(call, scope)
            if isinstance(function, type):
                return self._instance(call, scope)
            if isinstance(function, FunctionType) and code_of(function):
                return self._step_through(call)
            inner = getattr(function, "__wrapped__", None) or function.__call__
            return self.call(replace(call, function=inner), scope)
        except FAILURES:
            return self._pass_over(call, scope)

    def _bound(self, call: ScriptCall) -> Recipe:
        return bound(call.function, call.args, call.kwargs, None if call.is_whole else self.default)

    def _network(self, call: ScriptCall, scope: Scope) -> Any:
        values = leaves((call.args, call.kwargs))
        if not is_own(call.function) and call.is_whole and not any(isinstance(v, Unknown) for v in values):
            layer = self.layers[self.memory.line] = call.function(*call.args, **call.kwargs)
            self.memory.note(layer, CREATED)
            return layer
        held = [v for v in values if (r := recipe_of(v)) and any(map(self.is_target, r.parts()))]
        code = code_of(call.function)
        if isinstance(call.function, type) and call.function.__name__ != self._target:
            # This constructor may never run, but it may build or change the module, or a configuration.
            is_given = held or any(map(is_mutable, (*call.args, *call.kwargs.values())))
            if code and (is_given or self._target in syntax.words(code.node)):
                with nullcontext() if held else self.memory.perhaps():
                    self._construct(call, SimpleNamespace(), scope)
            if held:
                return Unknown(choices=held)
        return self._added(self.recipe_for(call))

    def recipe_for(self, call: ScriptCall) -> Recipe:
        code = code_of(call.function.__init__) or code_of(call.function)
        if code and not call.is_whole and call.function.__name__ == self._target:
            # It may have had keywords that only its **kwargs would tell of.
            rest = None if isinstance(code.node, ast.ClassDef) else code.node.args.kwarg
            self.memory.patches += [code.line] * bool(rest and rest.arg in syntax.words(code.node))
        return self._bound(call)

    def is_target(self, recipe: Recipe) -> bool:
        return getattr(recipe.maker, "__name__", "") == self._target

    def builds_target(self) -> bool:
        return any(map(self.is_target, self.memory.recipes))

    def saves_target(self) -> bool:
        return any(recipe.is_saved for recipe in self.memory.recipes if self.is_target(recipe))

    def shows_training(self) -> bool:
        """Otherwise some other file may have done anything to the module."""
        may_train = self.builds_target() and bool(self.words & syntax.TRAINS_OR_SAVES)
        return self.saves_target() or (may_train and not self.others.trainers)

    def set_elsewhere(self) -> dict[str, str]:
        """By line, the attributes that another file may have set."""
        if self.shows_training():
            return {}
        return syntax.set_by_callers(self.definitions, self.others.may_call, self.others.changes())

    def _added(self, recipe: Recipe) -> Member:
        recipe.line, recipe.time = self.memory.line, recipe.time or len(self.memory.log)
        self.memory.note(recipe.changes, CREATED)
        self.memory.recipes.append(recipe)
        return Member([recipe])

    def _construct(self, call: ScriptCall, made: Any, scope: Scope) -> None:
        self.memory.note(made, CREATED)
        if code_of(constructor := call.function.__init__):
            self.call(replace(call, function=constructor, args=(made, *call.args)), scope)

    def _instance(self, call: ScriptCall, scope: Scope) -> Any:
        """An object that holds a configuration, or trains."""
        kind = call.function
        has_constructor = bool(code_of(kind.__init__))
        is_plain = all(is_own(base) or base in (object, dict, tuple, ABC) for base in kind.__mro__)
        if not is_plain or (issubclass(kind, dict | tuple) and has_constructor):
            self._construct(call, SimpleNamespace(), scope)
            return Unknown() if has_constructor else self._pass_over(call, scope)
        if issubclass(kind, dict | tuple):
            return kind(*call.args, **call.kwargs) if call.is_whole else Unknown()
        made: Any = object.__new__(kind)
        self._construct(call, made, scope)
        if is_dataclass(kind) and not has_constructor:
            if after := getattr(made, "__post_init__", None):
                vars(made)["__post_init__"] = lambda: self.call(ScriptCall(after), scope)
            made.__init__(**self._bound(call).arguments)
            vars(made).pop("__post_init__", None)
        return made

    def _step_through(self, call: ScriptCall) -> Any:
        function, code = call.function, call.function.__edge_gru_code__
        call = replace(call, is_whole=call.is_whole and code.node not in self._launched)
        self._calls[site := (code.node, self.memory.line)] += 1
        if self._calls[site] > MAX_CALLS + 1:
            return Unknown()
        stands_for_more = self._calls[site] > MAX_CALLS
        recipe = self._bound(call)
        names, given = {}, dict(recipe.arguments)
        for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
            rest = recipe.extra if parameter.kind is parameter.VAR_POSITIONAL else given
            value = given.pop(name) if name in given else rest
            is_open = not call.is_whole and parameter.kind in (
                parameter.VAR_POSITIONAL,
                parameter.VAR_KEYWORD,
            )
            names[name] = Unknown(choices=[value]) if stands_for_more or is_open else value
        if "__class__" in function.__code__.co_freevars:
            names["__super__"] = (function.__closure__[0].cell_contents, *call.args[:1])
        scope = self.new_scope(code.scope, names)
        if isinstance(code.node, ast.Lambda):
            return self.value(code.node.body, scope)
        is_unsure = stands_for_more or syntax.contains(code.node, (ast.Yield, ast.YieldFrom))
        with self.memory.perhaps() if is_unsure else nullcontext():
            if self.run(code.node.body, scope) != "surely":
                scope.results.append(None)
        return Unknown() if is_unsure else one_of(scope.results or [None], self.memory.line)

    def _method(self, call: ScriptCall, scope: Scope) -> Any:
        """Of a module, or of an unknown object. The script's own methods are found by their name."""
        owner, name, recipe = call.owner, call.name, recipe_of(call.owner)
        exact = recipe.maker if recipe and isinstance(recipe.maker, type) else None
        if name in library.KEEPS_MODULE and type(owner) is not Unknown:
            return owner
        if name == "apply" and call.args:
            with self.memory.perhaps():
                self.call(ScriptCall(call.args[0], (self.memory.member(owner, Unknown(), True),)), scope)
            return owner
        kinds = [exact] if exact else [kind for kind in self._own_classes() if name in vars(kind)]
        own = [
            kind for kind in kinds if name not in ("forward", "__init__") and code_of(getattr(kind, name, 0))
        ]
        for kind in own:
            is_bound = isinstance(inspect.getattr_static(kind, name), FunctionType)
            args = (owner if issubclass(kind, nn.Module) else SimpleNamespace(),) * is_bound + call.args
            with nullcontext() if exact else self.memory.perhaps():
                result = self.call(replace(call, function=getattr(kind, name), args=args, owner=None), scope)
        if name in library.KEEPS_MODULE:
            return owner
        if own and (exact or isinstance(owner, Member) or not self._may_be_stranger(owner)):
            return result if exact else Unknown()
        is_added = hasattr(exact, name) and not hasattr(nn.Module, name)  # by a library's base class
        if is_added and not (
            library.READS_MODULES.fullmatch(name) and library.is_familiar(getattr(exact, name))
        ):
            self.memory.give_away(owner)
        is_layer = name in self.memory.network_members or name == "forward"
        if isinstance(owner, Member) and not (exact or is_layer or library.is_usual_method(name)):
            self.memory.give_away(owner)  # a part of the module, of a library's class
        if type(owner) is Unknown and syntax.ADDS_HOOK.fullmatch(name):
            self.memory.give_away(self.memory.any_layer())
        return self._pass_over(call, scope)

    def _may_be_stranger(self, value: object) -> bool:
        return self._has_strangers and not library.is_familiar(value)

    def _run_callbacks(self, scope: Scope) -> None:
        """A trainer may hand the module to any object's hooks, such as on_train_end()."""
        for kind in self._own_classes():
            for name, method in [] if issubclass(kind, nn.Module) else [*vars(kind).items()]:
                if name.startswith("on_") and is_function(method):
                    with self.memory.perhaps():
                        self.call(ScriptCall(method, (SimpleNamespace(),), is_whole=False), scope)

    def _own_classes(self) -> list[type]:
        values = (value for module in self.modules.values() for value in vars(module).values())
        return [*dict.fromkeys(value for value in values if isinstance(value, type) and is_own(value))]

    def _library(self, call: ScriptCall, scope: Scope) -> Any:
        function, args, owner = call.function, call.args, getattr(call.function, "__self__", None)
        if function is setattr or function is delattr:
            return self.memory.set_member(args[0], args[1], False, args[2] if args[2:] else Unknown())
        if function is getattr:
            is_known = not any(isinstance(each, Unknown) for each in args[:2])
            return getattr(*args) if is_known else self.memory.member(args[0], args[1], False)
        if function is globals or (function is locals and len(scope.names.maps) == 1):
            return scope.names.maps[-1]
        if function is super:
            return super(*(args or scope.names["__super__"]))
        if function is exec or function is eval:
            return self._run_text(call, scope)
        if function is copy.deepcopy and (recipe := recipe_of(args[0])):
            return self._added(replace(recipe, arguments={**recipe.arguments}, changes={**recipe.changes}))
        if function is functools.update_wrapper:
            return args[0]
        if owner is sys.path:
            return self._imports.add_root(args[-1])
        if library.is_one_of(function, library.ACCELERATOR_TESTS):
            return self.has_accelerator()
        if isinstance(owner, argparse.ArgumentParser) and call.name in ("parse_args", "parse_known_args"):
            if (into := call.kwargs.get("namespace", args[1] if args[1:] else None)) is not None:
                self.memory.give_away(into)
                return Unknown()
            parsed = self._command_line(owner)
            return parsed if call.name == "parse_args" else (parsed, [])
        if isinstance(owner, dict) and call.name == "update" and call.is_whole:
            for key, value in dict(*args, **call.kwargs).items():
                self.memory.write(Place(owner, key), value)
            return None
        if not call.is_whole or not library.is_constant(function, (*args, *call.kwargs.values())):
            return self._pass_over(call, scope)
        result = function(*args, **call.kwargs)
        if isinstance(owner, list | dict | set) and syntax.IN_PLACE.fullmatch(call.name):
            self.memory.note(owner, WHOLE)
        elif isinstance(function, type) or call.name in ("copy", "deepcopy"):
            self.memory.note(result, CREATED)
        return result

    def _run_text(self, call: ScriptCall, scope: Scope) -> Any:
        """An expression, as in eval("nn." + cell), is read like any other. Statements may do anything."""
        if call.function is eval:
            is_text = isinstance(call.args[0], str)
            return self.value(ast.parse(call.args[0], mode="eval").body, scope) if is_text else Unknown()
        self.memory.lose(scope.names.maps[-1])
        self.memory.give_away(Member(self.memory.recipes, (ANY_LAYER,)))
        return None

    def _command_line(self, parser: argparse.ArgumentParser) -> argparse.Namespace:
        values = {name: self._told.get(name, value) for name, value in parser._defaults.items()}
        for option in reversed(parser._actions):
            if option.default is not argparse.SUPPRESS:
                values[option.dest] = self.default(
                    option.dest, library.default_of(option), option.choices, option.type
                )
        self.memory.note(parsed := argparse.Namespace(**values), CREATED)
        return parsed

    def _pass_over(self, call: ScriptCall, scope: Scope) -> Unknown:
        """The call is not made, so whatever it could change is unknown from here on."""
        memory, name, owner = self.memory, call.name, call.owner
        memory.patches += [memory.line] * name.startswith("register_module_forward")
        is_method = not (isinstance(owner, ModuleType | type | None) or call.root in self._absent)
        if syntax.IN_PLACE.fullmatch(name):
            memory.give_away(owner if is_method and name != "shuffle" else next(iter(call.args), None))
        memory.give_away(call.kwargs.get("out"))
        is_familiar = library.is_known(self._absent.get(call.root, "")) or library.is_familiar(
            owner if is_method else call.function
        )
        is_familiar |= isinstance(owner, Member) and library.is_usual_method(name)
        is_opaque = is_method or isinstance(call.function, Unknown)  # and so perhaps of any package
        keeps_data = is_familiar or (is_opaque and (isinstance(owner, Member) or not self._has_strangers))
        keeps_modules = is_familiar and bool(library.READS_MODULES.fullmatch(name))
        values = within((call.args, call.kwargs.copy()))
        for value in (owner, *values) if library.SAVES.fullmatch(name) else ():
            for recipe in value._recipes if isinstance(value, Member) else ():
                recipe.is_saved = True
        for value in values:
            memory.give_away(value, keeps_modules, keeps_data)
            if type(owner) is Unknown and recipe_of(value) and name in library.TRAINS:
                self._run_callbacks(scope)
            if is_function(value):  # a callback
                with memory.perhaps():
                    self.call(ScriptCall(value, is_whole=False), scope)
        held = (
            [place.get() for place in members(owner)] if isinstance(owner, dict | list) else []
        )  # for get()
        failure = call.function._failure if isinstance(call.function, Unknown) else ""
        is_familiar &= library.gives_familiar(name) and not held
        return Unknown(failure=failure, choices=filter(is_mutable, held), is_familiar=is_familiar)
