"""Settings for every test, and for the processes that tests start."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it once, when it starts
