"""Matrix products with a weight that is quantized in blocks."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.bit_fields import ceil_div, fields_of_bytes, require_bits, truncated
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.quantized_types import Bytes, Int32, Real
from graphopt.rewrite import Ops, known, require

ZeroPoints = Annotated[Value, TypeConstraint("ZeroPoints", DType.UINT8, DType.FLOAT, DType.FLOAT16, DType.BFLOAT16)]

_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_CODEBOOKS = {0: np.concatenate([_FP4, -_FP4]), 1: np.array(_NF4)}


def _shapes(node: Node, context: ShapeContext) -> list[Shape]:
    *batch, depth = known(node.operands[0].shape)
    inner, outer = ("K", "N") if node.get("transB", 1) else ("N", "K")
    context.same(depth, node.get(inner))
    return [(*batch, node.get(outer))]


def _cost(node: Node) -> tuple[int, int]:
    *batch, width = known(node.output.static_shape)
    rows = math.prod(batch)
    return rows * node.get("K") * node.get("N"), rows * width * (node.input(5) is not None)


def _packed(node: Node) -> dict[int, int]:
    return {} if 0 in (node.operands[1].shape or ()) else {1: node.get("K") * node.get("N")}


def _sample_n_bits(rng: np.random.Generator) -> Call:
    bits, block = int(rng.choice([2, 4, 4, 8])), int(rng.choice([16, 32]))
    depth, width = int(rng.choice([block, 2 * block, int(rng.integers(1, 70))])), int(rng.integers(1, 6))
    blocks, real = ceil_div(depth, block), rng.choice(["float32", "float16"], p=[0.75, 0.25])
    shape = (-1,) if rng.random() < 0.3 else (width, -1)
    zero_points = groups = None
    if rng.random() < 0.5:
        zero_points = rng.integers(0, 256, width * ceil_div(blocks * bits, 8), np.uint8).reshape(shape)
    elif bits == 4 and rng.random() < 0.4:
        zero_points = rng.uniform(0, 15, width * blocks).astype(real).reshape(shape)
    # Beside g_idx, onnxruntime takes no notice of packed zero points.
    if bits == 4 and depth % block == 0 and (zero_points is None or zero_points.dtype == real) and rng.random() < 0.4:
        groups = rng.permutation(np.arange(depth, dtype=np.int32) // block)
    return Call(
        rng.standard_normal((*rng.integers(1, 4, rng.integers(0, 3)), depth)).astype(real),
        rng.integers(0, 256, (width, blocks, block * bits // 8), np.uint8),
        (rng.uniform(-1, 1, width * blocks) / 2**bits).astype(real).reshape(shape),
        zero_points,
        groups,
        rng.standard_normal(width).astype(real) if rng.random() < 0.4 else None,
        K=depth,
        N=width,
        bits=bits,
        block_size=block,
    )


@MICROSOFT.operator(
    traits=[Trait.WEIGHTED], shapes=_shapes, cost=_cost, packed=_packed, sample=_sample_n_bits, opset=21
)
def MatMulNBits(
    op: Ops,
    A: Real,
    B: Bytes,
    scales: Real,
    zero_points: ZeroPoints | None = None,
    g_idx: Int32 | None = None,
    bias: Real | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
    shared: Sequence[bool] = (),
) -> Real:
    """`accuracy_level` allows a runtime to round A. Not rounding it meets every level."""
    require(not weight_prepacked, "weight_prepacked, a layout for CUDA, is not implemented")
    require_bits(bits)
    require(block_size > 0 and block_size * bits % 8 == 0, f"block_size={block_size} is not implemented")
    real, blocks = known(scales.dtype or None, "the type of the scales"), ceil_div(K, block_size)
    if 0 in known(B.static_shape, "the shape of B"):
        zeros = op.Expand(op.constant(0, real), op.Concat(op.Shape(A, end=-1), [N], axis=0))
        return zeros if bias is None else op.Add(zeros, bias)
    require(B.static_shape == (N, blocks, block_size * bits // 8), "the shape of B does not fit K, N and block_size")
    codes = _transposed_codes(op, B, bits, (K, N), signed=zero_points is None, in_graph=shared[1])
    scales = _transposed(op, scales, (blocks, N), in_graph=shared[2])
    has_fractions = zero_points is not None and zero_points.dtype is not DType.UINT8
    if zero_points is not None and has_fractions:
        zero_points = _transposed(op, zero_points, (blocks, N), in_graph=shared[3])
    elif zero_points is not None:
        zero_points = _transposed_codes(op, zero_points, bits, (blocks, N), signed=False, in_graph=shared[3])
    if g_idx is None and not has_fractions:
        weight = op.DequantizeLinear(codes, scales, zero_points, axis=0, block_size=block_size)
    else:
        one = op.constant(1, real)
        block_of_row = np.arange(K, dtype=np.int32) // block_size if g_idx is None else truncated(op, g_idx, 0, K)
        weight = op.DequantizeLinear(codes, one)
        if zero_points is not None:
            offsets = op.Cast(zero_points, to=real) if has_fractions else op.DequantizeLinear(zero_points, one)
            weight = op.Sub(weight, op.Gather(offsets, block_of_row))
        weight = op.Mul(weight, op.Gather(scales, block_of_row))
    product = op.MatMul(A, weight)
    return product if bias is None else op.Add(product, bias)


def _transposed(op: Ops, x: Value, shape: tuple[int, int], *, in_graph: bool) -> Value:
    """A matrix, which may be flattened, transposed to this shape."""
    if not in_graph and (array := x.array) is not None:
        return op.constant(array.reshape(shape[::-1]).T)
    return op.Transpose(x if x.shape == shape[::-1] else op.Reshape(x, shape[::-1]), perm=[1, 0])


def _transposed_codes(
    op: Ops, packed: Value, bits: int, shape: tuple[int, int], *, signed: bool, in_graph: bool
) -> Value:
    """Rows of packed numbers as the columns of a matrix of the integer type of that width. `signed` centres them on 0.

    Bytes that another node reads too, as a tied embedding does, are unpacked `in_graph`, so that the file holds them
    once. Runtimes fold those nodes when they load it.
    """
    height, width = shape
    dtype, middle = DType[f"{'' if signed else 'U'}INT{bits}"], 2 ** (bits - 1)
    if not in_graph and (array := packed.array) is not None:
        fields = (fields_of_bytes(bits).astype(np.int16) - middle * signed).astype(dtype.numpy)
        rows = np.take(fields.view(f"u{8 // bits}"), array.reshape(width, -1)).view(dtype.numpy)
        return op.constant(rows[:, :height].T)
    codes = op.Transpose(op.Reshape(packed, [width, -1]), perm=[1, 0])
    if bits < 8:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
        shifted = op.BitShift(op.Reshape(codes, [-1, 1, width]), shifts, direction="RIGHT")
        codes = op.Reshape(op.BitwiseAnd(shifted, 2**bits - 1), [-1, width])
    codes = truncated(op, codes, 0, height)
    if signed:
        codes = op.Sub(op.Cast(codes, to=DType.INT8 if bits < 8 else DType.INT16), middle)
    return codes if codes.dtype is dtype else op.Cast(codes, to=dtype)


def _sample_bnb4(rng: np.random.Generator) -> Call:
    depth, width, block = int(rng.integers(1, 40)), int(rng.integers(1, 6)), int(rng.choice([16, 32, 64]))
    real = rng.choice(["float32", "float16"], p=[0.75, 0.25])
    return Call(
        rng.standard_normal((*rng.integers(1, 4, rng.integers(1, 3)), depth)).astype(real),
        rng.integers(0, 256, ceil_div(depth * width, 2), np.uint8),
        rng.uniform(0.1, 1, ceil_div(depth * width, block)).astype(real),
        K=depth,
        N=width,
        block_size=block,
        quant_type=int(rng.integers(2)),
    )


@MICROSOFT.operator(traits=[Trait.WEIGHTED], shapes=_shapes, cost=_cost, packed=_packed, sample=_sample_bnb4)
def MatMulBnb4(
    op: Ops,
    A: Real,
    B: Bytes,
    absmax: Real,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Real:
    """Each half of a byte, the high one first, indexes a codebook. Blocks run through the flattened [N, K] matrix."""
    require(quant_type in _CODEBOOKS, f"quant_type={quant_type} is not implemented")
    require(transB, "transB=0, which serves training, is not implemented")
    real, blocks = known(absmax.dtype or None, "the type of absmax"), ceil_div(K * N, block_size)
    pairs = op.constant(_CODEBOOKS[quant_type][fields_of_bytes(4)[:, ::-1]], real)
    # Unlike a plain Cast, DequantizeLinear keeps optimizers from folding what follows into a float weight.
    indices = op.Cast(op.DequantizeLinear(B, np.float32(1)), to=DType.INT32)
    values = op.Reshape(op.Gather(pairs, indices), [-1])
    if missing := blocks * block_size - known(values.static_shape, "the shape of B")[0]:
        values = op.Pad(values, pads=[0, missing])
    scaled = op.Mul(op.Reshape(values, [blocks, block_size]), op.Reshape(absmax, [blocks, 1]))
    weight = op.Reshape(truncated(op, op.Reshape(scaled, [-1]), 0, K * N), [N, K])
    return op.MatMul(A, op.Transpose(weight, perm=[1, 0]))
