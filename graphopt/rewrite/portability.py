"""Which element types onnxruntime has kernels for, so that no rewrite creates a node that it cannot load.

`portable_types.json` holds, for each operator, the types that onnxruntime's CPU provider has kernels for.
`scripts/generate_portable_types.py` writes it.
"""

import functools
import json
from pathlib import Path

from graphopt.ir import DType, Node, OptionalType, SequenceType, TensorType, Value
from graphopt.ir.conformance import typed_parameters

LAST_LOADABLE = {
    **dict.fromkeys(["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"], 21),
    **dict.fromkeys(["RandomUniform", "RandomUniformLike", "GlobalLpPool", "MaxRoiPool", "RoiAlign"], 21),
    "Swish": 24,
    **dict.fromkeys(["DequantizeLinear", "QuantizeLinear", "Optional", "OptionalGetElement", "OptionalHasElement"], 27),
}
"""As of onnxruntime 1.32, which has neither a kernel nor a definition that it can expand for each at the next opset."""

LAST_FAST_ATTENTION = 24
"""Beyond it, onnxruntime 1.32 runs Attention as the function that defines it, several times slower than the formula."""

_OPEN_END = 999


@functools.cache
def _kernels() -> dict[str, list[tuple[int, int, dict[str, int]]]]:
    return dict(json.loads(Path(__file__).with_name("portable_types.json").read_text("utf-8")))


def kernel_types(op: str, since: int) -> list[dict[str, int]]:
    """The kernels for one version of an operator. One without an end serves only the version that it starts at."""
    rows = _kernels().get(op, ())
    return [types for first, last, types in rows if first == since or first <= since <= last < _OPEN_END]


def can_copy(value: Value) -> bool:
    """Whether Identity, which an output needs to keep its name, takes a value of this type at its graph's opset."""
    found, opset = value.type or value.declared, value.graph.opset if value.graph else 0
    if isinstance(found, OptionalType):
        return opset >= 16
    if isinstance(found, SequenceType):
        return opset >= 14 and isinstance(found.element, TensorType | None)
    return isinstance(found, TensorType | None)


def type_signature(node: Node) -> dict[str, DType]:
    return {parameter.type_name: value.dtype for parameter, value in typed_parameters(node)}


def is_portable(node: Node) -> bool:
    schema = node.schema
    if schema is None or not node.is_standard:
        return True
    loads = node.opset <= LAST_LOADABLE.get(node.op, node.opset)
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
