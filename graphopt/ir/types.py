"""Value types, with their union and merge."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TypeAlias

from graphopt.errors import GraphError
from graphopt.ir.dims import Dim, Expr, Shape, label_of, named, unknown
from graphopt.ir.dtype import DType, DTypeLike

_NOT_SIZES = frozenset({str, type(None)})


@dataclass(frozen=True, slots=True, init=False)
class TensorType:
    """A dense or sparse tensor. A shape of None is an unknown rank; `()` is a scalar.

    `TensorType("float32", ["N", 3, None])` has a named, a fixed and an unknown size.
    """

    dtype: DType
    shape: Shape | None = None
    sparse: bool = False
    denotation: str = field(default="", compare=False)
    dim_denotations: tuple[str, ...] = field(default=(), compare=False)

    def __init__(
        self,
        dtype: DTypeLike,
        shape: Iterable[Dim | str | None] | None = None,
        sparse: bool = False,
        denotation: str = "",
        dim_denotations: tuple[str, ...] = (),
    ) -> None:
        if shape is not None and not (type(shape) is tuple and _NOT_SIZES.isdisjoint(map(type, shape))):
            shape = tuple(map(_as_size, shape))
        _set_dtype(self, dtype if type(dtype) is DType else DType.of(dtype))
        _set_shape(self, shape)
        _set_sparse(self, sparse)
        _set_denotation(self, denotation)
        _set_dim_denotations(self, dim_denotations)

    def __str__(self) -> str:
        dims = "[...]" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{'sparse ' if self.sparse else ''}{self.dtype}{dims}"


# The slots' own setters get past `frozen` in half the time of `object.__setattr__`.
_set_dtype, _set_shape, _set_sparse, _set_denotation, _set_dim_denotations = (
    vars(TensorType)[each.name].__set__ for each in fields(TensorType)
)


@dataclass(frozen=True, slots=True)
class SequenceType:
    """A list of values of one type."""

    element: Type | None
    denotation: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"seq({self.element or '?'})"


@dataclass(frozen=True, slots=True)
class OptionalType:
    """A value that may be absent."""

    element: Type | None
    denotation: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"optional({self.element or '?'})"


@dataclass(frozen=True, slots=True)
class MapType:
    """A dictionary with integer or string keys."""

    key: DType
    element: Type | None
    denotation: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"map({self.key}, {self.element or '?'})"


@dataclass(frozen=True, slots=True)
class OpaqueType:
    """A type that only its domain understands."""

    domain: str
    name: str
    denotation: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"opaque({self.domain}, {self.name})"


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType | OpaqueType
TypeLike: TypeAlias = "Type | DTypeLike"
"""A type, the text of a tensor's such as `"float32[N, 3, ?]"`, or an element type alone for any shape."""


def as_type(given: TypeLike) -> Type:
    if isinstance(given, TensorType | SequenceType | OptionalType | MapType | OpaqueType):
        return given
    if not isinstance(given, str) or "[" not in given:
        return TensorType(given.strip() if isinstance(given, str) else given)
    dtype, _, sizes = given.strip().partition("[")
    if not sizes.endswith("]"):
        raise GraphError(f'a type is written as in "float32[N, 3]", not {given!r}')
    words = [word.strip() for word in sizes[:-1].split(",")] if sizes[:-1].strip() else []
    return TensorType(dtype.strip(), [int(word) if word.lstrip("-").isdecimal() else word for word in words])


def _as_size(size: Dim | str | None) -> Dim:
    if size is None or isinstance(size, str):
        return named(size) if size and size != "?" else unknown()
    return size if isinstance(size, Expr) else unknown() if size < 0 else int(size)


def union(a: Type, b: Type) -> Type:
    """The type of a value that is either an `a` or a `b`. Raises GraphError if their kinds or elements differ."""
    return _combine(a, b, _union_shapes)


def merge(inferred: Type, declared: Type) -> Type:
    """The type of one value that both describe; of two names, the declared one wins. Raises GraphError on conflict."""
    return _combine(inferred, declared, _merge_shapes)


def without_shape(found: Type | None) -> Type | None:
    """The same type, with every shape in it unknown."""
    if isinstance(found, TensorType):
        return TensorType(found.dtype, None, found.sparse)
    if isinstance(found, SequenceType | OptionalType | MapType):
        return replace(found, element=without_shape(found.element))
    return found


def _combine(a: Type, b: Type, shapes: Callable[[Shape | None, Shape | None], Shape | None]) -> Type:
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.sparse == b.sparse and (a.dtype == b.dtype or not (a.dtype and b.dtype)):
            return replace(b, dtype=a.dtype or b.dtype, shape=shapes(a.shape, b.shape))
    elif isinstance(a, TensorType | OpaqueType) or isinstance(b, TensorType | OpaqueType):
        if a == b:
            return b
    elif type(a) is type(b) and getattr(a, "key", None) == getattr(b, "key", None):
        if a.element is None or b.element is None:
            raise GraphError(f"cannot combine {a} and {b}: an element type is missing")
        return replace(b, element=_combine(a.element, b.element, shapes))
    raise GraphError(f"the types {a} and {b} conflict")


def _union_shapes(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else unknown() for x, y in zip(a, b, strict=True))


def _merge_shapes(inferred: Shape | None, declared: Shape | None) -> Shape | None:
    if inferred is None or declared is None:
        return declared if inferred is None else inferred
    if len(inferred) != len(declared):
        raise GraphError(f"the ranks {len(inferred)} and {len(declared)} conflict")
    return tuple(map(_merge_dims, inferred, declared))


def _merge_dims(inferred: Dim, declared: Dim) -> Dim:
    if not isinstance(declared, int):
        return inferred if isinstance(inferred, int) or label_of(declared) is None else declared
    if declared < 0:  # exporters write -1 for "unknown"
        return inferred
    if isinstance(inferred, int) and inferred != declared:
        raise GraphError(f"the sizes {inferred} and {declared} conflict")
    return declared
