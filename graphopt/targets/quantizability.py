"""Profitability checks that reject rewrites after which weights would quantize worse, or not at all."""

import functools
from weakref import WeakKeyDictionary

import numpy as np

from graphopt.ir import Array, Node, Tensor, Value
from graphopt.manager import Rewrite
from graphopt.rewrite import known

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
        if not is_usual and _error_growth(known(old.constant), known(new.constant)) > _MOST_GROWTH:
            return "the weight would quantize worse"
    return None


def joins_unlike_weights(rewrite: Rewrite) -> str | None:
    """Layers that read one input, such as the projections of attention, each have a scale of their own."""
    if len(rewrite.matched) < 2:
        return None
    layers = [node for node in rewrite.matched if node.op in ("Conv", "Gemm", "MatMul")]
    weights = [node.operands[1] for node in layers if node.operands[0] is layers[0].operands[0]]
    if len(weights) < 2:
        return None
    peaks = [_peak(known(weight.constant)) for weight in weights if _is_weight(weight, _LEAST_QUANTIZED_WEIGHT)]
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


_peaks: WeakKeyDictionary[Tensor, float] = WeakKeyDictionary()
"""A refused rewrite is proposed again in each round, and would read its weights each time."""


def _peak(weight: Tensor) -> float:
    if weight not in _peaks:
        array = weight.numpy()
        _peaks[weight] = max(float(array.max()), -float(array.min()))
    return _peaks[weight]


@functools.cache
def _spread_fractions() -> Array:
    """Multiples of the golden ratio cover a range evenly, and fall in step with no row length."""
    return np.sort(np.arange(_SAMPLE) * (5**0.5 - 1) / 2 % 1)


def _error_growth(old: Tensor, new: Tensor) -> float:
    """The step between quantized values grows with the peak, and each element with its own factor."""
    positions = (_spread_fractions() * old.size).astype(np.intp) if old.size > _SAMPLE else slice(None)
    before, after = (each.numpy().reshape(-1)[positions].astype(np.float64) for each in (old, new))
    kept = after != 0
    if not kept.any():
        return 1.0
    return _peak(new) / _peak(old) * float(np.sqrt(np.mean(np.square(before[kept] / after[kept]))))
