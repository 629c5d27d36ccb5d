"""Times GTCRN's module for the web beside onnxruntime-web, in Node.

    python bench/web.py FOLDER

FOLDER holds speech/gtcrn and speech/audio. It needs the `export` extra, clang, lld
and Node, and installs onnxruntime-web with npm in a temporary folder.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np

import edge_gru
from device import gtcrn, gtcrn_on_audio
from edge_gru import formatting


def module_bytes(model: edge_gru.Model, folder: Path) -> int:
    """Writes its bundle, and counts all that a page fetches of it."""
    edge_gru.bundle(model, folder, "model", kind="web")
    return sum(path.stat().st_size for path in (*folder.glob("*.mjs"), *folder.glob("*.deflate")))


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(shared: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, source = Path(temporary), shared / "speech/gtcrn"
        size, whole = (
            module_bytes(gtcrn(shared), folder),
            module_bytes(gtcrn_on_audio(shared), folder / "whole"),
        )
        shutil.copy(source / "gtcrn_simple.onnx", folder / "model.onnx")
        np.load(source / "sample.npz")["x"].astype("<f4").tofile(folder / "x.bin")
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, "onnxruntime-web"], check=True)
        found = json.loads(subprocess.check_output(["node", Path(__file__).with_suffix(".mjs"), folder]))
    lines = [
        ("edge-gru", f"{found['ours']:.0f} us a frame, in {size:,} bytes; {whole:,} with the FFTs"),
        (f"onnxruntime-web {found['version']}", f"{found['theirs']:.0f} us a frame"),
        ("Ratio", f"{found['theirs'] / found['ours']:.1f}x, at {found['snr']:.1f} dB from its output"),
    ]
    click.echo(formatting.fields(lines))


if __name__ == "__main__":
    main()
