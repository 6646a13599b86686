"""Operators that the standard had on trial and dropped at opset 10. onnxruntime runs them only before that."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np

from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.legacy.domain import LEGACY
from graphopt.rewrite import Ops, known, require

T = Annotated[Value, TypeConstraint("T", DType.FLOAT16, DType.FLOAT, DType.DOUBLE)]

_END = np.iinfo(np.int64).max
_OPSET = 7
"""From here on, Add and Mul broadcast."""
_ARITHMETIC = (Trait.ELEMENTWISE, Trait.PLAIN_ARITHMETIC, Trait.ROUNDS)


def _same_shape(node: Node, context: ShapeContext) -> list[Shape | None]:
    return [node.operands[0].shape]


def _sampler(*attributes: str) -> Callable[[np.random.Generator], Call]:
    def sample(rng: np.random.Generator) -> Call:
        x = rng.standard_normal(rng.integers(1, 5, rng.integers(1, 4)), np.float32)
        return Call(x, outputs=1, **{name: rng.uniform(-2, 2) for name in attributes})

    return sample


@LEGACY.operator(traits=_ARITHMETIC, shapes=_same_shape, sample=_sampler("scale"), opset=_OPSET)
def Scale(op: Ops, input: T, *, scale: float = 1.0) -> T:
    return op.Mul(input, scale)


@LEGACY.operator(traits=_ARITHMETIC, shapes=_same_shape, sample=_sampler("alpha", "beta"), opset=_OPSET)
def Affine(op: Ops, X: T, *, alpha: float = 1.0, beta: float = 0.0) -> T:
    return op.Add(op.Mul(X, alpha), beta)


@LEGACY.operator(
    traits=[Trait.ELEMENTWISE, Trait.ROUNDS], shapes=_same_shape, sample=_sampler("alpha", "beta"), opset=_OPSET
)
def ScaledTanh(op: Ops, input: T, *, alpha: float | None = None, beta: float | None = None) -> T:
    return _scaled(op, op.Tanh, input, alpha, beta)


@LEGACY.operator(
    traits=[Trait.ELEMENTWISE, Trait.ROUNDS], shapes=_same_shape, sample=_sampler("alpha", "beta"), opset=_OPSET
)
def ParametricSoftplus(op: Ops, X: T, *, alpha: float | None = None, beta: float | None = None) -> T:
    return _scaled(op, op.Softplus, X, alpha, beta)


def _scaled(op: Ops, function: Callable[[Value], Value], x: Value, alpha: float | None, beta: float | None) -> Value:
    """`alpha * function(beta * x)`."""
    y = function(x if beta is None else op.Mul(x, beta))
    return y if alpha is None else op.Mul(y, alpha)


def _sample_image_scaler(rng: np.random.Generator) -> Call:
    x = rng.standard_normal(rng.integers(1, 5, 4), np.float32)
    return Call(x, scale=rng.uniform(-2, 2), bias=list(rng.standard_normal(x.shape[1:2])))


@LEGACY.operator(
    traits=[Trait.PLAIN_ARITHMETIC, Trait.ROUNDS],
    shapes=_same_shape,
    cost=lambda node: (0, 2 * math.prod(known(node.output.static_shape))),
    sample=_sample_image_scaler,
    opset=_OPSET,
)
def ImageScaler(op: Ops, input: T, *, scale: float = 1.0, bias: Sequence[float] | None = None) -> T:
    """`bias` has a number for each channel."""
    scaled = op.Mul(input, scale)
    return op.Add(scaled, op.constant(np.reshape(bias, (-1, 1, 1)), input.dtype)) if bias else scaled


def _crop_shapes(node: Node, context: ShapeContext) -> list[Shape]:
    batch, channels, height, width = known(node.operands[0].shape)
    left, top, right, bottom = node.get("border", ())
    return [(batch, channels, *(node.get("scale") or (height - top - bottom, width - left - right)))]


def _sample_crop(rng: np.random.Generator) -> Call:
    x = rng.standard_normal((2, 2, *rng.integers(5, 8, 2)), np.float32)
    size = rng.integers(1, 4, 2).tolist() if rng.random() < 0.5 else None
    return Call(x, border=rng.integers(0, 3, 4).tolist(), scale=size)


@LEGACY.operator(traits=[Trait.MOVING], shapes=_crop_shapes, sample=_sample_crop, opset=_OPSET)
def Crop(op: Ops, input: T, *, border: Sequence[int] | None = None, scale: Sequence[int] | None = None) -> T:
    """`border` is left, top, right and bottom. `scale` is a height and a width, which overrule the last two."""
    fits = len(border or ()) == 4 and len(scale or ()) in (0, 2)
    require(fits, "it needs four numbers as its border, and two or none as its scale")
    left, top, right, bottom = known(border)
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or _END, -right or _END]
    return op.Slice(input, starts=[top, left], ends=ends, axes=[2, 3])
