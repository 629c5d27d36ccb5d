"""Opens `.keras` and `.h5` files, and gives each layer its weights."""

from __future__ import annotations

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from edge_gru_export import limits
from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.keras.config import MODELS, Layer, parse_layer
from edge_gru_export.readers.untrusted_files.archives import open_archive, read_entry
from edge_gru_export.readers.untrusted_files.bfloat16 import from_bfloat16
from edge_gru_kernels.errors import EdgeGruError

_SAVE_AGAIN = 'Save the whole model with model.save("model.keras").'
_RECURRENT = ("GRU", "LSTM", "SimpleRNN")
_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


def open_model(path: Path) -> Layer:
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    return _open_archive(path) if is_archive else _open_hdf5(path)


def weight_counts(layer: Layer) -> tuple[int, int] | None:
    """How many trainable tensors and how many statistics a layer holds, if it is known to hold any."""
    config = layer.config
    affine = config.get("scale", True) + config.get("center", True)
    match layer.kind.removesuffix("Cell"):
        case "Dense" | "Conv1D" | "DepthwiseConv1D":
            return 1 + config.get("use_bias", True), 0
        case "GRU" | "LSTM" | "SimpleRNN" | "SeparableConv1D":
            return 2 + config.get("use_bias", True), 0
        case "Embedding" | "PReLU" | "RMSNormalization":
            return 1, 0
        case "LayerNormalization":
            return 1 if config.get("rms_scaling") else affine, 0
        case "BatchNormalization":
            return affine, 2
        case "Normalization":
            return 0, 3 if config.get("mean") is None else 0
    return None


def _open_archive(path: Path) -> Layer:
    with open_archive(path) as archive:
        if "model.weights.h5" not in archive.namelist():
            raise EdgeGruError(f"{path} does not keep its weights in one HDF5 file. {_SAVE_AGAIN}")
        metadata, config, weights = (
            read_entry(archive, name) for name in ("metadata.json", "config.json", "model.weights.h5")
        )
    model = _parse_model(path, config, json.loads(metadata)["keras_version"])
    with h5py.File(io.BytesIO(weights), "r") as file:
        # Keras 2 wrote backslashes on Windows, and had another name for a model's layers before 2.15.
        stored = {
            name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers"): dataset
            for name, dataset in _datasets(path, file).items()
        }
        stored = {name: dataset for name, dataset in stored.items() if name.startswith("layers/")}
        limits.check_weights(path, sum(dataset.size for dataset in stored.values()))
        model = _fill_by_path(model, "", stored)
    if stored:
        raise EdgeGruError(f"{path} holds the tensor {min(stored)}, which no layer takes. {_SAVE_AGAIN}")
    return model


def _open_hdf5(path: Path) -> Layer:
    with h5py.File(path, "r") as file:
        _datasets(path, file)
        if "model_config" not in file.attrs:
            raise EdgeGruError(f"{path} holds weights or data, but no Keras model. {_SAVE_AGAIN}")
        groups = file["model_weights"]
        version = _text(file.attrs.get("keras_version") or groups.attrs["keras_version"])
        model = _parse_model(path, _text(file.attrs["model_config"]), version)
        stored = {
            name: [groups[name][weight] for weight in _names(groups[name], "weight_names")]
            for name in _names(groups, "layer_names")
        }
        limits.check_weights(path, sum(dataset.size for datasets in stored.values() for dataset in datasets))
        children = tuple(_fill_in_order(layer, stored.pop(layer.name, [])) for layer in model.children)
    if unused := [name for name, datasets in stored.items() if datasets]:
        raise EdgeGruError(
            f"{path} holds weights for '{unused[0]}', which is not in its model. {_SAVE_AGAIN}"
        )
    return replace(model, children=children)


def _parse_model(path: Path, config: str | bytes, written_by: str) -> Layer:
    version = tuple(int(part) for part in re.findall(r"\d+", written_by)[:2])
    if version[0] not in (2, 3):
        raise EdgeGruError(f"{path} is from Keras {written_by}. Load it in Keras 2 or 3, and save it again.")
    model = parse_layer(json.loads(config), version)
    if model.kind not in MODELS or not model.children:
        raise EdgeGruError(
            f"{path} holds a subclassed model ({model.kind}), whose call() is code and is not in the file. "
            "Build it as a Sequential or Functional model, or export it to ONNX."
        )
    limits.check_limit(path, sum(1 for _ in model.walk()), limits.MAX_LAYERS, "layers")
    return model


