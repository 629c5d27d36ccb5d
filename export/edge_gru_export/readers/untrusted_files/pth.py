"""The two formats of `torch.save`, read without PyTorch: a pickle, and the storages that it refers to."""

from __future__ import annotations

import io
import math
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.readers.untrusted_files.archives import read_entry
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.readers.untrusted_files.pickles import Stub, items_of, unpickle
from edge_gru_export.readers.untrusted_files.tensors import (
    ByteOrder,
    Tensor,
    already_integers,
    raw_type,
    widened,
)
from edge_gru_kernels.errors import EdgeGruError

_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Bool": "bool",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
}
_WRAPPERS = (
    "Parameter",
    "_rebuild_parameter",
    "_rebuild_parameter_with_state",
    "_rebuild_device_tensor_from_cpu_tensor",
)
# Nothing is ever called, so this is no defence. It tells the user about a file that other tools would run.
_HOSTILE = re.compile(
    r"(os|posix|nt)\.(system|popen|exec|spawn).*|subprocess\.[^C].*|(builtins|__builtin__)\.(eval|exec)"
)
_SMALL_TENSOR = 2**16  # one this small may repeat its storage's values, as `expand` makes it do


@dataclass(frozen=True)
class _Storage:
    dtype: str
    load: Callable[[], bytes | memoryview]
    order: ByteOrder = "<"


def open_zip(path: Path, archive: zipfile.ZipFile) -> object:
    entries = archive.namelist()
    folder = min((name for name in entries if name.endswith("data.pkl")), key=len).removesuffix("data.pkl")
    entry = cache(lambda name: read_entry(archive, folder + name))
    with refusing_damage(path):
        order: ByteOrder = ">" if f"{folder}byteorder" in entries and entry("byteorder") == b"big" else "<"

        def storage(reference: object) -> object:
            match reference:
                case ["storage", Stub() as kind, str(key), *_]:
                    return _Storage(_storage_type(kind), partial(entry, f"data/{key}"), order)
            raise ValueError("it refers to data of an unknown kind")

        return unpickle(io.BytesIO(entry("data.pkl")), storage, partial(_refuse_hostile, path))


def open_pickle(path: Path) -> object:
    """The old format of `torch.save`, or what `pickle.dump` wrote."""
    with refusing_damage(path):
        return _unpack(path, path.read_bytes())


def as_tensor(path: Path, value: object) -> Tensor | None:
    """The tensor that a pickled object stands for, if it is one."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, Stub) or not value.origin.startswith("torch."):
        return None
    name, args = value.name, value.args
    for _ in range(4):  # a tensor in a Parameter in a subclass, at most
        match args:
            case [Stub() as inner, *_] if name in _WRAPPERS:
                name, args = inner.name, inner.args
            case [Stub() as function, _, list(inner_args), *_] if name.startswith("_rebuild_from_type"):
                name, args = function.name, inner_args
    if not name.startswith("_rebuild_"):
        return None
    match args:
        case [storage, int(offset), list(shape), list(strides), *rest] if len(shape) == len(strides) <= 64:
            with refusing_damage(path):
                if not all(
                    isinstance(number, int) and 0 <= number < 2**63 for number in (offset, *shape, *strides)
                ):
                    raise ValueError("a tensor has an impossible shape")
                source = _storage(path, storage)
            dtype = next((part.name for part in rest[:3] if _is_dtype(part)), source.dtype)
            load = partial(_view, path, source, dtype, offset, shape, strides)
            is_negated = any(
                items_of(part).get("neg") is True for part in rest
            )  # a view keeps its sign apart
            return Tensor(tuple(shape), dtype, (lambda: -load()) if is_negated else load)
    return unreadable(f"a {name.removeprefix('_rebuild_').replace('_', ' ')}")


def unreadable(description: str) -> Tensor:
    """Holds the place of a weight that cannot be read, so that it is refused and not lost."""
    return Tensor((), description, lambda: np.zeros(()))


def _unpack(path: Path, data: bytes) -> object:
    file = io.BytesIO(data)
    types: dict[str, str] = {}
    contents: dict[str, memoryview] = {}

    def resolve(reference: object) -> object:
        match reference:
            case ["module", Stub() as module_class, *_]:
                return module_class
            case ["storage", Stub() as kind, str(key), _, _, view]:
                dtype = types[key] = _storage_type(kind)
                match view:
                    case [_, int(offset), _]:
                        return _Storage(dtype, lambda: contents[key][offset * raw_type(dtype).itemsize :])
                return _Storage(dtype, lambda: contents[key])
        raise ValueError("it refers to data of an unknown kind")

    following = partial(unpickle, file, resolve, partial(_refuse_hostile, path))
    first = following()
    if first != _OLD_FORMAT_MAGIC:
        return first
    _version, _system, root, keys = (following() for _ in range(4))
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise ValueError("its list of tensors is missing")
    for key in keys:
        start = file.tell() + 8
        stop = start + int.from_bytes(file.read(8), "little") * raw_type(types[key]).itemsize
        if stop > len(data):
            raise EOFError("it ends early")
        contents[key] = memoryview(data)[start:stop]
        file.seek(stop)
    return root


def _storage(path: Path, value: object) -> _Storage:
    match value:
        case _Storage():
            return value
        case Stub("torch.storage._load_from_bytes", [packed]):  # `pickle.dump` nests a file in each tensor
            if value.state is None:
                value.state = _unpack(path, _as_bytes(packed))
            if isinstance(value.state, _Storage):
                return value.state
    raise ValueError("a tensor has no storage")


def _as_bytes(value: object) -> bytes:
    match value:
        case bytes():
            return value
        case Stub("_codecs.encode", [str(text), *_]):  # protocol 2 has no bytes
            return text.encode("latin-1")
    raise ValueError("a tensor has no storage")


def _is_dtype(value: object) -> bool:
    return isinstance(value, Stub) and value.origin == f"torch.{value.name}"


def _storage_type(kind: Stub) -> str:
    if kind.name.startswith("Q"):
        raise already_integers("the file holds quantized tensors")
    return _STORAGE_TYPES[kind.name.removesuffix("Storage")]


def _view(
    path: Path, storage: _Storage, dtype: str, offset: int, shape: list[int], strides: list[int]
) -> NDArray[Any]:
    with refusing_damage(path):
        flat = np.frombuffer(storage.load(), raw_type(dtype, storage.order))[offset:]
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if 0 not in shape and (last >= len(flat) or math.prod(shape) > max(len(flat), _SMALL_TENSOR)):
            raise ValueError(f"a tensor claims the shape {tuple(shape)} but holds {len(flat)} values")
        steps = [stride * flat.itemsize for stride in strides]
        return widened(np.lib.stride_tricks.as_strided(flat, shape, steps, writeable=False), dtype)


def _refuse_hostile(path: Path, function: str) -> None:
    if _HOSTILE.fullmatch(function):
        raise EdgeGruError(
            f"{path} would call {function} when loaded, which no checkpoint needs to do. Nothing was run. "
            "Do not open it with torch.load, and get the weights from a source that you trust."
        )
