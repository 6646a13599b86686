"""Which element types onnxruntime has kernels for, so that no rewrite creates a node that it cannot load.

`portable_types.json` holds, for each operator, the types that onnxruntime's CPU provider has kernels for.
`scripts/generate_portable_types.py` writes it.
"""

import functools
import json
from pathlib import Path

from graphopt.ir import DType, Node
from graphopt.ir.conformance import typed_parameters
from graphopt.ir.schema import find_schema
from graphopt.passes.common.onnxruntime_opsets import LAST_LOADABLE

_OPEN_END = 999


@functools.cache
def _kernels() -> dict[str, list[tuple[int, int, dict[str, int]]]]:
    return dict(json.loads(Path(__file__).with_name("portable_types.json").read_text("utf-8")))


def kernel_types(op: str, since: int) -> list[dict[str, int]]:
    """The kernels for one version of an operator. One without an end serves only the version that it starts at."""
    rows = _kernels().get(op, ())
    return [types for first, last, types in rows if first == since or first <= since <= last < _OPEN_END]


def type_signature(node: Node) -> dict[str, DType]:
    return {parameter.type_name: value.dtype for parameter, value in typed_parameters(node)}


def is_portable(node: Node) -> bool:
    opset = node.opset
    schema = find_schema(node.op, opset)
    if schema is None:
        return True
    loads = opset <= LAST_LOADABLE.get(node.op, opset)
    return loads and _has_kernel(node.op, schema.since, tuple(type_signature(node).items()))


@functools.cache
def _has_kernel(op: str, since: int, signature: tuple[tuple[str, DType], ...]) -> bool:
    kernels = kernel_types(op, since)
    if not kernels:  # it runs as the function that defines it; LAST_LOADABLE lists those that have none
        return all(dtype in (DType.FLOAT, DType.FLOAT16) for _, dtype in signature if dtype.is_float)
    # Half precision runs on the float kernel, between casts that the runtime inserts.
    widened = tuple((name, DType.FLOAT if dtype is DType.FLOAT16 else dtype) for name, dtype in signature)
    return any(
        all(types.get(name, -1) >> dtype & 1 for name, dtype in option)
        for types in kernels
        for option in (signature, widened)
    )
