"""Convolutions, as cuBLAS products over unfolded windows, and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from graphopt.ir import Array, Node
from graphopt.runtime.cuda.elementwise import scaled_sum
from graphopt.runtime.cuda.gpu import DeviceArray, Gpu
from graphopt.runtime.cuda.matmul import matmul
from graphopt.runtime.cuda.namespace import KernelNamespace
from graphopt.runtime.cuda.ops.registry import float_type, tuned, wants_first_output_only
from graphopt.runtime.cuda.source import struct_of
from graphopt.runtime.kernels.conv_transpose import transposed_windows
from graphopt.runtime.kernels.convolution import DEVICE_SCRATCH_BYTES, check_weights
from graphopt.runtime.kernels.support import Windows, sliding_windows
from graphopt.runtime.registry import Step
from graphopt.runtime.strides import Ints

_NARROW_GROUP = 8
"""A group with fewer filters than this is summed directly: unfolding it would cost more than the sums."""


class _Geometry(NamedTuple):
    windows: Windows
    struct: Array
    positions: int
    taps: int
    is_pointwise: bool


def _cached(windows_for: Callable[..., Windows]) -> Callable[..., _Geometry | None]:
    """The geometry for each shape that a node meets. None if the kernels, with three axes and int offsets, cannot."""

    @functools.lru_cache(maxsize=256)
    def geometry(*shapes: Ints) -> _Geometry | None:
        w = windows_for(*shapes)
        absent, positions, taps = 3 - len(w.input), math.prod(w.output), math.prod(w.kernel)
        sizes = [
            number for axes in (w.input, w.output, w.kernel, w.strides, w.dilations) for number in (1,) * absent + axes
        ]
        pads = [number for axes in (w.begins, w.ends) for number in (0,) * absent + axes]
        if absent < 0 or max(math.prod(w.padded), positions, taps, *sizes, *pads) >= 1 << 30:
            return None
        pointwise = taps == 1 and w.input == w.output and not any(pads) and max(w.strides) == 1
        return _Geometry(w, struct_of([*sizes, *pads]), positions, taps, pointwise)

    return geometry


def _attributes(node: Node, names: str) -> list[Any]:
    return [node.get(name) for name in names.split()]


@tuned("Conv")
def bind_conv(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    element = float_type(node)
    if element is None:
        return None
    dtype, add_bias, concatenate = element.numpy, scaled_sum(gpu, element), KernelNamespace(gpu, node).concatenate
    unfold, convolve = (gpu.kernel("windows", name, dtype) for name in ("unfold", "convolve"))
    groups, kernel_shape, *attributes = _attributes(node, "group kernel_shape strides dilations pads auto_pad")
    geometry_for = _cached(lambda sizes, kernel: sliding_windows(sizes, kernel, *attributes))

    def product(x: DeviceArray, weights: DeviceArray, geometry: _Geometry) -> DeviceArray:
        shape = (x.shape[0], groups, weights.shape[2], geometry.positions)
        if geometry.is_pointwise:
            return matmul(gpu, weights, x.reshape(shape))
        columns = gpu.empty(shape, dtype)
        gpu.for_elements(unfold, columns.size // geometry.taps, gpu.contiguous(x), columns, geometry.struct)
        return matmul(gpu, weights, columns)

    def step(x: DeviceArray, w: DeviceArray, bias: DeviceArray | None = None) -> DeviceArray:
        check_weights(x, w, kernel_shape, groups)
        (batch, channels), (filters, depth) = x.shape[:2], w.shape[:2]
        geometry = geometry_for(x.shape[2:], w.shape[2:])
        fits = channels == depth * groups and (bias is None or bias.shape == (filters,))
        if geometry is None or not geometry.windows.fits or not fits or not x.size or not w.size:
            return shared(x, w, bias)
        shape, per_group = (batch, filters, *geometry.windows.output), filters // groups
        if groups > 1 and per_group < _NARROW_GROUP:
            y = gpu.empty(shape, dtype)
            operands = gpu.contiguous(x), gpu.contiguous(w), gpu.optional(bias)
            gpu.for_elements(convolve, y.size, *operands, y, filters, per_group, depth, geometry.struct)
            return y

        weights = w.reshape(groups, per_group, depth * geometry.taps)
        unfolded_bytes = channels * geometry.taps * geometry.positions * dtype.itemsize
        at_once = batch if geometry.is_pointwise else 4 * DEVICE_SCRATCH_BYTES // max(unfolded_bytes, 1)
        if not at_once:  # the shared kernel can cut up a single image
            return shared(x, w, bias)
        if at_once >= batch:
            y = product(x, weights, geometry)
        else:
            y = concatenate([product(x[i : i + at_once], weights, geometry) for i in range(0, batch, at_once)])
        y = y.reshape(shape)
        return y if bias is None else add_bias(y, bias.reshape((filters,) + (1,) * (x.ndim - 2)))

    return step


@tuned("ConvTranspose")
def bind_conv_transpose(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    element = float_type(node)
    if element is None:
        return None
    fold = gpu.kernel("windows", "fold", element.numpy)
    groups, kernel_shape = _attributes(node, "group kernel_shape")
    attributes = _attributes(node, "strides dilations pads auto_pad output_padding output_shape")
    geometry_for = _cached(lambda sizes, kernel: transposed_windows(sizes, kernel, *attributes))

    def step(x: DeviceArray, w: DeviceArray, bias: DeviceArray | None = None) -> DeviceArray:
        check_weights(x, w, kernel_shape, groups)
        (batch, channels), filters = x.shape[:2], w.shape[1] * groups
        geometry = geometry_for(x.shape[2:], w.shape[2:])
        fits = channels == w.shape[0] and (bias is None or bias.shape == (filters,))
        if geometry is None or not fits or not x.size or not w.size:
            return shared(x, w, bias)
        if batch * filters * geometry.taps * geometry.positions * x.itemsize > 4 * DEVICE_SCRATCH_BYTES:
            return shared(x, w, bias)
        weights = w.reshape(groups, channels // groups, -1).swapaxes(1, 2)
        columns = matmul(gpu, weights, x.reshape(batch, groups, channels // groups, -1))
        y = gpu.empty((batch, filters, *geometry.windows.input), x.dtype)
        gpu.for_elements(fold, y.size, columns, gpu.optional(bias), y, filters, geometry.struct)
        return y

    return step


@tuned("AveragePool", "MaxPool")
def bind_pool(gpu: Gpu, node: Node, shared: Step) -> Step | None:
    element = float_type(node)
    if element is None or not wants_first_output_only(node) or not node.get("kernel_shape"):
        return None
    kernel = gpu.kernel("windows", "max_pool" if node.op == "MaxPool" else "average_pool", element.numpy)
    options = [] if node.op == "MaxPool" else [node.get("count_include_pad", 0)]
    attributes = [*_attributes(node, "kernel_shape strides dilations pads auto_pad"), node.get("ceil_mode", 0)]
    geometry_for = _cached(lambda sizes: sliding_windows(sizes, *attributes))

    def step(x: DeviceArray) -> DeviceArray:
        geometry = geometry_for(x.shape[2:])
        if geometry is None:
            return shared(x)
        y = gpu.empty((*x.shape[:2], *geometry.windows.output), x.dtype)
        gpu.for_elements(kernel, y.size, gpu.contiguous(x), y, geometry.struct, *options)
        return y

    return step
