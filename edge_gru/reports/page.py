"""`report`: accuracy, memory and speed on one self-contained page."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup, escape

from edge_gru import __version__, formatting
from edge_gru.accuracy.comparison import compare
from edge_gru.accuracy.gates import Gates
from edge_gru.accuracy.results import Comparison
from edge_gru.api import footprint, timing
from edge_gru.api.models import ModelLike, as_model, output_names, usual_batches, usual_length
from edge_gru.api.reference import ReferenceLike, as_reference, read_reference
from edge_gru.data.samples import Data
from edge_gru.data.selection import Selection, SelectionKeywords
from edge_gru.extras import export_extra
from edge_gru.paths import WEB_PAGE, PathLike, check_output
from edge_gru.reports import accuracy_text, memory_text, model_text, speed_text
from edge_gru.reports.verdict import verdict
from edge_gru_export.measure.metrics import Metric
from edge_gru_export.progress import Progress, no_progress
from edge_gru_kernels.files import write_atomically
from edge_gru_kernels.model import Model

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SECONDS = 0.1  # for each speed figure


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
    given = None if reference is None else as_reference(reference)
    check_output(output, [model, data, given and given.source], WEB_PAGE)
    with export_extra("The report"):
        from edge_gru.reports import charts, listening

    loaded = as_model(model)
    source = None if given is None else read_reference(loaded, given)
    check_output(output, source.files if source else ())
    gates = Gates(min_snr, max_drop, metric)
    found = compare(loaded, data, source, Selection(**selection), gates, progress=progress)
    memory = footprint.memory(loaded)
    speed = timing.time_model(
        loaded, source, usual_batches(loaded), usual_length(loaded), 1, _SECONDS, progress
    )
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("edge_gru.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["as_prose"] = _as_prose
    pages.filters["transposed"] = lambda rows: list(zip(*rows, strict=True))
    pages.globals.update(
        charts=charts,
        listening=listening,
        accuracy_text=accuracy_text,
        memory_text=memory_text,
        speed_text=speed_text,
        formatting=formatting,
        model_text=model_text,
    )
    with charts.style():
        page = pages.get_template("report.html").render(
            title="INT8 model" if isinstance(model, Model | bytes) else Path(model).name,
            verdict=verdict(found),
            model=loaded,
            record=loaded.record,
            names=output_names(loaded),
            found=found,
            floor=found.floor_db if min_snr is None else min_snr,
            memory=memory,
            speed=speed,
            version=__version__,
        )
    write_atomically(output, page.encode(errors="replace"))
    return found


def _as_prose(text: str) -> Markup:
    """What the terminal sets in backticks, a page sets as code."""
    return Markup(re.sub(r"`(\w+)`", r"<code>\1</code>", str(escape(text))))
