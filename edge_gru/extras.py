"""Says what to install when a part of edge-gru needs more than the base install."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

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
