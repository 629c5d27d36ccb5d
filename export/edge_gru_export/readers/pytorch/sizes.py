"""Records what a forward() does with the sizes of its tensors, so that no branch on one goes unchecked."""

from __future__ import annotations

import builtins
import itertools
import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edge_gru_export.readers.pytorch.convention import tensors_in
from edge_gru_export.readers.pytorch.nested import leaves, mapped
from edge_gru_export.readers.pytorch.user_code import at_hand, cuts, functions_of, has_leading_float
from edge_gru_export.tracing.branches import Margins
from edge_gru_export.tracing.checking import MEDIUM

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_DIVISIONS = ("floordiv", "truediv", "mod", "divmod")  # what they give changes where the two sides meet
_ARITHMETIC = ("add", "sub", "mul", "pow", "lshift", "rshift", *_DIVISIONS)
_TENSOR_COMPARISONS = {
    *(*_COMPARISONS, *_DIVISIONS, "less", "less_equal", "greater", "greater_equal", "not_equal"),
    *("clamp", "clamp_min", "clamp_max", "clip", "minimum", "maximum", "remainder", "fmod", "floor_divide"),
}
_GIVES_SIZES = {"size", "shape", "numel", "nelement"}
_TAKES_APART = {"len", "unbind", "split"}
_LIBRARIES = ("torch", "numpy", "edge_gru_export")
_MATHEMATICS = ("math", "numpy", "scipy")
_TAKES_SIZES = {"arange", "tensor", "as_tensor", "full", "full_like", "new_tensor", "new_full", "linspace"}
_CUTS = {"split", "tensor_split", "setitem"}  # these do nothing to a tensor that ends before the cut
_MAX_KEYS = 8
_watcher: ContextVar[_Watcher | None] = ContextVar("watcher", default=None)


def watch_sizes(call: Callable[[], object]) -> tuple[Margins, Exception | None]:
    """The comparisons of sizes that a call makes, and what it raised."""
    watcher = _Watcher()
    token = _watcher.set(watcher)
    try:
        while watcher.is_late:
            watcher.is_late = False
            error = _outcome(call, watcher)
        watcher.note_cuts()
        return watcher.margins, error
    finally:
        _watcher.reset(token)
        for holder, key, value, stand_in in watcher.replaced:
            if holder.get(key) is stand_in:
                holder[key] = value
        for function, code in watcher.recoded:
            function.__code__ = code
        for namespace, name in watcher.shadowed:
            del namespace[name]


def mark(sizes: Any) -> Any:
    """The same numbers or tensors, known from now on to hold sizes."""
    if watcher := _watcher.get():
        watcher.counts |= {id(tensor): tensor for tensor in tensors_in(sizes)}
    return mapped(_marked, sizes)


def mark_settings(module: nn.Module) -> None:
    """A limit then records its comparisons too, as with a counter that the code keeps by hand."""
    for child in module.modules():
        if not type(child).__module__.startswith("torch."):
            vars(child).update({key: _marked(n) for key, n in vars(child).items() if type(n) in (int, float)})


def _outcome(call: Callable[[], object], watcher: _Watcher) -> Exception | None:
    tracing = sys.gettrace()
    try:
        with watcher:
            sys.settrace(watcher.enter)
            call()
    except Exception as error:  # forward() is the user's code
        return error
    finally:
        sys.settrace(tracing)
    return None


class _Size:
    """A number that was computed from a size, and records its comparisons."""

    __array_priority__ = 100  # NumPy's numbers then leave an operation to this class

    def __bool__(self) -> bool:
        return bool(_operation("ne")(self, 0))

    def __int__(self) -> int:
        _shadow_builtin("int")
        return int(_plain(self))

    def __float__(self) -> float:
        _shadow_builtin("float")
        return float(_plain(self))

    def astype(self, kind: Any) -> Any:
        """It may stand for one of NumPy's numbers."""
        return _marked(np.array(_plain(self)).astype(kind).item())

    def item(self) -> _Size:
        return self


class _Whole(_Size, int):
    pass


class _Real(_Size, float):
    pass


def _marked(value: Any) -> Any:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return _Whole(value)
    return _Real(value) if isinstance(value, float) else value


