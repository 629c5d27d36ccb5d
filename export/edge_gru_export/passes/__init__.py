"""Rewrites of the float graph that keep its function and make it smaller, faster or easier to round."""

from __future__ import annotations

from edge_gru_export.graph.graph import Graph
from edge_gru_export.passes import folding, frames, squares, time_axis
from edge_gru_export.passes.activations import fuse_exponential, fuse_rectifier
from edge_gru_export.passes.bands import drop_unread_bands
from edge_gru_export.passes.caches import split_caches
from edge_gru_export.passes.fusion import fuse_other_cells
from edge_gru_export.passes.inputs import absorb_scaling
from edge_gru_export.passes.rules import apply_rules
from edge_gru_export.passes.small_cells import merge_small_cells

_TIDYING = (
    folding.drop_identity,
    folding.constant_to_affine,
    folding.fold_affine_backward,
    folding.merge_gathers,
    fuse_rectifier,
    fuse_exponential,
    folding.fold_affine_into_bands,
    frames.frame_first,
    frames.unpack_last,
    frames.transform_quickly,
    frames.weigh_spectrum_precisely,
    frames.leave_out_unused_bins,
    squares.take_norm_first,
)
_FOLDING = (
    folding.fold_affine_through_relu,
    folding.fold_affine_forward,
    folding.fold_into_table,
    folding.merge_products,
    time_axis.merge_windows,
    time_axis.pick_step_first,
    time_axis.average_first,
    time_axis.skip_largest_score,
    time_axis.divide_after_pooling,
)


def simplify(graph: Graph) -> Graph:
    graph = merge_small_cells(fuse_other_cells(drop_unread_bands(split_caches(graph))))
    return fold(absorb_scaling(apply_rules(graph, _TIDYING)))


def fold(graph: Graph) -> Graph:
    return apply_rules(graph, _TIDYING + _FOLDING)
