"""Views: tensors during recording, with a layout and a location but no data."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import ElementType, Memory
from graphopt.runtime.cpu.sizes import is_fixed, plain, present, product
from graphopt.runtime.cpu.weights import ResidentWeight
from graphopt.runtime.strides import Ints, coalesce, dense_strides

NATIVE_TYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))  # noqa: SIM905

_MAX_BYTES = 1 << 40
_CACHED_COPIES, _SMALLEST_CACHE = 4, 64 << 10

# The layers of a model ask the same questions over and over.
_remembered = functools.lru_cache(maxsize=512)


def is_native(dtype: ElementType) -> bool:
    """Whether a view can have the type. bfloat16 goes by its name, since importing it is slow."""
    return dtype in NATIVE_TYPES or dtype.name == "bfloat16"


class Decline(Exception):
    """Raised by a planner for what it does not handle, invalid input included. The NumPy kernel runs instead."""


def require(condition: object) -> None:
    if not condition:
        raise Decline


@_remembered
def is_addressable(shape: Ints, dtype: ElementType) -> bool:
    """Whether a kernel's arithmetic on positions is safe from overflow, even if the tensor is broadcast or empty."""
    return all(size >= 0 for size in shape) and math.prod(filter(None, shape)) * dtype.itemsize < _MAX_BYTES


class Table(NamedTuple):
    """Contents that Python computes from some sizes, whenever those change."""

    compute: Callable[..., Array]
    sizes: Ints


class Buffer:
    """A block of memory: a temporary, an input of the segment, or data that is known while recording."""

    def __init__(self, nbytes: int, data: Array | ResidentWeight | None = None, slot: int | None = None) -> None:
        self._address = 0
        self.nbytes = nbytes
        self.data = data
        """Known contents, contiguous. A ResidentWeight is a constant of the model."""
        self.lasting = isinstance(data, ResidentWeight)
        """Whether it lives as long as the session: a constant, or something derived from one."""
        self.slot = slot
        """For an input, where the executor's frame holds it."""
        self.derived: dict[Hashable, Any] = {}
        """What has been computed from known contents, such as packed weights."""
        self.cached_bytes = 0
        """The size of the views that those were computed from."""
        self.numbers: Sequence[int] | None = None
        """Contents of which some are symbolic, as bits. Each run finds them among its program's words."""
        self.table: Table | None = None
        self.shared = False
        """Whether more than one node reads it."""

    @property
    def cache_is_full(self) -> bool:
        return self.cached_bytes >= max(_CACHED_COPIES * self.nbytes, _SMALLEST_CACHE)

    @property
    def keeps_derived(self) -> bool:
        """Whether what is now computed from it will live as long as the session."""
        return self.lasting and not self.cache_is_full

    def array(self) -> Array:
        assert self.data is not None
        return self.data.array() if isinstance(self.data, ResidentWeight) else self.data

    @property
    def address(self) -> int:
        """Of known contents. A ResidentWeight's holds only once that is pinned."""
        if not self._address:
            self._address = self.array().ctypes.data
        return self._address


class MovingBuffer(Buffer):
    """Another buffer, seen from `step` bytes further on in each iteration of the loop at `depth`."""

    def __init__(self, base: Buffer, depth: int, step: int) -> None:
        super().__init__(base.nbytes)
        self.base, self.depth, self.step = base, depth, step
        base.shared = True


