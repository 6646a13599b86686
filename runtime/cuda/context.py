"""A real GPU, through CuPy: one stream, one memory pool and one cuBLAS handle."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import numpy as np

from graphopt.errors import warnings_ignored
from graphopt.ir import Array
from graphopt.runtime.cuda import cublas, source
from graphopt.runtime.cuda.gpu import DeviceArray, Gemm, Gpu, Kernel
from graphopt.runtime.cuda.options import CUDAOptions
from graphopt.runtime.devices.transfer import DeviceError, OutOfMemoryError

_RECORDINGS_PER_MEMORY = 32
"""A run that needs a larger share of the memory keeps the GPU busy without being recorded."""

_capture_lock = threading.RLock()
"""CUDA fails a wait for the whole device while any stream is being recorded."""


@functools.cache
def _load_cupy() -> tuple[Any, str]:
    """CuPy, or why it is of no use here."""
    try:
        with warnings_ignored():  # it warns of a missing CUDA, which we report in our own words
            import cupy
    except ImportError as error:
        missing = error.name == "cupy"
        return None, "CuPy is not installed (graphopt's extras cuda13 and cuda12 bring it)" if missing else _line(error)
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return None, "no GPU was found"
        cupy.cuda.nvrtc.getVersion()
        cublas.library()
        return cupy, ""
    except Exception as error:  # which kind depends on whether the driver, the device or a library is missing
        return None, _line(error)


def _line(error: BaseException) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


def why_unavailable(device_id: int) -> str | None:
    cupy, problem = _load_cupy()
    if cupy is None:
        return problem
    count = cupy.cuda.runtime.getDeviceCount()
    return None if device_id < count else f"there is no GPU {device_id}: {count} found"


@dataclass(frozen=True)
class _StreamAt:
    """Someone else's stream, in the CUDA stream protocol."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


class CapturedGraph:
    """A CUDA graph, and all the memory that it works on."""

    def __init__(self) -> None:
        self.graph: Any = None
        self.memory: list[Any] = []
        self.size = 0

    def launch(self) -> None:
        self.graph.launch()


