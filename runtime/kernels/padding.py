"""Filling or cropping the borders of a tensor, or clearing one triangle of it."""

from typing import Any

from graphopt.ir.axes import normalize_axes
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import integers
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("Pad", since=11, host_inputs=[1, 2, 3])
def pad(
    xp: Namespace,
    x: Array,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Array:
    chosen = tuple(range(x.ndim)) if axes is None else normalize_axes(integers(axes), x.ndim)
    fill = value.flat[0] if value is not None and value.size else None
    return _padded(xp, x, integers(pads), chosen, mode, fill)


@KERNELS.add("Pad", since=2)
def pad_by_attributes(
    xp: Namespace, x: Array, *, pads: tuple[int, ...], mode: str = "constant", value: float = 0.0
) -> Array:
    return _padded(xp, x, list(pads), tuple(range(x.ndim)), mode, value)


@KERNELS.add("CenterCropPad", since=18, host_inputs=[1])
def center_crop_pad(xp: Namespace, x: Array, shape: Array, *, axes: tuple[int, ...] = ()) -> Array:
    """Of an odd number of elements to add or to remove, the larger half is at the end."""
    axes, sizes = normalize_axes(axes or range(x.ndim), x.ndim), integers(shape)
    if len(sizes) != len(axes):
        raise ValueError(f"the shape {sizes} does not have one size for each of {len(axes)} axes")
    growths = [size - x.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    begins = [int(growth / 2) for growth in growths]
    ends = [growth - begin for growth, begin in zip(growths, begins, strict=True)]
    return _padded(xp, x, begins + ends, axes, "constant", None)


def _padded(xp: Namespace, x: Array, pads: list[int], axes: tuple[int, ...], mode: str, fill: Any) -> Array:
    """A negative pad crops, and does so before any border is read."""
    if len(pads) != 2 * len(axes):
        raise ValueError(f"{len(pads)} pads do not fit {len(axes)} axes")
    if not any(pads):
        return x
    sizes, kept, placed = list(x.shape), [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for axis, begin, end in zip(axes, pads, pads[len(axes) :], strict=False):
        start = max(-begin, 0)
        length = max(x.shape[axis] - start + min(end, 0), 0)
        kept[axis], placed[axis] = slice(start, start + length), slice(max(begin, 0), max(begin, 0) + length)
        sizes[axis] += begin + end
    if min(sizes) < 0:
        raise ValueError(f"the pads {pads} remove more than there is")
    x = x[tuple(kept)]
    if mode == "constant" or 0 in sizes:
        y = _filled(xp, tuple(sizes), x, fill)
        y[tuple(placed)] = x
        return y
    for axis in axes:
        if sizes[axis] != x.shape[axis]:
            positions = xp.arange(-placed[axis].start, sizes[axis] - placed[axis].start)
            x = x.take(_sources(xp, positions, x.shape[axis], mode), axis)
    return x


def _sources(xp: Namespace, positions: Array, size: int, mode: str) -> Array:
    """The element that each position, inside the axis or beyond it, is a copy of."""
    if size == 0:
        raise ValueError(f"cannot pad an empty axis in mode {mode!r}")
    if mode == "edge":
        return positions.clip(0, size - 1)
    if mode == "wrap":
        return positions % size
    if mode == "reflect":
        period = max(2 * (size - 1), 1)
        phase = positions % period
        return xp.minimum(phase, period - phase)
    raise ValueError(f"unknown mode {mode!r}")


def _filled(xp: Namespace, shape: tuple[int, ...], like: Array, fill: Any = None) -> Array:
    if fill is None and like.dtype.kind != "O":
        return xp.zeros(shape, like.dtype)
    return xp.full(shape, "" if fill is None else fill, like.dtype)


@KERNELS.add("Trilu", since=14, host_inputs=[1])
def triangle(xp: Namespace, x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    if x.ndim < 2:
        raise ValueError("the input has fewer than two axes")
    rows, columns = x.shape[-2:]
    offset = 0 if k is None else max(-rows, min(k.item(), columns))
    diagonal, column = xp.arange(offset, offset + rows)[:, None], xp.arange(columns)
    return xp.where(column >= diagonal if upper else column <= diagonal, x, _filled(xp, (), x))
