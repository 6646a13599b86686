"""Steps on which onnxruntime is known to give another result than we do, with the reason."""

import numpy as np

_EXTREMES = {"GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "ReduceLogSumExp"}


def quirk(node, inputs, outputs):
    floats = [item for item in inputs if isinstance(item, np.ndarray) and item.dtype.kind == "f"]
    if node.op in _EXTREMES and floats and not np.isfinite(floats[0]).all():
        return "its maxima skip NaN, and start from the lowest finite number"
    return None
