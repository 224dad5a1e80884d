"""Images in, vectors out: finding files, decoding, the model folder and ONNX Runtime."""

import os

# ONNX Runtime reports usage to its maker unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
