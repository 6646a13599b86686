"""Support vector machines, in libsvm's layout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.activations import sigmoid
from graphopt.runtime.kernels.ml import DOMAIN
from graphopt.runtime.kernels.ml.scores import as_rows, both_classes, class_labels, transformed
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()

_MAX_COUPLING_SWEEPS = 100
_LEAST_PROBABILITY = 1e-7


class _Similarity:
    """The kernel function between each row of the input and each of some fixed vectors."""

    def __init__(self, vectors: Sequence[float], count: int, kind: str, parameters: Sequence[float]) -> None:
        if kind not in ("LINEAR", "POLY", "RBF", "SIGMOID"):
            raise ValueError(f"unknown kernel_type {kind!r}")
        self._kind = kind
        self._gamma, self._offset, self._degree = map(float, parameters or (0, 0, 0))
        # Doubles, since distances are taken from products and would otherwise cancel.
        self._vectors = np.array(vectors, np.float64).reshape(count, -1).T
        self._norms = np.square(self._vectors).sum(axis=0)

    def __call__(self, x: Array) -> Array:
        rows = as_rows(x, len(self._vectors)).astype(np.float32, copy=False).astype(np.float64)
        result: Array = rows @ self._vectors
        if self._kind == "POLY":
            result = (self._gamma * result + self._offset) ** self._degree
        elif self._kind == "SIGMOID":
            result = np.tanh(self._gamma * result + self._offset)
        elif self._kind == "RBF":
            distances = np.square(rows).sum(axis=1, keepdims=True) + self._norms - 2 * result
            result = np.exp(-self._gamma * np.maximum(distances, 0))
        return result


@KERNELS.add("SVMRegressor", domain=DOMAIN)
class SVMRegressor:
    def __init__(
        self,
        *,
        coefficients: Sequence[float],
        rho: Sequence[float],
        support_vectors: Sequence[float] = (),
        kernel_params: Sequence[float] = (),
        kernel_type: str,
        n_supports: int,
        one_class: int,
        post_transform: str,
    ) -> None:
        if n_supports:
            self._similarity = _Similarity(support_vectors, n_supports, kernel_type, kernel_params)
            self._weights = np.array(coefficients[:n_supports]).reshape(n_supports, 1)
        else:
            self._similarity = _Similarity(coefficients, 1, "LINEAR", ())
            self._weights = np.ones((1, 1))
        self._rho = rho[0]
        self._one_class = one_class
        self._post_transform = post_transform

    def __call__(self, x: Array) -> Array:
        scores = self._similarity(x) @ self._weights + self._rho
        scores = np.where(scores > 0, 1, -1) if self._one_class else transformed(scores, self._post_transform)
        return scores.astype(np.float32)


@KERNELS.add("SVMClassifier", domain=DOMAIN)
class SVMClassifier:
    """One classifier for each pair of classes, which vote. Without support vectors, one linear score for each class."""

    def __init__(
        self,
        *,
        coefficients: Sequence[float],
        rho: Sequence[float],
        support_vectors: Sequence[float] = (),
        vectors_per_class: Sequence[int] = (),
        kernel_params: Sequence[float] = (),
        prob_a: Sequence[float] = (),
        prob_b: Sequence[float] = (),
        classlabels_ints: Sequence[int] = (),
        classlabels_strings: Sequence[str] = (),
        kernel_type: str,
        post_transform: str,
    ) -> None:
        self._labels = class_labels(classlabels_ints, classlabels_strings)
        self._post_transform = post_transform
        self._rho = np.array(rho)
        self._slopes, self._offsets = np.array(prob_a), np.array(prob_b)
        classes, vectors = len(self._labels), sum(vectors_per_class)
        self._is_linear = not vectors
        if self._is_linear:
            self._similarity = _Similarity(coefficients, classes, "LINEAR", ())
            return
        if len(vectors_per_class) != classes:
            raise ValueError(f"vectors_per_class has {len(vectors_per_class)} entries for {classes} classes")
        self._similarity = _Similarity(support_vectors, vectors, kernel_type, kernel_params)
        self._weights = np.array(coefficients).reshape(classes - 1, vectors)
        self._bounds = np.cumsum([0, *vectors_per_class])
        self._first, self._second = np.triu_indices(classes, 1)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        similarity = self._similarity(x)
        if self._is_linear:
            scores = (similarity + self._rho[0]).astype(np.float32)
            return self._labels[scores.argmax(axis=1)], transformed(scores, self._post_transform)
        margins = self._margins(similarity)
        votes = np.zeros((len(margins), len(self._labels)), np.int64)
        np.add.at(votes, (np.arange(len(margins))[:, None], np.where(margins > 0, self._first, self._second)), 1)
        if self._slopes.size:
            scores = transformed(self._probabilities(margins), self._post_transform)
        elif len(self._labels) == 2:
            scores = both_classes(margins, self._post_transform, is_probability=self._post_transform != "NONE")
        else:
            scores = transformed(margins, self._post_transform)
        return self._labels[votes.argmax(axis=1)], scores.astype(np.float32)

    def _margins(self, similarity: Array) -> Array:
        """One column for each pair. A class's vectors have a row of weights for each of the other classes."""
        spans = map(slice, self._bounds[:-1], self._bounds[1:])
        shares = np.stack([similarity[:, span] @ self._weights[:, span].T for span in spans], axis=1)
        margins: Array = shares[:, self._first, self._second - 1] + shares[:, self._second, self._first] + self._rho
        return margins

    def _probabilities(self, margins: Array) -> Array:
        wins = sigmoid(np, -(margins * self._slopes + self._offsets)).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        pairwise = np.zeros((len(margins), len(self._labels), len(self._labels)))
        pairwise[:, self._first, self._second] = wins
        pairwise[:, self._second, self._first] = 1 - wins
        return _coupled(pairwise)


def _coupled(pairwise: Array) -> Array:
    """Class probabilities from the chances that i beats j, by the second method of Wu, Lin and Weng (2004).

    Each row stops at libsvm's loose tolerance, since the exact minimum would differ from it in the third digit.
    """
    rows, classes, _ = pairwise.shape
    form = -pairwise * pairwise.transpose(0, 2, 1)
    form[:, range(classes), range(classes)] = np.square(pairwise).sum(axis=1)
    result = np.full((rows, classes), 1 / classes)
    for _ in range(_MAX_COUPLING_SWEEPS):
        gradient = np.einsum("nij,nj->ni", form, result)
        error = np.abs(gradient - (result * gradient).sum(axis=1, keepdims=True)).max(axis=1)
        unsettled = np.flatnonzero(error >= 0.005 / classes)
        if not unsettled.size:
            break
        p, q, gradient = result[unsettled], form[unsettled], gradient[unsettled]
        for i in range(classes):
            step = ((p * gradient).sum(axis=1) - gradient[:, i]) / q[:, i, i]
            p[:, i] += step
            p /= 1 + step[:, None]
            gradient = (gradient + step[:, None] * q[:, i]) / (1 + step[:, None])
        result[unsettled] = p
    return result
