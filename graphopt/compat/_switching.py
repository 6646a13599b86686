"""What the replacements for onnxsim and onnxslim share."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from graphopt.errors import UnsupportedAttribute, UnsupportedError, UsageError, unknown_name
from graphopt.io import load
from graphopt.ir import Array, Model
from graphopt.ir.protos import ModelProto
from graphopt.manager.base import listed
from graphopt.manager.catalog import builtin_passes
from graphopt.optimizer import Options
from graphopt.optimizer.jobs import interface_jobs

if TYPE_CHECKING:
    from graphopt.testing import Verification

Source: TypeAlias = ModelProto | str | os.PathLike[str] | bytes
Fill: TypeAlias = Callable[[Array], Array]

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


class Tolerance(NamedTuple):
    """Those of `numpy.allclose`. At onnxsim's defaults, `verify` judges by its own measure of rounding."""

    rtol: float = 1e-4
    atol: float = 1e-5


def missing(tool: str, name: str, function: str) -> UnsupportedAttribute:
    return UnsupportedAttribute(f"graphopt's stand-in for {tool} has only {function}(), and no {name!r}")


def refuse_unsupported(
    function: str, given: Mapping[str, Any], defaults: Mapping[str, Any], ignored: Collection[str]
) -> None:
    """`defaults` lists the options that are supported only at the value which asks for nothing."""
    for name, value in given.items():
        if name in ignored:
            continue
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
    """Both tools treat an initializer that is also a graph input as a constant."""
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
    tolerance: Tolerance | None = None,
    fill: Fill | None = None,
) -> Verification:
    """Compare on `count` sets of feeds. What `data` does not give is generated, at `shapes` where they are given."""
    from graphopt.testing import Verdict, Verification, verify

    asked_for = source.copy()
    interface_jobs(options).run(asked_for)
    try:
        feed_sets = _feed_sets(asked_for, count, shapes, data, fill)
    except (UnsupportedError, UsageError) as problem:
        return Verification(Verdict.NO_VERDICT, str(problem))
    verification = verify(asked_for, result, feed_sets)
    if tolerance is None or tolerance == Tolerance() or not verification.outputs:
        return verification
    return _within(tolerance, asked_for, result, feed_sets)


def _feed_sets(
    model: Model, count: int, shapes: Mapping[str, Sequence[int]], data: Mapping[str, Any], fill: Fill | None
) -> list[Mapping[str, Any]]:
    from graphopt.runtime.samples.feeds import FeedSampler
    from graphopt.testing.judges import open_judge

    def completed(feeds: Mapping[str, Any]) -> dict[str, Any]:
        filled = {name: fill(item) for name, item in feeds.items() if fill and _is_numeric(item)}
        return {**feeds, **filled, **data}

    if all(value.name in data for value in model.graph.inputs if value.initializer is None):
        return [data]
    sampler = FeedSampler(model, shapes={**shapes, **{name: np.shape(item) for name, item in data.items()}})
    judge = open_judge(model, "graphopt")
    return [completed(feeds) for feeds in sampler.several(lambda feeds: judge.run(completed(feeds)), count)]


def _within(tolerance: Tolerance, first: Model, second: Model, feed_sets: list[Mapping[str, Any]]) -> Verification:
    from graphopt.session import GraphOptimizationLevel, InferenceSession, SessionOptions
    from graphopt.testing import Verdict, Verification
    from graphopt.testing.judges import seeded_alike

    plain = SessionOptions(
        graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL, config={"graphopt.jit": "0"}
    )
    sessions = [InferenceSession(model, plain) for model in seeded_alike(first, second)]
    limits = f"rtol={tolerance.rtol} and atol={tolerance.atol}"
    for feeds in feed_sets:
        for output, expected, found in zip(
            first.graph.outputs, *(one.run(None, feeds) for one in sessions), strict=True
        ):
            if not _is_close(found, expected, tolerance):
                return Verification(Verdict.DIFFERENT, f"output {output.name!r} is not within {limits}")
    return Verification(Verdict.SAME, f"every output is within {limits}")


def _is_close(found: Any, expected: Any, tolerance: Tolerance) -> bool:
    if isinstance(expected, dict):
        return bool(found.keys() == expected.keys()) and all(
            _is_close(found[key], expected[key], tolerance) for key in expected
        )
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(_is_close, found, expected, [tolerance] * len(found)))
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype) or not _is_numeric(expected):
        return found.dtype == expected.dtype and np.array_equal(found, expected)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    return np.allclose(found.astype(wide), expected.astype(wide), *tolerance, equal_nan=True)


def _is_numeric(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind not in "OSU"
