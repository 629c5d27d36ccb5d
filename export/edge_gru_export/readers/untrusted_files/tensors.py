"""Tensors whose shapes are known before their values are read, and the flat files that hold them."""

from __future__ import annotations

import io
import json
import math
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.untrusted_files.archives import read_entry
from edge_gru_export.readers.untrusted_files.damage import damaged, refusing_damage
from edge_gru_export.readers.untrusted_files.pickles import Stub
from edge_gru_kernels.errors import EdgeGruError

ByteOrder = Literal["<", ">"]
FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
INTEGER_TYPES = ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
_SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "BOOL": "bool"}


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    load: Callable[[], NDArray[Any]]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def floats(self) -> Array:
        return np.asarray(self.load(), np.float64)

    @cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.floats).all())


def require_readable(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOAT_TYPES + INTEGER_TYPES:
        raise EdgeGruError(
            f"'{name}' is stored as {tensor.dtype}, which edge-gru cannot read. "
            "Save the weights as dense PyTorch tensors of floats."
        )


def require_floats(name: str, tensor: Tensor) -> None:
    require_readable(name, tensor)
    if tensor.dtype in INTEGER_TYPES:
        raise already_integers(f"'{name}' is {tensor.dtype}")


def already_integers(detail: str) -> EdgeGruError:
    return EdgeGruError(
        f"The weights have already been cast or quantized to integers ({detail}). "
        "Export the floating-point checkpoint that they came from: edge-gru does the quantizing itself."
    )


def raw_type(dtype: str, order: ByteOrder = "<") -> np.dtype[Any]:
    """NumPy has no bfloat16, so those are held as their bits until `widened`."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder(order)


def widened(raw: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A bfloat16 is the top half of a float32."""
    return np.asarray(raw.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else raw


def open_safetensors(path: Path) -> Stub:
    """The format keeps no order, so the tensors come sorted by name."""
    import safetensors

    data = path.read_bytes()
    try:
        entries = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from error

    def tensor(entry: dict[str, Any]) -> Tensor:
        kind = entry["dtype"].rstrip("0123456789")
        dtype = entry["dtype"].replace(kind, _SAFETENSORS_KINDS.get(kind, kind))
        shape = tuple(entry["shape"])
        return Tensor(
            shape, dtype, lambda: widened(np.frombuffer(entry["data"], raw_type(dtype)), dtype).reshape(shape)
        )

    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    tensors = {name: tensor(entries[name]) for name in sorted(entries, key=natural_order)}
    return _as_checkpoint(tensors, header.get("__metadata__") or {})


def open_npz(path: Path, archive: zipfile.ZipFile) -> Stub:
    """Arrays of pickled objects are passed over, unread."""

    def load(entry: str) -> NDArray[Any]:
        with refusing_damage(path):
            return np.lib.format.read_array(io.BytesIO(read_entry(archive, entry)), allow_pickle=False)

    tensors, metadata = {}, {}
    for entry in archive.infolist():
        with refusing_damage(path), archive.open(entry) as file:
            version = np.lib.format.read_magic(file)
            header = (
                np.lib.format.read_array_header_1_0
                if version == (1, 0)
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = header(file)
            if not dtype.hasobject and not 0 <= math.prod(shape) * dtype.itemsize <= entry.file_size:
                raise ValueError(f"{entry.filename} claims more values than it holds")
        name = entry.filename.removesuffix(".npy")
        if dtype.kind in "biufc":
            tensors[name] = Tensor(shape, dtype.name, partial(load, entry.filename))
        else:
            metadata[name] = str(load(entry.filename)) if (dtype.kind, shape) == ("U", ()) else None
    return _as_checkpoint(tensors, metadata)


def _as_checkpoint(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> Stub:
    """As a pickled state dict is, with the metadata as its attributes."""
    return Stub("builtins.dict", state=Stub("builtins.dict", items=metadata), items=tensors)


def natural_order(name: str) -> str:
    """A sort key that puts fc2 before fc10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
