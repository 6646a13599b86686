"""The recipe for a node of an operator, from the `sample` of its definition."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphopt.errors import DefinitionError
from graphopt.ir import DType, Value
from graphopt.ir.registry import standard_operators
from graphopt.ops.call import Call
from graphopt.ops.samplers.base import FLOATS, Recipe, Reject

if TYPE_CHECKING:
    from graphopt.testing.generation.builder import ModelGenerator


@functools.cache
def sampled_operators() -> list[str]:
    """The standard operators that random graphs are drawn from."""
    return sorted(op for op, definition in standard_operators().items() if definition.sample is not None)


@functools.cache
def microsoft_operators() -> list[str]:
    from graphopt.ops.microsoft import MICROSOFT

    return sorted({definition.op for definition in MICROSOFT if definition.sample is not None})


def recipe_for(b: ModelGenerator, op: str) -> Recipe:
    """With the element types that the operator takes at the builder's opset. Raises Reject if it has none."""
    schema, definition = b.schema(op), standard_operators().get(op) or b.graph.registry.find(op)
    sample = definition and definition.sample
    if isinstance(sample, str):
        recipe = recipe_for(b, sample)
        recipe = replace(recipe, complete=functools.partial(_as_for, recipe, sample))
    elif isinstance(sample, Recipe):
        recipe = sample
    else:
        recipe = _drawn(b, op, sample) if sample else _plain(b, op)
    takes_as_is = schema.inputs and not schema.inputs[0].dtypes.isdisjoint(recipe.dtypes) and not recipe.is_indirect
    if not takes_as_is:
        return replace(recipe, dtypes=b.scope.dtypes(recipe.dtypes))
    taken = schema.inputs[0].dtypes
    usual = [dtype for dtype in recipe.dtypes if dtype in taken]
    return replace(recipe, dtypes=b.scope.dtypes(usual, taken if recipe.shape is None else ()))


def _as_for(recipe: Recipe, model: str, b: ModelGenerator, op: str, x: Value) -> Call:
    return recipe.complete(b, model, x)


def _drawn(b: ModelGenerator, op: str, sample: Callable[[np.random.Generator], Call]) -> Recipe:
    """One instance, in which a first input of floats is free and all others are constants."""
    call = sample(np.random.default_rng(b.rng.getrandbits(32)))
    if not isinstance(call, Call) or not call.inputs or not isinstance(first := call.inputs[0], np.ndarray):
        raise DefinitionError(f"the sample of {op} must return a Call whose first input is an array")
    dtype = DType.of(first.dtype)

    def complete(b: ModelGenerator, op: str, x: Value) -> Call:
        is_free = dtype.is_float and b.shape(x) == list(first.shape)
        return Call(x if is_free else b.fed(first), *call.inputs[1:], outputs=call.outputs, **call.settings)

    return Recipe(complete, [dtype], [first.ndim], shape=first.shape)


def _plain(b: ModelGenerator, op: str) -> Recipe:
    """For an operator that has no sample: every required input is like the first."""
    schema = b.schema(op)
    usual = (*FLOATS, DType.INT64, DType.BOOL)
    dtypes = [dtype for dtype in usual if schema.inputs and dtype in schema.inputs[0].dtypes]
    if not dtypes:
        raise Reject

    def complete(b: ModelGenerator, op: str, x: Value) -> Call:
        others = [parameter for parameter in schema.inputs[1:] if not parameter.optional]
        outputs = max(sum(not parameter.optional for parameter in schema.outputs), 1)
        return Call(x, *(b.input(b.dtype(x), b.shape(x)) for _ in others), outputs=outputs)

    return Recipe(complete, dtypes)
