"""The exporter: readers, the float graph, the quantizer, the file writer and the C bundle."""

import os

# ONNX Runtime's wheels report usage unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
