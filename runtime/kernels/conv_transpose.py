"""Transposed convolution: each input position adds a weighted copy of the kernel to the output."""

import math

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.convolution import check_weights, scratch_elements
from graphopt.runtime.kernels.support import Ints, Windows, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("ConvTranspose")
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    check_weights(x, w, kernel_shape, group)
    batch, channels, filters = x.shape[0], x.shape[1], w.shape[1] * group
    if channels != w.shape[0] or (bias is not None and bias.shape != (filters,)):
        raise ValueError(f"the channels of the input, the weights and the bias do not agree, in {group} groups")
    windows = transposed_windows(
        x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    taps = windows.taps
    images = widen(x).reshape(batch, group, channels // group, math.prod(x.shape[2:]))
    weights = widen(w).reshape(group, channels // group, w.shape[1], len(taps)).transpose(0, 3, 2, 1)
    padded = xp.zeros((batch, group, w.shape[1], *windows.padded), images.dtype)

    at_once = max(scratch_elements(xp, images) // max(batch * filters * images.shape[-1], 1), 1)
    for first in range(0, len(taps), at_once):
        some = taps[first : first + at_once]
        matrix = weights[:, first : first + at_once].reshape(group, len(some) * w.shape[1], channels // group)
        shares = xp.matmul(matrix, images).reshape(batch, group, len(some), w.shape[1], *x.shape[2:])
        for index, tap in enumerate(some):
            target = padded[tap]
            target += shares[:, :, index]

    y = padded[windows.interior].reshape(batch, filters, *windows.input)
    if bias is not None:
        y = y + widen(bias).reshape((filters,) + (1,) * (x.ndim - 2))
    return xp.asarray(y, x.dtype)


def transposed_windows(
    sizes: Ints,
    kernel: Ints,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
    auto_pad: str,
    output_padding: Ints | None,
    output_shape: Ints | None,
) -> Windows:
    """The windows of the convolution that this one is the transpose of: its `input` is our result."""
    rank = len(sizes)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads, output_padding = pads or (0,) * 2 * rank, output_padding or (0,) * rank
    if output_shape and len(output_shape) == rank + 2:
        output_shape = output_shape[2:]
    if {len(strides), len(dilations), len(output_padding), len(output_shape or sizes), len(pads) / 2} != {rank}:
        raise ValueError(f"the strides, dilations, pads or output shape do not fit an input of {rank} spatial axes")
    if min(*kernel, *strides, *dilations) < 1 or min(*pads, *output_padding) < 0:
        raise ValueError("the kernel, strides and dilations must be positive, and the pads not negative")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"unknown auto_pad {auto_pad!r}")

    begins, ends, results = [], [], []
    for axis, size in enumerate(sizes):
        full = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + output_padding[axis]
        if output_shape or auto_pad.startswith("SAME"):
            result = output_shape[axis] if output_shape else min(size * strides[axis], full)
            excess = max(full - result, 0)
            begin = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
        elif auto_pad == "VALID":
            begin, result = 0, full
        else:
            begin, result = pads[axis], full - pads[axis] - pads[axis + rank]
        if result < 0:
            raise ValueError("the pads remove more than there is")
        begins.append(begin)
        ends.append(max(full - begin - result, 0))
        results.append(result)
    return Windows(tuple(results), kernel, strides, dilations, tuple(begins), tuple(ends), sizes)
