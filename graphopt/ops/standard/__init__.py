"""The definitions of ONNX's own operators, one file a family. Their signatures come from onnx's table."""

from graphopt.ops.standard import (
    activations,
    broadcasting,
    casts,
    containers,
    generators,
    images,
    indexing,
    layers,
    layout,
    other_domains,
    products,
    reductions,
    signals,
    text,
    unary,
)

_FAMILIES = (
    activations,
    broadcasting,
    casts,
    containers,
    generators,
    images,
    indexing,
    layers,
    layout,
    other_domains,
    products,
    reductions,
    signals,
    text,
    unary,
)

OPERATORS = [definition for family in _FAMILIES for definition in family.OPERATORS]
