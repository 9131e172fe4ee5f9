"""What training and the service share: the mathematics, the bundle format and its runtime."""

import os

# Unless this is set before it loads, onnxruntime reports each session to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
