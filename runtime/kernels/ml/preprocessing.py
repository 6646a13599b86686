"""Numeric feature preparation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.ml import DOMAIN
from graphopt.runtime.kernels.ml.scores import as_rows
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()


@KERNELS.add("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    if x.ndim == 0:
        raise ValueError("the input must have at least one axis")
    if indices.min(initial=0) < 0:
        raise IndexError(f"the index {indices.min()} is negative")
    return np.atleast_2d(x).take(indices.ravel(), axis=-1)


@KERNELS.add("Binarizer", domain=DOMAIN)
def binarizer(x: Array, *, threshold: float) -> Array:
    return np.asarray(x > threshold).astype(x.dtype)


@KERNELS.add("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(*inputs: Array, inputdimensions: Sequence[int]) -> Array:
    """Each input is cut or padded with zeros to its stated width."""
    if len(inputs) != len(inputdimensions):
        raise ValueError(f"there are {len(inputs)} inputs and {len(inputdimensions)} inputdimensions")
    columns = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = np.atleast_2d(x)
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))[:, :width].astype(np.float32)
        columns.append(np.pad(rows, [(0, 0), (0, width - rows.shape[1])]))
    return np.hstack(columns)


@KERNELS.add("Imputer", domain=DOMAIN)
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Array:
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    imputed = _per_feature(imputed_value_floats or imputed_value_int64s, x, "imputed values").astype(x.dtype)
    return np.where(np.isnan(x) if math.isnan(replaced) else x == replaced, imputed, x)


@KERNELS.add("Normalizer", domain=DOMAIN)
def normalizer(x: Array, *, norm: str) -> Array:
    rows = as_rows(x).astype(np.float32, copy=False)
    if norm == "MAX":
        divisor = rows.max(axis=1, keepdims=True, initial=-np.inf)
    elif norm == "L1":
        divisor = np.abs(rows).sum(axis=1, keepdims=True)
    elif norm == "L2":
        divisor = np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    else:
        raise ValueError(f"unknown norm {norm!r}")
    result: Array = rows / np.where(divisor == 0, 1, divisor)
    return result.reshape(x.shape)


@KERNELS.add("Scaler", domain=DOMAIN)
def scaler(x: Array, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Array:
    work = np.float64 if x.dtype == np.float64 else np.float32
    shifted = x.astype(work, copy=False) - _per_feature(offset, x, "offsets").astype(work)
    return np.asarray(shifted * _per_feature(scale, x, "scales").astype(work), np.float32)


def _per_feature(values: Sequence[float], x: Array, what: str) -> Array:
    if len(values) == 1:
        return np.array(values[0])
    if x.shape[-1:] != (len(values),):
        raise ValueError(f"there are {len(values)} {what} for an input of shape {list(x.shape)}")
    return np.array(values)
