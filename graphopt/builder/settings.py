"""Settings that are attributes at some opsets and inputs at others, such as Squeeze's `axes`."""

import functools

from graphopt.ir.schema import OperatorSchema, versions

_RENAMED = {("Pad", "constant_value"): "value", ("TopK", "K"): "k"}
"""Inputs whose attribute had another name."""


def setting_name(op: str, input_name: str) -> str:
    return _RENAMED.get((op, input_name), input_name)


@functools.cache
def attribute_names(op: str) -> frozenset[str]:
    """The attributes of an operator, at any opset."""
    return frozenset(name for schema in versions(op) for name in schema.attributes)


@functools.cache
def setting_slots(op: str, schema: OperatorSchema) -> dict[str, int]:
    """The inputs of this version that hold settings, by name: former attributes, and short lists of integers."""
    names = [setting_name(op, parameter.name) for parameter in schema.inputs]
    return {name: slot for slot, name in enumerate(names) if name in attribute_names(op) or name in ("axes", "steps")}


@functools.cache
def setting_names(op: str) -> frozenset[str]:
    """Every name that a pattern, a view or the builder accepts as a keyword for this operator."""
    return attribute_names(op).union(*(setting_slots(op, schema) for schema in versions(op)))
