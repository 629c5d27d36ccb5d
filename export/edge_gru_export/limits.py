"""How large a source may be. Each limit is far above real use, and is checked before the work is done."""

from __future__ import annotations

from pathlib import Path

from edge_gru_kernels.errors import EdgeGruError

MAX_FILE_BYTES = 2**31
MAX_UNPACKED_BYTES = 2**31
MAX_UNPACK_RATIO = 100  # trained weights hardly compress at all
SMALL_ARCHIVE_BYTES = 2**25  # an archive that unpacks to less may have any ratio
MAX_ARCHIVE_ENTRIES = 100_000
MAX_PICKLE_STEPS = 5_000_000
MAX_CHECKPOINT_PARTS = 1_000_000  # tensors and modules anywhere in it, extras included
MAX_WEIGHTS = 2**27
MAX_TENSORS = 20_000
MAX_LAYERS = 1_000
MAX_NODES = 100_000
MAX_WIDTH = 2**20
MAX_COLUMNS = 2**16

_SMALLER_MODEL = "Export a smaller model, or one recurrent layer with --only."


def check_limit(owner: object, count: int, limit: int, things: str, remedy: str = _SMALLER_MODEL) -> None:
    """Refuses with "OWNER has COUNT THINGS, and the limit is LIMIT. REMEDY"."""
    if count > limit:
        raise EdgeGruError(f"{owner} has {count:,} {things}, and the limit is {limit:,}. {remedy}")


def check_file_size(path: Path) -> None:
    check_limit(path, path.stat().st_size, MAX_FILE_BYTES, "bytes", "Save the model's weights alone.")


def check_weights(owner: object, count: int) -> None:
    """Call this with the sizes that tensors claim, before any is read."""
    check_limit(owner, count, MAX_WEIGHTS, "weights")
