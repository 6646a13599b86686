"""The element type of an output: from the operator's signature, or from the attribute that chooses it."""

import functools
from collections.abc import Callable
from typing import Any

from graphopt.ir import DType, Node, Tensor
from graphopt.ir.operator import Operator
from graphopt.ir.schema import OperatorSchema


def element_type(node: Node, definition: Operator[..., Any], slot: int) -> DType:
    """UNDEFINED if it is not known."""
    if definition.dtypes and slot < len(chosen := definition.dtypes(node)) and chosen[slot]:
        return chosen[slot]
    fixed, sources = _signature(node.schema, slot)
    for source in sources:
        if dtype := _of_input(node, source):
            return dtype
    return fixed


@functools.lru_cache(maxsize=1024)
def _signature(schema: OperatorSchema, slot: int) -> tuple[DType, tuple[int, ...]]:
    """The only type that an output may have, or else the inputs whose type it shares."""
    output = schema.output(slot)
    if output is None:
        return DType.UNDEFINED, ()
    if len(output.dtypes) == 1:
        return next(iter(output.dtypes)), ()
    sources = [index for index, other in enumerate(schema.inputs) if other.type_name == output.type_name]
    if sources and schema.inputs[sources[-1]].variadic:
        sources.append(sources[-1] + 1)
    return DType.UNDEFINED, tuple(sources)


def _of_input(node: Node, slot: int) -> DType:
    value = node.input(slot)
    return DType.UNDEFINED if value is None else value.dtype


def by_attribute(name: str, otherwise: DType | int) -> Callable[[Node], list[DType]]:
    """The type that an attribute names, else a fixed type or that of the input in a slot."""

    def choose(node: Node) -> list[DType]:
        code = node.get(name)
        if code:
            return [DType[code.upper()] if isinstance(code, str) else DType(code)]
        return [otherwise if isinstance(otherwise, DType) else _of_input(node, otherwise)]

    return choose


def filled(node: Node) -> list[DType]:
    value = node.get("value")
    return [value.dtype if isinstance(value, Tensor) else DType.FLOAT]


def quantized(node: Node) -> list[DType]:
    return [_of_input(node, 2) if node.input(2) else DType(node.get("output_dtype") or DType.UINT8)]


def dequantized(node: Node) -> list[DType]:
    return [DType.FLOAT] if node.opset < 19 else by_attribute("output_dtype", 1)(node)


def stashed(node: Node) -> list[DType]:
    """A normalization's statistics have the type in which they were computed."""
    return [DType.UNDEFINED, *[DType(node.get("stash_type"))] * 2]
