"""Random numbers. Each node has a generator of its own, so a seeded one gives the same series of runs every time."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.support import compute_type, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


class _Draw:
    """The attributes of all the random operators; each has only some."""

    def __init__(
        self,
        xp: Namespace,
        *,
        seed: float | None = None,
        dtype: int = 0,
        shape: Sequence[int] = (),
        mean: float = 0.0,
        scale: float = 1.0,
        low: float = 0.0,
        high: float = 1.0,
        sample_size: int = 1,
    ) -> None:
        self._xp = xp
        self._generator = xp.random.default_rng(None if seed is None else int.from_bytes(struct.pack(">f", seed)))
        self._dtype = DType(dtype).numpy if dtype else None
        self._shape = tuple(shape)
        self._mean, self._scale = mean, scale
        self._low, self._high = low, high
        self._sample_size = sample_size

    def _layout(self, like: Array | None) -> tuple[tuple[int, ...], np.dtype[Any]]:
        shape, dtype = (self._shape, np.dtype(np.float32)) if like is None else (like.shape, like.dtype)
        return shape, dtype if self._dtype is None else self._dtype


def _drawn_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if not DType.of(dtype).is_float:
        raise ValueError(f"the result must be of a float type, not {DType.of(dtype)}")
    return compute_type(dtype)


@KERNELS.add("RandomNormal")
@KERNELS.add("RandomNormalLike")
class RandomNormal(_Draw):
    def __call__(self, like: Array | None = None) -> Array:
        shape, dtype = self._layout(like)
        standard = self._generator.standard_normal(shape, dtype=_drawn_as(dtype))
        result: Array = self._xp.asarray(standard * self._scale + self._mean, dtype)
        return result


@KERNELS.add("RandomUniform")
@KERNELS.add("RandomUniformLike")
class RandomUniform(_Draw):
    def __call__(self, like: Array | None = None) -> Array:
        shape, dtype = self._layout(like)
        fractions = self._generator.random(shape, dtype=_drawn_as(dtype))
        result: Array = self._xp.asarray(fractions * (self._high - self._low) + self._low, dtype)
        return result


@KERNELS.add("Bernoulli", since=15)
class Bernoulli(_Draw):
    def __call__(self, chances: Array) -> Array:
        shape, dtype = self._layout(chances)
        result: Array = self._xp.asarray(self._generator.random(shape) < widen(chances)).astype(dtype)
        return result


@KERNELS.add("Multinomial", since=7)
class Multinomial(_Draw):
    def __call__(self, logits: Array) -> Array:
        xp = self._xp
        if logits.ndim != 2 or not logits.shape[1] or self._sample_size < 1:
            raise ValueError("the input must be a matrix with at least one class, and sample_size positive")
        batch, classes = logits.shape
        logits = logits.astype(np.float64)
        cumulative = xp.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
        # Row i is moved to [i, i + 1], so that one search serves all rows.
        rows = xp.arange(batch)[:, None]
        bounds = (cumulative / cumulative[:, -1:] + rows).ravel()
        draws = self._generator.random((batch, self._sample_size)) + rows
        chosen: Array = xp.clip(xp.searchsorted(bounds, draws, side="right") - rows * classes, 0, classes - 1)
        return chosen.astype(self._dtype)
