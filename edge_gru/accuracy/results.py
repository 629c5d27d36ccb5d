"""What `check` finds."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.accuracy.sounds import Sound
from edge_gru_export.measure.ground_truth import HALF_PRECISION_DB
from edge_gru_export.measure.metrics import Metric
from edge_gru_kernels.record import Against, LongRunRecord

_SAME_MODEL_DB = 40  # two FP32 runs of one model agree far better
_METRIC_TITLES = {"accuracy": "Accuracy", "perplexity": "Perplexity", "rmse": "RMSE", "mae": "MAE"}


@dataclass(frozen=True)
class Excerpt:
    """One entry of an output around its largest error: along a sequence, or across sequences."""

    sequence: int | None  # None where each point is another sequence's
    start: int  # the first point's step or sequence
    entry: int
    fp32: NDArray[np.floating[Any]]
    int8: NDArray[np.floating[Any]]


@dataclass(frozen=True)
class OutputError:
    name: str
    snr_db: float
    max_error: float
    worst_sequence: int  # where the largest error is
    worst_feature: int | None = None  # of a head, each of whose features is judged against its own spread
    feature_snr_db: float | None = None

    @property
    def judged_snr_db(self) -> float:
        return self.snr_db if self.feature_snr_db is None else min(self.snr_db, self.feature_snr_db)


@dataclass(frozen=True)
class LayerError:
    """Of a layer's real output, so it includes what earlier layers passed on."""

    name: str
    snr_db: float


@dataclass(frozen=True)
class TimeError:
    name: str  # of the output or layer
    starts: tuple[int, ...]  # each span's first step
    snr_db: tuple[float, ...]
    steps: int


@dataclass(frozen=True)
class MetricChange:
    """Drops are in percent of the FP32 figure. A negative one is a gain."""

    metric: Metric
    fp32: float
    int8: float
    drop_percent: float
    drop_interval: tuple[float, float] | None  # 95%; None where the data is a single prediction

    @property
    def title(self) -> str:
        return _METRIC_TITLES[self.metric]

    @property
    def is_real_drop(self) -> bool:
        return (self.drop_interval[0] if self.drop_interval else self.drop_percent) > 0


@dataclass(frozen=True)
class ClampCost:
    low: float
    high: float
    snr_db: float  # clamped FP32 against the source
    rounding_snr_db: float  # INT8 against clamped FP32
    total_snr_db: float  # INT8 against the source


@dataclass(frozen=True)
class Comparison:
    """`snr_db` and `max_error` are the worst output's. `metric`, `fp32` and `int8` are `metrics[0]`'s."""

    snr_db: float
    max_error: float
    top1_agreement: float | None  # None for an output that is one plain value
    against: Against
    floor_db: float  # the SNR that the export was asked to hold
    sequences: int
    steps: int
    forward_assumed: bool
    reference_snr_db: float | None  # the reference against the data's `expected`, where there are both
    expected_is_half_precision: bool
    outputs: tuple[OutputError, ...]
    not_compared: tuple[str, ...]  # the outputs for which the data has no `expected`
    layers: tuple[LayerError, ...]  # these need a reference
    along_time: TimeError | None
    gate_clamp: ClampCost | None
    metrics: tuple[MetricChange, ...]
    notes: tuple[str, ...]
    excerpts: tuple[Excerpt, ...] = field(repr=False, compare=False)
    long_run: LongRunRecord | None = None  # the export's, unless this data is as long
    longest_measured: int = 0  # the steps up to which the export or this data held the floor
    sound: Sound | None = field(default=None, repr=False, compare=False)  # if the first output is audio
    min_snr: float | None = None
    max_drop: float | None = None
    failures: tuple[str, ...] = ()  # missed thresholds, and what the data contradicts

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def reference_contradicts_data(self) -> bool:
        least = HALF_PRECISION_DB if self.expected_is_half_precision else _SAME_MODEL_DB
        return self.reference_snr_db is not None and self.reference_snr_db < least

    @property
    def judged_snr_db(self) -> float:
        """What a floor applies to: the worst output, or the worst feature of a head."""
        return min(self.snr_db, *(output.judged_snr_db for output in self.outputs))

    @property
    def forward_is_in_doubt(self) -> bool:
        """Whether an earlier version assumed it, and nothing here confirms it."""
        return self.forward_assumed and (self.against == "reading" or self.snr_db < _SAME_MODEL_DB)

    @property
    def metric(self) -> Metric | None:
        return self.metrics[0].metric if self.metrics else None

    @property
    def fp32(self) -> float | None:
        return self.metrics[0].fp32 if self.metrics else None

    @property
    def int8(self) -> float | None:
        return self.metrics[0].int8 if self.metrics else None

    def as_dict(self) -> dict[str, Any]:
        """The figures that `edge-gru check --json` prints."""
        first = asdict(self.metrics[0]) if self.metrics else {}
        rest = {name: value for name, value in asdict(self).items() if name not in ("excerpts", "sound")}
        return {"passed": self.passed, **first, **rest}
