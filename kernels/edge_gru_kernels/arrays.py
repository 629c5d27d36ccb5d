"""Turns what callers pass into the arrays that the C runtime reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.errors import EdgeGruError, out_of_memory
from edge_gru_kernels.ports import PcmPort, Port, SignalPort

FLOAT = np.dtype(np.float32)
WORD = np.dtype(np.int32)
_LONG, _UNSIGNED = np.dtype(np.int64), np.dtype(np.uint64)
_LARGEST_WORD = np.array(2**31 - 1, _UNSIGNED)


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    try:
        memory = np.empty(size + lib.EGRU_BEST_ALIGNMENT, np.uint8)
    except MemoryError as error:
        raise out_of_memory(error) from None
    start = -int(ffi.cast("uintptr_t", ffi.from_buffer(memory))) % lib.EGRU_BEST_ALIGNMENT
    return memory[start : start + size]


def from_tensor(tensor: Any) -> Any:
    """A PyTorch tensor in a form that NumPy takes, which bfloat16 is not."""
    tensor = tensor.detach()
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def refuse_masked(given: Any, axes: int, name: str) -> None:
    """NumPy's conversions drop a mask and keep whatever lay under it, in a list of arrays too."""
    if isinstance(given, list | tuple):
        for part in given if axes > 1 else ():
            refuse_masked(part, axes - 1, name)
    elif type(given) is not np.ndarray and isinstance(given, np.ndarray) and np.ma.is_masked(given):
        raise EdgeGruError(
            f"'{name}' has masked values, and a model cannot leave values out. Remove those steps, or "
            "replace them as in training, with filled(value)."
        )


def refuse_other_columns(given: Any, stored: Sequence[str] | None) -> None:
    """NumPy takes a data frame, or one row of it, by position."""
    labels = given.keys() if hasattr(given, "keys") else getattr(given, "columns", ())
    names = [label.strip().casefold() for label in labels if isinstance(label, str)]
    if stored and names and names != [name.strip().casefold() for name in stored]:
        raise EdgeGruError(
            f"The model was exported with the columns {list(stored)}, and the input has {list(labels)}. "
            "Select those in that order, or give an array."
        )


def as_numbers(given: Any, name: str) -> NDArray[Any]:
    """An array, a nested list or a PyTorch tensor, as an array of real numbers."""
    try:
        array = np.asarray(from_tensor(given) if hasattr(given, "detach") else given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise EdgeGruError(
            f"'{name}' is not an array of numbers ({error}). Pad sequences to one length and give `lengths`; "
            "move tensors to the CPU."
        ) from None
    if array.dtype.kind not in "fiub":
        raise EdgeGruError(f"'{name}' holds {array.dtype} values. Give it real numbers.")
    refuse_masked(given, array.ndim, name)
    return array


def as_whole_numbers(given: Any, name: str, meaning: str) -> NDArray[np.int32]:
    """Numbers that are negative or too large for 32 bits become one that the runtime will refuse."""
    if type(given) is np.ndarray and given.dtype is _LONG and given.ndim:
        return np.minimum(given.view(_UNSIGNED), _LARGEST_WORD).astype(WORD, "C")
    array = as_numbers(given, name)
    if array.dtype.kind not in "iu" and array.size:
        raise EdgeGruError(
            f"'{name}' must hold {meaning} as integers, not {array.dtype}. Convert it with astype(int)."
        )
    return np.asarray(np.minimum(array.astype(_UNSIGNED), _LARGEST_WORD), WORD, order="C")


def as_samples(array: NDArray[Any], port: Port) -> NDArray[Any]:
    """Integers never stand for themselves in a signal."""
    if array.dtype.kind not in "iu" or not isinstance(port, SignalPort):
        return array
    if isinstance(port, PcmPort) and (array.dtype.kind, array.itemsize) == ("i", 2):
        return np.asarray(array * np.float32(2**-15))
    other = "Give int16 PCM, or floats from -1 to 1"
    if not isinstance(port, PcmPort):
        other = "Give floats as in training: x / 32768 for 16-bit PCM, or x.astype('float32') for raw counts"
    raise EdgeGruError(f"'{port.name}' holds {array.dtype} samples, whose scale is not known. {other}.")


def as_input(given: Any, port: Port) -> NDArray[Any]:
    """A contiguous, aligned array of float32, or of int32 for token ids."""
    if type(given) is np.ndarray and given.dtype is (WORD if port.tokens else FLOAT):
        flags = given.flags
        if flags.c_contiguous and flags.aligned:
            return given
    try:
        if port.tokens:
            return as_whole_numbers(given, port.name, "token ids")
        with np.errstate(over="ignore"):  # the runtime refuses the infinity
            return as_samples(as_numbers(given, port.name), port).astype(FLOAT, order="C")
    except MemoryError as error:
        raise out_of_memory(error) from None


def as_inputs(given: Any, ports: tuple[Port, ...]) -> list[NDArray[Any]]:
    if len(ports) == 1:
        return [as_input(given, ports[0])]
    if not isinstance(given, tuple | list) or len(given) != len(ports):
        names = ", ".join(port.name for port in ports)
        raise EdgeGruError(f"This model has {len(ports)} inputs. Give them as a tuple: ({names}).")
    return [as_input(one, port) for one, port in zip(given, ports, strict=True)]