def _computed(value: Any) -> Any:
    if (watcher := _watcher.get()) and isinstance(value, int | float):
        watcher.margins.hidden.add_number(abs(_plain(value)))
    return _marked(value)


def _plain(value: Any) -> Any:
    return value.real if isinstance(value, _Whole | _Real) else value


def _operation(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, name, None) or getattr(math, name, None) or getattr(builtins, name)
    function = operator.pow if name == "pow" else function

    def method(*operands: Any) -> Any:
        if not all(isinstance(operand, int | float | np.number | np.ndarray) for operand in operands):
            return NotImplemented
        plain = [*map(_plain, operands[::-1] if is_reflected else operands)]
        if name in _COMPARISONS or (name in _DIVISIONS and isinstance(operands[is_reflected], _Size)):
            _record(name, plain[0] - plain[1])
        result = function(*plain)
        return result if name == "mod" else mapped(_computed, result)

    return method


for _name in (*_COMPARISONS, *_ARITHMETIC, "neg", "abs", "ceil", "floor", "round"):
    setattr(_Size, f"__{_name}__", _operation(_name))
for _name in _ARITHMETIC:
    setattr(_Size, f"__r{_name}__", _operation(_name, is_reflected=True))


def _looked_up(size: _Size) -> int:
    """A set or a dict compares hashes, so the size is compared here with the keys near at hand."""
    frame = sys._getframe(1)
    if _package(frame) not in _LIBRARIES:
        keys = (
            key for *_, table in at_hand(frame) if isinstance(table, set | frozenset | dict) for key in table
        )
        for key in itertools.islice((key for key in keys if type(key) is int), _MAX_KEYS):
            _record(key, _plain(size) - key)
    return hash(_plain(size))


setattr(_Size, "__hash__", _looked_up)  # noqa: B010 (a method cannot be assigned to)


def _user_frames() -> Iterator[FrameType]:
    """The frames of the user's code between here and the start of the watched call."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _outcome.__code__:
        if _package(frame) not in _LIBRARIES:
            yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _record(detail: Hashable, margin: Any, by_user: bool = False) -> None:
    """Comparisons that PyTorch's own layers make only check shapes."""
    watcher = _watcher.get()
    if watcher and (by_user or _package(sys._getframe(2)) not in ("torch", "numpy")):
        watcher.margins.record((_places(), detail), np.asarray(margin, float))


def _places() -> Hashable:
    return tuple((frame.f_code, frame.f_lasti) for frame in _user_frames())


def _shadow(builtin: Any, function: Callable[..., Any]) -> Any:
    """Stands for a builtin type, but makes its values with `function`."""

    class Shadow(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, builtin)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

    return Shadow(builtin.__name__, (), {"dtype": np.dtype(builtin)})  # by which NumPy knows a type


def _converter(builtin: Any) -> Any:
    def convert(*args: Any) -> Any:
        return _computed(builtin(*args)) if args and isinstance(args[0], _Size | Tensor) else builtin(*args)

    return _shadow(builtin, convert)


def _range(*bounds: Any) -> Sequence[int]:
    steps = range(*bounds)
    if not any(isinstance(bound, _Size | Tensor) for bound in bounds):
        return steps
    if len(bounds) > 1:
        _record("range", steps.stop - steps.start - steps.step)
    return [*map(_marked, steps)]


