"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.ml import DOMAIN
from graphopt.runtime.kernels.ml.scores import as_rows, both_classes, class_labels, transformed
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()


@KERNELS.add("LinearRegressor", domain=DOMAIN)
class LinearRegressor:
    def __init__(
        self, *, coefficients: Sequence[float], intercepts: Sequence[float] = (), targets: int, post_transform: str
    ) -> None:
        self._weights = np.array(coefficients, np.float32).reshape(targets, -1).T
        self._intercepts = np.array(intercepts or [0] * targets, np.float32).reshape(targets)
        self._post_transform = post_transform

    def __call__(self, x: Array) -> Array:
        rows = as_rows(x, len(self._weights)).astype(np.float32, copy=False)
        return transformed(rows @ self._weights + self._intercepts, self._post_transform)


@KERNELS.add("LinearClassifier", domain=DOMAIN)
class LinearClassifier:
    def __init__(
        self,
        *,
        coefficients: Sequence[float],
        intercepts: Sequence[float] = (),
        classlabels_ints: Sequence[int] = (),
        classlabels_strings: Sequence[str] = (),
        post_transform: str,
    ) -> None:
        self._labels = class_labels(classlabels_ints, classlabels_strings)
        columns = len(intercepts) or len(self._labels)
        self._scores = LinearRegressor(
            coefficients=coefficients, intercepts=intercepts, targets=columns, post_transform="NONE"
        )
        self._post_transform = post_transform

    def __call__(self, x: Array) -> tuple[Array, Array]:
        scores = self._scores(x)
        if scores.shape[1] > 1:
            return self._labels[scores.argmax(axis=1)], transformed(scores, self._post_transform)
        positive = (scores[:, 0] > 0).astype(np.int64)
        if len(self._labels) == 2:
            return self._labels[positive], both_classes(scores, self._post_transform, is_probability=True)
        labels = positive.astype(str).astype(object) if self._labels.dtype == object else positive
        return labels, transformed(scores, self._post_transform)
