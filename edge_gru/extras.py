"""Says what to install when a part of edge-gru needs more than the base install."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from edge_gru_kernels.errors import EdgeGruError


@contextmanager
def export_extra(purpose: str) -> Iterator[None]:
    """Surrounds code that imports packages of the `export` extra on first use."""
    try:
        yield
    except ImportError as error:
        raise EdgeGruError(
            f"{purpose} needs packages that the base install leaves out ({error}).\n"
            '  Install them:  pip install "edge-gru[export]"'
        ) from error


def require_a_framework() -> None:
    """The base install is for running models. Export is refused there at once, whatever the kind of file."""
    with export_extra("Exporting"):
        if not any(map(find_spec, ("torch", "onnx", "h5py"))):
            raise ModuleNotFoundError("none of torch, onnx and h5py is installed")
