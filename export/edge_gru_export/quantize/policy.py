"""Decides how far to climb the ladder, with data and without, and explains a large file."""

from __future__ import annotations

import math
from collections.abc import Iterable

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.inputs import float_inputs, input_products
from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import BandDense, Node
from edge_gru_export.graph.signals import samples_a_frame, takes_signal
from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.snr import noise_share
from edge_gru_export.quantize.encodings import Encodings, Int8, finest
from edge_gru_export.quantize.ladder import Ladder, Spending
from edge_gru_export.quantize.top1_agreement import allowed_changes, keep_choices
from edge_gru_kernels.record import Scales

_LARGE_MODEL = 100_000  # from this many weights, a file should be at most...
_SIZE_SHARE = 0.30  # ...this share of FP32
_RECORD_BYTES = 1400, 90  # room for the record, and for each tensor in it
_SMALL_MODEL = 20_000
_SMALL_MODEL_MARGIN_DB = 10  # probes can flatter a sensitive model, and a small one's residuals are cheap
_FEW_SEQUENCES = 8
_FEW_SEQUENCES_MARGIN_DB = 4  # they show little of how a small model's error varies from one to the next
_RESIDUAL_SHARE = 1 / 8  # of the weights, for residuals that no measurement on data calls for
_RAW_INPUT_SHARE = 1 / 4  # of the weights: a larger first product gets no residual as a precaution
_SHORT_RECORDING_STEPS, _SHORT_RECORDING_MARGIN_DB = 2048, 6
_SHORT_SIGNAL_MARGIN_DB, _SHORT_SPECTRA_MARGIN_DB = 9, 3  # in other conditions
_CHOICES_CAUTION = 0.7  # other data will change somewhat more or fewer


def fixed_encodings(ladder: Ladder, scales: Scales) -> Encodings:
    return (Int8(by_row=scales == "row"),) * len(ladder.matrices)


def choose_without_data(
    ladder: Ladder, min_snr: float, parameters: int, quiet: Iterable[ErrorMeter]
) -> Encodings:
    encodings = fixed_encodings(ladder, "tensor")
    room, weights = _room(ladder, encodings, parameters), _weights(ladder)
    encodings = _protect_raw_inputs(ladder, _refine_tables(ladder, encodings, parameters))
    protected = ladder.residual_weights(encodings)
    budget = Spending(room + ladder.extra_bytes(encodings), _RESIDUAL_SHARE * weights + protected)
    budget, margin = (Spending(), _SMALL_MODEL_MARGIN_DB) if weights < _SMALL_MODEL else (budget, 0)
    encodings = _climb(ladder, ladder.add_row_scales(encodings, budget), min_snr, margin, budget)
    for meter in quiet:  # ever quieter, for as long as the budget can hold the floor there
        if not meter.surely_holds(ladder.model(encodings), min_snr):
            stricter = Ladder(ladder.quantizer, [*ladder.meters, meter], ladder.progress)
            raised = stricter.climb(encodings, noise_share(min_snr), budget)
            if not meter.surely_holds(ladder.model(raised), min_snr):
                break
            encodings = raised
    return encodings


def choose_with_data(ladder: Ladder, min_snr: float, parameters: int, classifies: bool) -> Encodings:
    encodings = fixed_encodings(ladder, "tensor")
    room, weights = _room(ladder, encodings, parameters), _weights(ladder)
    encodings = _refine_tables(ladder, encodings, parameters)
    if ladder.meters[0].lacks_close_calls:  # an error that the data hides is mostly the head's
        heads = [matrix for matrix in ladder.matrices if matrix.node.clock == PER_SEQUENCE]
        cautious = _with_residuals(ladder, encodings, heads)
        if ladder.fits(
            cautious, Spending(room, _RESIDUAL_SHARE * weights + ladder.residual_weights(encodings))
        ):
            encodings = cautious
    start = ladder.add_row_scales(encodings, Spending(room))
    few = sum(len(meter.samples) for meter in ladder.meters) < _FEW_SEQUENCES
    margin = _FEW_SEQUENCES_MARGIN_DB if few and weights < _SMALL_MODEL else 0
    encodings = _climb(ladder, start, _spectral_aim(ladder, min_snr), margin, Spending(room))
    if classifies:
        allowed = allowed_changes(min_snr)
        encodings = keep_choices(ladder, encodings, _CHOICES_CAUTION * allowed, Spending(room, weights / 2))
        encodings = keep_choices(ladder, encodings, allowed, Spending())
    return encodings


