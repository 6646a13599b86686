"""The scale and the bias of a normalization, and the other nodes around it that it can absorb."""

from collections.abc import Collection

import numpy as np

from graphopt.ir import DType, Node, Shape, Tensor, Value
from graphopt.ir.dims import fits_within
from graphopt.passes.common.axes import axis_of, padded
from graphopt.passes.common.constants import filling
from graphopt.passes.common.neighbours import following
from graphopt.passes.common.views import reshape
from graphopt.rewrite import Match, Ops, P, known, require, rule

_LARGEST_SCALE, _LARGEST_HALF_SCALE = 2.0**32, 2.0**9
"""Kernels and formulas apply the scale at different steps, and a larger one may overflow in only one of them."""

NO_BIAS = -0.0
"""Adding it changes nothing, where adding 0.0 would clear the sign of a zero."""


def lies_along(parameter: Value, shape: Shape, axes: Collection[int]) -> bool:
    """Whether it has one element for each position along these axes of a shape, and is broadcast along the others."""
    if parameter.shape is None or len(parameter.shape) > len(shape):
        return False
    return padded(parameter.shape, len(shape)) == tuple(size if axis in axes else 1 for axis, size in enumerate(shape))


def require_ordinary_scale(scale: Value | None) -> None:
    if scale is not None and (factors := scale.array) is not None:
        largest = _LARGEST_HALF_SCALE if scale.dtype is DType.FLOAT16 else _LARGEST_SCALE
        require(not (np.abs(factors.astype(float)) > largest).any(), "the scale is extreme")


def filled(op: Ops, number: float, sizes: Shape | Value, dtype: DType) -> Value:
    """As a node, so that all normalizations share it, and folding decides whether it is worth storing."""
    if not isinstance(sizes, Value):
        require(all(isinstance(size, int) for size in sizes), "the size of the missing parameter is not known")
        sizes = op.constant(np.array(sizes, np.int64))
    return op.ConstantOfShape(sizes, value=Tensor([number], dtype))


def _parameter_axes(node: Node) -> range:
    if node.op == "InstanceNormalization":
        return range(1, 2)
    return range(axis_of(node), known(node.operands[0].rank, "the rank"))


x, constant, weight = P.var("x"), P.const("constant"), P.var("weight")
scale, bias = P.var("scale"), P.var("bias")
norm = P.op({"LayerNormalization", "RMSNormalization", "InstanceNormalization"}, x, scale, P.maybe(bias))


@rule(norm * constant | norm + constant, exact=False)
def absorb_affine_into_normalization(m: Match, op: Ops) -> Value:
    """A constant factor or term after a normalization goes into its scale and bias."""
    node, shape = m[norm].node, known(m[x].shape, "the shape")
    require(m[x].dtype is m[scale].dtype is DType.FLOAT, "the type is not float")
    require(m.root.op == "Mul" or node.op != "RMSNormalization", "RMSNormalization has no bias")
    axes, factors = _parameter_axes(node), m.array(scale)
    require(factors.shape == tuple(shape[axis] for axis in axes), "the scale is broadcast")
    spread = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    require(fits_within(m[constant].shape, spread), "the constant varies along other axes than the scale")
    numbers = np.broadcast_to(m.array(constant), np.array(spread)).reshape(factors.shape)
    terms = m.array(bias) if bias in m else None
    require(terms is None or terms.shape == factors.shape, "the bias is broadcast")
    if m.root.op == "Add":
        total = numbers if terms is None else terms + numbers
        require(np.isfinite(total).all(), "the merged bias is not finite")
        require(terms is None or np.abs(terms).max(initial=0) <= 2**8, "the two terms could cancel")
        return op.like(node, m[x], m[scale], np.array(total))
    merged = [old * numbers for old in (factors, terms) if old is not None]
    ordinary = (np.abs(numbers) <= 2**16) & (np.abs(numbers) >= 2**-24)
    require(ordinary.all() and all((np.abs(new) <= _LARGEST_SCALE).all() for new in merged), "the factor is extreme")
    return op.like(node, m[x], *merged)


widened = P.op({"LayerNormalization", "RMSNormalization"}, P.Cast(x, to=DType.FLOAT).shared(), scale)


@rule(P.Cast(widened, to=DType.FLOAT16) * weight, exact=False)
def absorb_casts_into_normalization(m: Match, op: Ops) -> Value:
    """Normalizing float16 in single precision, and scaling afterwards, is what the operators do by themselves."""
    node, shape = m[widened].node, known(m[x].shape, "the shape")
    require(m[x].dtype is DType.FLOAT16 and node.get("stash_type") == DType.FLOAT, "the types are others")
    require(filling(m[scale]) == 1, "it scales in single precision")
    axes = _parameter_axes(node)
    require(lies_along(m[weight], shape, axes), "the weight is not a scale for the normalized axes")
    return op.like(node, m[x], reshape(op, m[weight], shape[axes[0] :]))


grouped = P.Reshape(x)
per_group = P.InstanceNormalization(grouped, scale, bias)


@rule(P.Reshape(per_group) * weight, opset=21, exact=False)
def fuse_group_normalization(m: Match, op: Ops) -> dict[Value, Value]:
    """InstanceNormalization of groups of channels is GroupNormalization. onnxruntime runs it slower, so ask for it."""
    shape, groups = known(m[x].shape, "the shape"), known(m[grouped].output.shape, "the shape")
    require(len(shape) > 1 and m.root.output.shape == shape and groups[0] == shape[0], "it regroups the batch")
    channels, count = shape[1], groups[1]
    whole = isinstance(channels, int) and isinstance(count, int) and count and channels % count == 0
    require(whole, "the groups are not of whole channels")
    require(filling(m[scale]) == 1 and filling(m[bias]) == 0, "each group has a scale or a bias")
    require(lies_along(m[weight], shape, [1]), "the weight is not per channel")
    require_ordinary_scale(m[weight])
    last, term = m.root.output, filled(op, NO_BIAS, (channels,), m[x].dtype)
    if (step := following(last, "Add")) and lies_along(step[0], shape, [1]):
        last, term = step[1], reshape(op, step[0], (channels,))
    settings = {"num_groups": count, "epsilon": m[per_group].epsilon}
    factor = reshape(op, m[weight], (channels,))
    return {last: op.node("GroupNormalization", m[x], factor, term, outputs=1, **settings).output}


RULES = [absorb_affine_into_normalization, absorb_casts_into_normalization]
