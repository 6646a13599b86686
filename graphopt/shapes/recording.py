"""Stores a shape rule's result as a value's facts. Unknown sizes become symbols, and known ones are kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphopt.ir import (
    Dim,
    DType,
    Expr,
    MapType,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    Value,
    without_shape,
)
from graphopt.ir.dims import MAX_SIZE, label_of, named
from graphopt.ir.dims.expr import MAX_WEIGHT
from graphopt.ir.value import MAX_CONTENTS
from graphopt.shapes.context import ShapeContext, Sizes, simpler
from graphopt.shapes.integers import limits, stored

VARIES = named("?")
"""In a rule's result, an unknown size. Inside a sequence it stays, as the elements need not agree on it."""

_MAX_OPAQUE = 16
_INDEX_TYPES = (DType.INT64, DType.INT32, DType.BOOL)


def record_tensor(context: ShapeContext, value: Value, dtype: DType, sizes: Sizes | None, sparse: bool = False) -> None:
    old = value.type if context.revising and type(value.type) is TensorType else None
    shape = old.shape if old else None
    if sizes is not None and (shape is None or sizes != shape):
        shape = _shape(context, value, sizes, shape if shape is not None and _agree(shape, sizes) else None)
    dtype = dtype or (old.dtype if old else DType.UNDEFINED)
    if old is None or old.dtype is not dtype or old.shape != shape:
        value.type = TensorType(dtype, shape, sparse) if dtype or shape is not None else None


def record_type(context: ShapeContext, value: Value, found: Type | None) -> None:
    if isinstance(found, TensorType):
        sizes = found.shape and [None if _is_label(dim) else dim for dim in found.shape]
        record_tensor(context, value, found.dtype, sizes, found.sparse)
    elif found is not None or not context.revising:
        value.type = found


def record_contents(context: ShapeContext, value: Value, items: Sizes | None, count: int) -> None:
    """Even unknown elements of an index-like tensor get symbols, so that two uses of it are seen to agree."""
    dtype = value.dtype
    old = value.contents if context.revising else None
    if old is not None and (items is None or items == old) and len(old) == count:
        return
    if items is None or len(items) != count:
        if count > _MAX_OPAQUE or dtype not in _INDEX_TYPES:
            value.contents = None
            return
        items = (None,) * count
    if old is not None and not _agree(old, items):
        old = None
    result: list[Dim] = []
    for index, item in enumerate(items):
        item = stored(_usable(context, item), dtype)
        if old is not None:
            item = _better(context, value, ~index, old[index], item)
        if item is None:
            if dtype is DType.UINT64:
                value.contents = None
                return
            item = context.symbol(value, ~index, *limits(dtype))
        result.append(item)
    value.contents = tuple(result)


def element_count(shape: Shape | None) -> int | None:
    """The number of elements, if it is known and small enough for the tensor to carry its contents."""
    if shape is None:
        return None
    count = 1
    for dim in shape:
        if not isinstance(dim, int):
            return None
        count *= dim
    return count if count <= MAX_CONTENTS else None


def map_sizes(found: Type | None, change: Callable[[Dim], Dim]) -> Type | None:
    """The type with each of its sizes changed, also inside containers."""
    if isinstance(found, TensorType):
        return TensorType(found.dtype, found.shape and tuple(map(change, found.shape)), found.sparse)
    if isinstance(found, SequenceType | OptionalType | MapType):
        return replace(found, element=map_sizes(found.element, change))
    return found


def keep_sizes(found: Type | None, keep: Callable[[Dim], bool]) -> Type | None:
    """The type with the same ranks, in which all other sizes are unknown."""
    return map_sizes(found, lambda dim: dim if keep(dim) else VARIES)


def forget_sizes(found: Type | None, *, keep_numbers: bool) -> Type | None:
    """A declared type without its names, which prove nothing."""
    return keep_sizes(found, lambda dim: keep_numbers and isinstance(dim, int) and dim >= 0)


def innermost(found: Type | None) -> Type | None:
    """What is inside all containers."""
    while isinstance(found, SequenceType | OptionalType | MapType):
        found = found.element
    return found


def either(a: Type | None, b: Type | None) -> Type | None:
    """The type of a value that is an `a` or a `b`. A valid model agrees on all but shapes, so one side tells those."""
    if a is None or b is None:
        return without_shape(a or b)
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.dtype and b.dtype and (a.dtype, a.sparse) != (b.dtype, b.sparse):
            return None
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return TensorType(a.dtype or b.dtype, None, a.sparse)
        shape = tuple(x if x == y else VARIES for x, y in zip(a.shape, b.shape, strict=True))
        return TensorType(a.dtype or b.dtype, shape, a.sparse)
    if isinstance(a, SequenceType | OptionalType | MapType) and isinstance(b, type(a)):
        return replace(a, element=either(a.element, b.element))
    if isinstance(a, OptionalType):
        return OptionalType(either(a.element, b))
    if isinstance(b, OptionalType):
        return OptionalType(either(a, b.element))
    return a if a == b else None


def _is_label(dim: Dim) -> bool:
    return isinstance(dim, Expr) and label_of(dim) is not None


def _agree(old: Shape, new: Sizes) -> bool:
    if len(old) != len(new):
        return False
    return not any(type(a) is int and type(b) is int and a != b for a, b in zip(old, new, strict=True))


def _usable(context: ShapeContext, dim: Dim | None) -> Dim | None:
    if not isinstance(dim, Expr):
        return dim
    dim = context.constraints.resolve(dim)
    return None if isinstance(dim, Expr) and dim.weight > MAX_WEIGHT else dim


def _better(context: ShapeContext, value: Value, place: int, old: Dim, new: Dim | None) -> Dim:
    if new is None or new is old:
        return old
    return new if context.stands_for(old, value, place) else simpler(old, new)


def _shape(context: ShapeContext, value: Value, sizes: Sizes, old: Shape | None) -> Shape:
    shape: list[Dim] = []
    for axis, dim in enumerate(sizes):
        if isinstance(dim, Expr):
            dim = _usable(context, dim)
            if isinstance(dim, Expr) and dim.lower < 0:
                context.at_least(dim, 0)
        if isinstance(dim, int) and not 0 <= dim <= MAX_SIZE:
            dim = None
        if old is not None:
            dim = _better(context, value, axis, old[axis], dim)
        shape.append(context.symbol(value, axis) if dim is None else dim)
    return tuple(shape)
