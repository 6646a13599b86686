"""Registering the element-wise operators of two operands, under both of ONNX's broadcasting rules."""

from collections.abc import Callable

from graphopt.ir.dtype import Array
from graphopt.runtime.registry import Kernels, Namespace

Binary = Callable[[Namespace, Array, Array], Array]


def mixed_types(a: Array, b: Array) -> ValueError:
    """The error for operands that NumPy would silently promote."""
    return ValueError(f"the element types {a.dtype} and {b.dtype} differ")


def binary(kernels: Kernels, op_type: str) -> Callable[[Binary], Binary]:
    """Register a kernel that broadcasts as NumPy does. Before opset 7, `axis` says where the second operand starts."""

    def register(function: Binary) -> Binary:
        def aligned(xp: Namespace, a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Array:
            if broadcast and axis is not None:
                b = b.reshape(b.shape + (1,) * (a.ndim - b.ndim - axis % a.ndim))
            return function(xp, a, b)

        kernels.add(op_type)(aligned)
        return kernels.add(op_type, since=7)(function)

    return register


def ufunc_kernel(name: str) -> Binary:
    """The kernel that applies the array library's function `name` to two operands of one type."""

    def apply(xp: Namespace, a: Array, b: Array) -> Array:
        if a.dtype != b.dtype:
            raise mixed_types(a, b)
        return xp.asarray(getattr(xp, name)(a, b))

    return apply
