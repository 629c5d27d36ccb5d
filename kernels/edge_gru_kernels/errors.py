"""The exceptions that edge-gru raises."""


class EdgeGruError(Exception):
    """A refusal. The message names the cause and the remedy."""


class AccuracyError(EdgeGruError):
    """An accuracy threshold was missed."""


def out_of_memory(error: MemoryError) -> EdgeGruError:
    cause = f" ({error})" if str(error) else ""
    return EdgeGruError(f"There is not enough memory{cause}. Use a smaller batch or shorter sequences.")
