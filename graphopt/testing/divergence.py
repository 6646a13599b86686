"""Finds the first tensor of the same name that differs between two models."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Model, Node
from graphopt.runtime.executor import Monitor
from graphopt.testing.closeness import Precision, gap
from graphopt.testing.comparison import NOISE_MARGIN
from graphopt.testing.judges import Feeds, Judge
from graphopt.testing.reference import Noise

_KEPT_ELEMENTS = 1 << 15


class _Trace(Monitor):
    """Named results in order: of a loop, the first iteration's; of a large tensor, an even sample."""

    def __init__(self) -> None:
        self.results: dict[str, Any] = {}
        self.nodes: dict[str, Node] = {}
        self.sampled_shapes: dict[str, tuple[int, ...]] = {}

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for value, result in zip(node.outputs, outputs, strict=False):
            if value.name and value.name not in self.results:
                if isinstance(result, np.ndarray) and result.size > _KEPT_ELEMENTS:
                    self.sampled_shapes[value.name] = result.shape
                    result = result.ravel()[:: (result.size // _KEPT_ELEMENTS) | 1].copy()
                self.results[value.name], self.nodes[value.name] = result, node


def first_divergence(first: Model, second: Model, feeds: Feeds, precision: Precision) -> str:
    """A phrase that names the tensor and says how it differs. Empty if there is none, or our executor cannot tell."""
    before, after, noisy = _Trace(), _Trace(), _Trace()
    try:
        judge = Judge(first)
        judge.run(feeds, before)
    except GraphoptError:
        return ""
    with contextlib.suppress(GraphoptError):
        Judge(second).run(feeds, after)
    with contextlib.suppress(GraphoptError):
        judge.run_with_noise(feeds, Noise(0, precision), noisy)
    uses = Counter(value.name for node in first.graph.walk() for value in node.outputs)
    for name, found in after.results.items():
        if name not in before.results or uses[name] != 1:
            continue
        expected, where = before.results[name], f"{name!r}, from {after.nodes[name].op}"
        shapes = [trace.sampled_shapes.get(name) for trace in (after, before)]
        if shapes[0] != shapes[1]:
            return f"{where}, has another shape"
        apart = gap(expected, found, precision)
        if apart.is_small:
            continue
        noise = 0.0 if name not in noisy.results else gap(expected, noisy.results[name], precision).relative
        if apart.relative > apart.tolerance + NOISE_MARGIN * noise:
            return f"{where}, is {apart.detail.rpartition(' at [')[0] if shapes[0] else apart.detail}"
    return ""
