"""Tensor operations that build the float graph, for the readers that follow a framework's own operations.

A reader picks a `Run` (the batch size and lengths at which to follow the model), wraps each Input with
`run.tensor`, keeps everything that depends on no input as NumPy arrays, and calls these operations inside
`blame(layer_name)`. Sizes are plain numbers here, so the reader must check its graph at other sizes.
"""

from edge_gru_export.tracing.fusion import fuse_grus
from edge_gru_export.tracing.indexing import (
    assign,
    cat,
    expand,
    flip,
    gather,
    index,
    narrow,
    select,
    split,
    stack,
    take_along,
    tile,
)
from edge_gru_export.tracing.maths import (
    activation,
    batch_norm,
    einsum,
    elementwise,
    embedding,
    layer_norm,
    linear,
    matmul,
    over_features,
    pointwise,
    power,
    prelu,
    reduce,
    softmax,
)
from edge_gru_export.tracing.recurrence import Recurrence, recurrent
from edge_gru_export.tracing.refusals import LengthRequired, Unsupported, blame, refusal
from edge_gru_export.tracing.states import (
    Carried,
    absorb_start,
    fold_constants,
    is_final_state,
    over_time,
)
from edge_gru_export.tracing.statistics import cumulative_sum, logarithm, square_root, variance
from edge_gru_export.tracing.tensor import Operand, Run, Symbolic
from edge_gru_export.tracing.windows import conv1d, pad, pool1d

__all__ = [
    "Carried",
    "LengthRequired",
    "Operand",
    "Recurrence",
    "Run",
    "Symbolic",
    "Unsupported",
    "absorb_start",
    "activation",
    "assign",
    "batch_norm",
    "blame",
    "cat",
    "conv1d",
    "cumulative_sum",
    "einsum",
    "elementwise",
    "embedding",
    "expand",
    "flip",
    "fold_constants",
    "fuse_grus",
    "gather",
    "index",
    "is_final_state",
    "layer_norm",
    "linear",
    "logarithm",
    "matmul",
    "narrow",
    "over_features",
    "over_time",
    "pad",
    "pointwise",
    "pool1d",
    "power",
    "prelu",
    "recurrent",
    "reduce",
    "refusal",
    "select",
    "softmax",
    "split",
    "square_root",
    "stack",
    "take_along",
    "tile",
    "variance",
]