def _spectral_aim(ladder: Ladder, min_snr: float) -> float:
    """Above the floor, for a network with a frequency axis that is measured on a few seconds of one noise."""
    has_bands = any(isinstance(node, BandDense) for node in ladder.graph.nodes)
    return min_snr + _SHORT_RECORDING_MARGIN_DB * (has_bands and _is_short_recording(ladder))


def _is_short_recording(ladder: Ladder) -> bool:
    held = ladder.meters[0]
    is_one = takes_signal(ladder.graph) or len(held.samples) < _FEW_SEQUENCES // 2  # audio is cut into pieces
    return is_one and held.steps < _SHORT_RECORDING_STEPS * samples_a_frame(ladder.graph)


def varied_aim(ladder: Ladder, min_snr: float) -> float:
    """For the data in other conditions. A few seconds lack the rare moments that make most of the error."""
    margin = _SHORT_SIGNAL_MARGIN_DB if takes_signal(ladder.graph) else _SHORT_SPECTRA_MARGIN_DB
    return max(_spectral_aim(ladder, min_snr), min_snr + margin * _is_short_recording(ladder))


def explain_size(ladder: Ladder, encodings: Encodings, fp32: int, size: int, names: int) -> str | None:
    """`names` is how many of the file's bytes are a vocabulary or class names."""
    if fp32 < 4 * _LARGE_MODEL or size <= _SIZE_SHARE * fp32:
        return None
    residuals, weights = ladder.residual_weights(encodings), _weights(ladder)
    layers = dict.fromkeys(
        matrix.name
        for matrix, encoding in zip(ladder.matrices, encodings, strict=True)
        if encoding.time(matrix) > matrix.weight.size
    )
    parts = {
        "INT8 weights": weights,
        f"residuals that keep {', '.join(layers)} accurate": residuals,
        "token and class names": names,
        "32-bit biases, scales and tables": size - weights - residuals - names,
    }
    shares = "; ".join(f"{part} {count / fp32:.1%}" for part, count in parts.items() if count)
    return f"The file is over {_SIZE_SHARE:.0%} of FP32: {shares}."


def _climb(ladder: Ladder, start: Encodings, min_snr: float, margin: float, budget: Spending) -> Encodings:
    """A margin and the precautions keep to the budget; a measured shortfall takes whatever it needs."""
    encodings = ladder.climb(start, noise_share(min_snr + margin), budget)
    if budget == Spending() or (ladder.noise(encodings) <= noise_share(min_snr)).all():
        return encodings
    return ladder.climb(ladder.add_row_scales(start, Spending()), noise_share(min_snr), Spending())


def _weights(ladder: Ladder) -> int:
    return sum(matrix.weight.size for matrix in ladder.matrices)


def _room(ladder: Ladder, encodings: Encodings, parameters: int) -> float:
    """The bytes left within the size that a large model should keep to, if it can."""
    if parameters < _LARGE_MODEL:
        return math.inf
    tensors = sum(len(matrix.tensors()) for matrix in ladder.matrices)
    used = ladder.model(encodings).file_size + _RECORD_BYTES[0] + _RECORD_BYTES[1] * tensors
    room = _SIZE_SHARE * 4 * parameters - used
    return room if room >= 0 else math.inf


def _refine_tables(ladder: Ladder, encodings: Encodings, parameters: int) -> Encodings:
    """Weights that folding saved go to a table's residual, which takes no time. A folded table needs it
    most: each entry is a whole sum, with no other column to cancel its error."""
    tables = [matrix for matrix in ladder.matrices if not matrix.operand]
    refined = _with_residuals(ladder, encodings, tables)
    return refined if ladder.extra_bytes(refined) <= parameters - _weights(ladder) else encodings


def _protect_raw_inputs(ladder: Ladder, encodings: Encodings) -> Encodings:
    """Probes cannot know that a feature is far larger than its weights suggest; a residual covers that."""
    first, weights = _first_products(ladder.graph), _weights(ladder)
    raw = [matrix for matrix in ladder.matrices if matrix.node in first and matrix.columns > 1]
    if weights >= _SMALL_MODEL and sum(matrix.weight.size for matrix in raw) > _RAW_INPUT_SHARE * weights:
        return encodings
    return _with_residuals(ladder, encodings, raw)


def _with_residuals(ladder: Ladder, encodings: Encodings, chosen: list[Matrix]) -> Encodings:
    return tuple(
        finest(matrix) if matrix in chosen else encoding
        for matrix, encoding in zip(ladder.matrices, encodings, strict=True)
    )


def _first_products(graph: Graph) -> set[Node]:
    """The products that read nothing but raw floats."""
    found = (product for node in float_inputs(graph) for product in input_products(graph, node))
    return {product.dense for product in found if product.columns.min() >= 0}
