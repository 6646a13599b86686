"""Matrix products as cuBLAS calls, reading transposed and broadcast operands in place."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from graphopt.runtime.cuda.gpu import DeviceArray, Gemm, Gpu
from graphopt.runtime.strides import Ints, broadcast_strides, coalesce

_MAX_CALLS = 4
"""cuBLAS takes one batch axis. Further ones are looped over up to this many times; beyond, copying is faster."""


class _Plan(NamedTuple):
    shape: Ints
    product: Gemm | None
    """None if an operand has to be copied first."""
    offsets: tuple[Ints, ...] = ()
    """For each call, the byte offsets into a, b and the result."""
    copied: tuple[Ints | None, Ints | None] = (None, None)
    """The shapes at which to make contiguous copies of a and b."""


def matmul(gpu: Gpu, a: DeviceArray, b: DeviceArray, alpha: float = 1.0) -> DeviceArray:
    """`alpha * a @ b`, for floats of rank 2 or more."""
    dtype = a.dtype
    if b.dtype != dtype:
        raise ValueError("the operands differ in type")
    shape, product, offsets, copied = _plan(a.shape, a.strides, b.shape, b.strides, dtype.itemsize)
    if product is None:
        a, b = (x if to is None else gpu.xp.broadcast_to(x, to).copy() for x, to in zip((a, b), copied, strict=True))
        return matmul(gpu, a, b, alpha)
    if not offsets:
        return gpu.xp.zeros(shape, dtype)
    result = gpu.empty(shape, dtype)
    for at_a, at_b, at_result in offsets:
        gpu.gemm(product, dtype, a.data.ptr + at_a, b.data.ptr + at_b, result.data.ptr + at_result, alpha)
    return result


@functools.lru_cache(maxsize=4096)
def _plan(a_shape: Ints, a_strides: Ints, b_shape: Ints, b_strides: Ints, itemsize: int) -> _Plan:
    (m, k), n = a_shape[-2:], b_shape[-1]
    if k != b_shape[-2]:
        raise ValueError(f"the inner sizes {k} and {b_shape[-2]} differ")
    batch = np.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    shape = (*batch, m, n)
    if not math.prod(shape) or not k:
        return _Plan(shape, Gemm(m, n, k, False, k, False, n))

    a_layout, b_layout = _layout(a_shape, a_strides, itemsize), _layout(b_shape, b_strides, itemsize)
    if a_layout is None or b_layout is None:
        return _Plan(shape, None, copied=(None if a_layout else a_shape, None if b_layout else b_shape))
    walks = [
        broadcast_strides(s[:-2], t[:-2], itemsize, batch) for s, t in ((a_shape, a_strides), (b_shape, b_strides))
    ]
    sizes, (a_steps, b_steps) = coalesce(batch, *walks)
    if math.prod(sizes[:-1]) > _MAX_CALLS:
        a_copy, b_copy = (len(coalesce(batch, walk)[0]) > 1 for walk in walks)
        return _Plan(shape, None, copied=((*batch, m, k) if a_copy else None, (*batch, k, n) if b_copy else None))

    count, a_step, b_step = (sizes[-1], a_steps[-1], b_steps[-1]) if sizes else (1, 0, 0)
    if count > 1 and not b_step and not a_layout[0] and a_step == m * a_layout[1]:  # one tall product
        product = Gemm(m * count, n, k, *a_layout, *b_layout)
    else:
        product = Gemm(m, n, k, *a_layout, *b_layout, count, a_step, b_step)
    offsets = []
    for call, index in enumerate(itertools.product(*map(range, sizes[:-1]))):
        at_a, at_b = (sum(map(operator.mul, index, steps)) for steps in (a_steps, b_steps))
        offsets.append((at_a * itemsize, at_b * itemsize, call * count * m * n * itemsize))
    return _Plan(shape, product, tuple(offsets))


def _layout(shape: Ints, strides: Ints, itemsize: int) -> tuple[bool, int] | None:
    """Whether the matrices are stored transposed, and their leading dimension. None if cuBLAS cannot read them."""
    if min(strides) < 0:
        return None
    (rows, columns), down, across = shape[-2:], strides[-2] // itemsize, strides[-1] // itemsize
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return False, down if rows > 1 else columns
    if (rows == 1 or down == 1) and (columns == 1 or across >= rows):
        return True, across if columns > 1 else rows
    return None
