"""Times GTCRN's module for the web beside onnxruntime-web, in Node.

    python bench/web.py FOLDER

FOLDER holds gtcrn_simple.onnx, and sample.npz with spectra as `x`. It needs the `export` extra, clang, lld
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
from edge_gru import formatting


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(source / "gtcrn_simple.onnx", folder / "model.onnx")
        model = edge_gru.export(folder / "model.onnx", data=source / "sample.npz")
        edge_gru.bundle(model, folder, "model", kind="web")
        np.load(source / "sample.npz")["x"].astype("<f4").tofile(folder / "x.bin")
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, "onnxruntime-web"], check=True)
        found = json.loads(subprocess.check_output(["node", Path(__file__).with_suffix(".mjs"), folder]))
        size = sum((folder / f"model.{suffix}").stat().st_size for suffix in ("mjs", "wasm"))
    lines = [
        ("edge-gru", f"{found['ours']:.0f} us a frame, in {size:,} bytes with the model"),
        (f"onnxruntime-web {found['version']}", f"{found['theirs']:.0f} us a frame"),
        ("Ratio", f"{found['theirs'] / found['ours']:.1f}x, at {found['snr']:.1f} dB from its output"),
    ]
    click.echo(formatting.fields(lines))


if __name__ == "__main__":
    main()
