"""Arrays and numbers as the operands of a new node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graphopt.errors import GraphError
from graphopt.ir.dtype import Array, DType
from graphopt.ir.schema import OperatorSchema
from graphopt.ir.tensor import Tensor
from graphopt.ir.types import TensorType
from graphopt.ir.value import Value

Input: TypeAlias = Value | Tensor | Array | np.generic | float | Sequence[float] | None
"""An array keeps its type. Plain numbers take the type that the operator's other inputs imply, or else int64."""

_TYPED = Tensor, np.ndarray, np.generic


def stated_dtype(value: Value) -> DType:
    """The element type that is inferred or declared for a value."""
    dtype = value.dtype or (value.declared.dtype if isinstance(value.declared, TensorType) else None)
    if not dtype:
        raise GraphError(f"a number beside {value.name!r} needs its type, which is not known: give an array")
    return dtype


def as_values(
    inputs: Sequence[Input], schema: OperatorSchema | None, dtype_of: Callable[[Value], DType] = stated_dtype
) -> list[Value | None]:
    values: list[Value | None] = []
    for slot, item in enumerate(inputs):
        if item is None or isinstance(item, Value):
            values.append(item)
        elif isinstance(item, _TYPED):
            values.append(Value.of(item))
        elif np.asarray(item).dtype.kind in "biuf":
            values.append(Value.of(item, _implied_type(slot, inputs, schema, dtype_of)))
        else:
            advice = "; graph.value(name) finds one" * isinstance(item, str) + "; use its .output" * hasattr(item, "op")
            raise GraphError(f"an operand is a Value, an array or a number, not {item!r}{advice}")
    return values


def _implied_type(
    slot: int, inputs: Sequence[Input], schema: OperatorSchema | None, dtype_of: Callable[[Value], DType]
) -> DType | None:
    parameter = schema.input(slot) if schema else None
    if schema is None or parameter is None:
        return None
    for other_slot, other in enumerate(inputs):
        sibling = schema.input(other_slot)
        if isinstance(other, Value) and sibling and sibling.type_name == parameter.type_name:
            return dtype_of(other)
    if len(parameter.dtypes) == 1:
        return next(iter(parameter.dtypes))
    integers = np.asarray(inputs[slot]).dtype.kind != "f" or not np.size(np.asarray(inputs[slot]))
    return DType.INT64 if integers and DType.INT64 in parameter.dtypes else DType.FLOAT
