"""What the stand-ins for the two optimizers share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphopt.errors import UnsupportedError, UsageError, unknown_name
from graphopt.io import load
from graphopt.ir import Model
from graphopt.ir.protos import ModelProto
from graphopt.manager.base import listed
from graphopt.manager.catalog import builtin_passes
from graphopt.optimizer import Options
from graphopt.optimizer.options import interface_jobs

if TYPE_CHECKING:
    from graphopt.testing import Verification

Source: TypeAlias = ModelProto | str | os.PathLike[str] | bytes

FOLDING = ("fold_constants", "fold_known_contents")
REWRITING = ("layout", "fusions", "algebra", "weights")
SCALING = ("fold_into_earlier_weights", "fold_into_later_weights")
BATCH_NORMALIZATION = ("fold_batch_normalization", "fold_into_later_weights", "matmul_to_gemm_before_normalization")
GEMM = (
    "add_into_gemm",
    "add_into_inner_gemm",
    "transpose_into_gemm",
    "transposed_product_to_gemm",
    "matmul_to_gemm_before_normalization",
)
TRANSPOSES = ("merge_transposes", "remove_idle_transpose", "relayout")
VIEWS = ("merge_views", "remove_idle_view", "skip_view_before_reshape", "relayout")


def refuse_unsupported(function: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """`defaults` lists the options that are supported only at the value which asks for nothing."""
    for name, value in given.items():
        if name not in defaults:
            raise UsageError(f"{function}() has no option {name!r}")
        if value != defaults[name] and (value or defaults[name]):
            raise UnsupportedError(f"graphopt's {function}() does not support {name}={value!r}; leave it out")


def skipped(kind: str, names: Iterable[str] | None, ours: Mapping[str, Sequence[str]]) -> list[str]:
    """Our passes and rules that do what the other tool's do. Our own names are accepted too."""
    skip: list[str] = []
    for name in listed(names):
        if name not in ours and name not in builtin_passes():
            raise unknown_name(kind, name, [*ours, *builtin_passes()])
        skip += ours.get(name, [name])
    return skip


def load_source(source: Source, *, freeze: bool) -> Model:
    """Both tools take an initializer that is also listed as an input for a constant."""
    model = load(source)
    interface_jobs({"freeze_initializers": freeze}).run(model)
    return model


def check(
    source: Model,
    result: Model,
    options: Options,
    count: int,
    shapes: Mapping[str, Sequence[int]],
    data: Mapping[str, Any],
) -> Verification:
    """Compare on `count` sets of feeds. What `data` does not give is made up, at `shapes` where they are given."""
    import numpy as np

    from graphopt.runtime.samples.feeds import FeedSampler
    from graphopt.testing import Verdict, Verification, verify
    from graphopt.testing.judges import open_judge

    asked_for = source.copy()
    interface_jobs(options).run(asked_for)
    sampler = FeedSampler(asked_for, shapes={**shapes, **{name: np.shape(item) for name, item in data.items()}})
    if all(value.name in data for value in asked_for.graph.inputs if value.initializer is None):
        return verify(asked_for, result, data)
    try:
        judge = open_judge(asked_for, "graphopt")
        feed_sets = sampler.several(lambda feeds: judge.run({**feeds, **data}), count)
    except (UnsupportedError, UsageError) as problem:
        return Verification(Verdict.NO_VERDICT, str(problem))
    return verify(asked_for, result, [{**feeds, **data} for feeds in feed_sets])
