"""Nested structures of arrays (pytrees): flattened to leaves and a schema, and rebuilt from those."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from graphopt.errors import UsageError

Path: TypeAlias = tuple[Hashable, ...]


class Record(tuple[Any, ...]):
    """A tuple whose items also have names, any text at all: `record.logits`, `record["logits"]` or `record[0]`."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Self:
        return cls(items)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getitem__(self, key: Any) -> Any:
        return self._asdict()[key] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(f"no field {name!r} among {self._fields}")
        return self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return record, (self._asdict(),)

    def __repr__(self) -> str:
        return f"Record({self._asdict()!r})"


def record(items: Mapping[str, Any]) -> Record:
    return record_type(tuple(items))(items.values())


@functools.cache
def record_type(fields: tuple[str, ...]) -> type[Record]:
    return type("Record", (Record,), {"_fields": fields, "__slots__": ()})


@dataclass(frozen=True, slots=True)
class _Leaf:
    dtype: Hashable
    rank: int | None


@dataclass(frozen=True, slots=True)
class _Fixed:
    value: str | bytes | None


@dataclass(frozen=True, slots=True)
class _Container:
    kind: type[Any]
    keys: tuple[Hashable, ...]
    children: tuple[_Part, ...]
    blank: dict[Any, Any] | None = field(default=None, compare=False)
    """For a subclass of dict, an empty one that has the original's other state, such as a default factory."""


_Part: TypeAlias = _Leaf | _Fixed | _Container


@dataclass(frozen=True, slots=True)
class Schema:
    """A structure without its arrays. It is immutable and hashable.

    Two are equal if containers, keys and their order, constants, element types and ranks are; sizes do not count.
    """

    _root: _Part = field(repr=False)
    paths: tuple[Path, ...] = field(compare=False)
    """The keys that lead to each leaf."""

    def names(self, prefix: str = "") -> list[str]:
        """Each leaf's path joined by underscores: `[a, {"k": b}]` under `x` gives `x_0` and `x_1_k`."""
        named: dict[str, Path] = {}
        for path in self.paths:
            name = "_".join(map(str, (prefix, *path) if prefix else path))
            if named.setdefault(name, path) is not path:
                raise UsageError(f"the leaves at {named[name]} and {path} would both be named {name!r}")
        return list(named)

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """Rebuild the structure around these leaves, which are not copied."""
        if len(leaves) != len(self.paths):
            raise UsageError(f"the structure has {len(self.paths)} leaves, but {len(leaves)} were given")
        return _build(self._root, iter(leaves))


def flatten(structure: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Schema]:
    """Split nested dicts, lists, tuples, namedtuples and dataclasses into their arrays and a `Schema`.

    Arrays pass by reference, Python's numbers become 0-d arrays, and None, str and bytes stay in the schema.
    `is_leaf` makes other things leaves too.
    """
    leaves: list[Any] = []
    paths: list[Path] = []
    enclosing: set[int] = set()

    def walk(item: Any, path: Path) -> _Part:
        if type(item) in (bool, int, float):
            item = np.asarray(item)
        if is_array(item) or (is_leaf and is_leaf(item)):
            leaves.append(item)
            paths.append(path)
            return _Leaf(getattr(item, "dtype", None), getattr(item, "ndim", None))
        if item is None or isinstance(item, str | bytes):
            return _Fixed(item)
        inside = children(item)
        if inside is None:
            raise UsageError(f"the {type(item).__name__} at {path} is neither an array nor a container of arrays")
        if id(item) in enclosing:
            raise UsageError(f"the {type(item).__name__} at {path} contains itself")
        enclosing.add(id(item))
        parts = tuple(walk(child, (*path, key)) for key, child in inside)
        enclosing.remove(id(item))
        return _Container(type(item), tuple(key for key, _ in inside), parts, _blank(item))

    root = walk(structure, ())
    return leaves, Schema(root, tuple(paths))


def is_array(item: Any) -> bool:
    return hasattr(type(item), "__array__") or hasattr(type(item), "__dlpack__")


def children(item: Any) -> list[tuple[Hashable, Any]] | None:
    """A container's keys and items, in its own order. None for anything else."""
    if isinstance(item, list | tuple):
        return list(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
    if isinstance(item, Mapping):
        return list(item.items())
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return [(member.name, getattr(item, member.name)) for member in dataclasses.fields(item)]
    return None


def _blank(item: Any) -> dict[Any, Any] | None:
    if type(item) is dict or not isinstance(item, dict):
        return None
    blank = copy.copy(item)
    blank.clear()
    return blank


def _build(part: _Part, leaves: Iterator[Any]) -> Any:
    if isinstance(part, _Leaf):
        return next(leaves)
    if isinstance(part, _Fixed):
        return part.value
    kind, items = part.kind, [_build(child, leaves) for child in part.children]
    if issubclass(kind, list | tuple):
        return getattr(kind, "_make", kind)(items)
    pairs = dict(zip(part.keys, items, strict=True))
    if part.blank is not None:
        mapping = copy.copy(part.blank)
        for key, item in pairs.items():
            mapping[key] = item
        return mapping
    if not dataclasses.is_dataclass(kind):
        return kind(pairs)
    instance = object.__new__(kind)  # not through __init__, which may omit fields or transform them again
    for name, item in pairs.items():
        object.__setattr__(instance, str(name), item)
    return instance
