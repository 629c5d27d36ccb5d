"""Opens `.keras` and `.h5` files, and gives each layer its weights."""

from __future__ import annotations

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py

from edge_gru_export import limits
from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.keras.config import MODELS, Layer, parse_layer
from edge_gru_export.readers.keras.namesakes import is_built_in_tensor
from edge_gru_export.readers.untrusted_files.archives import open_archive, read_entry
from edge_gru_export.readers.untrusted_files.hdf5 import checked_datasets, read_arrays
from edge_gru_kernels.errors import EdgeGruError

SAVE_AGAIN = 'Save the whole model with model.save("model.keras").'
_WRAPPED = {
    "Bidirectional": ("forward_layer", "backward_layer"),
    "TimeDistributed": ("layer",),
    "RNN": ("cell",),
}
_STATISTIC = re.compile(r"(^|/)((moving_)?(mean|variance)|count)[^/]*$")
Named = list[tuple[str, Array]]
Filled = dict[str, list[Layer]]  # by likeness


def holds_model(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return True
    with h5py.File(path, "r") as file:
        return "model_config" in file.attrs


def release(group: h5py.Group) -> tuple[int, ...]:
    return _numbered(_text(group.attrs["keras_version"]))


def open_model(path: Path) -> Layer:
    return _open_hdf5(path) if h5py.is_hdf5(path) else _open_archive(path)


def by_path(path: Path, file: h5py.File) -> dict[str, Array]:
    """The layers' tensors in a `.weights.h5` file, such as the one inside a `.keras` file."""
    # Keras 2 wrote backslashes on Windows, and had another name for a model's layers before 2.15.
    stored = {
        name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers"): dataset
        for name, dataset in checked_datasets(path, file, SAVE_AGAIN).items()
    }
    names = [name for name in stored if not name.startswith(("optimizer/", "metrics/", "_metrics/"))]
    return dict(zip(names, read_arrays(path, [stored[name] for name in names]), strict=True))


def by_layer(path: Path, groups: h5py.Group) -> dict[str, Named]:
    """The tensors of each outermost layer in an `.h5` file, in the order in which it lists them."""
    names = {layer: _names(groups[layer], "weight_names") for layer in _names(groups, "layer_names")}
    arrays = iter(read_arrays(path, [groups[layer][name] for layer in names for name in names[layer]]))
    return {layer: [(name, next(arrays)) for name in names[layer]] for layer in names}


def _open_archive(path: Path) -> Layer:
    with open_archive(path) as archive:
        if "model.weights.h5" not in archive.namelist():
            raise EdgeGruError(f"{path} does not keep its weights in one HDF5 file. {SAVE_AGAIN}")
        metadata, config, weights = (
            read_entry(archive, name) for name in ("metadata.json", "config.json", "model.weights.h5")
        )
    model = _parse_model(path, config, _numbered(json.loads(metadata)["keras_version"]))
    with h5py.File(io.BytesIO(weights), "r") as file:
        stored = {name: array for name, array in by_path(path, file).items() if name.startswith("layers/")}
    model = _fill_by_path(model, "", stored, {})
    if stored:
        raise EdgeGruError(f"{path} holds the tensor {min(stored)}, which no layer takes. {SAVE_AGAIN}")
    return model


def _open_hdf5(path: Path) -> Layer:
    with h5py.File(path, "r") as file:
        checked_datasets(path, file, SAVE_AGAIN)
        groups = file["model_weights"]
        version = release(file if "keras_version" in file.attrs else groups)
        model = _parse_model(path, _text(file.attrs["model_config"]), version)
        stored = by_layer(path, groups)
    children = tuple(_fill_in_order(layer, stored.pop(layer.name, [])) for layer in model.children)
    if unused := [name for name, tensors in stored.items() if tensors]:
        raise EdgeGruError(f"{path} holds weights for '{unused[0]}', which is not in its model. {SAVE_AGAIN}")
    return replace(model, children=children)


def _parse_model(path: Path, config: str | bytes, version: tuple[int, ...]) -> Layer:
    if version[0] not in (2, 3):
        raise EdgeGruError(f"{path} is from Keras {version[0]}. Load it in Keras 2 or 3, and save it again.")
    model = parse_layer(json.loads(config), version)
    if model.kind not in MODELS or not model.children:
        raise EdgeGruError(
            f"{path} holds a subclassed model ({model.kind}), whose call() is code and is not in the file. "
            "Build it as a Sequential or Functional model, or export it to ONNX."
        )
    limits.check_limit(path, sum(1 for _ in model.walk()), limits.MAX_LAYERS, "layers")
    return model


def _fill_by_path(layer: Layer, folder: str, stored: dict[str, Array], filled: Filled) -> Layer:
    """Takes tensors out of `stored`. A layer that several models share has them where it first appears."""
    if _is_repeat(layer, filled):
        return replace(filled[layer.likeness][0], calls=layer.calls)
    own = f"{folder}cell/vars/" if layer.kind in ("GRU", "LSTM", "SimpleRNN") else f"{folder}vars/"
    weights: list[Array] = []
    while (name := f"{own}{len(weights)}") in stored:
        weights.append(stored.pop(name))
    if not layer.children and layer.tensor_counts is None:  # refused later, unless --only passes it by
        weights += [stored.pop(name) for name in list(stored) if name.startswith(folder)]
    children = tuple(
        child if child.is_operation else _fill_by_path(child, f"{folder}{place}/", stored, filled)
        for child, place in zip(
            layer.children, _WRAPPED.get(layer.kind) or _places(layer, filled), strict=True
        )
    )
    result = replace(layer, children=children, weights=tuple(weights))
    filled.setdefault(layer.likeness, []).append(result)
    return result


def _is_repeat(layer: Layer, filled: Filled) -> bool:
    return layer.is_shared and len(filled.get(layer.likeness, ())) == 1


def _places(parent: Layer, filled: Filled) -> Iterator[str]:
    """A `.keras` file names a layer's folder after its class, and numbers those of one class."""
    seen: Counter[str] = Counter()
    for child in parent.children:
        name = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", child.kind.rpartition(".")[2]).lower()
        number = f"_{seen[name]}" if seen[name] else ""
        seen[name] += not (
            child.is_operation or (_is_repeat(child, filled) and (2, 14) <= child.version < (3,))
        )
        yield f"{'layers' if parent.kind in MODELS else 'cells'}/{name}{number}"


def _fill_in_order(layer: Layer, stored: Named) -> Layer:
    """An `.h5` file lists what a nested layer trains before what it does not, and a shared layer once."""
    odd = [name for name, _ in stored if not is_built_in_tensor(name)]
    if odd and layer.tensor_counts:
        layer = replace(layer, kind=f"__main__.{layer.kind}")
    leaves = [lineage for lineage in _lineages(layer, ()) if lineage[-1].tensor_counts]
    # Not every release marks a shared layer, but only sharing leaves tensors out.
    is_shared = sum(sum(lineage[-1].tensor_counts or ()) for lineage in leaves) > len(stored)

    def key(leaf: Layer) -> object:
        return leaf.likeness if is_shared else leaf

    leaves = list({key(lineage[-1]): lineage for lineage in leaves}.values())
    owners = [
        lineage
        for part, order in enumerate((sorted(leaves, key=_is_frozen), leaves))
        for lineage in order
        for _ in range((lineage[-1].tensor_counts or (0, 0))[part])
    ]
    if not layer.children or len(owners) != len(stored):  # a wrong count is refused later
        return replace(layer, weights=tuple(array for _, array in stored))
    named = {part.name for part in layer.walk() if part.kind not in MODELS and "Cell" not in part.kind}
    owned: dict[object, list[Array]] = {}
    stored = sorted(stored, key=lambda tensor: bool(_STATISTIC.search(tensor[0])))
    for lineage, (name, array) in zip(owners, stored, strict=True):
        if named.intersection(name.split("/")[:-1]) - {part.name for part in lineage}:
            raise layer.refuse(f"lists {name} where a tensor of '{lineage[-1].name}' belongs", SAVE_AGAIN)
        if name in odd:
            raise lineage[-1].refuse(f"is not Keras's own class, which has no tensor {name}")
        owned.setdefault(key(lineage[-1]), []).append(array)

    def fill(part: Layer) -> Layer:
        return replace(
            part, children=tuple(map(fill, part.children)), weights=tuple(owned.get(key(part), ()))
        )

    return fill(layer)


def _lineages(layer: Layer, above: tuple[Layer, ...]) -> Iterator[tuple[Layer, ...]]:
    """Each layer, after those that it is inside."""
    yield (*above, layer)
    for child in layer.children:
        yield from _lineages(child, (*above, layer))


def _is_frozen(lineage: tuple[Layer, ...]) -> bool:
    if lineage[0].version[0] >= 3:  # a frozen outer layer lists everything in one pass
        deciding = [lineage[0], lineage[-1]]
    else:  # Bidirectional saves the settings of the layer that it was given, and not those of its copies
        kinds = [part.kind for part in lineage]
        deciding = list(lineage[: [*kinds, "Bidirectional"].index("Bidirectional") + 1])
    return not all(part.config.get("trainable", True) for part in deciding)


def _names(group: h5py.Group, key: str) -> list[str]:
    """A list of names, which Keras splits over numbered attributes when it is long."""
    keys = [key] if key in group.attrs else [f"{key}{part}" for part in range(len(group.attrs))]
    return [_text(name) for part in keys for name in group.attrs.get(part, ())]


def _numbered(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
