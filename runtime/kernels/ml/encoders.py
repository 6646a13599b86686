"""Categories and maps, to and from tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.lookup import ABSENT, Lookup
from graphopt.runtime.kernels.ml import DOMAIN
from graphopt.runtime.kernels.ml.scores import as_rows, class_labels
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()

_LIST_TYPES: dict[str, Any] = {"string": object, "int64": np.int64, "float": np.float32}


class _Translation:
    def __init__(self, keys: Array, values: Array, default: Any) -> None:
        if len(keys) != len(values):
            raise ValueError(f"there are {len(keys)} keys and {len(values)} values")
        self._keys = Lookup(keys)
        self._values = np.append(values, np.array(default, values.dtype))  # where ABSENT points

    def __call__(self, x: Array) -> Array:
        return self._values[self._keys.positions(x).ravel()].reshape(x.shape)


@KERNELS.add("CategoryMapper", domain=DOMAIN)
class CategoryMapper:
    def __init__(
        self, *, cats_strings: Sequence[str], cats_int64s: Sequence[int], default_int64: int, default_string: str
    ) -> None:
        strings, integers = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
        self._to_integers = _Translation(strings, integers, default_int64)
        self._to_strings = _Translation(integers, strings, default_string)

    def __call__(self, x: Array) -> Array:
        return self._to_integers(x) if x.dtype == object else self._to_strings(x)


@KERNELS.add("LabelEncoder", domain=DOMAIN)
class LabelEncoder1(CategoryMapper):
    def __init__(self, *, classes_strings: Sequence[str], default_int64: int, default_string: str) -> None:
        super().__init__(
            cats_strings=classes_strings,
            cats_int64s=range(len(classes_strings)),
            default_int64=default_int64,
            default_string=default_string,
        )


@KERNELS.add("LabelEncoder", domain=DOMAIN, since=2)
class LabelEncoder(_Translation):
    def __init__(self, **attributes: Any) -> None:
        keys, values = _listed(attributes, "keys"), _listed(attributes, "values")
        kind = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
        super().__init__(keys, values, attributes.get("default_tensor", attributes[f"default_{kind}"]))


def _listed(attributes: Mapping[str, Any], prefix: str) -> Array:
    if f"{prefix}_tensor" in attributes:
        return np.ravel(attributes[f"{prefix}_tensor"])
    for kind, dtype in _LIST_TYPES.items():
        if f"{prefix}_{kind}s" in attributes:
            return np.array(attributes[f"{prefix}_{kind}s"], dtype)
    raise ValueError(f"none of the {prefix}_* attributes is set")


@KERNELS.add("OneHotEncoder", domain=DOMAIN)
class OneHotEncoder:
    def __init__(self, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int) -> None:
        categories = class_labels(cats_int64s, cats_strings)
        self._categories = Lookup(categories)
        self._columns = np.arange(len(categories))
        self._allows_unknown = bool(zeros)

    def __call__(self, x: Array) -> Array:
        positions = self._categories.positions(x if x.dtype == object else x.astype(np.int64))
        if not self._allows_unknown and (positions == ABSENT).any():
            raise ValueError(f"unknown category {x[positions == ABSENT].tolist()[0]!r}")
        hot: Array = positions[..., None] == self._columns
        return hot.astype(np.float32)


@KERNELS.add("DictVectorizer", domain=DOMAIN)
def dict_vectorizer(
    x: Mapping[Any, Any], *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Array:
    values = _values_of(x)
    blank = "" if values.dtype == object else 0
    return np.array([[x.get(key, blank) for key in string_vocabulary or int64_vocabulary]], values.dtype)


@KERNELS.add("CastMap", domain=DOMAIN)
def cast_map(x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    if cast_to not in ("TO_FLOAT", "TO_INT64", "TO_STRING") or map_form not in ("DENSE", "SPARSE"):
        raise ValueError(f"unknown cast_to {cast_to!r} or map_form {map_form!r}")
    keys, values = np.array(list(x), np.int64), _values_of(x)
    if cast_to == "TO_STRING":
        values = values if values.dtype == object else np.char.mod("%f", values).astype(object)
    else:
        values = values.astype(np.float32 if cast_to == "TO_FLOAT" else np.int64)
    if map_form == "DENSE":
        return values[None, np.argsort(keys)]
    if keys.min(initial=0) < 0:
        raise IndexError(f"the key {keys.min()} is negative")
    result = np.full((1, max_map), "0.f" if cast_to == "TO_STRING" else 0, values.dtype)
    result[0, keys[keys < max_map]] = values[keys < max_map]
    return result


def _values_of(x: Mapping[Any, Any]) -> Array:
    """A map's values. A Python float stands for float32; a map of doubles holds NumPy's."""
    first = next(iter(x.values()), 0.0)
    dtype = object if isinstance(first, str) else np.float32 if type(first) is float else np.asarray(first).dtype
    return np.array(list(x.values()), dtype)


@KERNELS.add("ZipMap", domain=DOMAIN)
def zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in as_rows(x, len(labels)).tolist()]
