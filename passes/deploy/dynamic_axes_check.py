"""Checks a model whose axes were made dynamic, by running it at the old size and at another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError, UnsupportedError
from graphopt.ir import Dim, Model
from graphopt.ops import is_random

TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 1e-1
"""Dynamic quantization takes its range from the whole batch, so samples affect each other a little."""

_PARTS = 3


@dataclass(frozen=True)
class FreedAxis:
    """One size that was `old`, by the inputs and axes where it stands."""

    places: Mapping[str, int]
    old: int
    new: Dim

    def __str__(self) -> str:
        name, axis = next(iter(self.places.items()))
        return f"axis {axis} of {name!r}"


def prove_at_second_size(original: Model, freed: Model, axes: Sequence[FreedAxis]) -> None:
    """Refuse unless the freed model gives the old results at the old sizes, and runs at others.

    A leading axis is a batch: there, each sample must also come out as the original computes it alone.
    """
    from graphopt.runtime import Evaluator, FeedSampler

    before, after, sampler = Evaluator(original), Evaluator(freed), FeedSampler(original)
    nodes = list(original.graph.walk())
    tolerance = QUANTIZED_TOLERANCE if any(node.op == "DynamicQuantizeLinear" for node in nodes) else TOLERANCE
    if any(map(is_random, nodes)):
        tolerance = np.inf
    feeds = sampler.search(before.run, batch=2)
    expected = before.run(feeds)
    shapes = {name: np.shape(array) for name, array in feeds.items()}
    others = [FeedSampler(original, shapes=shapes).sample(seed=seed) for seed in range(1, _PARTS)]
    for axis in axes:
        parts = [
            feeds,
            *({**feeds, **{name: other[name] for name in axis.places if name in other}} for other in others),
        ]
        size = axis.new if isinstance(axis.new, int) else axis.old * _PARTS
        is_batch = 0 in axis.places.values()
        if not is_batch and not isinstance(axis.new, int):
            size = axis.old + max(1, axis.old // 2) if axis.old < 32 else axis.old // 2
        try:
            _require_close(after.run(feeds), expected, tolerance, axis.old)
            results = after.run(_joined(parts, axis, size))
            if is_batch:
                _require_close(results, _stacked([expected, *map(before.run, parts[1:])], results), tolerance, size)
        except GraphoptError as problem:
            raise UnsupportedError(f"cannot free {axis} from the size {axis.old}: {problem}") from None


def _joined(parts: Sequence[Mapping[str, Any]], axis: FreedAxis, size: int) -> dict[str, Any]:
    feeds = dict(parts[0])
    for name, place in axis.places.items():
        if name in feeds:
            feeds[name] = np.concatenate([part[name] for part in parts], place).take(range(size), place, mode="wrap")
    return feeds


def _stacked(runs: Sequence[list[Any]], results: list[Any]) -> list[Any]:
    """The original's results for the parts, joined along the axis on which each new result has another size."""
    stacked = []
    for result, pieces in zip(results, zip(*runs, strict=True), strict=True):
        first = pieces[0]
        same_rank = isinstance(first, np.ndarray) and first.ndim == np.ndim(result)
        grown = [axis for axis in range(first.ndim) if first.shape[axis] != result.shape[axis]] if same_rank else []
        if len(grown) == 1:
            stacked.append(np.concatenate(pieces, grown[0]).take(range(result.shape[grown[0]]), grown[0], mode="wrap"))
        else:
            stacked.append(first)
    return stacked


def _require_close(results: list[Any], expected: list[Any], tolerance: float, size: int) -> None:
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        if not isinstance(want, np.ndarray) or tolerance == np.inf:
            continue
        if got.shape == want.shape and want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            close = np.allclose(got, want, 0, max(tolerance, 8 * np.finfo(want.dtype).eps) * scale, equal_nan=True)
        else:
            close = np.array_equal(got, want)
        if not close:
            raise UnsupportedError(f"at size {size}, output {index} is not what the original gives for each sample")
