"""Whether two models have compatible inputs and outputs."""

from __future__ import annotations

from graphopt.errors import abridged
from graphopt.ir import Model, TensorType, Type, Value


def interface_problem(first: Model, second: Model, *, fewer_inputs: bool = False) -> str | None:
    """How the second model's inputs or outputs differ from the first's, in name, order, type or what they accept."""
    a, b = first.graph, second.graph
    kept = {value.name for value in (b if fewer_inputs else a).inputs}
    inputs = [value for value in a.inputs if value.name in kept]
    for kind, old, new in (("inputs", inputs, b.inputs), ("outputs", a.outputs, b.outputs)):
        if (names := [value.name for value in new]) != (wanted := [value.name for value in old]):
            return f"the {kind} are {_listed(names)} instead of {_listed(wanted)}"
    for old_input, new_input in zip(inputs, b.inputs, strict=True):
        if _accepted(old_input.declared) != _accepted(new_input.declared):
            return f"input {old_input.name!r} is {new_input.declared} instead of {old_input.declared}"
        if old_input.initializer is not None and new_input.initializer is None:
            return f"input {old_input.name!r} has lost its default"
    for old_output, new_output in zip(a.outputs, b.outputs, strict=True):
        if _conflict(old_output, new_output):
            return f"output {old_output.name!r} is {new_output.declared} instead of {old_output.declared}"
    return None


def _accepted(declared: Type | None) -> object:
    """An input's type without its labels."""
    if isinstance(declared, TensorType):
        shape = declared.shape and [dim if isinstance(dim, int) and dim >= 0 else None for dim in declared.shape]
        return declared.dtype, declared.sparse, shape
    return type(declared), declared and _accepted(getattr(declared, "element", None))


def _conflict(old: Value, new: Value) -> bool:
    if old.declared is None or new.declared is None:
        return old.declared is not None
    if isinstance(old.declared, TensorType) and isinstance(new.declared, TensorType):
        return bool(old.declared.dtype) and old.declared.dtype != new.declared.dtype
    return type(old.declared) is not type(new.declared)


def _listed(names: list[str]) -> str:
    return f"[{abridged([*map(repr, names)], 8)}]"
