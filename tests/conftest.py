"""Settings for every test, and for the processes that tests start."""

import os

from tests import old_onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it once, when it starts

if old_onnx.IS_OLD:
    old_onnx.mend_parser()
