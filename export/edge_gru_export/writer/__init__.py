"""Turns a float graph and its quantized matrices into an .egru file."""

from edge_gru_export.writer.file import serialize
from edge_gru_export.writer.manifest import named_layers

__all__ = ["named_layers", "serialize"]
