"""Takes all samples through a model one stage at a time, with the values between stages on disk.

So memory holds one stage's weights and one sample's values, and a pass can read a value as often as it likes before
the sweep goes on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphopt.errors import GraphoptError, UsageError
from graphopt.io import Samples, Spool
from graphopt.ir import Array, Model, Value
from graphopt.manager import Context
from graphopt.passes.calibration.stages import Frontier, StageRunner, split_stages
from graphopt.runtime import available_providers, resolve_providers
from graphopt.runtime.provider import Provider


@dataclass(frozen=True)
class Recording:
    """The recorded arrays of one value. Iterating reads one from disk for each time that it was computed."""

    labels: Sequence[str]
    _spool: Spool[Any]
    _is_in_body: bool = False

    def by_sample(self) -> Iterator[list[Any]]:
        """For each sample, the arrays that were computed on it: one, unless the value is in a subgraph."""
        return (item if self._is_in_body else [item] for item in self._spool)

    def __iter__(self) -> Iterator[Array]:
        return (array for arrays in self.by_sample() for array in arrays)


def record(context: Context, values: Iterable[Value]) -> Iterator[tuple[Value, Recording]]:
    """Yield each value with its `Recording` on the context's samples, in graph order. Values in subgraphs work too.

    The model must not be edited until the iteration ends. A recording's file goes when the recording does.
    """
    if context.samples is None:
        raise UsageError("this pass needs sample feeds: give --calibration")
    context.infer_shapes()
    return sweep(context, context.model, context.samples, values)


def sweep(
    context: Context, model: Model, samples: Samples, values: Iterable[Value]
) -> Iterator[tuple[Value, Recording]]:
    """Like `record`, for any model whose shapes are inferred, and any samples."""
    wanted = dict.fromkeys(values)
    frontier = fed_inputs(model, samples)
    for value in wanted:
        if value in frontier:
            yield value, Recording(samples.labels, frontier[value])
        elif value.initializer is not None:
            yield value, Recording(samples.labels, Spool([value.initializer.numpy()] * len(samples)))
    computed = {value: None for value in wanted if value not in frontier and value.initializer is None}
    stages, providers = split_stages(model, computed, frontier), providers_of(context)
    for index, stage in enumerate(stages):
        context.progress(index, len(stages))
        frontier |= StageRunner(stage, *stage.extract(model), providers).run(frontier, samples.labels)
        for value in (*stage.outputs, *stage.inner):
            if value in wanted:
                yield value, Recording(samples.labels, frontier[value], value.graph is not model.graph)
        for value in stage.expired:
            del frontier[value]


def fed_inputs(model: Model, samples: Samples) -> Frontier:
    """An input with a default that no sample replaces is left out: it is a weight."""
    names = {name for feeds in samples for name in feeds}
    frontier: Frontier = {v: Spool() for v in model.graph.inputs if v.name in names or v.initializer is None}
    for feeds in samples:
        for value, spool in frontier.items():
            default = None if value.name in feeds or value.initializer is None else value.initializer.numpy()
            spool.append(feeds.get(value.name, default))
    return frontier


def providers_of(context: Context) -> list[Provider]:
    """Those that the user named, or else the devices that are here and the CPU."""
    try:
        providers = resolve_providers(context.providers or available_providers(), strict=True)
        return providers if context.providers else [p for p in providers if p is providers[-1] or not p.device.is_host]
    except GraphoptError as problem:
        raise UsageError(str(problem)) from None
