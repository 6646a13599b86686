"""Which element types an operator may be formed for, so that a model that loaded in onnxruntime still does.

`portable_types.json` holds, for each operator, the types that onnxruntime's CPU provider has kernels for.
`scripts/generate_portable_types.py` writes it.
"""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

from graphopt.ir import DType, Node, Value
from graphopt.ir.schema import Parameter


@functools.cache
def _kernels() -> dict[str, list[tuple[int, int, dict[str, int]]]]:
    return dict(json.loads(Path(__file__).with_name("portable_types.json").read_text("utf-8")))


def typed_parameters(node: Node) -> Iterator[tuple[Parameter, Value]]:
    """The inputs and outputs of a standard node whose element type is known."""
    schema = node.schema
    if schema is not None:
        for values, parameter_at in ((node.inputs, schema.input), (node.outputs, schema.output)):
            for slot, value in enumerate(values):
                if value is not None and value.dtype and (parameter := parameter_at(slot)):
                    yield parameter, value


def type_signature(node: Node) -> dict[str, DType]:
    return {parameter.type_name: value.dtype for parameter, value in typed_parameters(node)}


def is_portable(node: Node) -> bool:
    schema = node.schema
    return schema is None or _has_kernel(node.op, schema.since, tuple(type_signature(node).items()))


@functools.cache
def _has_kernel(op: str, since: int, signature: tuple[tuple[str, DType], ...]) -> bool:
    kernels = [types for first, last, types in _kernels().get(op, ()) if first <= since <= last]
    if not kernels:  # it runs as the function that defines it, if at all
        return all(dtype in (DType.FLOAT, DType.FLOAT16) for _, dtype in signature if dtype.is_float)
    # Half precision runs on the float kernel, between casts that the runtime inserts.
    widened = tuple((name, DType.FLOAT if dtype is DType.FLOAT16 else dtype) for name, dtype in signature)
    return any(
        all(types.get(name, -1) >> dtype & 1 for name, dtype in option)
        for types in kernels
        for option in (signature, widened)
    )
