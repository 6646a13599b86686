"""Activation functions, and Clip."""

import functools
import math
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.erf import erf
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("Relu")
def relu(xp: Namespace, x: Array) -> Array:
    return _clamp(xp, x, 0, None if x.dtype.kind in "iu" else np.inf)


@KERNELS.add("LeakyRelu")
def leaky_relu(xp: Namespace, x: Array, *, alpha: float = 0.01) -> Array:
    wide = widen(x)
    if 0 < alpha <= 1:  # several times faster than choosing by a mask
        return xp.asarray(xp.maximum(wide, wide * alpha), x.dtype)
    return xp.asarray(xp.where(wide < 0, wide * alpha, wide), x.dtype)


@KERNELS.add("PRelu", since=7)
def prelu(xp: Namespace, x: Array, slope: Array) -> Array:
    wide = widen(x)
    return xp.asarray(xp.where(wide < 0, wide * widen(slope), wide), x.dtype)


@KERNELS.add("PRelu")
def prelu_by_channel(xp: Namespace, x: Array, slope: Array) -> Array:
    if slope.ndim == 1 and x.ndim > 2 and slope.shape[0] == x.shape[1]:
        slope = slope.reshape(slope.shape + (1,) * (x.ndim - 2))
    return prelu(xp, x, slope)


@KERNELS.add("ThresholdedRelu")
def thresholded_relu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x)
    return xp.asarray(xp.where(wide > alpha, wide, 0), x.dtype)


@KERNELS.add("Shrink", since=9)
def shrink(xp: Namespace, x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    wide = widen(x)
    return xp.asarray(xp.where(wide < -lambd, wide + bias, xp.where(wide > lambd, wide - bias, 0)), x.dtype)


@KERNELS.add("Elu")
def elu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x)
    return xp.asarray(xp.where(wide < 0, alpha * xp.expm1(wide), wide), x.dtype)


@KERNELS.add("Selu")
def selu(xp: Namespace, x: Array, *, alpha: float, gamma: float) -> Array:
    """Unlike Elu, it takes the exponential branch at zero, which gives +0 for -0. So does adding 0."""
    return xp.asarray(gamma * elu(xp, widen(x) + 0.0, alpha=alpha), x.dtype)


@KERNELS.add("Celu", since=12)
def celu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x) + 0.0  # the definition gives +0 for -0
    return xp.asarray(xp.maximum(0, wide) + xp.minimum(0, alpha * xp.expm1(wide / alpha)), x.dtype)


@KERNELS.add("Sigmoid")
def sigmoid(xp: Namespace, x: Array) -> Array:
    y = xp.asarray(xp.negative(widen(x)))
    xp.exp(y, out=y)
    y += 1
    return xp.asarray(xp.reciprocal(y, out=y), x.dtype)


@KERNELS.add("HardSigmoid")
def hard_sigmoid(xp: Namespace, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    y = xp.asarray(widen(x) * alpha)
    y += beta
    return xp.asarray(y.clip(0, 1, out=y), x.dtype)


@KERNELS.add("HardSwish", since=14)
def hard_swish(xp: Namespace, x: Array) -> Array:
    wide = widen(x)
    y = hard_sigmoid(xp, wide, alpha=1 / 6)
    y *= wide
    return xp.asarray(y, x.dtype)


@KERNELS.add("Softplus")
def softplus(xp: Namespace, x: Array) -> Array:
    wide = widen(x)
    return xp.asarray(xp.maximum(wide, 0) + xp.log1p(xp.exp(-xp.abs(wide))), x.dtype)


@KERNELS.add("Softsign")
def softsign(xp: Namespace, x: Array) -> Array:
    wide = widen(x)
    return xp.asarray(wide / (1 + xp.abs(wide)), x.dtype)


@KERNELS.add("Mish", since=18)
def mish(xp: Namespace, x: Array) -> Array:
    wide = widen(x)
    return xp.asarray(wide * xp.tanh(softplus(xp, wide)), x.dtype)


@KERNELS.add("Swish", since=24)
def swish(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x)
    y = sigmoid(xp, wide if alpha == 1 else wide * alpha)
    y *= wide
    return xp.asarray(y, x.dtype)


@KERNELS.add("Gelu", since=20)
def gelu(xp: Namespace, x: Array, *, approximate: str = "none") -> Array:
    wide = widen(x)
    if approximate == "none":
        y = erf(xp, wide * math.sqrt(0.5))
        y += 1
        y *= 0.5
    elif approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u), which is faster and does not cancel
        scale = 2 * math.sqrt(2 / math.pi)
        y = xp.asarray(wide * wide)
        y *= 0.044715 * scale
        y += scale
        y *= wide
        y = sigmoid(xp, y)
    else:
        raise ValueError(f"unknown approximation {approximate!r}")
    y *= wide
    return xp.asarray(y, x.dtype)


@KERNELS.add("SwiGLU", since=28)
def swiglu(xp: Namespace, gate: Array, value: Array, *, alpha: float = 1.0) -> Array:
    return _gated(xp, swish(xp, widen(gate), alpha=alpha), value)


@KERNELS.add("GeGLU", since=29)
def geglu(xp: Namespace, gate: Array, value: Array, *, approximate: str = "none") -> Array:
    return _gated(xp, gelu(xp, widen(gate), approximate=approximate), value)


def _gated(xp: Namespace, activated: Array, value: Array) -> Array:
    if activated.shape != value.shape:
        raise ValueError("the gate and the value differ in shape")
    activated *= widen(value)
    return xp.asarray(activated, value.dtype)


@KERNELS.add("Clip", since=11)
def clip(xp: Namespace, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """An omitted bound is the type's finite limit, so it does clip an infinity. A bound of NaN clips nothing."""
    smallest, largest = _finite_range(x.dtype)
    return _clamp(xp, x, _bound(xp, low, smallest, -np.inf), _bound(xp, high, largest, np.inf))


@KERNELS.add("Clip")
def clip_by_attributes(xp: Namespace, x: Array, *, min: float = -np.inf, max: float = np.inf) -> Array:
    return _clamp(xp, x, min, max)


def _clamp(xp: Namespace, x: Array, low: Any, high: Any) -> Array:
    """With two bounds, NumPy's clip is several times faster than its maximum. It keeps NaN and the sign of zero."""
    return xp.asarray(widen(x).clip(low, high), x.dtype)


def _bound(xp: Namespace, given: Array | None, default: float, unbounded: float) -> Any:
    if given is None:
        return default
    bound = widen(given).reshape(())
    if bound.dtype.kind != "f":
        return bound
    if xp is np:
        return unbounded if math.isnan(bound) else bound
    return xp.where(xp.isnan(bound), unbounded, bound)


@functools.cache
def _finite_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    largest = DType.of(dtype).largest
    return -largest, largest