def _datasets(path: Path, file: h5py.File) -> dict[str, h5py.Dataset]:
    """Every tensor, once it is known that none leads to another file or a plug-in, or is too large."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    datasets = {}
    for name, link in links.items():
        item = file[name] if isinstance(link, h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and not _is_plain(item)):
            raise EdgeGruError(
                f"{path} keeps '{name}' behind an HDF5 link, in external storage or in a form that Keras "
                f"never writes, so it was not opened. {_SAVE_AGAIN}"
            )
        if isinstance(item, h5py.Dataset):
            datasets[name] = item
    claimed = sum(dataset.nbytes for dataset in datasets.values())
    allowed = max(limits.SMALL_ARCHIVE_BYTES, 2 * file.id.get_filesize())  # Keras does not compress
    limits.check_limit(path, claimed, allowed, "bytes once unpacked", _SAVE_AGAIN)
    return datasets


def _is_plain(dataset: h5py.Dataset) -> bool:
    settings = dataset.id.get_create_plist()
    filters = {settings.get_filter(index)[0] for index in range(settings.get_nfilters())}
    outsized = dataset.chunks is not None and np.prod(dataset.chunks, dtype=float) > dataset.size
    return not (dataset.external or dataset.is_virtual or outsized) and filters <= _BUILT_IN_FILTERS


def _fill_by_path(layer: Layer, folder: str, stored: dict[str, h5py.Dataset]) -> Layer:
    """A `.keras` file names a layer's folder after its class and its place. Takes tensors out of `stored`."""
    own = f"{folder}cell/vars/" if layer.kind in _RECURRENT else f"{folder}vars/"
    datasets: list[h5py.Dataset] = []
    while (name := f"{own}{len(datasets)}") in stored:
        datasets.append(stored.pop(name))
    if not layer.children and weight_counts(layer) is None:  # refused later, unless --only passes it by
        for name in [name for name in stored if name.startswith(folder)]:
            datasets.append(stored.pop(name))
    children = tuple(
        child if child.is_operation else _fill_by_path(child, f"{folder}{place}/", stored)
        for child, place in zip(layer.children, _places(layer), strict=True)
    )
    return replace(layer, children=children, weights=_read(layer, datasets))


def _places(parent: Layer) -> Iterator[str]:
    wrapped = {
        "Bidirectional": ("forward_layer", "backward_layer"),
        "TimeDistributed": ("layer",),
        "RNN": ("cell",),
    }
    if parent.kind in wrapped:
        yield from wrapped[parent.kind]
        return
    seen: Counter[str] = Counter()
    for child in parent.children:
        name = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", child.kind.rpartition(".")[2]).lower()
        number = f"_{seen[name]}" if seen[name] else ""
        seen[name] += not child.is_operation
        yield f"{'layers' if parent.kind in MODELS else 'cells'}/{name}{number}"


def _fill_in_order(layer: Layer, datasets: list[h5py.Dataset]) -> Layer:
    """An `.h5` file lists all that a nested layer trains first, and then all that it does not."""
    if not layer.children:
        return replace(layer, weights=_read(layer, datasets))
    trained: list[Layer] = []
    fixed: list[Layer] = []
    # Keras 3 lists a frozen layer's weights in one pass, whatever is trainable inside it.
    frozen = layer.version[0] >= 3 and not layer.config.get("trainable", True)
    for leaf in layer.walk():
        weights, statistics = weight_counts(leaf) or (0, 0)
        (trained if leaf.config.get("trainable", True) and not frozen else fixed).extend([leaf] * weights)
        fixed.extend([leaf] * statistics)
    if len(trained + fixed) != len(datasets):
        return replace(layer, weights=_read(layer, datasets))  # refused later, unless --only passes it by
    owned = list(zip(trained + fixed, datasets, strict=True))

    def fill(part: Layer) -> Layer:
        weights = _read(part, [dataset for owner, dataset in owned if owner is part])
        return replace(part, children=tuple(map(fill, part.children)), weights=weights)

    return fill(layer)


def _read(layer: Layer, datasets: list[h5py.Dataset]) -> tuple[Array, ...]:
    if weight_counts(layer) and layer.kind != "Normalization":  # which also counts its samples
        for dataset in datasets:
            if dataset.dtype.kind in "iu":
                raise layer.refuse(
                    f"has weights that were already cast to integers ({dataset.dtype})",
                    "Export the model as it was before quantization.",
                )
    return tuple(_numbers(dataset) for dataset in datasets)


def _numbers(dataset: h5py.Dataset) -> Array:
    values = np.asarray(dataset[()])
    if dataset.attrs.get("dtype") == "bfloat16":  # stored as opaque bytes
        return from_bfloat16(values.view(np.uint16))
    return values


def _names(group: h5py.Group, key: str) -> list[str]:
    """A list of names, which Keras splits over numbered attributes when it is long."""
    keys = [key] if key in group.attrs else [f"{key}{part}" for part in range(len(group.attrs))]
    return [_text(name) for part in keys for name in group.attrs.get(part, ())]


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
