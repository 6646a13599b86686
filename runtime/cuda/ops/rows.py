"""Softmax, the normalizations and the reductions, each as one kernel with a team of threads for each row."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from graphopt.ir import Array, DType, Node
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cuda.gpu import DeviceArray, Gpu
from graphopt.runtime.cuda.ops.registry import float_type, tuned, wants_first_output_only
from graphopt.runtime.kernels.support import integers
from graphopt.runtime.registry import Step
from graphopt.runtime.strides import Ints

_REDUCTIONS = {  # the values of `enum Reduction`
    "ReduceSum": 0,
    "ReduceMean": 1,
    "GlobalAveragePool": 1,
    "ReduceSumSquare": 2,
    "ReduceL1": 3,
    "ReduceL2": 4,
    "ReduceMax": 5,
    "GlobalMaxPool": 5,
    "ReduceMin": 6,
}
_LONGEST_LONE_ROW = 1 << 20
"""One block reads a row. If there are few of this length, the library's reduction uses the GPU better."""


class _Rows(NamedTuple):
    number: int
    length: int
    inner: int


@functools.lru_cache(maxsize=4096)
def _rows(shape: Ints, start: int, stop: int) -> _Rows:
    """A contiguous array, as rows that run over the axes from `start` to `stop`."""
    inner = math.prod(shape[stop:])
    return _Rows(math.prod(shape[:start]) * inner, math.prod(shape[start:stop]), inner)


@tuned("Softmax", "LogSoftmax")
def bind_softmax(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    dtype = float_type(node)
    if dtype is None:
        return None
    kernel = gpu.kernel("rows", "softmax", dtype.numpy)
    axis, flattens, logarithmic = node.get("axis"), node.opset < 13, int(node.op == "LogSoftmax")

    def step(x: DeviceArray) -> DeviceArray:
        start = normalize_axis(axis, x.ndim)
        rows = _rows(x.shape, start, x.ndim if flattens else start + 1)
        y = gpu.empty(x.shape, x.dtype)
        gpu.for_rows(kernel, rows.number, gpu.team_for(*rows), gpu.contiguous(x), y, *rows[1:], logarithmic)
        return y

    return step


@tuned(*_REDUCTIONS)
def bind_reduction(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    dtype = node.operands[0].dtype
    if not dtype.is_float or node.get("noop_with_empty_axes"):
        return None
    kernel, kind = gpu.kernel("rows", "reduce", dtype.numpy), _REDUCTIONS[node.op]
    is_pool, listed, keeps = node.op.startswith("Global"), node.get("axes"), node.get("keepdims", 1)

    def step(x: DeviceArray, *given: Array | None) -> DeviceArray:
        named = integers(given[0] if given and given[0] is not None else listed)
        axes = sorted({normalize_axis(axis, x.ndim) for axis in named}) or range(2 * is_pool, x.ndim)
        if not x.size or not axes or axes[-1] - axes[0] >= len(axes):
            return shared(x, *given)
        start, stop = axes[0], axes[-1] + 1
        rows = _rows(x.shape, start, stop)
        if rows.length > _LONGEST_LONE_ROW and rows.number < 16:
            return shared(x, *given)
        y = gpu.empty(x.shape[:start] + (1,) * (len(axes) if keeps else 0) + x.shape[stop:], x.dtype)
        gpu.for_rows(kernel, rows.number, gpu.team_for(*rows), gpu.contiguous(x), y, *rows[1:], kind)
        return y

    return step


@tuned("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
def bind_normalization(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    dtype = float_type(node)
    if dtype is None or not wants_first_output_only(node) or node.get("stash_type", DType.FLOAT) != DType.FLOAT:
        return None
    kernel = gpu.kernel("rows", "normalize", dtype.numpy)
    axis, groups, by_channel = node.get("axis"), node.get("num_groups"), node.opset >= 21
    epsilon, centered = float(node.get("epsilon")), int(node.op != "RMSNormalization")

    @functools.lru_cache(maxsize=256)
    def layout(shape: Ints, scale: Ints) -> tuple[int, int, int] | None:
        """The kernel's `length`, `period` and `run`."""
        if axis is not None:
            row = shape[normalize_axis(axis, len(shape)) :]
            fits = (
                len(scale) <= len(shape)
                and (1,) * (len(shape) - len(scale)) + scale == (1,) * (len(shape) - len(row)) + row
            )
            return (math.prod(row), 1, 1) if fits else None
        if len(shape) < 2:
            return None
        channels, area = shape[1], math.prod(shape[2:])
        period = channels if groups is None else groups
        if period < 1 or channels % period or scale != (channels if by_channel else period,):
            return None
        length = channels // period * area
        return length, period, area if by_channel else length

    def step(x: DeviceArray, scale: DeviceArray, *rest: DeviceArray | None) -> DeviceArray:
        bias = rest[0] if rest else None
        found = layout(x.shape, scale.shape) if x.size and (bias is None or bias.shape == scale.shape) else None
        if found is None:
            return shared(x, scale, *rest)
        y, rows = gpu.empty(x.shape, x.dtype), x.size // found[0]
        operands = gpu.contiguous(x), gpu.contiguous(scale), gpu.optional(bias)
        gpu.for_rows(kernel, rows, gpu.team_for(rows, found[0]), *operands, y, *found, epsilon, centered)
        return y

    return step


@tuned("BatchNormalization")
def bind_batch_normalization(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    dtype = float_type(node)
    if dtype is None or node.get("training_mode") or not wants_first_output_only(node) or len(node.operands) != 5:
        return None
    kernel, epsilon = gpu.kernel("rows", "batch_normalize", dtype.numpy), float(node.get("epsilon"))

    def step(x: DeviceArray, *parameters: DeviceArray) -> DeviceArray:
        if x.ndim < 2 or any(parameter.shape != x.shape[1:2] for parameter in parameters):
            return shared(x, *parameters)
        y, operands = gpu.empty(x.shape, x.dtype), map(gpu.contiguous, (x, *parameters))
        gpu.for_elements(kernel, x.size, *operands, y, x.shape[1], math.prod(x.shape[2:]), epsilon)
        return y

    return step
