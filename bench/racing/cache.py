"""Keeps built models between runs, outside the repository."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import edge_gru
from edge_gru_kernels.files import write_atomically
from edge_gru_kernels.record import Optimize


@dataclass(frozen=True)
class Cache:
    folder: Path
    reuse_exports: bool = False  # the exporter may have changed since they were made
    optimize: Optimize = "accuracy"  # the option of the race's exports
    _exported: set[str] = field(default_factory=set)

    def peer_file(self, name: str, build: Callable[[], bytes]) -> Path:
        path = self._current / name
        if not path.exists():
            write_atomically(path, build())
        return path

    def export(self, name: str, build: Callable[[], edge_gru.Model]) -> Path:
        path = self._current / f"{name}.egru"
        if not (name in self._exported or (self.reuse_exports and path.exists())):
            write_atomically(path, build().data)
            self._exported.add(name)
        return path

    @cached_property
    def _current(self) -> Path:
        """A change to the benchmark or to a peer's version starts a new folder."""
        digest = hashlib.sha256(" ".join(map(version, ("torch", "onnx", "ai-edge-litert"))).encode())
        for source in sorted(Path(__file__).parent.rglob("*.py")):
            digest.update(source.read_bytes())
        folder = self.folder / digest.hexdigest()[:12]
        folder.mkdir(parents=True, exist_ok=True)
        return folder
