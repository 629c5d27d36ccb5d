"""The C bundle: a folder of sources for firmware, and what it needs on each target."""

from edge_gru_export.bundle.cost.measure import TargetMemory, target_memory
from edge_gru_export.bundle.cost.multiply_adds import multiply_adds
from edge_gru_export.bundle.kinds import KINDS
from edge_gru_export.bundle.project import BundleFolder, write_bundle
from edge_gru_export.bundle.targets import TARGETS

__all__ = [
    "KINDS",
    "TARGETS",
    "BundleFolder",
    "TargetMemory",
    "multiply_adds",
    "target_memory",
    "write_bundle",
]
