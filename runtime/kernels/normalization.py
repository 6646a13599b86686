"""The normalizations. Statistics are taken in float32 at least, and the variance after centring."""

import math

import numpy as np

from graphopt.ir.axes import normalize_axes, normalize_axis
from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.support import Ints, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


def _mean(x: Array, axes: Ints) -> Array:
    return x.sum(axis=axes, keepdims=True) / math.prod([x.shape[axis] for axis in axes])


def _mean_square(xp: Namespace, x: Array, axes: Ints) -> Array:
    if xp is np and axes == (x.ndim - 1,):  # one pass, and no temporary
        return np.vecdot(x, x)[..., None] / x.shape[-1]
    return _mean(x * x, axes)


def _moments(xp: Namespace, x: Array, axes: Ints) -> tuple[Array, Array, Array]:
    """A new, centred copy of `x`, its mean and its variance."""
    mean = _mean(x, axes)
    centred = x - mean
    return centred, mean, _mean_square(xp, centred, axes)


def _by_channel(parameter: Array, like: Array) -> Array:
    """A parameter in the type of `like`, shaped to broadcast from its second axis."""
    if parameter.shape != like.shape[1 : 1 + parameter.ndim] and like.ndim > 1:
        raise ValueError(f"a parameter of shape {list(parameter.shape)} does not fit the channels")
    ones = (1,) * (like.ndim - 1 - parameter.ndim)
    return parameter.astype(like.dtype, copy=False).reshape(parameter.shape + ones)


def _stashed(x: Array, stash_type: int) -> Array:
    return x.astype(np.float64, copy=False) if stash_type == DType.DOUBLE else widen(x)


@KERNELS.add("BatchNormalization")
def batch_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    opset: int,
    wanted: tuple[bool, ...],
) -> Array | tuple[Array, ...]:
    """Before opset 14, a node trains if it has more than one output; the last two hold the batch's statistics."""
    wide = widen(x)
    training = training_mode if opset >= 14 else any(wanted[1:])
    if training:
        y, centre, spread = _moments(xp, wide, (0, *range(1 + mean.ndim, x.ndim)))
    else:
        y, spread = wide - _by_channel(mean, wide), _by_channel(variance, wide)
    deviation = xp.sqrt(spread + epsilon)
    y *= _by_channel(scale, wide) / deviation
    y += _by_channel(bias, wide)
    if not training:
        return xp.asarray(y, x.dtype)
    running_mean = widen(mean) * momentum + centre.reshape(mean.shape) * (1 - momentum)
    running_variance = widen(variance) * momentum + spread.reshape(mean.shape) * (1 - momentum)
    statistics = (running_mean, running_variance, centre, 1 / deviation)
    return xp.asarray(y, x.dtype), *(xp.asarray(each.reshape(mean.shape), mean.dtype) for each in statistics)


@KERNELS.add("InstanceNormalization")
def instance_normalization(xp: Namespace, x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    if x.ndim < 2:
        raise ValueError("the input has no channel axis")
    y, _, variance = _moments(xp, widen(x).reshape(*x.shape[:2], math.prod(x.shape[2:])), (2,))
    y *= _by_channel(scale, y) / xp.sqrt(variance + epsilon)
    y += _by_channel(bias, y)
    return xp.asarray(y.reshape(x.shape), x.dtype)


@KERNELS.add("GroupNormalization", since=18)
def group_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = DType.FLOAT,
    opset: int,
) -> Array:
    """The scale and bias are by group before opset 21, and by channel from then on."""
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"the channels do not divide into {num_groups} groups")
    groups = _stashed(x, stash_type).reshape(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)
    y, _, variance = _moments(xp, groups, (2,))
    y /= xp.sqrt(variance + epsilon)
    if opset >= 21:
        y = y.reshape(x.shape)
    y *= _by_channel(scale, y)
    y += _by_channel(bias, y)
    return xp.asarray(y.reshape(x.shape), x.dtype)


@KERNELS.add("LayerNormalization")
def layer_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = DType.FLOAT,
    wanted: tuple[bool, ...] = (True,),
) -> Array | tuple[Array, Array, Array]:
    y, mean, variance = _moments(xp, _stashed(x, stash_type), tuple(range(normalize_axis(axis, x.ndim), x.ndim)))
    inverse_deviation = 1 / xp.sqrt(variance + epsilon)
    y *= inverse_deviation
    y *= widen(scale)
    if bias is not None:
        y += widen(bias)
    if len(wanted) == 1:
        return xp.asarray(y, scale.dtype)
    stash = DType(stash_type).numpy
    return xp.asarray(y, scale.dtype), xp.asarray(mean, stash), xp.asarray(inverse_deviation, stash)


@KERNELS.add("RMSNormalization", since=23)
def rms_normalization(
    xp: Namespace, x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = DType.FLOAT
) -> Array:
    wide = _stashed(x, stash_type)
    y = wide / xp.sqrt(_mean_square(xp, wide, tuple(range(normalize_axis(axis, x.ndim), x.ndim))) + epsilon)
    y *= widen(scale)
    return xp.asarray(y, scale.dtype)


@KERNELS.add("MeanVarianceNormalization", since=9)
def mean_variance_normalization(xp: Namespace, x: Array, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Array:
    centred, _, variance = _moments(xp, widen(x), normalize_axes(axes or range(x.ndim), x.ndim))
    return xp.asarray(centred / (xp.sqrt(variance) + epsilon), x.dtype)


@KERNELS.add("LpNormalization")
def lp_normalization(xp: Namespace, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise ValueError(f"p is {p}, but must be 1 or 2")
    wide = widen(x)
    total = (xp.abs(wide) if p == 1 else wide * wide).sum(axis=normalize_axis(axis, x.ndim), keepdims=True)
    norm = total if p == 1 else xp.sqrt(total)
    return xp.asarray(xp.where(norm == 0, 0, wide / norm), x.dtype)


@KERNELS.add("LRN")
def local_response_normalization(
    xp: Namespace, x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    if x.ndim < 2 or size < 1:
        raise ValueError("the input needs a channel axis, and the size must be positive")
    wide, channels = widen(x), x.shape[1]
    squares = wide * wide
    totals = squares.copy()
    for reach in range(1, min(size // 2 + 1, channels)):
        totals[:, :-reach] += squares[:, reach:]
        if reach <= (size - 1) // 2:
            totals[:, reach:] += squares[:, :-reach]
    return xp.asarray(wide * (bias + alpha / size * totals) ** -beta, x.dtype)
