"""MatMulNBits and GatherBlockQuantized, whose weights stay packed on the GPU. They have no shared kernel."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.runtime.cuda.elementwise import scaled_sum
from graphopt.runtime.cuda.gpu import NULL, DeviceArray, Gpu
from graphopt.runtime.cuda.matmul import matmul
from graphopt.runtime.cuda.source import struct_of
from graphopt.runtime.registry import Step, find_kernel

PRODUCT, LOOKUP = "com.microsoft::MatMulNBits", "com.microsoft::GatherBlockQuantized"

_REALS = DType.FLOAT, DType.FLOAT16, DType.BFLOAT16
_FEW_ROWS = 8
"""With more, the weights are unpacked for cuBLAS."""


class _Layout(NamedTuple):
    """The kernels' `struct Layout`."""

    bits: int
    block: int
    depth: int
    columns: int
    row_bytes: int
    blocks: int
    zero_bytes: int


def is_packed(node: Node) -> bool:
    """Whether it is one of the two, in a form that the kernels take. A session expands any other."""
    return node.op in (PRODUCT, LOOKUP) and find_kernel(node) is None and _layout(node) is not None


def bind_packed(gpu: Gpu, node: Node) -> Step:
    layout, real = _layout(node), node.operands[2].dtype
    assert layout is not None
    struct, depth, columns = struct_of(layout, np.int64), layout.depth, layout.columns
    multiply, unpack = (gpu.kernel("packed", name, real.numpy) for name in ("multiply", "unpack"))
    add_bias = scaled_sum(gpu, real)

    def weights(codes: DeviceArray, scales: DeviceArray, zeros: DeviceArray | None) -> tuple[DeviceArray, ...]:
        sizes = (codes, layout.row_bytes), (scales, layout.blocks), (zeros, layout.zero_bytes)
        if any(array is not None and array.size != columns * size for array, size in sizes):
            raise ValueError("the weights do not have their declared shapes")
        return (
            codes.copy() if codes.data.ptr % 4 else gpu.contiguous(codes),
            gpu.contiguous(scales),
            gpu.optional(zeros),
        )

    def look_up(
        codes: DeviceArray, indices: DeviceArray, scales: DeviceArray, zeros: DeviceArray = None
    ) -> DeviceArray:
        y, chosen = gpu.empty((*indices.shape, depth), real.numpy), gpu.contiguous(indices.astype(np.int64, copy=False))
        gpu.for_elements(unpack, y.size, chosen, *weights(codes, scales, zeros), y, struct)
        return y

    def product(x: DeviceArray, *others: DeviceArray) -> DeviceArray:
        operands: tuple[DeviceArray, ...] = (*others, None, None, None)
        stored, bias = weights(*operands[:3]), operands[4]
        if x.shape[-1:] != (depth,) or (bias is not None and bias.shape != (columns,)):
            raise ValueError(f"the operands do not fit weights of [{depth}, {columns}]")
        rows, shape = math.prod(x.shape[:-1]), (*x.shape[:-1], columns)
        if rows <= _FEW_ROWS:
            y, team = gpu.empty(shape, x.dtype), gpu.team_for(rows * columns, layout.row_bytes // 4)
            gpu.for_rows(multiply, y.size, team, gpu.contiguous(x), *stored, gpu.optional(bias), y, struct)
            return y
        plain = gpu.empty((columns, depth), x.dtype)
        gpu.for_elements(unpack, plain.size, NULL, *stored, plain, struct)
        y = matmul(gpu, x, plain.T)
        return y if bias is None else add_bias(y, bias)

    return product if node.op == PRODUCT else look_up


def _layout(node: Node) -> _Layout | None:
    first, second, scales, zeros, groups, bias = map(node.input, range(6))
    bits, block = node.get("bits"), node.get("block_size")
    if first is None or second is None or scales is None or bits not in (2, 4, 8) or not block or block < 1:
        return None
    if node.op == PRODUCT:
        codes, depth, columns = second, node.get("K", 0), node.get("N", 0)
        row_bytes = -(-depth // block) * block * bits // 8
        fits = not (groups or node.get("weight_prepacked") or block * bits % 32) and first.dtype is scales.dtype
        fits &= bias is None or _holds(bias, scales.dtype, columns)
    else:
        if first.rank != 2 or first.static_shape is None or not scales.shape:
            return None
        codes, (columns, row_bytes) = first, first.static_shape
        depth = row_bytes * 8 // bits
        fits = node.get("gather_axis") in (0, -2) and node.get("quantize_axis") in (1, -1)
        fits &= second.dtype in (DType.INT32, DType.INT64) and scales.shape[0] == columns
    blocks = -(-depth // block)
    layout = _Layout(bits, block, depth, columns, row_bytes, blocks, -(-blocks * bits // 8))
    fits &= _holds(codes, DType.UINT8, columns * row_bytes) and _holds(scales, scales.dtype, columns * blocks)
    fits &= zeros is None or _holds(zeros, DType.UINT8, columns * layout.zero_bytes)
    return layout if fits and scales.dtype in _REALS and 0 < depth < 1 << 31 and columns > 0 else None


def _holds(value: Value, dtype: DType, count: int) -> bool:
    return value.dtype is dtype and value.static_shape is not None and math.prod(value.static_shape) == count
