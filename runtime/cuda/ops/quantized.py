"""Quantization, and exact integer products on cuBLAS's signed bytes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cuda.elementwise import Chain, ElementwiseCode
from graphopt.runtime.cuda.expressions import quantizing_template
from graphopt.runtime.cuda.gpu import DeviceArray, Gemm, Gpu
from graphopt.runtime.cuda.ops.registry import tuned
from graphopt.runtime.registry import Step

_BYTE = np.dtype(np.int8)
_ALIGNMENT = 16  # what cuBLAS wants of a byte matrix before it uses the tensor cores
_MAX_PIECES = 512
_SHORTEST_PIECE = 2048


class _Packed(NamedTuple):
    """Rows of signed bytes, with each row's sum and zero point."""

    matrix: DeviceArray
    notes: DeviceArray


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _pack(gpu: Gpu, x: DeviceArray, zero_points: DeviceArray | None, *, pad_rows: bool = False) -> _Packed:
    """The added rows stay undefined: nothing reads their products."""
    rows, length = math.prod(x.shape[:-1]), x.shape[-1]
    matrix = gpu.empty((_aligned(rows) if pad_rows else rows, _aligned(length)), _BYTE)
    notes = gpu.empty((rows, 2), np.int32)
    zeros = gpu.optional(zero_points), int(zero_points is not None and zero_points.size > 1)
    kernel, team = gpu.kernel("integers", "pack_rows", x.dtype), gpu.team_for(rows, length)
    gpu.for_rows(kernel, rows, team, gpu.contiguous(x), *zeros, matrix, notes, length, matrix.shape[1])
    return _Packed(matrix, notes)


def _fits(x: Any, zero_points: Any, *per_row: tuple[int, ...]) -> bool:
    return zero_points is None or (zero_points.dtype == x.dtype and zero_points.shape in ((), (1,), *per_row))


@tuned("MatMulInteger")
def bind_integer_product(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    if any(value.dtype not in (DType.INT8, DType.UINT8) for value in node.operands):
        return None
    return _integer_product(gpu, (node.input(1), node.input(3)), shared)


@tuned("QLinearMatMul")
def bind_quantized_product(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    types = [value.dtype for value in node.operands]
    if len(types) != 8 or not {types[slot] for slot in (0, 2, 3, 5, 7)} <= {DType.INT8, DType.UINT8}:
        return None
    multiply, limits = _integer_product(gpu, (node.input(3), node.input(5)), lambda *_: None), np.iinfo(types[7].numpy)
    result = f"saturate(rint((float)v0 * (v1 * v2 / v3)) + v4, {limits.min}, {limits.max})"
    requantize = Chain(gpu, ElementwiseCode((DType.INT32, types[1], types[4], *types[6:]), (), types[7], result))

    def step(*inputs: DeviceArray) -> DeviceArray:
        a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
        is_plain = a_scale.size == y_scale.size == y_zero.size == 1 and b_scale.shape in ((), (1,), b.shape[1:])
        if not is_plain or (sums := multiply(a, b, a_zero, b_zero)) is None:
            return shared(*inputs)
        return requantize(sums, a_scale.reshape(()), b_scale, y_scale.reshape(()), y_zero.reshape(()))

    return step


def _integer_product(gpu: Gpu, weights: tuple[Value | None, ...], shared: Step) -> Step:
    finish = gpu.kernel("integers", "subtract_zero_points", _BYTE)
    is_constant = all(value is None or value.constant is not None for value in weights)
    kept: list[_Packed] = []  # the weights, packed in the first run

    def step(a: DeviceArray, b: DeviceArray, a_zero: DeviceArray = None, b_zero: DeviceArray = None) -> DeviceArray:
        if b.ndim != 2 or a.shape[-1:] != b.shape[:1] or not a.size or not b.size:
            return shared(a, b, a_zero, b_zero)
        length, columns = b.shape
        if not _fits(a, a_zero, (*a.shape[:-1], 1)) or not _fits(b, b_zero, (columns,), (1, columns)):
            return shared(a, b, a_zero, b_zero)
        left, right = _pack(gpu, a, a_zero), kept[0] if kept else _pack(gpu, b.T, b_zero, pad_rows=True)
        if is_constant and not kept:
            kept.append(right)
        (m, k), n = left.matrix.shape, right.matrix.shape[0]
        products, y = gpu.empty((m, n), np.int32), gpu.empty((*a.shape[:-1], columns), np.int32)
        addresses = left.matrix.data.ptr, right.matrix.data.ptr, products.data.ptr
        gpu.gemm(Gemm(m, n, k, False, k, True, k), _BYTE, *addresses)
        gpu.for_elements(finish, y.size, products, left.notes, right.notes, y, columns, n, length)
        return y

    return step


@tuned("QuantizeLinear", "DequantizeLinear")
def bind_quantization(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    """By axis or in blocks. With one scale it is an expression, and can be part of a chain."""
    if (template := quantizing_template(node)) is None:
        return None
    types, result = tuple(value.dtype for value in node.operands), template.format("v0", "v1", "v2")
    chain = Chain(gpu, ElementwiseCode(types, (), node.output.dtype, result))
    axis, block = node.get("axis", 1), node.get("block_size")

    def step(x: DeviceArray, *given: DeviceArray) -> DeviceArray:
        parameters = [array for array in given if array is not None]
        if all(array.size == 1 for array in parameters):
            return chain(x, *[array.reshape(()) for array in parameters])
        place = normalize_axis(0 if x.ndim == 1 else axis, x.ndim)
        before, size, after = x.shape[:place], x.shape[place], x.shape[place + 1 :]
        expected = (*before, size // block, *after) if block else (size,)
        if (block and size % block) or any(array.shape != expected for array in parameters):
            return shared(x, *given)
        if not block:
            return chain(x, *[array.reshape(size, *[1] * len(after)) for array in parameters])
        spread = [array.reshape(*before, size // block, 1, *after) for array in parameters]
        return chain(x.reshape(*before, size // block, block, *after), *spread).reshape(x.shape)

    return step


@tuned("DynamicQuantizeLinear")
def bind_dynamic_quantization(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    if node.operands[0].dtype is not DType.FLOAT:
        return None
    find_ranges, quantize = (gpu.kernel("quantize", name, DType.FLOAT.numpy) for name in ("find_ranges", "quantize"))

    def step(x: DeviceArray) -> Any:
        if not x.size:
            return shared(x)
        x, length = gpu.contiguous(x), max(_SHORTEST_PIECE, -(-x.size // _MAX_PIECES))
        pieces, team = -(-x.size // length), gpu.team_for(1, length)
        ranges = gpu.empty((pieces, 2), np.float32)
        results = gpu.empty(x.shape, np.uint8), gpu.empty((), np.float32), gpu.empty((), np.uint8)
        gpu.for_rows(find_ranges, pieces, team, x, ranges, length, x.size)
        gpu.for_rows(quantize, pieces, team, x, ranges, *results, length, x.size)
        return results

    return step
