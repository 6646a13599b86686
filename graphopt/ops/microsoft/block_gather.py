"""A lookup in a table that is quantized in blocks."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from graphopt.ir import Array, DType, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, TypeConstraint
from graphopt.ops.microsoft.bit_fields import ceil_div, fields_of_bytes, require_bits, truncated
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.quantized_types import Real
from graphopt.rewrite import Ops, known, require

_INTEGERS = (DType.UINT8, DType.INT4, DType.UINT4)
_FLOATS = (DType.FLOAT8E4M3FN, DType.FLOAT8E4M3FNUZ, DType.FLOAT8E5M2, DType.FLOAT8E5M2FNUZ, DType.FLOAT4E2M1)

Table = Annotated[Value, TypeConstraint("Table", *_INTEGERS, *_FLOATS)]
Indices = Annotated[Value, TypeConstraint("Indices", DType.INT32, DType.INT64)]


def _unpacked_shape(data: Value, bits: int) -> Shape:
    *outer, last = known(data.shape, "the shape of the table")
    is_packed = known(data.dtype or None, "the type of the table") is DType.UINT8
    return (*outer, last * (8 // bits) if is_packed else last)


def _shapes(node: Node, context: ShapeContext) -> list[Shape]:
    require_bits(node.get("bits"))
    shape = _unpacked_shape(node.operands[0], node.get("bits"))
    axis = range(len(shape))[node.get("gather_axis")]
    return [(*shape[:axis], *known(node.operands[1].shape), *shape[axis + 1 :])]


def _packed(node: Node) -> dict[int, int]:
    data = node.operands[0]
    if data.dtype is not DType.UINT8 or data.static_shape is None or node.get("bits") not in (2, 4):
        return {}
    return {0: math.prod(data.static_shape) * 8 // node.get("bits")}


def _sample(rng: np.random.Generator) -> Call:
    dtype = DType(rng.choice([*_INTEGERS * 3, *_FLOATS]))
    shape = [int(size) for size in rng.integers(1, 5, rng.integers(2, 4))]
    gather_axis, quantize_axis = (int(axis) for axis in rng.integers(-len(shape), len(shape), 2))
    bits, block = 4, 16
    if dtype is DType.UINT8:
        bits, gather_axis, quantize_axis = int(rng.choice([2, 4, 8])), 0, len(shape) - 1
    shape[quantize_axis] = int(rng.integers(1, 12)) * 4 if dtype is DType.UINT8 else int(rng.integers(1, 40))
    blocks = list(shape)
    if dtype.is_float and rng.random() < 0.5:
        blocks = [size if rng.random() < 0.5 else 1 for size in shape]
        block *= int(rng.integers(2))
    blocks[quantize_axis] = ceil_div(shape[quantize_axis], block) if block else 1

    def codes(sizes: list[int]) -> Array:
        if dtype is DType.UINT8:
            return rng.integers(0, 256, (*sizes[:-1], ceil_div(sizes[-1] * bits, 8)), np.uint8)
        if dtype.is_float:
            return rng.uniform(-6, 6, sizes).astype(dtype.numpy)
        return (rng.integers(0, 16, sizes) - 8 * (dtype is DType.INT4)).astype(dtype.numpy)

    limit = shape[gather_axis] + 1
    indices = rng.integers(-limit, limit, rng.integers(1, 4, rng.integers(0, 3)))
    return Call(
        codes(shape),
        np.asarray(indices, rng.choice(["int32", "int64"])),
        rng.uniform(-1, 1, blocks).astype(rng.choice(["float32", "float16"], p=[0.75, 0.25])),
        codes(blocks) if dtype.is_integer and rng.random() < 0.5 else None,
        bits=bits,
        block_size=block,
        gather_axis=gather_axis,
        quantize_axis=quantize_axis,
    )


@MICROSOFT.operator(shapes=_shapes, cost=lambda node: (0, 0), packed=_packed, sample=_sample)
def GatherBlockQuantized(
    op: Ops,
    data: Table,
    indices: Indices,
    scales: Real,
    zero_points: Table | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    shared: Sequence[bool] = (),
) -> Real:
    """Only the rows that are asked for get decoded. An index out of range gives zeros."""
    require_bits(bits)
    known(data.static_shape, "the shape of the table")
    shape = [size for size in _unpacked_shape(data, bits) if isinstance(size, int)]
    axis, quantize_axis = range(len(shape))[gather_axis], range(len(shape))[quantize_axis]
    real, blocks = known(scales.dtype or None, "the type of the scales"), known(scales.static_shape, "their shape")
    index_rank, block_size = known(indices.rank, "the rank of the indices"), block_size or shape[quantize_axis]
    is_packed = data.dtype is DType.UINT8
    require(not is_packed or axis == 0, "a table of uint8 needs gather_axis=0")
    require(blocks[quantize_axis] == ceil_div(shape[quantize_axis], block_size), "the scales do not fit the table")
    if is_packed and bits < 8:
        require(axis != quantize_axis, "a packed table needs gather_axis and quantize_axis to differ")
        is_last = quantize_axis == len(shape) - 1
        require(is_last or zero_points is None, "packed zero points need quantize_axis to be the last")

    is_valid = op.And(op.GreaterOrEqual(indices, -shape[axis]), op.Less(indices, shape[axis]))
    rows = op.Where(is_valid, indices, 0)
    block_rows = rows
    if axis == quantize_axis:
        block_rows = op.Div(op.Mod(rows, shape[axis]), block_size)
    elif blocks[axis] != shape[axis]:
        require(blocks[axis] == 1, "the scales do not fit the table")
        block_rows = op.Mul(rows, 0)

    def decoded(table: Value, picks: Value, width: int, *, is_shared: bool) -> Value:
        if not is_packed:
            return _gather_narrow(op, table, picks, axis, real, is_shared=is_shared)
        return _decode(op, op.Gather(table, picks), op.constant(fields_of_bytes(bits), real), width)

    def for_each_element(by_block: Value) -> Value:
        if axis == quantize_axis:
            return by_block
        block_of = np.arange(shape[quantize_axis], dtype=np.int32) // block_size
        return op.Gather(by_block, block_of, axis=quantize_axis + (index_rank - 1) * (quantize_axis > axis))

    values = decoded(data, rows, shape[-1], is_shared=shared[0])
    if zero_points is not None:
        values = op.Sub(values, for_each_element(decoded(zero_points, block_rows, blocks[-1], is_shared=shared[3])))
    elif is_packed:
        values = op.Sub(values, 2 ** (bits - 1))
    values = op.Mul(values, for_each_element(op.Gather(scales, block_rows, axis=axis)))
    if inner := len(shape) - axis - 1:
        is_valid = op.Unsqueeze(is_valid, axes=list(range(index_rank, index_rank + inner)))
    return op.Where(is_valid, values, 0)


def _decode(op: Ops, packed: Value, meanings: Value, width: int) -> Value:
    """Replace each byte by its row of `meanings`, along the last axis."""
    *outer, length = known(packed.shape)
    assert isinstance(length, int)
    values = op.Gather(meanings, op.Cast(packed, to=DType.INT32))
    merged = op.Reshape(values, [*[0] * len(outer), length * known(meanings.static_shape)[1]])
    return truncated(op, merged, len(outer), width)


def _gather_narrow(op: Ops, table: Value, picks: Value, axis: int, real: DType, *, is_shared: bool) -> Value:
    """Gather takes neither 4-bit types nor float8, so a constant is stored as rows of bytes."""
    array, bits = table.array, table.dtype.bits
    if array is None or is_shared:
        return op.Gather(op.Cast(table, to=real), picks, axis=axis)
    count, *rest = np.moveaxis(array, axis, 0).shape
    codes: Array = np.moveaxis(array.view(np.uint8), axis, 0).reshape(count, math.prod(rest))
    if bits == 4:
        codes = np.pad(codes & 15, [(0, 0), (0, codes.shape[1] % 2)])
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    meanings = op.constant(fields_of_bytes(bits).view(array.dtype).astype(np.float32), real)
    rank = known(picks.rank)
    values = _decode(op, op.Gather(codes, picks), meanings, math.prod(rest))
    if len(rest) != 1:
        values = op.Reshape(values, [*[0] * rank, *rest])
    order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, rank + len(rest))]
    return op.Transpose(values, perm=order) if axis else values
