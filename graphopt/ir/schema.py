"""Operator signatures: attributes with their defaults, inputs, outputs and allowed types.

They come from `schemas.jsonl`, which `scripts/generate_schemas.py` derives from onnx. Reading one line per operator
in use is what lets `graphopt optimize` finish before onnx would have been imported.
"""

from __future__ import annotations

import enum
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphopt.ir.dtype import DType


class AttributeKind(enum.IntEnum):
    """The numbers are those of `onnx.AttributeProto`."""

    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14


@dataclass(frozen=True, slots=True)
class Parameter:
    """An input or an output. Those with the same `type_name` have the same type."""

    name: str
    type_name: str
    optional: bool
    variadic: bool
    dtypes: frozenset[DType]
    """The element types allowed where it is a tensor."""


@dataclass(frozen=True, slots=True, eq=False)
class OperatorSchema:
    """One version of an operator, in force from opset `since`."""

    domain: str
    op_type: str
    since: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, AttributeKind]
    defaults: Mapping[str, Any]
    required: frozenset[str]
    deprecated: bool
    takes_any_attribute: bool = False

    def input(self, slot: int) -> Parameter | None:
        """The parameter for an input slot. None past the end, unless the last one is variadic."""
        return _parameter_at(self.inputs, slot)

    def output(self, slot: int) -> Parameter | None:
        """The same for an output slot."""
        return _parameter_at(self.outputs, slot)


def _parameter_at(parameters: tuple[Parameter, ...], slot: int) -> Parameter | None:
    if slot < len(parameters):
        return parameters[slot]
    return parameters[-1] if parameters and parameters[-1].variadic else None


def qualified(domain: str, op_type: str) -> str:
    """`Relu` for the default domain, `ai.onnx.ml::Scaler` for any other."""
    return f"{domain}::{op_type}" if domain else op_type


@functools.cache
def _table() -> dict[str, str]:
    lines = Path(__file__).with_name("schemas.jsonl").read_text("utf-8").splitlines()
    return {line[2 : line.index('"', 2)]: line for line in lines}


def operators() -> list[str]:
    """The qualified names of all standard operators."""
    return [name for name in _table() if name]


def is_operator(op: str) -> bool:
    """Whether ONNX has an operator of this qualified name, at any opset."""
    return bool(op) and op in _table()


@functools.cache
def newest_opsets() -> Mapping[str, int]:
    """The newest opset that graphopt knows, for each standard domain."""
    opsets: dict[str, int] = json.loads(_table()[""])[1]
    return opsets


@functools.cache
def versions(op: str) -> tuple[OperatorSchema, ...]:
    """Every version of a standard operator, oldest first; none for any other name."""
    if not is_operator(op):
        return ()
    domain, _, op_type = op.rpartition("::")
    return tuple(parse_schema(domain, op_type, entry) for entry in json.loads(_table()[op])[1:])


@functools.lru_cache(maxsize=4096)
def find_schema(op: str, opset: int) -> OperatorSchema | None:
    """The version of an operator that is in force at `opset` of its domain."""
    return next((schema for schema in reversed(versions(op)) if schema.since <= opset), None)


@functools.cache
def _dtypes(mask: int) -> frozenset[DType]:
    return frozenset(dtype for dtype in DType if mask >> dtype & 1)


def parse_schema(domain: str, op_type: str, entry: list[Any]) -> OperatorSchema:
    """One version of an operator, as the table holds it."""
    since, inputs, outputs, attributes, required, deprecated = entry

    def parameters(rows: list[Any]) -> tuple[Parameter, ...]:
        return tuple(Parameter(name, var, arity == "?", arity == "*", _dtypes(mask)) for name, var, arity, mask in rows)

    kinds = {name: AttributeKind(kind) for name, (kind, _) in attributes.items()}
    defaults = {name: tuple(v) if isinstance(v, list) else v for name, (_, v) in attributes.items() if v is not None}
    signature = parameters(inputs), parameters(outputs)
    return OperatorSchema(domain, op_type, since, *signature, kinds, defaults, frozenset(required), bool(deprecated))