class CUDAContext(Gpu):
    """Entering it makes its device, stream and pool current. It is re-entrant, and admits one thread at a time."""

    def __init__(self, options: CUDAOptions) -> None:
        if problem := why_unavailable(options.device_id):
            raise DeviceError(f"CUDA is not available: {problem}")
        cupy = self.xp = _load_cupy()[0]
        self.empty = cupy.ndarray
        self.device_id = options.device_id
        self.pool = cupy.cuda.MemoryPool()
        self._pinned_pool = cupy.cuda.PinnedMemoryPool()
        self._options = options
        self._lock = threading.RLock()
        self._depth = 0
        self._entered: list[Any] = []
        self._uploads: weakref.WeakValueDictionary[int, DeviceArray] = weakref.WeakValueDictionary()
        self._recording: CapturedGraph | None = None
        with cupy.cuda.Device(options.device_id):
            # A blocking stream: it keeps its order with the default stream, where callers make and use their arrays.
            self.stream = cupy.cuda.Stream()
            self._users_stream = None
            if options.user_compute_stream:
                self._users_stream = cupy.cuda.Stream.from_external(_StreamAt(options.user_compute_stream))
            if options.memory_limit:  # even a limit of 0 would replace the one from CUPY_GPU_MEMORY_LIMIT
                self.pool.set_limit(options.memory_limit)
            fault = self.pinned((3,), np.dtype(np.int64))
        fault[:] = 0
        super().__init__(fault)

    def __enter__(self) -> None:
        self._lock.acquire()
        if not self._depth:
            try:
                self._make_current()
            except BaseException:  # after a fault of the device, every call fails; no other thread may wait for good
                self._restore()
                self._lock.release()
                raise
        self._depth += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        del traceback  # its frames hold the run's arrays, and this frame will be part of a new error's traceback
        try:
            if self._depth == 1:
                self._finish(error)
        finally:
            self._depth -= 1
            if not self._depth:
                self._restore()
            self._lock.release()

    def wait(self) -> None:
        """Wait for the stream, and raise what its kernels have found wrong."""
        self.stream.synchronize()
        if fault := self.take_fault():
            raise fault

    def wait_for_device(self) -> None:
        """Wait for every stream of the device, including other libraries'."""
        with _capture_lock:
            self.xp.cuda.Device(self.device_id).synchronize()

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        count = math.prod(shape)
        return np.frombuffer(self._pinned_pool.malloc(max(count * dtype.itemsize, 1)), dtype, count).reshape(shape)

    def upload(self, array: Array) -> DeviceArray:
        with self, self.stream, self.xp.cuda.using_allocator(self.pool.malloc):  # never as part of a recording
            placed = self.empty(array.shape, array.dtype)
            placed.set(array)
        self._uploads[id(placed)] = placed
        if self._recording is not None:
            self._recording.memory.append(placed)
        return placed

    @contextlib.contextmanager
    def recording(self) -> Iterator[CapturedGraph]:
        """What is queued inside is not run, but recorded. Raises MemoryError if it would keep too much memory."""
        cuda, recording = self.xp.cuda, CapturedGraph()
        recording.memory += self._uploads.values()  # a kernel's cache may drop a table that the graph still reads
        limit = (self.pool.get_limit() or cuda.Device().mem_info[1]) // _RECORDINGS_PER_MEMORY

        def allocate(size: int) -> Any:
            recording.size += size
            if recording.size > limit:
                raise MemoryError
            with self.stream:
                recording.memory.append(self.pool.malloc(size))
            return recording.memory[-1]

        # A stream apart from the default one, which other threads may go on using.
        with (
            _capture_lock,
            cuda.Stream(non_blocking=True) as stream,
            cuda.using_allocator(cuda.MemoryPool(allocate).malloc),
        ):
            stream.begin_capture()
            self._recording, self.is_recording = recording, True
            try:
                yield recording
            finally:
                self._recording, self.is_recording = None, False
                recording.graph = stream.end_capture()

    def compile(self, text: str, name: str) -> Kernel:
        """The function inside a RawKernel, which is quicker to call. CuPy's documents do not promise it."""
        kernel: Kernel = _module(text, self.device_id).get_function(name).kernel
        return kernel

    def gemm(self, product: Gemm, dtype: np.dtype[Any], a: int, b: int, c: int, alpha: float = 1.0) -> None:
        self._blas.gemm(self.xp.cuda.get_current_stream().ptr, product, dtype, a, b, c, alpha)

    @functools.cached_property
    def _blas(self) -> cublas.Blas:
        return cublas.Blas(self.xp.cuda.Memory(cublas.WORKSPACE_BYTES), use_tf32=bool(self._options.use_tf32))

    def _make_current(self) -> None:
        cuda = self.xp.cuda
        self._enter(cuda.Device(self.device_id))
        if (callers := cuda.get_current_stream()).ptr:
            self.stream.wait_event(callers.record())
        if self._users_stream is not None:  # a run ends with a wait, so that stream's later work follows it too
            self.stream.wait_event(self._users_stream.record())
        self._enter(self.stream)
        self._enter(cuda.using_allocator(self.pool.malloc))

    def _enter(self, scope: Any) -> None:
        scope.__enter__()
        self._entered.append(scope)

    def _restore(self) -> None:
        while self._entered:
            self._entered.pop().__exit__(None, None, None)

    def _finish(self, error: BaseException | None) -> None:
        """Nothing queued, and no fault, outlives a run."""
        if not self.stream.done:
            self.stream.synchronize()
        if fault := self.take_fault():  # the first cause, of whatever else went wrong after it
            raise fault from None
        causes = []
        while error is not None:
            causes.append(error)
            error = error.__cause__
        if any(isinstance(cause, self.xp.cuda.memory.OutOfMemoryError) for cause in causes):
            for cause in causes:
                cause.__traceback__ = None
            self.pool.free_all_blocks()
            raise OutOfMemoryError(f"cuda:{self.device_id} is out of memory: {_line(causes[0])}") from None


@functools.lru_cache(maxsize=4096)
def _module(text: str, device_id: int) -> Any:
    return _load_cupy()[0].RawModule(code=text, options=source.OPTIONS)
