"""How long work tells its caller how far it has come."""

from collections.abc import Callable

Progress = Callable[[str, float, int], None]  # what is being done, how much is done, and of how much


def no_progress(what: str, done: float, total: int) -> None:
    """The default for functions that report progress."""
