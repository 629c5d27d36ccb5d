"""The tensors of an HDF5 file, which could otherwise lead to other files, load plug-ins or fill memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from edge_gru_export import limits
from edge_gru_export.readers.untrusted_files.tensors import raw_type, widened
from edge_gru_kernels.errors import EdgeGruError

_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


def checked_datasets(path: Path, file: h5py.File, remedy: str) -> dict[str, h5py.Dataset]:
    """Every tensor by its path. Call this before looking anything up in the file."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    datasets = {}
    for name, link in links.items():
        item = file[name] if isinstance(link, h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and not _is_plain(item)):
            raise EdgeGruError(
                f"{path} keeps '{name}' behind an HDF5 link, in external storage or in a form that Keras "
                f"never writes, so it was not opened. {remedy}"
            )
        if isinstance(item, h5py.Dataset):
            datasets[name] = item
    claimed = sum(dataset.nbytes for dataset in datasets.values())
    allowed = max(limits.SMALL_ARCHIVE_BYTES, 2 * file.id.get_filesize())  # Keras does not compress
    limits.check_limit(path, claimed, allowed, "bytes once unpacked", remedy)
    return datasets


def read_arrays(path: Path, datasets: list[h5py.Dataset]) -> list[NDArray[Any]]:
    limits.check_weights(path, sum(dataset.size for dataset in datasets))
    return [_numbers(dataset) for dataset in datasets]


def _is_plain(dataset: h5py.Dataset) -> bool:
    settings = dataset.id.get_create_plist()
    filters = {settings.get_filter(index)[0] for index in range(settings.get_nfilters())}
    outsized = dataset.chunks is not None and np.prod(dataset.chunks, dtype=float) > dataset.size
    return not (dataset.external or dataset.is_virtual or outsized) and filters <= _BUILT_IN_FILTERS


def _numbers(dataset: h5py.Dataset) -> NDArray[Any]:
    values = np.asarray(dataset[()])
    if dataset.attrs.get("dtype") == "bfloat16":  # stored as opaque bytes
        return widened(values.view(raw_type("bfloat16")), "bfloat16")
    return values
