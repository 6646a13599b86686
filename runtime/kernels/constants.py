"""Operators that make a tensor from a description, or pass one on unchanged."""

import math
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.support import compute_type, integers, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_CONSTANT_TYPES = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_string": object,
    "value_strings": object,
}


@KERNELS.add("Constant")
def constant(**attributes: Any) -> Array:
    given = [name for name in _CONSTANT_TYPES if name in attributes]
    if len(given) != 1:
        raise ValueError(f"a constant needs exactly one value, not {len(given)}")
    return np.asarray(attributes[given[0]], _CONSTANT_TYPES[given[0]])


@KERNELS.add("ConstantOfShape", since=9, host_inputs=[0])
def constant_of_shape(xp: Namespace, shape: Array, *, value: Array | None = None) -> Array:
    if value is None:
        return xp.zeros(tuple(integers(shape)), np.float32)
    return xp.full(tuple(integers(shape)), value.reshape(())[()], value.dtype)


@KERNELS.add("Range", since=11, host_inputs=[0, 1, 2])
def arange(xp: Namespace, start: Array, limit: Array, delta: Array, *, stash_type: int = DType.FLOAT) -> Array:
    first, stop, step = widen(start).item(), widen(limit).item(), widen(delta).item()
    if step == 0:
        raise ValueError("delta is zero")
    if start.dtype.kind == "i":
        steps = xp.arange(max(-((first - stop) // step), 0), dtype=np.int64)
    else:
        count = (stop - first) / step
        if not math.isfinite(count):
            raise ValueError(f"there is no range from {first} to {stop} by {step}")
        dtype = np.float64 if stash_type == DType.DOUBLE else compute_type(start.dtype)
        steps = xp.arange(max(math.ceil(count), 0), dtype=dtype)
    return xp.asarray(steps if (first, step) == (0, 1) else steps * step + first, start.dtype)


@KERNELS.add("EyeLike", since=9)
def eye_like(xp: Namespace, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    if x.ndim != 2:
        raise ValueError("the input is not a matrix")
    rows, columns = x.shape
    diagonal = xp.arange(columns) - xp.arange(rows)[:, None] == max(-rows, min(k, columns))
    return xp.asarray(diagonal, DType(dtype).numpy if dtype else x.dtype)


@KERNELS.add("Identity")
def identity(xp: Namespace, x: Any) -> Any:
    return x


@KERNELS.add("Dropout", since=12, host_inputs=[1, 2])
def dropout(
    xp: Namespace,
    x: Array,
    ratio: Array | None = None,
    training: Array | None = None,
    *,
    seed: int | None = None,
    wanted: tuple[bool, ...],
) -> tuple[Array, Array | None]:
    rate = 0.5 if ratio is None else widen(ratio).item()
    if training is None or not training.item() or rate == 0:
        return x, xp.ones(x.shape, np.bool_) if any(wanted[1:]) else None
    if not 0 <= rate < 1:
        raise ValueError(f"the ratio {rate} is outside [0, 1)")
    draws = np.random.RandomState(None if seed is None else seed % 2**32).uniform(size=x.shape)
    kept = xp.asarray(draws >= rate)
    return xp.asarray(widen(x) * kept * (1 / (1 - rate)), x.dtype), kept


@KERNELS.add("Dropout")
def inference_dropout(xp: Namespace, x: Array, *, opset: int, wanted: tuple[bool, ...]) -> tuple[Array, Array | None]:
    """Before opset 12, a model cannot ask for training, and the mask is unspecified. Ours is onnxruntime's."""
    return x, xp.zeros(x.shape, np.bool_ if opset >= 10 else x.dtype) if any(wanted[1:]) else None
