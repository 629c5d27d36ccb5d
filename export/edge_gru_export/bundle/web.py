"""What a bundle for the web adds: the model as WebAssembly, and what its module and page know of it."""

from __future__ import annotations

import base64
import subprocess
import tempfile
import zlib
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from edge_gru_export.bundle.kinds import KINDS, SOURCES, Kind
from edge_gru_export.bundle.targets import TEMPLATES
from edge_gru_export.bundle.text import Fields
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.manifest import PortEntry
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import Port

_C = Kind(SOURCES, {"egru_exports.c": "web/exports.c"}, "runtime")
_BUILD = (
    *("clang", "--target=wasm32", "-msimd128", "-mbulk-memory", "-ffreestanding", "-nostdlib"),
    *("-Oz", "-flto"),  # the kernels unroll themselves, so this costs a plain GRU no time
    f"-isystem{TEMPLATES / 'web'}",
    "-Wl,--no-entry,--strip-all,--compress-relocations,--stack-first,--export=__heap_base",
    f"-Wl,--max-memory={2**31}",  # so that JavaScript never takes an address for a negative number
)
_REMEDY = (
    "It needs LLVM's clang and wasm-ld on PATH: `apt install clang lld` on Debian, `brew install llvm lld` "
    "on macOS, or `winget install LLVM.LLVM` on Windows."
)


def web_files(model: Model, fields: Fields) -> dict[str, bytes]:
    fields = _with_web_fields(model, fields)
    # Half the size, whatever the server does. Some would unpack a file named .gz on its way.
    deflated = zlib.compress(_compiled(_C.files(fields)), level=9)
    return {**KINDS["web"].files(fields), f"{fields['name']}.wasm.deflate": deflated}


def _compiled(files: dict[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "runtime").mkdir()
        for path, content in files.items():
            (folder / path).write_bytes(content)
        sources = [path for path in files if path.endswith(".c") and path != "runtime/egru_scalar.c"]
        command = [*_BUILD, *sources, "-o", "out.wasm"]
        try:
            subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        except OSError as error:
            raise EdgeGruError(f"--for web cannot run clang: {error.strerror}. {_REMEDY}") from None
        except subprocess.CalledProcessError as error:
            raise EdgeGruError(f"--for web could not compile:\n\n{error.stderr}\n{_REMEDY}") from None
        return (folder / "out.wasm").read_bytes()


def _with_web_fields(model: Model, fields: Fields) -> Fields:
    fields = {**fields, "feeds": not model.stream_obstacle}
    info = {
        "inputs": _ports(model.inputs, model.runtime.manifest["inputs"]),
        "outputs": _ports(model.outputs, model.runtime.manifest["outputs"]),
        "maxSteps": None if fields["streams"] else fields["max_steps"],
        "hop": model.hop,
        "latency": model.latency,
        "sampleRate": fields["sample_rate"],
        "takesPcm": fields["inputs"][0]["is_audio"],
        "live": _live(fields),
        "classes": model.classes,
        "vocab": model.vocab,
    }
    return {**fields, "info": info, "known": _known_answer(fields)}


def _ports(ports: Sequence[Port], entries: Sequence[PortEntry]) -> list[Fields]:
    return [
        {
            "name": port.name,
            "width": port.width,
            "tokens": port.tokens,
            "isSequence": port.is_sequence,
            "follows": entry["follows"],
        }
        for port, entry in zip(ports, entries, strict=True)
    ]


def _live(fields: Fields) -> str | None:
    """What the model makes of one channel of audio as it comes, if it can take that."""
    (x, *others), y = fields["inputs"], fields["outputs"][0]
    if others or not (fields["sample_rate"] and x["is_audio"] and x["width"] == 1 and fields["feeds"]):
        return None
    return "audio" if y["is_audio"] and y["width"] == 1 and y["per_hop"] == fields["hop"] else "answers"


def _known_answer(fields: Fields) -> Fields:
    """The page holds the outputs' digest alone, since they may be large."""
    outputs = b"".join(
        port["float_bytes"][: 4 * port["numbers"]] for port in fields["fed"] or fields["outputs"]
    )
    return {
        "steps": max(port["steps"] for port in fields["inputs"]),
        "inputs": [base64.b64encode(port["float_bytes"]).decode() for port in fields["inputs"]],
        "digest": reduce(lambda digest, word: (digest * 31 + word) % 2**32, memoryview(outputs).cast("I"), 0),
    }
