"""Data-free estimates of each channel's magnitude, from the weights alone.

A normalization gives channels of size 1. Its scale, and the layers after it, say which channels then stand out.
"""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.passes.quantization.statistics import Channels

_SIGMAS = 4.0
_DEPTH = 12
_KEEPS_SIZES = frozenset(["Cast", "Gelu", "HardSwish", "Identity", "LeakyRelu", "Relu", "Swish"])


class Estimates:
    def channels(self, value: Value) -> Channels | None:
        """Along the last axis. None if nothing is known."""
        power = self._power(value, _DEPTH)
        if not power.ndim or power.shape != (value.shape or ())[-1:] or not np.isfinite(power).all():
            return None
        return Channels(-_SIGMAS * np.sqrt(power), _SIGMAS * np.sqrt(power), power)

    def _power(self, value: Value, depth: int) -> Array:
        if (array := value.array) is not None and array.size:
            return np.asarray(np.square(array, dtype=np.float64).reshape(-1, *array.shape[-1:]).mean(0))
        node = value.producer
        if node is None or not depth:
            return np.ones(())
        return self._result(node, depth - 1)

    def _result(self, node: Node, depth: int) -> Array:
        power = [np.ones(())]
        if node.op in _KEEPS_SIZES:
            return self._power(node.operands[0], depth)
        if node.op in ("LayerNormalization", "RMSNormalization"):
            return sum((self._power(value, 0) for value in node.operands[1:]), np.zeros(()))
        if node.op == "MatMul" and (weight := node.operands[1].array) is not None and weight.ndim == 2:
            inputs = np.broadcast_to(self._power(node.operands[0], depth), len(weight)).astype(np.float32)
            return np.asarray(np.einsum("k,kn,kn->n", inputs, weight, weight), np.float64)
        if node.op == "Mul" or (node.op == "Add" and any(value.constant for value in node.operands)):
            power = [self._power(value, depth) for value in node.operands]
            return power[0] * power[1] if node.op == "Mul" else power[0] + power[1]
        return power[0]
