"""One generated kernel for a chain of element-wise nodes, however its operands are strided or broadcast."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.runtime.cuda.expressions import expression, literal
from graphopt.runtime.cuda.gpu import BLOCK, DeviceArray, Gpu, Kernel
from graphopt.runtime.cuda.source import C_TYPES, prelude
from graphopt.runtime.strides import Ints, broadcast_strides, coalesce

CHAIN_DOMAIN = "graphopt.cuda"
CHAIN = "ElementwiseChain"
"""The operator that lowering makes. Its attribute `body` holds the nodes."""

_PER_THREAD = 4
_MAX_LAYOUTS = 1024


class Access(enum.Enum):
    """How an operand is read. The first two need no arithmetic on indices."""

    IN_ORDER = enum.auto()
    SCALAR = enum.auto()
    STRIDED = enum.auto()


@dataclass(frozen=True)
class ElementwiseCode:
    """C statements that compute `result` from the operands `v0`, `v1`, ..."""

    operands: tuple[DType, ...]
    statements: tuple[str, ...]
    dtype: DType
    result: str

    @staticmethod
    def of(inputs: Sequence[Value], nodes: Sequence[Node]) -> ElementwiseCode:
        """Each node's result is rounded to its own type, as if it had been stored. The last one is returned."""
        names = {value: f"v{index}" for index, value in enumerate(inputs)}
        statements = []
        for index, node in enumerate(nodes, len(inputs)):
            computed = expression(node, names.__getitem__)
            statements.append(f"const auto v{index} = widen(narrow<{C_TYPES[node.output.dtype]}>({computed}));")
            names[node.output] = f"v{index}"
        last = nodes[-1].output
        return ElementwiseCode(tuple(value.dtype for value in inputs), tuple(statements), last.dtype, names[last])

    def source(self, accesses: Sequence[Access], rank: int, *, huge: bool = False) -> str:
        """The kernel `chain`. It takes the sizes of `rank` axes, then the strides of each STRIDED operand."""
        strided = [index for index, access in enumerate(accesses) if access is Access.STRIDED]
        lines = ["Index rest = i;", *(f"Offset at{index} = 0;" for index in strided)] if strided else []
        for axis in reversed(range(rank if strided else 0)):
            size = f"(Index)n{axis}"
            lines.append(
                f"const Offset i{axis} = rest % {size}; rest /= {size};" if axis else "const Offset i0 = rest;"
            )
            lines += [f"at{x} += i{axis} * (Offset)n{rank * row + axis};" for row, x in enumerate(strided, 1)]
        for index, access in enumerate(accesses):
            at = {Access.IN_ORDER: "i", Access.SCALAR: "0", Access.STRIDED: f"at{index}"}[access]
            lines.append(f"const auto v{index} = widen(x{index}[{at}]);")
        lines += [*self.statements, f"y[i] = narrow<{C_TYPES[self.dtype]}>({self.result});"]
        operands = "".join(f", const {C_TYPES[dtype]}* x{index}" for index, dtype in enumerate(self.operands))
        layout = "".join(f", i64 n{index}" for index in range(rank * (1 + len(strided))))
        body = "\n        ".join(lines)
        return f"""{prelude()}
typedef {"unsigned long long" if huge else "unsigned"} Index;
typedef {"i64" if huge else "int"} Offset;

extern "C" __global__ void chain({C_TYPES[self.dtype]}* __restrict__ y, i64 elements{layout}{operands}) {{
    const Index count = elements;
#pragma unroll
    for (int turn = 0; turn < {_PER_THREAD}; ++turn) {{
        // Past the end, the last element is computed again: without a branch, the loads of all turns overlap.
        const Index i = smaller(((Index)blockIdx.x * {_PER_THREAD} + turn) * {BLOCK} + threadIdx.x, count - 1);
        {body}
    }}
}}
"""


class _Launch(NamedTuple):
    shape: Ints
    kernel: Kernel | None
    grid: Ints = ()
    layout: Ints = ()


class Chain:
    """A program's step. What depends on the operands' layout is worked out once for each layout."""

    def __init__(self, gpu: Gpu, program: ElementwiseCode) -> None:
        self._gpu = gpu
        self._program = program
        self._dtype = program.dtype.numpy
        self._launches: dict[tuple[Any, ...], _Launch] = {}
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    def __call__(self, *operands: DeviceArray) -> DeviceArray:
        key = tuple([(x.shape, x.strides, x.dtype) for x in operands])
        launch = self._launches.get(key)
        if launch is None:
            if len(self._launches) >= _MAX_LAYOUTS:
                self._launches.clear()
            launch = self._launches[key] = self._prepare(operands)
        shape, kernel, grid, layout = launch
        result = self._gpu.empty(shape, self._dtype)
        if kernel is not None:
            kernel(grid, (BLOCK,), (result, *layout, *operands))
        return result

    def _prepare(self, operands: Sequence[DeviceArray]) -> _Launch:
        for operand, expected in zip(operands, self._program.operands, strict=True):
            if operand.dtype != expected.numpy:
                raise TypeError(f"expected {expected}, got {operand.dtype}")
        shape = np.broadcast_shapes(*[x.shape for x in operands])
        count = math.prod(shape)
        if not count:
            return _Launch(shape, None)
        sizes, walks = coalesce(shape, *[broadcast_strides(x.shape, x.strides, x.itemsize, shape) for x in operands])
        accesses = tuple(_access(sizes, walk) for walk in walks)
        strided = [walk for walk, access in zip(walks, accesses, strict=True) if access is Access.STRIDED]
        reaches = [sum(size * abs(stride) for size, stride in zip(sizes, walk, strict=True)) for walk in strided]
        huge = max([count, *reaches]) >= 1 << 31
        sizes = sizes if strided else ()
        variant = accesses, len(sizes), huge
        if variant not in self._kernels:
            self._kernels[variant] = self._gpu.compile(self._program.source(accesses, len(sizes), huge=huge), "chain")
        layout = (count, *sizes, *(stride for walk in strided for stride in walk))
        return _Launch(shape, self._kernels[variant], (-(-count // (BLOCK * _PER_THREAD)),), layout)


def _access(sizes: Ints, strides: Ints) -> Access:
    if coalesce(sizes, strides)[1] in ([(1,)], [()]):
        return Access.IN_ORDER
    return Access.STRIDED if any(strides) else Access.SCALAR


def scaled_sum(gpu: Gpu, dtype: DType, factor: float = 1.0) -> Chain:
    """`x + factor * y`, as for a bias."""
    statement = f"const auto sum = v0 + float({literal(factor)}) * v1;"
    return Chain(gpu, ElementwiseCode((dtype, dtype), (statement,), dtype, "sum"))
