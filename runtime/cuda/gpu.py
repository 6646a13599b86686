"""What the tuned operators need from a GPU."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Array, DType, Node
from graphopt.runtime.cuda import source
from graphopt.runtime.executor.errors import KernelError
from graphopt.runtime.registry import Namespace

DeviceArray: TypeAlias = Any

Kernel: TypeAlias = Callable[[tuple[int, ...], tuple[int, ...], tuple[Any, ...]], None]
"""Takes the grid, the block and the arguments. An int arrives as i64, a float as double, an array as its address."""

NULL = 0
WARP = 32
BLOCK = 256
_BUSY_THREADS = 1 << 15  # about as many as it takes to keep a large GPU's memory busy


class Gemm(NamedTuple):
    """A batch of row-major products `c[m, n] = a[m, k] @ b[k, n]`, with c contiguous. Strides count elements."""

    m: int
    n: int
    k: int
    a_transposed: bool
    a_leading: int
    b_transposed: bool
    b_leading: int
    batch: int = 1
    a_stride: int = 0
    b_stride: int = 0


class Gpu(abc.ABC):
    """Launches kernels. Everything is queued on one stream, and nothing here waits for it."""

    xp: Namespace
    empty: Callable[[tuple[int, ...], Any], DeviceArray]
    is_recording = False

    def __init__(self, fault: Array) -> None:
        """`fault` is three zeros of type int64, in host memory that kernels can write."""
        self._fault = fault
        self._checked_nodes: list[str] = []
        self._kernels: dict[tuple[str, str, np.dtype[Any]], Kernel] = {}

    @abc.abstractmethod
    def compile(self, text: str, name: str) -> Kernel: ...

    @abc.abstractmethod
    def gemm(self, product: Gemm, dtype: np.dtype[Any], a: int, b: int, c: int, alpha: float = 1.0) -> None:
        """Multiply the matrices at these addresses. Bytes give int32, and floats their own type."""

    @abc.abstractmethod
    def upload(self, array: Array) -> DeviceArray:
        """Place a constant, or a table that a kernel has worked out on the host."""

    def kernel(self, file: str, name: str, dtype: np.dtype[Any]) -> Kernel:
        kernel = self._kernels.get((file, name, dtype))
        if kernel is None:
            kernel = self._kernels[file, name, dtype] = self.compile(source.instantiate(file, DType.of(dtype)), name)
        return kernel

    def contiguous(self, array: DeviceArray) -> DeviceArray:
        return array if array.flags.c_contiguous else array.copy()

    def optional(self, array: DeviceArray | None) -> DeviceArray:
        """The argument for a pointer that may be null."""
        return NULL if array is None else self.contiguous(array)

    def for_elements(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        """Launch a thread for each element. The kernel's first parameter is `count`."""
        if count:
            kernel((-(-count // BLOCK),), (BLOCK,), (count, *arguments))

    def for_rows(self, kernel: Kernel, rows: int, team: int, *arguments: Any) -> None:
        """Launch a team of threads for each row. The kernel's first parameter is `rows`."""
        if rows:
            per_block = BLOCK // team if team <= WARP else 1
            kernel((-(-rows // per_block),), (team, per_block), (rows, *arguments))

    def team_for(self, rows: int, length: int, inner: int = 1) -> int:
        """How many threads should share a row of `length` elements that lie `inner` apart."""
        if length <= 4 or (inner >= WARP and length <= 1024 and (length <= WARP or rows >= _BUSY_THREADS)):
            return 1
        if length <= 256 or (length <= 4096 and rows * WARP >= _BUSY_THREADS):
            return WARP
        return BLOCK if length <= 8192 else 1024

    def index_checker(self, node: Node) -> Callable[..., None]:
        """A check that costs no wait: it queues a kernel, and `take_fault` later tells what that found."""
        self._checked_nodes.append(str(node))
        number = len(self._checked_nodes)

        def check(indices: DeviceArray, size: int, lowest: int | None = None) -> None:
            indices = self.contiguous(indices) if indices.dtype.char in "ilq" else indices.astype(np.int64, order="C")
            kernel = self.kernel("indices", "check_indices", indices.dtype)
            bounds = -int(size) if lowest is None else lowest, int(size)
            self.for_elements(kernel, indices.size, indices, *bounds, number, self._fault.ctypes.data)

        return check

    def take_fault(self) -> GraphoptError | None:
        """The error that a kernel has noted since the last call. The stream must be idle."""
        number, index, size = self._fault.tolist()
        if not number:
            return None
        self._fault[:] = 0
        return KernelError(f"{self._checked_nodes[number - 1]} failed: index {index} is out of range for size {size}")
