"""Average pools of 8-bit tensors."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir import Dim, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, Trait
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.quantization import dequantize, draw_codes, draw_parameters, draw_type, quantize
from graphopt.ops.microsoft.quantized_types import Float32, Quantized
from graphopt.rewrite import Ops, known, require

_SAME = ("SAME_UPPER", "SAME_LOWER")


def _floor_pads(
    kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int] | None, auto_pad: str, ceil_mode: int
) -> list[int]:
    """Pads that give the same windows without `ceil_mode`.

    With it, `count_include_pad` would differ: AveragePool leaves out what lies beyond the pads, and this one does not.
    """
    rank = len(kernel)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    geometry = zip(pads[rank:], strides, kernel, strict=True)
    return [*pads[:rank], *(min(pad + stride - 1, size - 1) if ceil_mode else pad for pad, stride, size in geometry)]


def _with_sizes(node: Node, pooled: Callable[[Shape], Sequence[Dim]]) -> list[Shape]:
    batch, *rest = known(node.operands[0].shape)
    if node.get("channels_last"):
        return [(batch, *pooled(tuple(rest[:-1])), rest[-1])]
    return [(batch, rest[0], *pooled(tuple(rest[1:])))]


def _shapes(node: Node, context: ShapeContext) -> list[Shape]:
    kernel, auto_pad = node.get("kernel_shape"), node.get("auto_pad")
    strides = node.get("strides") or [1] * len(kernel)
    pads = _floor_pads(kernel, strides, node.get("pads"), auto_pad, node.get("ceil_mode"))

    def count(axis: int, size: Dim) -> Dim:
        room = size - 1 if auto_pad in _SAME else size + pads[axis] + pads[axis + len(kernel)] - kernel[axis]
        return room // int(strides[axis]) + 1

    return _with_sizes(node, lambda sizes: [count(axis, size) for axis, size in enumerate(sizes)])


def _channels_first(op: Ops, x: Value, pool: Callable[[Value], Value], channels_last: int) -> Value:
    if not channels_last:
        return pool(x)
    rank = known(x.rank, "the rank of the input")
    pooled = pool(op.Transpose(x, perm=[0, rank - 1, *range(1, rank - 1)]))
    return op.Transpose(pooled, perm=[0, *range(2, rank), 1])


def _draw_call(rng: np.random.Generator, sizes: Sequence[int]) -> Call:
    dtype, channels_last = draw_type(rng), int(rng.integers(2))
    x = draw_codes(rng, dtype, (2, *sizes, 3) if channels_last else (2, 3, *sizes))
    parameters = [item for _ in range(2) for item in draw_parameters(rng, dtype)]
    return Call(x, *parameters, channels_last=channels_last)


def _sample(rng: np.random.Generator) -> Call:
    kernel = [int(size) for size in rng.integers(1, 4, rng.integers(1, 4))]
    call = _draw_call(rng, [size + int(rng.integers(5)) for size in kernel])
    auto_pad = str(rng.choice(["NOTSET"] * 4 + ["VALID", *_SAME]))
    call.settings.update(
        kernel_shape=kernel,
        auto_pad=auto_pad,
        strides=[int(rng.integers(1, size + 1 + (auto_pad not in _SAME))) for size in kernel],
        pads=[int(rng.integers(size)) for size in kernel * 2] if auto_pad == "NOTSET" else None,
        ceil_mode=int(rng.integers(2)),
        count_include_pad=int(rng.integers(2)),
    )
    return call


@MICROSOFT.operator(
    traits=[Trait.NEEDS_FLOAT32],
    shapes=_shapes,
    cost=lambda node: (0, math.prod(known(node.output.static_shape)) * math.prod(node.get("kernel_shape"))),
    sample=_sample,
)
def QLinearAveragePool(
    op: Ops,
    X: Quantized,
    x_scale: Float32,
    x_zero_point: Quantized | None,
    y_scale: Float32,
    y_zero_point: Quantized | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Quantized:
    require(auto_pad in ("NOTSET", "VALID", *_SAME), f"auto_pad={auto_pad!r} is not implemented")
    strides = strides or [1] * len(kernel_shape)

    def pool(x: Value) -> Value:
        return op.AveragePool(
            x,
            kernel_shape=kernel_shape,
            strides=strides,
            auto_pad=auto_pad if auto_pad in _SAME else None,
            pads=None if auto_pad in _SAME else _floor_pads(kernel_shape, strides, pads, auto_pad, ceil_mode),
            count_include_pad=count_include_pad,
        )

    y = _channels_first(op, dequantize(op, X, x_scale, x_zero_point), pool, channels_last)
    return quantize(op, y, y_scale, y_zero_point, X.dtype)


@MICROSOFT.operator(
    traits=[Trait.NEEDS_FLOAT32],
    shapes=lambda node, context: _with_sizes(node, lambda sizes: [1] * len(sizes)),
    cost=lambda node: (0, math.prod(known(node.operands[0].static_shape))),
    sample=lambda rng: _draw_call(rng, rng.integers(1, 5, rng.integers(1, 4))),
)
def QLinearGlobalAveragePool(
    op: Ops,
    X: Quantized,
    x_scale: Float32,
    x_zero_point: Quantized,
    y_scale: Float32,
    y_zero_point: Quantized,
    *,
    channels_last: int = 0,
) -> Quantized:
    y = _channels_first(op, dequantize(op, X, x_scale, x_zero_point), op.GlobalAveragePool, channels_last)
    return quantize(op, y, y_scale, y_zero_point, X.dtype)
