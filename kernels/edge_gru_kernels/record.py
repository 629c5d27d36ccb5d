"""The JSON record that a model file keeps of its own export.

It holds no paths or times, so that the same source and options give the same bytes.
"""

from __future__ import annotations

from typing import Any, Literal, TypedDict

# Of a signal. "pcm" is audio from -1 to 1, which takes int16 too.
SampleForm = Literal["floats", "pcm"]
Scales = Literal["auto", "tensor", "row"]
Goal = Literal["speed", "size"]
Optimize = Literal["accuracy", Goal]
# The rungs of the ladder: one scale, a scale for each row, or those and a second INT8 tensor.
Treatment = Literal["tensor", "row", "residual"]
# A "reading" is the exporter's own float graph. A checked one has matched the source or `expected`.
Against = Literal["source", "expected", "checked_reading", "reading"]


class ReadRecord(TypedDict):
    """The options that read the source again as it was exported."""

    layers: str | None
    layout: Literal["batch-first", "time-first"] | None
    only: str | None
    model: str | None  # the NAME of --model FILE.py:NAME
    model_args: dict[str, Any] | list[Any]
    fix: dict[str, float]  # older files lack it


class FeaturesRecord(TypedDict):
    """Of a head, whose features are each held to the floor. `FeatureMeter` takes the last two."""

    worst: int
    snr_db: float  # that feature's
    shared_unit: bool
    idle: list[int]


class _OccasionalOutput(TypedDict, total=False):
    features: FeaturesRecord
    by_scores: bool  # no probe moved it, so the figure takes in the scores behind it


class OutputRecord(_OccasionalOutput):
    name: str
    snr_db: float
    bounds: list[float] | None  # where a sigmoid or tanh output saturates; `SnrMeter` takes it


class MeasuredOn(TypedDict):
    kind: Literal["data", "probes"]
    sequences: int
    steps: int  # in all
    held_out: bool  # false only where the data was too short to split


class _OccasionalTensor(TypedDict, total=False):
    bits: int  # of a weight, where that is under 8
    coarse_rows: int  # how many have 4-bit weights, stored as INT8
    operand_bits: int  # where the vectors that it multiplies are rounded to under 16
    residual_rows: int  # present where a residual covers only this many of the tensor's rows


class TensorRecord(_OccasionalTensor):
    name: str
    shape: list[int]
    treatment: Treatment


class ClampRecord(TypedDict):
    low: float
    high: float
    snr_db: float  # its cost: clamped FP32 against the source's own


class NormalizeRecord(TypedDict):
    """The model computes (x - mean) / std of its first input."""

    mean: list[float]
    std: list[float]


class AroundRecord(TypedDict, total=False):
    """What runs around the source: `before`, `normalize`, the source, `denormalize`, and then `after`."""

    before: str
    normalize: NormalizeRecord  # in place of the record's own, where a step needs the input unscaled
    denormalize: NormalizeRecord  # y * std + mean
    after: str
    window: int  # how long the raw input is, if the source takes one length only


class RangeRecord(TypedDict):
    """What the probes spanned, after any `normalize`."""

    name: str  # the input's
    features: list[int]  # the first and the last of a run
    low: float
    high: float


class LongRunRecord(TypedDict):
    steps: int
    snr_db: float


# A file's bytes, its work and its SNR, and any floor of its own. A list, since these files are to be small.
TradeRecord = list[float]


class _OccasionalOptimized(TypedDict, total=False):
    budget: int  # bytes
    looser: TradeRecord  # what a lower floor would give


class OptimizedRecord(_OccasionalOptimized):
    goal: Literal[Goal, "budget"]
    work: int  # multiply-adds in a step; those of a residual count too, and those of byte operands half
    default: TradeRecord


class _Occasional(TypedDict, total=False):
    optimized: OptimizedRecord  # absent too if nothing beat the default export
    around: AroundRecord
    measured_against: Against
    longest_measured: int  # steps in the longest sequence behind the figure
    long_run: LongRunRecord  # present if the floor cannot be held on sequences longer than that
    assumed_inputs: list[RangeRecord]  # without data
    quietest: int  # with those: the floor holds on probes that are this many times quieter
    samples: SampleForm
    takes_large: bool  # its input may lie far outside -1 to 1, unlike an audio file
    sample_rate: int  # in Hz, of the audio that was the export's data
    linear_heads: list[int]  # the outputs whose features may be in different units; see `FeatureMeter`
    layout_unstated: bool  # nothing said which axis is the batch, so `run` takes one sequence
    assumed_options: dict[str, Any]  # from version 0.1: the script's defaults that an assumed pass rests on


class Record(_Occasional):
    source: str  # in words, such as "PyTorch state dict"
    forward: str  # the forward pass, for people to read
    # Only version 0.1 assumed a forward pass or a layout, or took labels as evidence.
    forward_assumed: bool
    layout_assumed: bool
    forward_evidence: Literal["expected", "labels"] | None  # what in the data matched the forward pass
    read: ReadRecord
    fp32_bytes: int
    snr_db: float  # the worst output's
    min_snr: float
    outputs: list[OutputRecord]
    measured_on: MeasuredOn
    scales: Scales
    tensors: list[TensorRecord]
    size_note: str | None  # why a file of 100,000 weights or more is over 30% of FP32
    gate_clamp: ClampRecord | None
    normalize: NormalizeRecord | None
    columns: list[str] | None  # the names of the CSV columns that the export's data used
    notes: list[str]
