"""A model and its export, in words and tables."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

from edge_gru.api.models import frame_hop
from edge_gru.formatting import Fields, count, fields, size, snr, table
from edge_gru_export.undecided import Choice, as_flags
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import Port
from edge_gru_kernels.record import (
    Against,
    LongRunRecord,
    OptimizedRecord,
    RangeRecord,
    Record,
    TensorRecord,
    Treatment,
)

ASSUMED = "This forward pass is assumed, as a state dict does not record one:"
CONFIRM = "If your forward() differs, the outputs are wrong whatever the SNR. Confirm or correct it:"
AGAINST: dict[Against, str] = {
    "source": "the FP32 source",
    "expected": "the data's `expected`",
    "checked_reading": "edge-gru's reading of the weights, itself checked against the source or `expected`",
    "reading": "edge-gru's own reading of the weights",
}
TREATMENTS: dict[Treatment, str] = {
    "tensor": "one scale",
    "row": "a scale per row",
    "residual": "a scale per row and a residual",
}


def assumption(record: Record) -> str | None:
    """The forward pass that version 0.1 assumed, and how to confirm or correct it."""
    if not record.get("forward_assumed"):
        return None
    code = textwrap.indent(record["forward"], "    ")
    return f"{ASSUMED}\n\n{code}\n\n{CONFIRM}\n{fields(confirmations(record))}"


def confirmations(record: Record) -> Fields:
    right: Choice
    known = {name: value for name in ("only", "layout") if (value := record["read"].get(name))}
    if options := record.get("assumed_options"):
        given = record["read"]["model_args"]
        known["model"] = f"FILE.py:{record['read']['model']}"
        right = {"model_args": {**(given if isinstance(given, dict) else {}), **options}}
    else:
        right = {"layers": record["read"]["layers"]}
    return [
        ("If it is right:", f"edge-gru export MODEL {as_flags(known | right)}"),
        ("For the other choices:", f"edge-gru export MODEL {as_flags(known)}".rstrip()),
    ]


def overview(model: Model, with_streams: bool = False) -> Fields:
    """What a model is, and what its export cost."""
    record = model.record
    layout = ", batch first assumed (change with --layout)" if record.get("layout_assumed") else ""
    if record.get("layout_unstated"):
        layout = "; `run` takes one sequence, without the batch axis (for batches, export with --layout)"
    lines = [("Input", ports(model.inputs) + layout), ("Output", ports(model.outputs))]
    if model.window:
        again = "at every step" if model.hop == 1 else f"every {model.hop:,} steps"
        lines.append(("Window", f"answers from the last {count(model.window, 'step')}; in a stream, {again}"))
    if "forward" not in record:
        return [*lines, ("Size", size(model.file_size)), *[("Streams", _streams(model))] * with_streams]
    if not record["forward_assumed"]:
        confirmed = "\n(matches `expected` in the data)" * (record["forward_evidence"] == "expected")
        lines.insert(0, ("Forward", record["forward"] + confirmed))
    around = record.get("around", {})
    steps = (("Before", around.get("before")), ("After", around.get("after")))
    lines += [(place, text) for place, text in steps if text]
    share = model.file_size / max(record["fp32_bytes"], 1)
    kind = " INT8" * all("bits" not in tensor for tensor in record["tensors"])
    lines.append(
        ("Size", f"{size(record['fp32_bytes'])} FP32 -> {size(model.file_size)}{kind} ({share:.0%})")
    )
    if share > 1 and not record["size_note"]:
        lines.append(("", "(in so small a model, its tables, names and record outweigh the weights)"))
    lines += _accuracy(record)
    if optimized := record.get("optimized"):
        lines += _optimization(record, optimized, model.file_size)
    stored = [
        *(["input scaling"] if record["normalize"] or "normalize" in around else []),
        *(["output scaling"] if "denormalize" in around else []),
        *([count(len(model.vocab), "token")] if model.vocab else []),
        *([count(len(model.classes), "class name")] if model.classes else []),
    ]
    if columns := record.get("columns"):
        lines.append(("Columns", ", ".join(columns)))
    if rate := record.get("sample_rate"):
        lines.append(
            ("Audio", f"{rate} Hz" + ", from -1 to 1 or as int16" * (record.get("samples") == "pcm"))
        )
    if with_streams or frame_hop(model) > 1:
        lines.append(("Streams", _streams(model)))
    if stored:
        lines.append(("Stored", ", ".join(stored)))
    return lines + [("Note", note) for note in [record["size_note"], *record["notes"]] if note]


def _streams(model: Model) -> str:
    if model.stream_obstacle:
        return f"no: {model.stream_obstacle}"
    if model.keeps_pace or model.window:
        return "yes"

    def lasting(steps: int) -> str:
        rate = model.record.get("sample_rate")
        return f"{count(steps, 'sample')} ({1000 * steps / rate:.3g} ms)" if rate else count(steps, "step")

    return f"yes, with a hop of {lasting(model.hop)} and a latency of {lasting(model.latency)}"


def _accuracy(record: Record) -> Iterator[tuple[str, str]]:
    """The export's figure, with all that limits what it says."""
    figures = [f"{snr(record['snr_db'])} on {_measured_on(record)}"]
    for output in record["outputs"]:
        if features := output.get("features"):
            figures.append(worst_feature(output["name"], features["worst"], features["snr_db"]))
        if output.get("by_scores"):
            figures.append(f"no probe moved '{output['name']}', so the scores behind it were measured too")
    yield "Error", "\n".join(figures)
    against = record.get("measured_against", "reading")
    caveat = " alone, as the source could not be run.\nTo test that reading, give --data with `expected`."
    yield "Against", AGAINST[against] + caveat * (record.get("measured_against") == "reading")
    if ranges := record.get("assumed_inputs"):
        scaled = " (after scaling)" * bool(record["normalize"])
        assumed = "; ".join(_range(each, ranges) for each in ranges)
        least = f"at least 1/{times}" if (times := record.get("quietest", 1)) > 1 else "most"
        advice = "For inputs of another size, export with --data."
        yield "Assumes", f"{assumed}{scaled}, filling {least} of that range.\n{advice}"
    elif record["measured_on"]["kind"] != "probes":
        yield "Assumes", "inputs like the data. For another kind or level, run `edge-gru check`."
    if run := record.get("long_run"):
        yield "Long runs", long_run(record["longest_measured"], run)
    if clamp := record["gate_clamp"]:
        cost = f"which alone takes FP32 to {snr(clamp['snr_db'])}; the error above is against clamped FP32"
        yield "Gate clamp", f"[{clamp['low']:g}, {clamp['high']:g}], {cost}"


