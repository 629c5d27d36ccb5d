"""Tells what kind of model a file holds from its content, since extensions mislead."""

from __future__ import annotations

import codecs
import json
import re
import stat
from pathlib import Path, PurePosixPath
from typing import Literal

from edge_gru_export import limits
from edge_gru_export.readers.untrusted_files.archives import open_archive
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_kernels.errors import EdgeGruError

WeightsKind = Literal["torch", "pickle", "safetensors", "npz", "json"]  # these hold no forward pass
Kind = Literal[WeightsKind, "onnx", "keras", "rtneural"]

_READABLE = (
    "edge-gru reads PyTorch checkpoints, safetensors, weights as .npz or JSON, ONNX, Keras (.keras, .h5) "
    "and RTNeural JSON."
)
_UNPACK = "is a compressed file. Unpack it, and give the model file inside."
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt", "keras_metadata.pb")
_SAVED_MODEL = (
    "is a TensorFlow SavedModel, which edge-gru does not read. Load it in the Keras that saved it and call "
    'model.save("model.h5"), or convert it with `python -m tf2onnx.convert --saved-model FOLDER --output '
    "model.onnx`, and export that."
)
_REFUSED_STARTS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model itself. Fetch it with `git lfs pull`.",
    b"EGRU": "is already an exported model. Run it with `edge-gru run`, or give the file that it came from.",
    b"\x93NUMPY": "holds one NumPy array, not a model. Give the model first, and sample inputs with --data.",
    b"<": "is a web page or XML, not a model. If you downloaded it, use the link to the raw file.",
    b"\x1f\x8b": _UNPACK,
    b"BZh": _UNPACK,
    b"\xfd7zXZ": _UNPACK,
}


def recognise(path: Path) -> Kind:
    head = _head(path)
    # safetensors starts with a length, whose low bytes may look like any other signature.
    if head[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if head.startswith(b"PK"):
        return _recognise_archive(path)
    if head.startswith(b"\x89HDF"):
        return "keras"
    if head[0] == 0x80 and head[1:2] in (b"\2", b"\3", b"\4", b"\5"):
        return "pickle"
    if head[0] == 0x08:  # field 1 of a ModelProto, the IR version
        return "onnx"
    if head[4:8] == b"TFL3":
        raise EdgeGruError(f"{path} is a LiteRT model. Give the Keras or ONNX file that it was made from.")
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if text.startswith(b"{") or head.startswith((b"\xff\xfe{", b"\xfe\xff\0{")):
        return "json" if _names_torch_weights(path) else "rtneural"
    for start, problem in _REFUSED_STARTS.items():
        if text.startswith(start):
            raise EdgeGruError(f"{path} {problem}")
    raise EdgeGruError(f"{path} is not a model file of a known kind. {_READABLE}")


def _names_torch_weights(path: Path) -> bool:
    """Whether JSON holds a state dict, at any depth."""
    names: set[str] = set()
    with refusing_damage(path):
        json.loads(path.read_bytes(), object_hook=names.update)
    return any(re.search(r"\.weight$|(^|[._])(weight|w)_(ih|hh)", name) for name in names)


def _head(path: Path) -> bytes:
    try:
        mode = path.stat().st_mode
        if path.name in _SAVED_MODEL_FILES or any((path / name).is_file() for name in _SAVED_MODEL_FILES):
            raise EdgeGruError(f"{path} {_SAVED_MODEL}")
        if stat.S_ISDIR(mode):
            raise EdgeGruError(f"{path} is a folder. Give the model file inside it. {_READABLE}")
        if not stat.S_ISREG(mode):
            raise EdgeGruError(f"{path} is a pipe or a device. Save the model to a file, and give that.")
        limits.check_file_size(path)
        with path.open("rb") as file:
            head = file.read(1024)
    except FileNotFoundError as error:
        raise EdgeGruError(f"{path} does not exist. Check the name and the current folder.") from error
    except OSError as error:
        raise EdgeGruError(
            f"{path} cannot be read: {error.strerror}. Check the path and its rights."
        ) from error
    if not head:
        raise EdgeGruError(f"{path} is empty. Save or download the model again.")
    return head


def _recognise_archive(path: Path) -> Kind:
    with open_archive(path) as archive:
        entries = archive.namelist()
    names = {PurePosixPath(entry).name for entry in entries}
    if "constants.pkl" in names:
        raise EdgeGruError(
            f"{path} is a TorchScript archive, which cannot be opened without running its code. If you trust "
            'it, save its weights with torch.save(torch.jit.load(FILE).state_dict(), "weights.pth"), and '
            "export those."
        )
    if names & {"archive_format", "serialized_exported_program.json"}:
        raise EdgeGruError(
            f"{path} is a torch.export archive. Save the weights with "
            'torch.save(model.state_dict(), "weights.pth"), and export those with --model.'
        )
    if names.intersection(_SAVED_MODEL_FILES):
        raise EdgeGruError(f"{path} {_SAVED_MODEL}")
    if "data.pkl" in names:
        return "torch"
    if "config.json" in entries and names & {"model.weights.h5", "model.weights.npz"}:
        return "keras"
    if names and all(name.endswith(".npy") for name in names):
        return "npz"
    raise EdgeGruError(
        f"{path} is a zip archive, but not a model. Unpack it, and give the model file inside."
    )
