"""A model and its export, in words and tables."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from edge_gru.reports.formatting import Fields, count, fields, size, snr
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import Port
from edge_gru_kernels.record import Record, TensorRecord, Treatment

# Given an option's name and value, the command or call that exports with it.
Remedy = Callable[[str, str], str]

ASSUMED = "This forward pass is assumed, as a state dict does not record one:"
CONFIRM = "If your forward() differs, the outputs are wrong whatever the SNR. Confirm or correct it:"
AGAINST = {
    "source": "the FP32 source",
    "expected": "the data's `expected`",
    "reading": "edge-gru's own reading of the weights",
}
TREATMENTS: dict[Treatment, str] = {
    "tensor": "one scale",
    "row": "a scale per row",
    "residual": "a scale per row and a residual",
}


def command_remedies(source: str = "MODEL", extra: Sequence[str] = ()) -> Remedy:
    """`extra` has each option that the user gave, and then its value."""
    given = dict(zip(extra[::2], extra[1::2], strict=True))
    return lambda option, value: shlex.join(
        ["edge-gru", "export", source, *chain(*(given | {f"--{option}": value}).items())]
    )


def python_remedies(option: str, value: str) -> str:
    return f"edge_gru.export(..., {option.replace('-', '_')}={value!r})"


def assumption(record: Record, remedy: Remedy) -> str | None:
    """The forward pass that was assumed, and how to confirm or correct it."""
    if not record.get("forward_assumed"):
        return None
    code = textwrap.indent(record["forward"], "    ")
    return f"{ASSUMED}\n\n{code}\n\n{CONFIRM}\n{fields(confirmations(record, remedy))}"


def confirmations(record: Record, remedy: Remedy) -> Fields:
    ways = []
    if options := record.get("assumed_options"):
        given = record["read"]["model_args"]
        arguments = json.dumps({**(given if isinstance(given, dict) else {}), **options})
        ways.append(("If trained with these defaults:", remedy("model-args", arguments)))
    if layers := record["read"]["layers"]:
        *body, head = layers.split(",")
        ways.append(("If it is right:", remedy("layers", layers)))
        if "last" not in body:
            ways.append(("For the last step only:", remedy("layers", ",".join([*body, "last", head]))))
    ways.append(
        ("If not:", "the same, with the values that the script was run with")
        if options
        else ("Or give the class:", remedy("model", "train.py:Net"))
    )
    ways.append(("Or your x and expected:", remedy("data", "sample.npz")))
    return ways


def overview(model: Model) -> Fields:
    """What a model is, and what its export cost."""
    record = model.record
    layout = ", batch first assumed (change with --layout)" if record.get("layout_assumed") else ""
    lines = [("Input", ports(model.inputs) + layout), ("Output", ports(model.outputs))]
    if "forward" not in record:
        return [*lines, ("Size", size(len(model.data)))]
    if not record["forward_assumed"]:
        evidence = record["forward_evidence"]
        confirmed = f"\n(borne out by `{evidence}` in the data)" if evidence else ""
        lines.insert(0, ("Forward", record["forward"] + confirmed))
    share = len(model.data) / max(record["fp32_bytes"], 1)
    lines.append(("Size", f"{size(record['fp32_bytes'])} FP32 -> {size(len(model.data))} INT8 ({share:.0%})"))
    if share > 1 and not record["size_note"]:
        lines.append(("", "(in so small a model, its tables, names and record outweigh the weights)"))
    lines.append(("Error", f"{snr(record['snr_db'])} on {measured_on(record)}"))
    if clamp := record["gate_clamp"]:
        cost = f"which alone takes FP32 to {snr(clamp['snr_db'])}; the error above is against clamped FP32"
        lines.append(("Gate clamp", f"[{clamp['low']:g}, {clamp['high']:g}], {cost}"))
    stored = [
        *(["input scaling"] if record["normalize"] else []),
        *([count(len(model.vocab), "token")] if model.vocab else []),
        *([count(len(model.classes), "class name")] if model.classes else []),
    ]
    if columns := record.get("columns"):
        lines.append(("Columns", ", ".join(columns)))
    if rate := record.get("sample_rate"):
        lines.append(("Audio", f"{rate} Hz"))
    if stored:
        lines.append(("Stored", ", ".join(stored)))
    return lines + [("Note", note) for note in [record["size_note"], *record["notes"]] if note]


def measured_on(record: Record) -> str:
    measured = record["measured_on"]
    amount = f"{count(measured['sequences'], 'sequence')}, {count(measured['steps'], 'step')}"
    if measured["kind"] == "probes":
        return "generated probes, not on real inputs (give --data for that)"
    return (
        f"held-out data ({amount})" if measured["held_out"] else f"the data that it was fitted to ({amount})"
    )


def treatments(record: Record) -> str:
    counts = Counter(tensor["treatment"] for tensor in record.get("tensors", []))
    return ", ".join(f"{counts[kind]} with {words}" for kind, words in TREATMENTS.items() if counts[kind])


def tensor_table(record: Record) -> list[list[str]]:
    rows = (
        [tensor["name"], " x ".join(map(str, tensor["shape"])), _treatment(tensor)]
        for tensor in record["tensors"]
    )
    return [["Tensor", "Shape", "INT8 with"], *rows]


def _treatment(tensor: TensorRecord) -> str:
    rows = tensor.get("residual_rows")
    return TREATMENTS[tensor["treatment"]] + (f" for {count(rows, 'row')}" if rows else "")


def ports(listed: Iterable[Port]) -> str:
    return ", ".join(
        f"{port.name} {port.describe()}" + (f" of ids below {port.tokens:,}" if port.tokens else "")
        for port in listed
    )
