"""The Gaussian error linear unit and its approximations."""

import numpy as np

from graphopt.ops import Call, Trait
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.float_types import AnyFloat, floats, one_of, sizes
from graphopt.ops.microsoft.shape_rules import like_input
from graphopt.rewrite import Ops


def _sample_plain(rng: np.random.Generator) -> Call:
    return Call(3 * floats(rng, *sizes(rng, one_of(rng, 1, 2, 3))))


def _sample_biased(rng: np.random.Generator) -> Call:
    (x,) = _sample_plain(rng).inputs
    return Call(x, floats(rng, x.shape[-1]))


def _sample_fast(rng: np.random.Generator) -> Call:
    return one_of(rng, _sample_plain, _sample_biased)(rng)


def _sample_quick(rng: np.random.Generator) -> Call:
    return Call(*_sample_plain(rng).inputs, alpha=one_of(rng, None, 1.0, -0.5))


@MICROSOFT.operator(traits=[Trait.ELEMENTWISE], shapes=like_input, sample=_sample_plain, opset=20)
def Gelu(op: Ops, x: AnyFloat) -> AnyFloat:
    return op.Gelu(x)


@MICROSOFT.operator(shapes=like_input, sample=_sample_biased, opset=20)
def BiasGelu(op: Ops, x: AnyFloat, bias: AnyFloat) -> AnyFloat:
    return op.Gelu(op.Add(x, bias))


@MICROSOFT.operator(shapes=like_input, sample=_sample_fast, opset=20)
def FastGelu(op: Ops, x: AnyFloat, bias: AnyFloat | None = None) -> AnyFloat:
    return op.Gelu(x if bias is None else op.Add(x, bias), approximate="tanh")


@MICROSOFT.operator(traits=[Trait.ELEMENTWISE], shapes=like_input, sample=_sample_quick)
def QuickGelu(op: Ops, x: AnyFloat, *, alpha: float = 1.702) -> AnyFloat:
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))
