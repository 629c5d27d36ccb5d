"""The kinds of step that can be named, and their settings, which have PyTorch's names and defaults."""

from __future__ import annotations

import re
from collections.abc import Mapping

from edge_gru_export.graph.layers import ACTIVATION_SETTINGS
from edge_gru_export.steps.signal_vocabulary import LIBRARIES, PLAIN

Scalar = bool | int | float | str
Value = Scalar | tuple[float, ...]
Settings = Mapping[str, Value]

RECURRENT = ("gru", "lstm", "rnn")
NORMS = ("batch_norm", "layer_norm", "rms_norm")
READOUTS = ("last", "first", "h_n", "mean", "max", "sum")
POOLS = ("max_pool", "avg_pool")
PICTURE_OPERATIONS = ("max_pool2d", "avg_pool2d", "channels_last")
ARITHMETIC = ("add", "subtract", "multiply", "divide")
FUNCTIONS = tuple(ACTIVATION_SETTINGS)
SOFTMAXES = ("softmax", "log_softmax")
OPERATIONS = (
    *READOUTS,
    *FUNCTIONS,
    *SOFTMAXES,
    *POOLS,
    *PICTURE_OPERATIONS,
    *ARITHMETIC,
    *("flatten", "sum_directions", "add_input", "channels_first", "unused", "identity"),
)

_CELL_FUNCTIONS = {"activation": "tanh", "recurrent_activation": "sigmoid"}  # Keras's, as is reset_after
# In the order in which they may be given without their names.
SETTINGS: dict[str, Settings] = {
    "gru": {"start": "", **_CELL_FUNCTIONS, "reset_after": True},
    "lstm": {"start": "", "start_cell": "", **_CELL_FUNCTIONS},
    "rnn": {"nonlinearity": "tanh", "start": ""},
    "conv": {"padding": "0", "stride": 1, "dilation": 1, "groups": 1, "padding_mode": "zeros"},
    "conv2d": {"padding": 0, "stride": 1, "dilation": 1, "groups": 1, "causal": False, "bands": 0},
    **{kind: {"kernel_size": 0, "stride": 0, "padding": 0} for kind in ("max_pool2d", "avg_pool2d")},
    "batch_norm": {"eps": 1e-5},
    "layer_norm": {"eps": 1e-5},
    "rms_norm": {"eps": 2.0**-23},
    **ACTIVATION_SETTINGS,
    "softmax": {"dim": -1},
    "log_softmax": {"dim": -1},
    "max_pool": {"kernel_size": 0, "stride": 0, "padding": 0, "dilation": 1, "ceil_mode": False},
    "avg_pool": {"kernel_size": 0, "stride": 0, "padding": 0, "ceil_mode": False, "count_include_pad": True},
    "flatten": {"steps": 0},
    "add_input": {"features": "all"},
    "unused": {"name": ""},
    **{kind: {"by": ""} for kind in ARITHMETIC},
    **PLAIN,
    **LIBRARIES,
}

_SPELLINGS = {kind.replace("_", ""): kind for kind in OPERATIONS} | {
    "laststep": "last",
    "final": "h_n",
    "hidden": "h_n",
    "avg": "mean",
    "average": "mean",
    "swish": "silu",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    # These change nothing at inference, or only the arrangement of axes.
    **dict.fromkeys(
        ("dropout", "alphadropout", "every", "permute", "transpose", "squeeze", "contiguous"), "identity"
    ),
}


def operation(word: str) -> str | None:
    """The operation that a word or a class's name spells, such as "LogSoftmax", "F.relu" or "relu2"."""
    plain = re.sub(r"^(f|nn|torch|self)\.|[-_ ]|1d$", "", word.lower())
    return _SPELLINGS.get(plain) or _SPELLINGS.get(plain.rstrip("0123456789"))
