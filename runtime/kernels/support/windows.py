"""The geometry of a window that slides over spatial axes, as in convolution and pooling."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

from graphopt.ir.dtype import Array
from graphopt.runtime.registry import Namespace


@dataclass(frozen=True)
class Windows:
    """Each field has one entry per spatial axis. `begins` and `ends` are the padding, with `auto_pad` resolved."""

    input: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    begins: tuple[int, ...]
    ends: tuple[int, ...]
    output: tuple[int, ...]

    @functools.cached_property
    def padded(self) -> tuple[int, ...]:
        """The sizes after padding. They also hold a last window that overhangs, as with `ceil_mode`."""
        axes = zip(self.input, self.kernel, self.strides, self.dilations, self.output, strict=True)
        return tuple(
            max(begin + size + end, (count - 1) * stride + (kernel - 1) * dilation + 1)
            for begin, end, (size, kernel, stride, dilation, count) in zip(self.begins, self.ends, axes, strict=True)
        )

    @functools.cached_property
    def fits(self) -> bool:
        """Whether a whole window fits into the input and its padding."""
        axes = zip(self.kernel, self.dilations, self.begins, self.input, self.ends, strict=True)
        return all((kernel - 1) * dilation < sum(sizes) for kernel, dilation, *sizes in axes)

    @functools.cached_property
    def interior(self) -> tuple[Any, ...]:
        """The subscript of the input within the padded array."""
        return ..., *(slice(begin, begin + size) for begin, size in zip(self.begins, self.input, strict=True))

    @functools.cached_property
    def taps(self) -> tuple[tuple[Any, ...], ...]:
        """For each position of the kernel, in row-major order: the subscript of what it reads in the padded array."""
        return tuple((..., *slices) for slices in itertools.product(*map(self.taps_along, range(len(self.kernel)))))

    def taps_along(self, axis: int) -> list[slice]:
        stride, dilation = self.strides[axis], self.dilations[axis]
        reach = max((self.output[axis] - 1) * stride + 1, 0)
        return [slice(start, start + reach, stride) for start in range(0, self.kernel[axis] * dilation, dilation)]

    def pad(self, xp: Namespace, x: Array, fill: Any = 0) -> Array:
        """Pad the trailing axes of `x`; it is returned as it is if there is no padding."""
        if self.padded == self.input:
            return x
        shape = x.shape[: -len(self.input)] + self.padded
        padded: Array = xp.full(shape, fill, x.dtype) if fill else xp.zeros(shape, x.dtype)
        padded[self.interior] = x
        return padded


@functools.lru_cache(maxsize=1024)
def sliding_windows(
    sizes: tuple[int, ...],
    kernel: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Windows:
    """Resolve the attributes of a convolution or a pooling against the input's spatial `sizes`."""
    rank = len(sizes)
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
    if not rank or (len(kernel), len(strides), len(dilations), len(pads)) != (rank, rank, rank, 2 * rank):
        raise ValueError(f"the kernel, strides, dilations or pads do not fit an input of {rank} spatial axes")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("the kernel, strides and dilations must be positive, and the pads not negative")
    begins, ends, output = [], [], []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        begin, end = _padding(auto_pad, size, span, stride, (pads[axis], pads[axis + rank]))
        room = begin + size + end - span
        # As in onnx's shape inference, negative room rounds toward zero: a lone window may overhang a little.
        count = (-(-room // stride) if ceil_mode or room < 0 else room // stride) + 1
        if ceil_mode and (count - 1) * stride >= begin + size:  # no window starts in the padding at the end
            count -= 1
        if not size and auto_pad.startswith("SAME"):
            count = 0
        if count < 0:
            raise ValueError(f"a window of {span} does not fit a padded size of {begin + size + end}")
        begins.append(begin)
        ends.append(end)
        output.append(count)
    return Windows(sizes, kernel, strides, dilations, tuple(begins), tuple(ends), tuple(output))


def _padding(auto_pad: str, size: int, span: int, stride: int, explicit: tuple[int, int]) -> tuple[int, int]:
    if auto_pad in ("NOTSET", ""):
        return explicit
    if auto_pad == "VALID":
        return 0, 0
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"unknown auto_pad {auto_pad!r}")
    total = max((-(-size // stride) - 1) * stride + span - size, 0)
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)
