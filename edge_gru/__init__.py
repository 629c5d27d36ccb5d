"""Export a trained GRU to INT8 and run it fast, with the same bits on every CPU.

Loading and running need NumPy and cffi alone. Everything else is imported on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from edge_gru_kernels.model import Model, backends, load
from edge_gru_kernels.stream import Stream

__version__ = "0.2.0"

if TYPE_CHECKING:
    import edge_gru.testing
    import edge_gru.torch  # noqa: F401
    from edge_gru.accuracy.comparison import check
    from edge_gru.accuracy.perplexity import perplexity
    from edge_gru.accuracy.results import Comparison
    from edge_gru.api.bundling import bundle
    from edge_gru.api.exporting import export
    from edge_gru.api.footprint import memory
    from edge_gru.api.reference import Reference
    from edge_gru.api.timing import bench
    from edge_gru.reports.page import report
else:
    _HOMES = {
        "Comparison": "accuracy.results",
        "Reference": "api.reference",
        "bench": "api.timing",
        "bundle": "api.bundling",
        "check": "accuracy.comparison",
        "export": "api.exporting",
        "memory": "api.footprint",
        "perplexity": "accuracy.perplexity",
        "report": "reports.page",
    }

    def __getattr__(name):
        if name in _HOMES:
            return getattr(import_module(f"edge_gru.{_HOMES[name]}"), name)
        if name in ("testing", "torch"):
            return import_module(f"edge_gru.{name}")
        raise AttributeError(f"module 'edge_gru' has no attribute '{name}'")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "AccuracyError",
    "Comparison",
    "EdgeGruError",
    "Model",
    "Reference",
    "Stream",
    "backends",
    "bench",
    "bundle",
    "check",
    "export",
    "load",
    "memory",
    "perplexity",
    "report",
]
