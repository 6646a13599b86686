"""Flushes subnormal weights to zero. Intel's processors multiply them many times slower than other numbers."""

from __future__ import annotations

import numpy as np

from graphopt.ir import DType, Model, Tensor
from graphopt.ir.traits import Trait

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


def flush_subnormal_weights(model: Model) -> None:
    """Only the float32 constants that convolutions and matrix products read."""
    for graph in model.graph.graphs():
        for value in graph.initializers:
            is_weight = value.dtype is DType.FLOAT and any(Trait.WEIGHTED in user.traits for user in value.users)
            if is_weight and (array := value.array) is not None:
                is_kept = ~(np.abs(array) < _SMALLEST_NORMAL)
                if np.count_nonzero(array) > np.count_nonzero(is_kept):
                    graph.set_initializer(value, Tensor(np.asarray(array * is_kept)))