class View(Memory):
    """Strided elements of a buffer. Strides count elements, and may be zero or negative; `offset` counts bytes.

    The methods make other views of the same buffer, and trust their arguments.
    """

    __slots__ = ("buffer", "dtype", "offset", "shape", "strides")

    def __init__(self, buffer: Buffer, dtype: ElementType, shape: Ints, strides: Ints, offset: int = 0) -> None:
        self.buffer, self.dtype, self.shape, self.strides, self.offset = buffer, dtype, shape, strides, offset

    @staticmethod
    def of(array: Array, like: View | None = None) -> View:
        """Known data, such as a table that a planner computed. It lives as long as the recording, or as `like` does."""
        array = np.asarray(array, order="C")
        buffer = Buffer(array.nbytes, array)
        buffer.lasting = like is not None and like.buffer.keeps_derived
        return View(buffer, array.dtype, array.shape, dense_strides(array.shape))

    @staticmethod
    def of_numbers(numbers: Sequence[int], shape: Ints, dtype: ElementType) -> View:
        """A short tensor of sizes, in row-major order. Each is its element's bits, as a signed integer."""
        numbers = list(map(plain, numbers))
        if is_fixed(*numbers):
            return View.of(np.array(numbers, f"i{dtype.itemsize}").view(dtype).reshape(shape))
        buffer = Buffer(len(numbers) * dtype.itemsize)
        buffer.numbers = numbers
        return View(buffer, dtype, shape, dense_strides(shape))

    @property
    def byte_strides(self) -> Ints:
        return tuple([stride * self.dtype.itemsize for stride in self.strides])

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return product(self.shape)

    @property
    def is_known(self) -> bool:
        """Whether it is the same in every replay: a constant, or computed from constants and fixed sizes."""
        return self.buffer.data is not None and is_fixed(*self.shape, *self.strides, self.offset)

    @property
    def is_contiguous(self) -> bool:
        return _is_contiguous(self.shape, self.strides)

    @property
    def order(self) -> Ints:
        """The axes from the outermost in memory to the innermost. Those that do not move keep their places."""
        return _order(self.shape, self.strides)

    def numpy(self) -> Array:
        """The elements of a known view."""
        return self.over(self.buffer.array())

    def over(self, memory: Array) -> Array:
        """The elements, given the buffer's memory."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.byte_strides)

    def picked_from(self, numbers: Sequence[int]) -> list[int]:
        """The elements in row-major order, given those of the buffer."""
        places = [int(self.offset) // self.dtype.itemsize]
        for size, stride in zip(self.shape, self.strides, strict=True):
            places = [place + (index and index * int(stride)) for place in places for index in range(size)]
        return [plain(numbers[place]) for place in places]

    def restrided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> View:
        """Any other arrangement, starting `skip` elements further on."""
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + skip * self.dtype.itemsize)

    def as_type(self, dtype: ElementType) -> View:
        """The same bits as another type of the same size."""
        return View(self.buffer, dtype, self.shape, self.strides, self.offset)

    def fixed(self) -> View:
        """With a shape that is not symbolic: any other takes another recording."""
        return self.restrided(list(map(int, self.shape)), self.strides)

    def transposed(self, axes: Sequence[int]) -> View:
        return self.restrided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step if step != 1 and count > 1 else strides[axis]
        return self.restrided(shape, strides, start * self.strides[axis] if count else 0)

    def broadcast(self, shape: Sequence[int]) -> View:
        """Declines if the shapes do not fit."""
        if (shape := tuple(shape)) == self.shape:
            return self
        extra = len(shape) - len(self.shape)
        require(broadcast_shapes(self.shape, shape) == shape)
        strides = [stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * extra + strides)

    def along(self, axis: int, shape: Ints) -> View:
        """A vector as what broadcasts along one axis of a shape. Declines unless it has that axis's size."""
        require(self.shape == shape[axis : axis + 1] != ())
        after = len(shape) - axis - 1
        return self.restrided(self.shape + (1,) * after, self.strides + (0,) * after)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements in row-major order under a shape of equal size. None if that takes a copy."""
        if self.is_contiguous:
            return self.restrided(shape, dense_strides(shape))
        sizes, (steps,) = coalesce(self.shape, self.strides)
        runs, strides, left, stride = list(zip(sizes, steps, strict=True)), [], 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.restrided(shape, strides[::-1])

    def __repr__(self) -> str:
        return f"View({self.dtype}{list(self.shape)}, strides={self.strides})"


@_remembered
def _is_contiguous(shape: Ints, strides: Ints) -> bool:
    pairs = zip(strides, dense_strides(shape), strict=True)
    return 0 in shape or all(size == 1 or stride == dense for size, (stride, dense) in zip(shape, pairs, strict=True))


@_remembered
def _order(shape: Ints, strides: Ints) -> Ints:
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(present(strides[axis]))))
    return tuple([next(by_stride) if axis in moving else axis for axis in range(len(shape))])


@_remembered
def broadcast_shapes(*shapes: Ints) -> Ints:
    """Declines if the shapes do not fit."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            rank = max(len(shape), len(result))
            pairs = list(zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - len(result)) + result, strict=True))
            require(all(a == b or a == 1 or b == 1 for a, b in pairs))
            result = tuple([b if a == 1 else a for a, b in pairs])
    return result
