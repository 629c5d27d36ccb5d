"""The exceptions that edge-gru raises."""


class EdgeGruError(Exception):
    """A refusal. The message names the cause and the remedy."""


class AccuracyError(EdgeGruError):
    """An accuracy threshold was missed."""