def _enumerate(iterable: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    return ((_marked(place), item) for place, item in enumerate(iterable, start))


def _zip(*iterables: Any, **options: Any) -> Iterator[tuple[Any, ...]]:
    """It ends with the shortest."""
    if all(isinstance(each, Sized) for each in iterables):
        for place, other in enumerate(iterables[1:]):
            _record(place, len(iterables[0]) - len(other))
    elif watcher := _watcher.get():
        watcher.margins.hidden.cuts_lists = True
    return zip(*iterables, **options)  # noqa: B905 (as the caller chose)


class _WatchedLibrary:
    def __init__(self, library: ModuleType) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return _watched(getattr(self._library, name))


def _watched(value: Any) -> Any:
    """A library of mathematics, or a function of one, in a form that keeps a size marked."""
    watcher, is_library = _watcher.get(), isinstance(value, ModuleType)
    package = value.__name__ if is_library else getattr(value, "__module__", None)
    if not watcher or not (isinstance(value, np.ufunc) or str(package).partition(".")[0] in _MATHEMATICS):
        return value
    if is_library:
        return _WatchedLibrary(value)
    hidden = watcher.margins.hidden
    if isinstance(value, type) or not callable(value):
        hidden.cuts_lists |= isinstance(value, type) and issubclass(value, np.number)  # it strips a mark
        return value

    def watched(*args: Any, **kwargs: Any) -> Any:
        result, given = value(*map(_plain, args), **kwargs), leaves((args, kwargs))
        sizes = [_plain(each) for each in given if isinstance(each, _Size)]
        if sizes and not isinstance(result, int | float | np.integer):
            hidden.leaked.update(sizes)
            watcher.margins.makes_range |= value is np.arange
        elif sizes:
            for place, other in enumerate(given):
                if isinstance(other, int | float | np.number):
                    _record(place, sizes[0] - _plain(other))
        return _computed(result) if sizes else result

    return watched


# Each of these would turn a size into a plain number, or hide a comparison.
_SHADOWS = {
    "len": lambda value: _marked(len(value)),
    "int": _converter(int),
    "float": _converter(float),
    "range": _shadow(range, _range),
    "enumerate": _enumerate,
    "zip": _zip,
}


class _Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.shadowed: list[tuple[dict[str, Any], str]] = []
        self.counts: dict[int, Tensor] = {}  # the tensors that hold sizes or positions, by their ids
        self.margins = Margins()
        self.replaced: list[tuple[dict[Any, Any], Any, Any, Any]] = []  # holder, key, value and stand-in
        self.recoded: list[tuple[FunctionType, CodeType]] = []
        self.is_late = True  # a builtin or a constant may have stripped a size before it was replaced
        self._calls: dict[CodeType, set[int]] = {}  # the user's functions, and where each called PyTorch
        self._lines: set[tuple[CodeType, int | None]] = set()  # that ran, in those with slices

    def enter(self, frame: FrameType, event: str, _: object) -> Any:
        """Python calls this as any function starts, and what it returns at each line."""
        package, hidden = _package(frame), self.margins.hidden
        if package == "torch" and frame.f_code.co_name == "__getitem__" and frame.f_back:
            self._note_call(frame.f_back)
        if package in _LIBRARIES or package in sys.stdlib_module_names or package.startswith("edge_gru_k"):
            return None
        if frame.f_code not in self._calls:
            self._calls[frame.f_code] = set()
            self._mark_floats(frame)
        self.shadow(frame, "len", "range", "enumerate", "zip")
        for holder, key, value in at_hand(frame):
            is_number = type(value) in (int, float)
            stand_in = (
                _marked(value) if is_number else _watched(value) if holder is frame.f_globals else value
            )
            if stand_in is not value:
                holder[key] = stand_in
                self.replaced.append((holder, key, value, stand_in))
            if isinstance(value, deque) and value.maxlen:
                hidden.cuts_lists, value = True, value.maxlen
            if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
                value = len(value)
            if isinstance(value, int | float | np.integer):
                hidden.add_number(abs(_plain(_marked(value))))
        return self._note_line if cuts(frame.f_code) else None

    def _note_line(self, frame: FrameType, event: str, _: object) -> Any:
        self._lines.add((frame.f_code, frame.f_lineno))
        return self._note_line

    def _mark_floats(self, frame: FrameType) -> None:
        """For the next call, if the function may have a size."""
        code, has_size = frame.f_code, any(isinstance(value, _Size) for value in frame.f_locals.values())
        if (
            has_size or not _GIVES_SIZES.isdisjoint(code.co_names) or "len" in code.co_names
        ) and has_leading_float(code):
            for function in functions_of(frame):
                function.__code__ = _with_marked_floats(code)
                self.recoded.append((function, code))
                self.is_late = True

    def shadow(self, frame: FrameType, *names: str) -> bool:
        """Whether any was not shadowed yet."""
        new = set(names).intersection(frame.f_code.co_names) - frame.f_globals.keys()
        for name in new:
            frame.f_globals[name] = _SHADOWS[name]
            self.shadowed.append((frame.f_globals, name))
        return bool(new)

    def note_cuts(self) -> None:
        """A slice whose line ran, and that never reached PyTorch, may be a list's."""
        for code, offsets in self._calls.items():
            skipped = [range(*span) for *span, line in code.co_lines() if (code, line) not in self._lines]
            reached = [cut for cut in cuts(code) if not (cut and any(cut[0] in span for span in skipped))]
            self.margins.hidden.cuts_lists |= any(map(offsets.isdisjoint, reached))

    def _note_call(self, frame: FrameType) -> None:
        self._calls.get(frame.f_code, set()).add(frame.f_lasti)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        sys.settrace(None)  # which makes every call below several times faster
        try:
            return self._watch(func, args, kwargs or {})
        finally:
            sys.settrace(self.enter)

    def _watch(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        for frame in itertools.islice(_user_frames(), 1):
            self._note_call(frame)
        function, result = function_name(func), func(*args, **kwargs)
        operands, tensors = leaves((args, kwargs)), tensors_in((args, kwargs))
        self._record_bounds(function, operands)
        self.margins.mends_values |= function == "nan_to_num" or tests_finiteness(function, args)
        if function in _TAKES_APART and any(_user_frames()):
            self.margins.hidden.seen.add(result if function == "len" else len(result))
        if function in _GIVES_SIZES:
            self.margins.hidden.seen.update(
                leaves(result) if _package(sys._getframe(2)) not in _LIBRARIES else ()
            )
            return mapped(_marked, result)
        if any(id(tensor) in self.counts for tensor in tensors):
            is_count = all(id(tensor) in self.counts or tensor.numel() == 1 for tensor in tensors)
        elif function in ("sum", "count_nonzero"):
            is_count = not tensors[0].is_floating_point()
        else:
            takes_size = function in _TAKES_SIZES or [tensor.ndim for tensor in tensors] == [0]
            is_count = takes_size and any(isinstance(value, _Size) for value in operands)
        if not is_count:
            return _computed(result) if function == "item" else result
        self.margins.makes_range |= function == "arange"
        if func.__name__ in ("__int__", "__float__"):
            _shadow_builtin(function)
        if function in _TENSOR_COMPARISONS or (function in ("min", "max") and len(tensors) == 2):
            for place, other in enumerate(operands[1:]):
                if isinstance(other, int | float | Tensor):
                    _record(place, (operands[0].double() - _plain(other)).numpy(), by_user=True)
        return mark(result) if function in ("item", "tolist") or tensors_in(result) else result

    def _record_bounds(self, function: str, operands: Sequence[Any]) -> None:
        slices = [part for part in operands if isinstance(part, slice)]
        bounds = [bound for part in slices for bound in (part.start, part.stop)]
        bounds += operands[1:] if function in ("pad", "split", "tensor_split") else []
        for place, bound in enumerate(bounds):
            if isinstance(bound, _Size):
                self.margins.record_cut((_places(), place), _plain(bound))
            if function in _CUTS and isinstance(bound, int) and abs(_plain(bound)) >= MEDIUM:
                for axis, size in enumerate(operands[0].shape):
                    _record((place, axis), size - abs(_plain(bound)), by_user=True)


@lru_cache(maxsize=1024)  # so that its places are the same in every run
def _with_marked_floats(code: CodeType) -> CodeType:
    constants = (
        _with_marked_floats(each) if type(each) is CodeType else _Real(each) if type(each) is float else each
        for each in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))


def _shadow_builtin(name: str) -> None:
    """Until the watch ends. int and float are only shadowed where they must be, as they also name types."""
    if watcher := _watcher.get():
        for frame in _user_frames():
            watcher.is_late |= watcher.shadow(frame, name)


def function_name(func: Callable[..., Any]) -> str:
    """Without underscores. A property's getter goes by the property's name."""
    if func.__name__ in ("__get__", "__set__"):
        return "set_" * (func.__name__ == "__set__") + str(func.__self__.__name__)  # type: ignore[attr-defined]
    return func.__name__.strip("_")


def tests_finiteness(function: str, args: Sequence[Any]) -> bool:
    return function in ("isnan", "isinf", "isfinite") or (
        function == "ne" and len(args) > 1 and args[0] is args[1]
    )
