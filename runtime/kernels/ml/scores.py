"""What the classifiers and regressors share: rows of features in, labels and transformed scores out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.activations import sigmoid
from graphopt.runtime.kernels.softmax import softmax


def as_rows(x: Array, features: int | None = None) -> Array:
    """The input as a matrix with one sample a row. A vector is a single sample."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the input must have rank 1 or 2, not {x.ndim}")
    if features is not None and x.shape[-1] != features:
        raise ValueError(f"the model takes {features} features, not {x.shape[-1]}")
    return np.atleast_2d(x)


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Array:
    if not integers and not strings:
        raise ValueError("there are no class labels")
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def _softmax_zero(scores: Array) -> Array:
    """A softmax in which a score of zero stands for no vote, and stays zero."""
    powers = np.where(np.abs(scores) > 1e-7, np.exp(scores - scores.max(axis=1, keepdims=True)), 0)
    result: Array = powers / powers.sum(axis=1, keepdims=True)
    return result


def _probit(scores: Array) -> Array:
    """By Winitzki's approximation of the inverse error function, which every ONNX runtime uses here."""
    a = 0.147
    x = 2 * scores - 1
    logarithm = np.log((1 - x) * (1 + x))
    middle = 2 / (np.pi * a) + logarithm / 2
    result: Array = np.copysign(np.sqrt(2 * (np.sqrt(middle * middle - logarithm / a) - middle)), x)
    return result


_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": functools.partial(softmax, np),
    "LOGISTIC": functools.partial(sigmoid, np),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def transformed(scores: Array, post_transform: str) -> Array:
    """Apply a `post_transform` to each row. A lone score is left as it is by all of them but the probit."""
    if post_transform not in _TRANSFORMS:
        raise ValueError(f"unknown post_transform {post_transform!r}")
    if scores.shape[1] < 2 and post_transform != "PROBIT":
        return scores
    return _TRANSFORMS[post_transform](scores)


def both_classes(positive: Array, post_transform: str, *, is_probability: bool) -> Array:
    """The two columns of a binary classifier that scores only its positive class, given as one column."""
    if post_transform in ("LOGISTIC", "PROBIT"):
        is_probability = post_transform == "PROBIT"
    else:
        post_transform = "NONE"
    return transformed(np.hstack([1 - positive if is_probability else -positive, positive]), post_transform)
