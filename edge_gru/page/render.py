"""`report`: accuracy, memory and speed on one self-contained page."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from edge_gru import __version__, footprint, timing, wording
from edge_gru.accuracy import describe
from edge_gru.accuracy.comparison import check
from edge_gru.accuracy.results import Comparison
from edge_gru.data.samples import Data
from edge_gru.data.selection import SelectionKeywords
from edge_gru.extras import export_extra
from edge_gru.models import ModelLike, Progress, as_model, floor_of, no_progress, output_names, record_of
from edge_gru.paths import PathLike, check_output, model_script
from edge_gru.sources import ReferenceLike, as_reference
from edge_gru_kernels.files import write_atomically
from edge_gru_kernels.metrics import Metric
from edge_gru_kernels.model import Model

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SECONDS = 0.1  # for each speed figure
_SAMPLING_DB = 2  # how far under the export's floor other data may fall by chance
_NOTABLE_DROP = 0.5  # percent


@dataclass(frozen=True)
class Verdict:
    level: Literal["good", "doubtful", "bad"]
    headline: str
    detail: str


def report(
    model: ModelLike,
    data: Data,
    reference: ReferenceLike | None = None,
    *,
    output: PathLike = "report.html",
    min_snr: float | None = None,
    max_drop: float | None = None,
    metric: Metric | None = None,
    progress: Progress = no_progress,
    **selection: Unpack[SelectionKeywords],
) -> Comparison:
    """Write the page to `output`, and return what `check` found for it."""
    source = None if reference is None else as_reference(reference)
    check_output(output, [model, data, *((source.source, model_script(source.model)) if source else ())])
    with export_extra("The report"):
        import jinja2

        from edge_gru.page import charts

    loaded = as_model(model)
    found = check(
        loaded,
        data,
        source,
        min_snr=min_snr,
        max_drop=max_drop,
        metric=metric,
        progress=progress,
        **selection,
    )
    memory, speed = (
        footprint.memory(loaded),
        timing.bench(loaded, source, seconds=_SECONDS, progress=progress),
    )
    record, floor = record_of(loaded), floor_of(loaded) if min_snr is None else min_snr
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("edge_gru.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(
        charts=charts, describe=describe, footprint=footprint, timing=timing, wording=wording
    )
    with charts.style():
        page = pages.get_template("report.html").render(
            title="INT8 model" if isinstance(model, Model | bytes) else Path(model).name,
            verdict=verdict(found, floor),
            assumption=wording.assumption(record, wording.command_remedies()),
            model=loaded,
            record=record,
            names=output_names(loaded),
            found=found,
            floor=floor,
            memory=memory,
            speed=speed,
            version=__version__,
        )
    write_atomically(output, page.encode(errors="replace"))
    return found


def verdict(found: Comparison, floor: float) -> Verdict:
    """Without thresholds from the user, the export's own floor is the standard."""
    error = f"The error is {wording.snr(found.snr_db)}"
    if found.failures:
        return Verdict("bad", "A threshold was missed", " ".join([*found.failures, describe.advice(found)]))
    if found.snr_db < floor - _SAMPLING_DB:
        detail = f"{error}, under the export's floor of {floor:g} dB. {describe.advice(found)}"
        return Verdict("bad" if found.snr_db < floor / 2 else "doubtful", "INT8 strays from FP32", detail)
    detail = f"{error}, {'above' if found.snr_db >= floor else 'close to'} the floor of {floor:g} dB."
    if found.forward_assumed and found.against == "reference":
        caveat = "But the reference was read with the same assumed forward pass, so it cannot confirm it."
        return Verdict("doubtful", "The forward pass is not confirmed", f"{detail} {caveat}")
    if found.metrics and found.max_drop is None and found.metrics[0].is_real_drop:
        detail += f" {wording.METRICS[found.metrics[0].metric]} is {describe.drop(found.metrics[0])}."
        if found.metrics[0].drop_percent > _NOTABLE_DROP:
            return Verdict("doubtful", "INT8 is close to FP32, but does the task less well", detail)
    return Verdict("good", "INT8 matches FP32", detail)
