"""An accuracy gate for your own test suite."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edge_gru.accuracy.comparison import check
from edge_gru.accuracy.results import Comparison
from edge_gru.api.models import ModelLike, as_model, floor_of
from edge_gru.api.reference import ReferenceLike
from edge_gru.data.samples import Data
from edge_gru.data.selection import SelectionKeywords
from edge_gru.reports.accuracy_text import describe
from edge_gru.reports.verdict import outcome
from edge_gru_export.measure.metrics import Metric

if TYPE_CHECKING:
    from typing_extensions import Unpack


def assert_accuracy(
    model: ModelLike,
    data: Data,
    reference: ReferenceLike | None = None,
    *,
    min_snr: float | None = None,
    max_drop: float | None = None,
    metric: Metric | None = None,
    **selection: Unpack[SelectionKeywords],
) -> Comparison:
    """`edge_gru.check`, raising AssertionError with the findings if it fails.

    With neither threshold, `min_snr` is the floor that the model was exported with.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    loaded = as_model(model)
    if min_snr is None and max_drop is None:
        min_snr = floor_of(loaded)
    found = check(loaded, data, reference, min_snr=min_snr, max_drop=max_drop, metric=metric, **selection)
    if not found.passed:
        raise AssertionError(f"{outcome(found)}\n\n{describe(found)}")
    return found