def long_run(held: int, run: LongRunRecord) -> str:
    return (
        f"The floor holds up to {count(held, 'step')} only. At {run['steps']:,}, the error has grown to "
        f"{snr(run['snr_db'])}.\nReset the state in time, or export with --data of the real length."
    )


def _optimization(record: Record, optimized: OptimizedRecord, file_size: int) -> Iterator[tuple[str, str]]:
    """What was done, and the trade between size, time and error."""
    tensors = record["tensors"]
    counts = {
        "low-rank layer": sum(tensor["name"].endswith(".basis") for tensor in tensors),
        "low-bit tensor": sum("bits" in tensor for tensor in tensors),
        "8-bit operand": sum("operand_bits" in tensor for tensor in tensors),
    }
    means = ", ".join(count(number, thing) for thing, number in counts.items() if number)
    aim = f"to fit {size(optimized['budget'])}" if "budget" in optimized else f"for {optimized['goal']}"
    caveat = "It is fitted to the data: check it on any inputs of another kind or level."
    yield "Optimized", f"{aim}{f' ({means})' * bool(means)}.\n{caveat}"
    trades = {"default": optimized["default"], "this file": [file_size, optimized["work"], record["snr_db"]]}
    if looser := optimized.get("looser"):
        trades[f"--min-snr {looser[3]:g}"] = looser
    rows = [
        [name, size(int(bytes_)), f"{work:,}", f"{decibels:.1f} dB"]
        for name, (bytes_, work, decibels, *_) in trades.items()
    ]
    heading = ["", "Size", "Multiply-adds a step", "SNR"]
    halved = "\n(those with 8-bit operands count half, as on VNNI, Arm's dot product and Helium)"
    yield "Trade", textwrap.dedent(table([heading, *rows], left=1)) + halved * bool(counts["8-bit operand"])


def worst_feature(output: str, feature: int, decibels: float) -> str:
    return f"the worst feature, {output}[{feature}], has {decibels:.1f} dB against its own spread"


def _range(assumed: RangeRecord, ranges: list[RangeRecord]) -> str:
    first, last = assumed["features"]
    is_whole = sum(each["name"] == assumed["name"] for each in ranges) == 1
    part = "" if is_whole else f"[{first}]" if first == last else f"[{first}..{last}]"
    return f"{assumed['name']}{part} from {assumed['low']:,.12g} to {assumed['high']:,.12g}"


def _measured_on(record: Record) -> str:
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
    return [["Tensor", "Shape", "Stored as"], *rows]


def _treatment(tensor: TensorRecord) -> str:
    rows = tensor.get("residual_rows")
    scales = TREATMENTS[tensor["treatment"]] + (f" for {count(rows, 'row')}" if rows else "")
    operands = f", times {tensor['operand_bits']}-bit operands" if "operand_bits" in tensor else ""
    coarse = f"; {tensor['coarse_rows']} rows use 4 bits" if "coarse_rows" in tensor else ""
    return f"INT{tensor.get('bits', 8)} with {scales}{operands}{coarse}"


def ports(listed: Iterable[Port]) -> str:
    return ", ".join(
        f"{port.name} {port.describe()}" + (f" of ids below {port.tokens:,}" if port.tokens else "")
        for port in listed
    )
