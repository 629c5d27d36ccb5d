"""A validated file inside the C runtime, with its manifest and size queries."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import WORD, aligned_bytes
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.manifest import Manifest, PortEntry
from edge_gru_kernels.ports import BATCH, SAMPLE_PORTS, TIME, Port
from edge_gru_kernels.states import States, state_words


def backends() -> tuple[str, ...]:
    """The backends that this CPU can run, fastest first. All give the same bits."""
    names: list[str] = []
    while name := lib.egru_backend_name(len(names)):
        names.append(ffi.string(name).decode())
    return tuple(names)


def status_text(status: int) -> str:
    return str(ffi.string(lib.egru_status_text(status)).decode())


class Runtime:
    def __init__(self, data: bytes, backend: str | None, origin: str) -> None:
        self.origin = origin
        self.handle = ffi.new("egru_model *")
        if status := lib.egru_load(self.handle, ffi.from_buffer(data), len(data)):
            raise self._refusal(status)
        try:
            self.manifest: Manifest = json.loads(self.section("META") or b"")
            first, *others = self._ports(self.manifest["inputs"], lib.egru_input)
            self.inputs = (SAMPLE_PORTS[self.manifest.get("samples")](*first), *others)
            self.outputs = self._ports(self.manifest["outputs"], lib.egru_output)
            self._check_manifest()
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self._refusal(lib.EGRU_MALFORMED) from None

        steps, hop = ffi.new("uint32_t *"), ffi.new("uint32_t *")
        if (status := lib.egru_window_size(self.handle, ffi.new("size_t *"))) not in (0, lib.EGRU_NOT_FOUND):
            raise self._refusal(status)
        lib.egru_window_steps(self.handle, steps, hop)
        self.window, self.hop = int(steps[0]), int(hop[0])  # both 0 for a model without one

        available = backends()
        self.backend = available[0] if backend is None else backend
        if self.backend not in available:
            raise EdgeGruError(f"This CPU has no backend {backend!r}. Choose one of: {', '.join(available)}.")
        self.packed = aligned_bytes(self._size(lib.egru_packed_size, self.backend.encode()))
        lib.egru_use_backend(
            self.handle, self.backend.encode(), ffi.from_buffer(self.packed), len(self.packed)
        )
        self.kept = aligned_bytes(self._size(lib.egru_kept_size))  # of the file, which is let go
        self._ignored = data[self._size(lib.egru_file_size) :]
        lib.egru_detach(self.handle, ffi.from_buffer(self.kept), len(self.kept))

    def file(self) -> bytes:
        file = aligned_bytes(self._size(lib.egru_file_size))
        lib.egru_copy_file(self.handle, ffi.from_buffer(file), len(file))
        return b"".join((file.data, self._ignored))

    def section(self, tag: str) -> bytes | None:
        start, size = ffi.new("void **"), ffi.new("size_t *")
        missing = lib.egru_section(self.handle, tag.encode(), start, size)
        return None if missing else bytes(ffi.buffer(start[0], size[0]))

    def state_size(self, batch: int) -> int:
        return self._size(lib.egru_state_size, batch)

    def window_size(self) -> int:
        return self._size(lib.egru_window_size) if self.window else 0

    def scratch_size(self, batch: int, steps: int) -> int:
        return self._size(lib.egru_scratch_size, batch, steps)

    def output_steps(self, index: int, steps: int) -> int:
        return self._size(lib.egru_output_steps, index, steps, result="uint32_t *")

    def clock_steps(self, clock: int, steps: int) -> int:
        return self._size(lib.egru_clock_steps, clock, steps, result="uint32_t *")

    def states(self, batch: int) -> States:
        """A batch at its start."""
        memory = aligned_bytes(self.state_size(batch))
        lib.egru_reset(self.handle, batch, ffi.from_buffer(memory), len(memory))
        words = np.ndarray((batch, self.handle.summary.state_words), WORD, memory)
        return States(words, self.manifest["states"])

    def required_steps(self, index: int) -> int:
        """The one length that an input may have, or 0."""
        return int(self.handle.clocks[self.handle.ports[index].clock].limit)

    def fewest_steps(self, index: int) -> int:
        """That a whole sequence of an input may have."""
        return int(self.handle.clocks[self.handle.ports[index].clock].grow)

    def _size(self, query: Any, *arguments: int | bytes, result: str = "size_t *") -> int:
        size = ffi.new(result)
        try:
            status = query(self.handle, *arguments, size)
        except OverflowError:
            status = lib.EGRU_TOO_LARGE
        if status:
            raise EdgeGruError(
                f"Cannot run {self.origin}: {status_text(status)}. Split the input into parts."
            )
        return int(size[0])

    def _ports(self, entries: list[PortEntry], query: Any) -> tuple[Port, ...]:
        ports: list[Port] = []
        found = ffi.new("egru_port *")
        while not query(self.handle, len(ports), found):
            entry = entries[len(ports)]
            port = Port(str(entry["name"]), tuple(entry["axes"]), found.tokens)
            named = sorted(axis for axis in port.axes if not isinstance(axis, int))
            _require(named == [BATCH, TIME][: 1 + found.is_sequence] and port.width == found.width)
            _require(
                min(port.features, default=1) > 0
                and entry["follows"] in range(self.handle.summary.input_count)
            )
            ports.append(port)
        return tuple(ports)

    def _check_manifest(self) -> None:
        manifest, summary = self.manifest, self.handle.summary
        _require(manifest.keys() >= Manifest.__required_keys__)
        _require(manifest.get("frame_hop", 1) in range(1, lib.EGRU_MAX_STEPS))
        _require(isinstance(manifest.get("padding_id"), int | None))
        _require(("rates" in manifest) == (summary.can_stream == lib.EGRU_AT_RATES))
        if "rates" in manifest:
            numbers = [manifest["rates"][name] for name in ("hop", "latency", "first_word")]
            _require(all(type(number) is int and number >= 0 for number in numbers))
        for entry in manifest["states"]:
            _require(
                all(
                    type(number) is int and number >= 0
                    for number in (entry["width"], entry["delay"], *entry["offsets"])
                )
            )
            _require(
                max(entry["offsets"]) + state_words(entry["width"], entry["delay"]) < summary.state_words
            )
        for layer in manifest["layers"].values():
            _require(
                layer["value"] in range(summary.value_count) and layer["clock"] in range(summary.clock_count)
            )
            _require(
                layer["width"] == self.handle.values[layer["value"]].width
                and layer["follows"] in range(len(self.inputs))
            )

    def _refusal(self, status: int) -> EdgeGruError:
        cause, remedy = status_text(status), "Copy or export it again."
        if status == lib.EGRU_NOT_A_MODEL:
            remedy = "Make one from a trained model with `edge-gru export`."
        elif status == lib.EGRU_UNKNOWN_OPERATION:
            cause, remedy = f"{cause} ({self._operation_name(self.handle.detail)})", "Upgrade edge-gru."
        elif status == lib.EGRU_NEWER_FORMAT:
            cause, remedy = (
                f"it has format {self.handle.detail}, and this release reads up to {lib.EGRU_FORMAT_VERSION}",
                "Upgrade edge-gru.",
            )
        elif status in (lib.EGRU_UNKNOWN_SECTION, lib.EGRU_UNKNOWN_LAYOUT):
            remedy = "Upgrade edge-gru."
        return EdgeGruError(f"Cannot load {self.origin}: {cause}. {remedy}")

    def _operation_name(self, code: int) -> str:
        try:
            codes = json.loads(self.section("META") or b"")["operations"]
            return str({number: name for name, number in codes.items()}[code])
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return f"number {code}"


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("the manifest contradicts the model")
