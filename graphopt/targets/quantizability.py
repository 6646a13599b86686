"""Profitability checks that reject rewrites after which weights would quantize worse, or not at all."""

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.manager import Rewrite

_LEAST_PACKED_WEIGHT = 8192
"""With fewer elements, it makes no difference to the file whether a weight is packed into 4 bits."""

_LEAST_QUANTIZED_WEIGHT = 1024
_MOST_GROWTH = 1.2
"""How much the rounding error of a weight may grow, when the whole tensor shares one scale."""

_SAMPLE = 1 << 14
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_LAYERS = ("Gather", "Gemm", "MatMul", *_CONVOLUTIONS)


def hides_matmul(rewrite: Rewrite) -> str | None:
    """The 4-bit quantizer of onnxruntime 1.32 packs the weight of a MatMul, and skips a Gemm."""
    if any(node.op == "Gemm" for node in rewrite.added):
        for node in rewrite.matched:
            if node.op == "MatMul" and _is_weight(node.operands[1], _LEAST_PACKED_WEIGHT):
                return "quantizers would no longer find the MatMul"
    return None


def spreads_weights(rewrite: Rewrite) -> str | None:
    """A scale for each channel gives the channels different ranges, and the small ones then lose precision."""
    for node, old, new in rewrite.constants:
        if node.op not in _LAYERS or not _is_weight(old, _LEAST_QUANTIZED_WEIGHT) or old.shape != new.shape:
            continue
        is_usual = node.precedes(rewrite.root) and _is_batch_normalization(rewrite.root, node)
        if not is_usual and _error_growth(np.asarray(old.array), np.asarray(new.array)) > _MOST_GROWTH:
            return "the weight would quantize worse"
    return None


def joins_unlike_weights(rewrite: Rewrite) -> str | None:
    """Layers that read one input, such as the projections of attention, each have a scale of their own."""
    layers = [node for node in rewrite.matched if node.op in ("Conv", "Gemm", "MatMul")]
    weights = [node.operands[1] for node in layers if node.operands[0] is layers[0].operands[0]]
    if len(weights) < 2:
        return None
    peaks = [_peak(np.asarray(weight.array)) for weight in weights if _is_weight(weight, _LEAST_QUANTIZED_WEIGHT)]
    return (
        "weights with different ranges would share a scale"
        if peaks and max(peaks) > _MOST_GROWTH * min(peaks)
        else None
    )


def _is_weight(value: Value, least_size: int) -> bool:
    tensor = value.constant
    return tensor is not None and tensor.dtype.is_float and len(tensor.shape) >= 2 and tensor.size >= least_size


def _is_batch_normalization(step: Node, layer: Node) -> bool:
    """Runtimes and quantizers fold one themselves, also where it is a scale and a shift after a convolution."""
    user = step.output.sole_user
    shifts = user is not None and user.op in ("Add", "Sub") and any(v.constant is not None for v in user.operands)
    return step.op == "BatchNormalization" or (shifts and layer.op in _CONVOLUTIONS)


def _peak(weight: Array) -> float:
    return max(float(weight.max()), -float(weight.min()))


def _error_growth(old: Array, new: Array) -> float:
    """The step between quantized values grows with the peak, and each element with its own factor."""
    positions = np.random.default_rng(0).integers(old.size, size=_SAMPLE)
    before, after = (array.flat[positions].astype(np.float64) for array in (old, new))
    kept = after != 0
    if not kept.any():
        return 1.0
    return _peak(new) / _peak(old) * float(np.sqrt(np.mean(np.square(before[kept] / after[kept]))))
