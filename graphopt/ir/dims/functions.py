"""Non-polynomial functions of dimensions: minimum, maximum, broadcast and others."""

import functools
from collections.abc import Iterable

from graphopt.ir.dims.bounds import at_most, lower_bound, may_equal, upper_bound
from graphopt.ir.dims.expr import Dim, Expr, FunctionCall, Shape, key_of, weight_of


def arguments_of(function: str, dim: Dim) -> tuple[Dim, ...]:
    """The arguments if the dimension is a call of that function, else the dimension alone."""
    return dim.arguments if isinstance(dim, FunctionCall) and dim.function == function else (dim,)


def _flattened(function: str, dims: Iterable[Dim]) -> list[Dim]:
    return sorted({argument for dim in dims for argument in arguments_of(function, dim)}, key=key_of)


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


@functools.lru_cache(maxsize=4096)
def _extreme(function: str, dims: tuple[Dim, ...]) -> Dim:
    def beats(a: Dim, b: Dim) -> bool:
        return at_most(a, b) if function == "min" else at_most(b, a)

    kept: list[Dim] = []
    for dim in sorted(_flattened(function, dims), key=weight_of):
        if not any(beats(other, dim) for other in kept):
            kept = [*(other for other in kept if not beats(dim, other)), dim]
    if len(kept) == 1:
        return kept[0]
    pick = min if function == "min" else max
    low, high = pick(map(lower_bound, kept)), pick(map(upper_bound, kept))
    return low if low == high else FunctionCall(function, tuple(sorted(kept, key=key_of)), low, high)


@functools.lru_cache(maxsize=4096)
def broadcast(*dims: Dim) -> Dim:
    """The result of broadcasting these sizes, assuming that each is either 1 or the result."""
    sizes = [dim for dim in _flattened("broadcast", dims) if dim != 1]
    if settled := [dim for dim in sizes if not may_equal(dim, 1)]:
        return min(settled, key=weight_of)
    sizes = [dim for dim in sizes if not _is_capped_copy(dim, sizes)]
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    low = max(0, min(map(lower_bound, sizes)))
    return FunctionCall("broadcast", tuple(sizes), low, max(map(upper_bound, sizes)))


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    """The result of broadcasting two shapes, assuming that they are compatible."""
    rank = max(len(a), len(b))
    return tuple(map(broadcast, (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b))


def _is_capped_copy(dim: Dim, sizes: list[Dim]) -> bool:
    """Beside `n`, the size `min(n, 512)` adds nothing: it is 1 only if `n` is."""
    arguments = arguments_of("min", dim)
    return len(arguments) == 2 and arguments[0] in sizes and lower_bound(arguments[1]) >= 1


def nonzero_or(dim: Dim, fallback: Dim) -> Dim:
    """`dim`, or `fallback` where `dim` is 0: what Reshape makes of a computed size."""
    if dim == 0:
        return fallback
    if fallback in (0, dim) or not may_equal(dim, 0):
        return dim
    low = lower_bound(dim) or 1
    return FunctionCall(
        "nonzero_or", (dim, fallback), min(low, lower_bound(fallback)), max(map(upper_bound, (dim, fallback)))
    )


def is_zero(dim: Dim) -> Dim:
    """1 where the dimension is 0, and 0 elsewhere."""
    if not isinstance(dim, Expr) or not may_equal(dim, 0):
        return int(dim == 0)
    if dim.terms[0][1] < 0:
        return is_zero(-dim)
    if (dim.lower, dim.upper) in ((0, 1), (-1, 0)):
        return 1 - dim if dim.upper else 1 + dim
    return FunctionCall("is_zero", (dim,), 0, 1)


def fits_within(shape: Shape | None, other: Shape | None) -> bool:
    """Whether broadcasting `shape` against `other` provably gives `other`."""
    if shape == ():
        return True
    if shape is None or other is None or len(shape) > len(other):
        return False
    return all(a == 1 or a == b for a, b in zip(reversed(shape), reversed(other), strict=False))
