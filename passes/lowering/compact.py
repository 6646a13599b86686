"""Finds the products and the lookups whose weights a file stores in fewer than 32 bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Model, Node, Tensor, Value
from graphopt.runtime.compact import Blocked, join_bytes, split_bytes
from graphopt.runtime.registry import find_kernel

HALVES = DType.FLOAT16, DType.BFLOAT16

BLOCK_UNIT = 16
"""A block is a multiple of this, or covers the whole depth."""

_REALS = DType.FLOAT, *HALVES
_CODES = DType.INT2, DType.UINT2, DType.INT4, DType.UINT4, DType.INT8, DType.UINT8


class Matrix(NamedTuple):
    """Weights that have not been read yet. Two with the same key are the same."""

    key: Hashable
    dtype: DType
    """Of the elements as they are stored."""
    depth: int
    columns: int
    read: Callable[[], Blocked | Array | None]
    """Floats come with a row for each column. None stands for contents that no kernel takes."""


class _Stored(NamedTuple):
    """A constant, seen as a matrix."""

    tensor: Tensor
    shape: tuple[int, ...]
    is_transposed: bool = False

    @property
    def seen(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.is_transposed else self.shape

    def transposed(self, does: bool = True) -> _Stored:
        return self._replace(is_transposed=self.is_transposed != does)

    def numpy(self) -> Array:
        array = self.tensor.numpy().reshape(self.shape)
        return array.T if self.is_transposed else array


def product_weights(model: Model, node: Node) -> Matrix | None:
    """The constant right operand of a MatMulNBits, a MatMul, or a Gemm that is no more than a MatMul and an Add."""
    if node.op == "com.microsoft::MatMulNBits" and _is_stock(model, node):
        depth, columns, bits, block = map(node.get, ("K", "N", "bits", "block_size"))
        if node.input(4) or node.get("weight_prepacked") or min(depth, columns, block) < 1:
            return None
        fits = node.operands[1].static_shape == (columns, -(-depth // block), block * bits // 8)
        return _of_bytes(model, node.inputs[1:4], bits, block, depth, columns) if fits else None
    is_gemm = node.op == "Gemm" and node.opset >= 7 and node.get("alpha") == node.get("beta") == 1
    if not (node.op == "MatMul" or (is_gemm and not node.get("transA"))) or not _is_stock(model, node):
        return None
    return _matrix(model, node.operands[1], by_rows=bool(node.get("transB")))


def lookup_table(model: Model, node: Node) -> Matrix | None:
    """The constant that a Gather or a GatherBlockQuantized picks from. Its rows are the matrix's columns."""
    if node.op == "Gather" and node.get("axis") in (0, -2) and _is_stock(model, node):
        return _matrix(model, node.operands[0], by_rows=True)
    if node.op != "com.microsoft::GatherBlockQuantized" or not _is_stock(model, node):
        return None
    shape, bits, block = node.operands[0].static_shape or (), node.get("bits"), node.get("block_size")
    if len(shape) != 2 or node.get("gather_axis") not in (0, -2) or node.get("quantize_axis") not in (1, -1):
        return None
    if bits not in (2, 4, 8) or min(*shape, block) < 1 or node.operands[2].rank != 2:
        return None
    return _of_bytes(model, (node.input(0), node.input(2), node.input(3)), bits, block, shape[1] * 8 // bits, shape[0])


def _is_stock(model: Model, node: Node) -> bool:
    """Whether it is the built-in operator: no function or user's kernel overrides it."""
    kernel = find_kernel(node)
    return not model.callee(node) and (kernel is None or kernel.is_builtin)


def _source(model: Model, value: Value) -> tuple[Value, bool]:
    """What the value is, but for widening and perhaps transposing a matrix."""
    is_transposed = False
    while (node := value.producer) is not None and value.constant is None and _is_stock(model, node):
        if node.op == "Transpose" and value.rank == 2 and node.get("perm") in (None, (1, 0)):
            is_transposed = not is_transposed
        elif not (node.op == "Cast" and value.dtype is DType.FLOAT and node.operands[0].dtype in HALVES):
            break
        value = node.operands[0]
    return value, is_transposed


def _stored(model: Model, value: Value | None) -> _Stored | None:
    if value is None:
        return None
    value, is_transposed = _source(model, value)
    shape = value.static_shape
    if (node := value.producer) is not None and node.op == "Reshape" and _is_stock(model, node):
        value = node.operands[0]
    tensor = value.constant
    if type(tensor) is not Tensor or shape is None or math.prod(shape) != tensor.size or not tensor.size:
        return None
    return _Stored(tensor, shape, is_transposed)


def _matrix(model: Model, value: Value, *, by_rows: bool) -> Matrix | None:
    """`by_rows` says that the value has a row for each column."""
    if value.rank != 2 or value.dtype not in _REALS:
        return None
    source, is_transposed = _source(model, value)
    if (node := source.producer) is not None and node.op == "DequantizeLinear" and _is_stock(model, node):
        return _dequantized(model, node, by_rows=by_rows != is_transposed)
    if (stored := _stored(model, value)) is None:
        return None
    stored = stored.transposed(not by_rows)
    return Matrix(stored, stored.tensor.dtype, stored.seen[1], stored.seen[0], stored.numpy)


def _dequantized(model: Model, node: Node, *, by_rows: bool) -> Matrix | None:
    """In blocks along the depth, or with one scale for each column or for all."""
    codes, scales, zeros = (_stored(model, node.input(slot)) for slot in range(3))
    if codes is None or scales is None or (node.input(2) is not None and zeros is None):
        return None
    dtype = codes.tensor.dtype
    if dtype not in _CODES or scales.tensor.dtype not in _REALS or (zeros and zeros.tensor.dtype is not dtype):
        return None
    codes, scales, zeros = (
        codes.transposed(not by_rows),
        scales.transposed(not by_rows),
        zeros and zeros.transposed(not by_rows),
    )
    (columns, depth), block = codes.seen, node.get("block_size", 0)
    is_along_depth = node.get("axis", 1) in ((1, -1) if by_rows else (0, -2))
    if scales.tensor.size == 1:
        block = depth
    elif block > 0:
        if not is_along_depth or scales.seen != (columns, -(-depth // block)):
            return None
    elif node.get("axis", 1) in ((0, -2) if by_rows else (1, -1)) and scales.shape == (columns,):
        block = depth
    else:
        return None
    if (block < depth and block % BLOCK_UNIT) or (zeros and zeros.seen != scales.seen):
        return None
    bits, shape = dtype.bits, (columns, -(-depth // block))

    def spread(array: Array) -> Array:
        return np.broadcast_to(array.reshape(-1, shape[1]), shape)

    def unsigned(array: Array) -> Array:
        fields: Array = array.view(np.uint8) & (2**bits - 1)
        return fields if dtype.is_unsigned else fields ^ 2 ** (bits - 1)

    def read() -> Blocked | None:
        points = unsigned(zeros.numpy() if zeros else np.zeros(scales.seen, np.uint8))
        return _checked(
            join_bytes(unsigned(codes.numpy()), bits), spread(scales.numpy()), spread(points), bits, block, depth
        )

    return Matrix((codes, scales, zeros, block), dtype, depth, columns, read)


def _of_bytes(
    model: Model, operands: tuple[Value | None, ...], bits: int, block: int, depth: int, columns: int
) -> Matrix | None:
    """The layout of com.microsoft: rows of packed codes, rows of scales, and rows of packed zero points."""
    given = [value for value in operands if value is not None]
    parts = [part for value in given if (part := _stored(model, value)) and not part.is_transposed]
    if len(parts) != len(given) or bits not in (2, 4, 8) or block % BLOCK_UNIT:
        return None
    codes, scales, *zeros = (part.tensor for part in parts)
    blocks = -(-depth // block)
    if codes.dtype is not DType.UINT8 or scales.dtype not in _REALS or scales.size != columns * blocks:
        return None
    if any(points.dtype is not DType.UINT8 or points.size != columns * -(-blocks * bits // 8) for points in zeros):
        return None

    def read() -> Blocked | None:
        rows = [tensor.numpy().reshape(columns, -1) for tensor in (codes, scales, *zeros)]
        return _checked(rows[0], rows[1], split_bytes(rows[2], bits)[:, :blocks] if zeros else None, bits, block, depth)

    return Matrix((codes, scales, *zeros, bits, block, depth), DType[f"UINT{bits}"], depth, columns, read)


def _checked(codes: Array, scales: Array, zeros: Array | None, bits: int, block: int, depth: int) -> Blocked | None:
    """A kernel scales the sum of a block and not each weight, which differs if a scale is not finite."""
    if not np.isfinite(scales).all():
        return None
    return Blocked(
        codes, scales, None if zeros is None or (zeros == 2 ** (bits - 1)).all() else zeros, bits, block, depth
    )
