"""The refusals of a source that is broken, whatever its kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_gru_kernels.errors import EdgeGruError


def damaged(path: Path, detail: object) -> EdgeGruError:
    return EdgeGruError(f"{path} is truncated or damaged ({detail}). Copy or save it again.")


def diverged(owner: str) -> EdgeGruError:
    return EdgeGruError(
        f"{owner} has non-finite weights (NaN or infinity), so training probably diverged. "
        "Export an earlier checkpoint."
    )


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """A file whose parts contradict each other fails in whichever library first meets that."""
    try:
        yield
    except (EdgeGruError, MemoryError):
        raise
    except Exception as error:
        raise damaged(path, f"{type(error).__name__}: {str(error)[:200]}") from error
