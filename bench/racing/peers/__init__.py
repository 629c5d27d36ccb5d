"""The entrants. Most peers run graphs written by hand, which are faster than their converters' own."""

from __future__ import annotations

from racing.peers.base import Peer
from racing.peers.litert import LiteRt
from racing.peers.onnx_runtime import OrtBound, OrtExported, OrtWritten
from racing.peers.ours import EdgeGru
from racing.peers.pytorch import PyTorch

OURS = "edge-gru"
ENTRANTS: dict[str, Peer] = {
    OURS: EdgeGru(),
    "torch-fp32": PyTorch(quantized=False),
    "torch-int8": PyTorch(quantized=True),
    "ort-export-fp32": OrtExported(),
    "ort-gru-fp32": OrtWritten("gru"),
    "ort-gru-fp32-bound": OrtBound("gru"),
    "ort-step-fp32": OrtWritten("fp32"),
    "ort-step-s8": OrtWritten("s8"),
    "ort-step-s8-bound": OrtBound("s8"),
    "ort-step-s7": OrtWritten("s7"),
    "ort-step-s7-bound": OrtBound("s7"),
    "ort-step-u8": OrtWritten("u8"),
    "litert-fp32": LiteRt(quantized=False, unrolled=False),
    "litert-int8": LiteRt(quantized=True, unrolled=False),
    "litert-fp32-unroll": LiteRt(quantized=False, unrolled=True),
    "litert-int8-unroll": LiteRt(quantized=True, unrolled=True),
}
