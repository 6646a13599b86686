"""Products with the transposes, scale or activation that onnxruntime's optimizer has moved into them."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from graphopt.ir import Dim, DType, Node, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.float_types import AnyFloat, floats, one_of, sizes
from graphopt.ops.microsoft.shape_rules import dims
from graphopt.rewrite import Ops, known, require

_FLOATS = DType.FLOAT, DType.FLOAT16, DType.DOUBLE
Number = Annotated[Value, TypeConstraint("T", *_FLOATS, DType.INT32, DType.INT64, DType.UINT32, DType.UINT64)]
Image = Annotated[Value, TypeConstraint("T", *_FLOATS)]

_CONV_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "HardSwish"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
_GEMM_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _order(rank: int, transposed: int, batch_transposed: int) -> list[int]:
    axes = list(range(rank))
    if batch_transposed and rank > 2:
        axes = [*axes[1:-1], 0, axes[-1]]
    return [*axes[:-2], *axes[:-3:-1]] if transposed else axes


def _matmul_shapes(node: Node, context: ShapeContext) -> list[Sequence[Dim]]:
    a, b = (
        tuple(shape[axis] for axis in _order(len(shape), node.get(f"trans{name}"), node.get(f"transBatch{name}")))
        for name, shape in zip("AB", (known(operand.shape) for operand in node.operands), strict=True)
    )
    context.same(a[-1], b[-2:][0])
    return [(*context.broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])]


def _sample_matmul(rng: np.random.Generator) -> Call:
    *batch, rows, depth, columns = sizes(rng, one_of(rng, 3, 4, 5))
    flags = {
        name: one_of(rng, 0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")[: 4 if batch else 2]
    }
    a, b = (
        floats(rng, *shape)
        .transpose(np.argsort(_order(len(shape), flags[f"trans{name}"], flags.get(f"transBatch{name}", 0))))
        .copy()
        for name, shape in (("A", (*batch, rows, depth)), ("B", (*batch, depth, columns)))
    )
    return Call(a, b, alpha=one_of(rng, None, 0.3), **flags)


@MICROSOFT.operator(traits=[Trait.WEIGHTED], shapes=_matmul_shapes, sample=_sample_matmul)
def FusedMatMul(
    op: Ops,
    a: AnyFloat,
    b: AnyFloat,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> AnyFloat:
    """`transBatchA` moves the first axis to the last but one, and `transA` then swaps the last two."""
    a, b = (
        op.Transpose(x, perm=_order(known(x.rank, "the rank of an input"), *flags)) if any(flags) else x
        for x, flags in ((a, (transA, transBatchA)), (b, (transB, transBatchB)))
    )
    return op.MatMul(a, b) if alpha == 1 else op.Mul(op.MatMul(a, b), alpha)


def _gemm_shapes(node: Node, context: ShapeContext) -> list[Sequence[Dim | None]]:
    a, b = (dims(node, slot, 2)[:: -1 if node.get(name) else 1] for slot, name in enumerate(("transA", "transB")))
    if a[1] is not None and b[0] is not None:
        context.same(a[1], b[0])
    return [(a[0], b[1])]


def _sample_gemm(rng: np.random.Generator) -> Call:
    (rows, depth, columns), flip_a, flip_b = sizes(rng, 3), one_of(rng, 0, 1), one_of(rng, 0, 1)
    a, b = floats(rng, *(rows, depth)[:: 1 - 2 * flip_a]), floats(rng, *(depth, columns)[:: 1 - 2 * flip_b])
    activation = one_of(rng, *_GEMM_ACTIVATIONS)
    settings: dict[str, Any] = {f"activation_{name}": one_of(rng, 0.25, 0.5) for name in _GEMM_ACTIVATIONS[activation]}
    settings |= {"alpha": one_of(rng, 1.0, 2.0), "beta": one_of(rng, 1.0, 0.5), "transA": flip_a, "transB": flip_b}
    return Call(a, b, one_of(rng, None, floats(rng, columns)), activation=activation, **settings)


@MICROSOFT.operator(traits=[Trait.WEIGHTED], shapes=_gemm_shapes, sample=_sample_gemm)
def FusedGemm(
    op: Ops,
    a: Number,
    b: Number,
    c: Number | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Number:
    y = op.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if activation == "ScaledTanh":
        return op.Mul(op.Tanh(op.Mul(y, known(activation_beta))), known(activation_alpha))
    if activation == "ParametricSoftplus":
        return op.Mul(op.Softplus(op.Mul(y, known(activation_beta))), known(activation_alpha))
    require(
        activation in _GEMM_ACTIVATIONS,
        f"an activation that onnxruntime does not fuse ({activation!r}) is not implemented",
    )
    given: dict[str, Any] = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return op.node(activation, y, **{name: given[name] for name in _GEMM_ACTIVATIONS[activation]}).output


def _sample_conv(rng: np.random.Generator) -> Call:
    batch, group, channels, filters = sizes(rng, 4, most=2)
    activation, stride = one_of(rng, *_CONV_ACTIVATIONS), one_of(rng, 1, 2)
    x, w = floats(rng, batch, group * channels, 6, 6), floats(rng, group * filters, channels, 3, 3)
    pads = one_of(rng, None, [1] * 4)
    z = floats(rng, batch, len(w), 6 // stride, 6 // stride)
    return Call(
        *(x, w, one_of(rng, None, floats(rng, len(w))), one_of(rng, None, z)),
        activation=activation,
        activation_params=[0.1, 0.6][: len(_CONV_ACTIVATIONS[activation])] or None,
        group=group,
        strides=[stride] * 2,
        pads=pads,
        auto_pad=None if pads else "SAME_UPPER",
    )


@MICROSOFT.operator(traits=[Trait.WEIGHTED], sample=_sample_conv)
def FusedConv(
    op: Ops,
    x: Image,
    w: Image,
    b: Image | None = None,
    z: Image | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Image:
    """`z` is added before the activation. The shape follows from Conv's rule."""
    window: dict[str, Any] = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = op.node("Conv", x, w, b, auto_pad=auto_pad, group=group, **window).output
    y = op.Add(y, z) if z else y
    if not activation:
        return y
    require(
        activation in _CONV_ACTIVATIONS,
        f"an activation that onnxruntime does not fuse ({activation!r}) is not implemented",
    )
    names, given = _CONV_ACTIVATIONS[activation], activation_params or ()
    require(not names or len(given) == len(names), f"{activation} needs {len(names)} activation_params")
    settings: dict[str, Any] = dict(zip(names, given, strict=False))
    return op.node(activation, y, **settings).output
