"""Tensor operations that build the float graph, for the readers that follow a framework's own operations.

A reader picks a `Run` (the batch size and lengths at which to follow the model), wraps each Input with
`run.tensor`, keeps everything that depends on no input as NumPy arrays, and calls these operations inside
`blame(layer_name)`. Sizes are plain numbers here, so the reader must check its graph at other sizes.

What an operation means is written here, once. A reader holds only its spellings: see `rules`.
"""

# ruff: noqa: F401
# mypy: implicit-reexport
from edge_gru_export.tracing.broadcast import expand, step_count, tile
from edge_gru_export.tracing.convolution import convolve, convolve_transposed, unfold_patches
from edge_gru_export.tracing.finishing import (
    check_layout,
    finish,
    takes_batch_for_bands,
    tidy,
    with_step_axes,
)
from edge_gru_export.tracing.ids import embedding, vocabulary
from edge_gru_export.tracing.indexing import (
    assign,
    cat,
    difference,
    flip,
    gather,
    glu,
    index,
    narrow,
    scatter,
    select,
    split,
    stack,
    take_along,
)
from edge_gru_export.tracing.maths import (
    activation,
    add,
    add_mask,
    average,
    clip,
    compare,
    divide,
    elementwise,
    hypot,
    lerp,
    logarithm,
    maximum,
    minimum,
    multiply,
    power,
    prelu,
    square_root,
    subtract,
    where,
)
from edge_gru_export.tracing.products import add_product, einsum, linear, matmul
from edge_gru_export.tracing.recurrence import Recurrence, recurrent
from edge_gru_export.tracing.refusals import ONE_LAYER, Budget, LengthRequired, Unsupported, blame, refusal
from edge_gru_export.tracing.resizing import resize
from edge_gru_export.tracing.rules import COMMON_RULES, Rule, apply_rule, spellings
from edge_gru_export.tracing.states import absorb_starts, is_final_state, own_states, state_notes
from edge_gru_export.tracing.statistics import (
    Reduction,
    batch_norm,
    cumulative_sum,
    group_norm,
    norm,
    normalize,
    reduce,
    softmax,
    unit_length,
    variance,
)
from edge_gru_export.tracing.step_graphs import Carried, over_time
from edge_gru_export.tracing.tensor import (
    Operand,
    Run,
    Symbolic,
    Value,
    integers,
    pointwise,
    stored,
)
from edge_gru_export.tracing.windows import norm_pool, pad, pool
