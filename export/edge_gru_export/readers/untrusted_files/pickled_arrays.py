"""NumPy's arrays inside a file from pickle or joblib, rebuilt from their bytes. Nothing in it is run."""

from __future__ import annotations

import bz2
import io
import lzma
import math
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.readers.untrusted_files.pickles import Stub, unpickle

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b": lambda: zlib.decompressobj(32 + zlib.MAX_WBITS),  # zlib or gzip
    rb"BZh\d1AY": bz2.BZ2Decompressor,
    rb"\xfd7zXZ|\x5d\x00": lambda: lzma.LZMADecompressor(memlimit=1 << 28),
}
_LZ4 = rb"\x04\x22\x4d\x18"  # the standard library cannot unpack it
_MOST_VALUES = 1 << 22  # a pickle can repeat one list without end


def is_compressed(start: bytes) -> bool:
    return any(re.match(signature, start) for signature in (*_DECOMPRESSORS, _LZ4))


def unpacked(content: bytes, most_bytes: int) -> bytes:
    """As joblib compresses files. The result stops after `most_bytes`."""
    for signature, decompressor in _DECOMPRESSORS.items():
        if re.match(signature, content):
            return bytes(decompressor().decompress(content, most_bytes))
    return content


def read_values(content: bytes) -> Any:
    """Lists, dicts and arrays as themselves. Other objects are Stubs, the outermost with a plain state."""
    file, total = io.BytesIO(content), 0

    def plain(value: Any) -> Any:
        nonlocal total
        array = array_of(value) if isinstance(value, Stub) else None
        total += 1 + (0 if array is None else array.nbytes // 8)
        if total > _MOST_VALUES:
            raise ValueError(f"more than {_MOST_VALUES:,} values")
        if array is not None:
            return array
        if isinstance(value, list):
            return [plain(each) for each in value]
        if isinstance(value, Stub) and value.name in ("dict", "OrderedDict"):
            return {key: plain(each) for key, each in value.items.items()}
        return value

    def take_bytes(stub: Stub) -> None:
        """joblib puts an array's bytes after its description, outside the pickle's own grammar."""
        if stub.name != "NumpyArrayWrapper":
            return
        fields = stub.attributes
        dtype = _dtype(fields["dtype"])
        if dtype.hasobject:
            stub.args = [array_of(unpickle(file, _no_references, lambda _: None))]
            return
        if fields.get("numpy_array_alignment_bytes") is not None:
            file.read(file.read(1)[0])
        values = file.read(math.prod(map(int, fields["shape"][:32])) * dtype.itemsize)
        stub.args = [_array(values, dtype, fields["shape"], fields["order"] == "F")]

    found = plain(unpickle(file, _no_references, lambda _: None, take_bytes))
    if not isinstance(found, Stub):
        return found
    kind = found.args[0] if found.name == "_reconstructor" else found  # as early protocols make an object
    return Stub(kind.origin, state=plain(found.state))


def array_of(stub: Stub) -> NDArray[Any] | None:
    """None unless `stub` stands for one of NumPy's arrays or scalars."""
    match stub.name, stub.args, stub.state:
        case "NumpyArrayWrapper", [np.ndarray() as array], _:
            return array
        case "_reconstruct", _, [_, shape, dtype, is_fortran, content]:
            return _array(content, _dtype(dtype), shape, is_fortran)
        case "_frombuffer", [content, dtype, shape, "C" | "F" as order, *_], _:
            return _array(content, _dtype(dtype), shape, order == "F")
        case "scalar", [dtype, content], _:
            return _array(content, _dtype(dtype), [], False)
    return None


def _array(content: Any, dtype: np.dtype[Any], shape: list[int], is_fortran: bool) -> NDArray[Any]:
    if isinstance(content, Stub):  # early protocols spell bytes as a call of str.encode
        content = content.args[0] if content.args else ""
    if not dtype.hasobject:
        values = np.frombuffer(content.encode("latin-1") if isinstance(content, str) else content, dtype)
    else:
        values = np.empty(len(content), object)
        values[:] = [each if isinstance(each, str | int | float) else None for each in content]
    return values.reshape(shape, order="F" if is_fortran else "C")


def _dtype(stub: Stub) -> np.dtype[Any]:
    code, order = stub.args[0], stub.state[1]
    if not re.fullmatch(r"[biufUO]\d{1,4}", code):
        raise ValueError(f"an array of type {code[:20]}")
    dtype: np.dtype[Any] = np.dtype(object if code.startswith("O") else order + code)
    return dtype


def _no_references(reference: object) -> object:
    raise ValueError("it refers to data outside itself")
