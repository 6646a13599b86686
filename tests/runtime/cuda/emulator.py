"""The CUDA provider's own kernels and cuBLAS calls, run on the host.

A C++ compiler builds the same sources, and a launch is a loop over the threads. That checks indexing, arguments and
arithmetic. It cannot check streams, memory, or how the threads of a team cooperate: a team here is one thread.
"""

import ctypes
import functools
import math
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from graphopt.runtime.cuda.gpu import Gpu
from graphopt.runtime.cuda.provider import CUDAProvider
from tests.runtime.devices import strict

_FUNCTIONS = (
    "acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 fabs floor log log1p rint sin sinh sqrt tan tanh"
)
_HEAD = """
#define __device__
#define __global__
#define __shared__ static
struct Triple { unsigned x, y; };
static Triple threadIdx, blockIdx, blockDim;
inline void __syncthreads() {}
template <class A> A __shfl_xor_sync(unsigned, A, int) { __builtin_trap(); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float pow(float x, float y) { return __builtin_powf(x, y); }
extern "C" double pow(double, double) noexcept;

template <int... I> struct Slots {};
template <class... A, int... I>
bool launch(void (*kernel)(A...), Slots<I...>, unsigned* shape, void** arguments, unsigned long* sizes) {
    if (shape[3] != sizeof...(A) || ((sizes[I] != sizeof(A)) || ...)) return false;
    blockDim = {shape[1], shape[2]};
    for (blockIdx.x = 0; blockIdx.x < shape[0]; ++blockIdx.x)
        for (threadIdx.y = 0; threadIdx.y < blockDim.y; ++threadIdx.y)
            for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) kernel(*(A*)arguments[I]...);
    return true;
}
template <class... A> bool launch(void (*kernel)(A...), unsigned* shape, void** arguments, unsigned long* sizes) {
    return launch(kernel, Slots<__integer_pack(sizeof...(A))...>(), shape, arguments, sizes);
}
""" + "".join(
    f'inline float {name}(float x) {{ return __builtin_{name}f(x); }}\nextern "C" double {name}(double) noexcept;\n'
    for name in _FUNCTIONS.split()
)
_ENTRY = 'extern "C" bool launch_{0}(unsigned* s, void** a, unsigned long* n) {{ return launch({0}, s, a, n); }}\n'


@functools.cache
def is_available():
    """It takes GCC 12 or later, for _Float16."""
    command = ["g++", "-fsyntax-only", "-xc++", "-"]
    probe = b"_Float16 x; template <int... I> struct S {}; template <int N> using T = S<__integer_pack(N)...>;"
    return bool(shutil.which("g++")) and not subprocess.run(command, input=probe, capture_output=True).returncode


@functools.cache
def _library(text):
    entries = "".join(map(_ENTRY.format, re.findall(r"__global__ void (\w+)", text)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"kernels{_library.cache_info().currsize}.so")
        flags = "-std=c++17 -shared -fPIC -fwrapv -ffp-contract=off -fno-gnu-unique -w -nodefaultlibs -pipe"
        command = ["g++", *flags.split(), "-xc++", "-", "-lm", "-lgcc", "-o", path]
        built = subprocess.run(command, input=_HEAD + text + entries, text=True, capture_output=True)
        if built.returncode:
            raise strict.Misuse(built.stderr)
        return ctypes.CDLL(str(path))


def _argument(item):
    """As CuPy passes it."""
    if isinstance(item, strict.StrictArray):
        return np.array(item.data.ptr, np.uint64)
    if isinstance(item, np.ndarray) and item.dtype.names:
        return item
    if type(item) not in (int, float):
        raise strict.Misuse(f"a kernel got a {type(item).__name__}")
    return np.array(item, np.int64 if type(item) is int else np.float64)


def _matrices(address, dtype, count, stride, rows, columns, transposed, leading):
    if leading < max(rows if transposed else columns, 1):
        raise strict.Misuse(f"cuBLAS refuses the leading dimension {leading} for {rows} by {columns}")
    shape, strides = (count, rows, columns), (stride, 1, leading) if transposed else (stride, leading, 1)
    span = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    memory = (ctypes.c_byte * (span * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, 0, [step * dtype.itemsize for step in strides])


class EmulatedGpu(Gpu):
    xp = strict.NAMESPACE

    def __init__(self):
        super().__init__(np.zeros(3, np.int64))

    def __enter__(self):
        pass

    def __exit__(self, *error):
        self.wait()

    def empty(self, shape, dtype):
        dtype = np.dtype(dtype)
        return strict.StrictArray(np.full(math.prod(shape) * dtype.itemsize, 0xFF, np.uint8).view(dtype).reshape(shape))

    def upload(self, array):
        return strict.place(array)

    def team_for(self, rows, length, inner=1):
        return 1

    def compile(self, text, name):
        launch = getattr(_library(text), f"launch_{name}")
        launch.restype = ctypes.c_bool

        def kernel(grid, block, arguments):
            values = [_argument(item) for item in arguments]
            shape = np.array([*grid, *(*block, 1)[:2], len(values)], np.uint32)
            addresses = np.array([value.ctypes.data for value in values], np.uint64)
            sizes = np.array([value.nbytes for value in values], np.uint64)
            if not launch(shape.ctypes, addresses.ctypes, sizes.ctypes):
                raise strict.Misuse(f"the arguments do not fit the parameters of {name}")

        return kernel

    def gemm(self, product, dtype, a, b, c, alpha=1.0):
        m, n, k, a_transposed, a_leading, b_transposed, b_leading, batch, a_stride, b_stride = product
        result = np.dtype(np.int32) if dtype.kind == "i" else dtype
        wide = np.promote_types(result, np.float32)
        left = _matrices(a, dtype, batch, a_stride, m, k, a_transposed, a_leading).astype(wide)
        right = _matrices(b, dtype, batch, b_stride, k, n, b_transposed, b_leading).astype(wide)
        _matrices(c, result, batch, m * n, m, n, False, n)[...] = left @ right * alpha

    def wait(self):
        if fault := self.take_fault():
            raise fault


class EmulatedCUDAProvider(CUDAProvider):
    def __init__(self):
        super().__init__()
        self.gpu = EmulatedGpu()

    def why_unavailable(self):
        return None

    def bind(self, node):
        return strict.checked(super().bind(node), node, self)

    def transfer(self):
        return strict.StrictTransfer(self.device, self.gpu.wait)
