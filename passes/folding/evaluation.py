"""Runs nodes on constants, with the runtime's own kernels and a limit on the work."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir import Node, Tensor, Value
from graphopt.ir.traits import QUANTIZING, RESHAPING, is_deterministic
from graphopt.passes.common.constants import is_dense
from graphopt.rewrite import Skip, known, require
from graphopt.runtime.registry import find_kernel

MAX_ELEMENTS = 1 << 24
"""No result is computed that has more elements than this and than its inputs."""

MAX_BODY_STEPS = 10_000
"""A constant Loop or Scan that runs more nodes than this is left as it is."""


def may_fold(node: Node) -> bool:
    """Whether a node may be replaced by its results, given that its inputs are constant."""
    if node.op in QUANTIZING or node.op == "Constant" or not is_deterministic(node):
        return False
    return all(
        all(inner.op not in QUANTIZING for inner in body.walk()) and all(map(is_dense, body.captures()))
        for body in node.bodies
    )


def evaluate(nodes: Sequence[Node], wanted: Sequence[Value]) -> list[Tensor]:
    """Run nodes in order, and return some of their outputs. Raises Skip if they fail or take too much."""
    if len(nodes) == 1 and (view := _reshaped(nodes[0])):
        return [view]
    results: dict[Value, Any] = {}
    for node in nodes:
        inputs = [value and (results[value] if value in results else known(value.array)) for value in node.inputs]
        results.update(zip(node.outputs, _run(node, inputs), strict=False))
    require(all(isinstance(results.get(value), np.ndarray) for value in wanted), "a result is not a tensor")
    return [Tensor(results[value]) for value in wanted]


def _reshaped(node: Node) -> Tensor | None:
    """A weight under a new shape need not be read."""
    if node.op in RESHAPING or node.op == "Identity":
        tensor, shape = node.operands[0].constant, node.output.static_shape
        if tensor is not None and shape is not None and math.prod(shape) == tensor.size:
            return tensor.reshaped(shape)
    return None


def _run(node: Node, inputs: list[Any]) -> Sequence[Any]:
    limit = max(MAX_ELEMENTS, sum(array.size for array in inputs if isinstance(array, np.ndarray)))
    require(all(math.prod(value.static_shape or ()) <= limit for value in node.outputs), "the result is too large")
    kernel = find_kernel(node)
    try:
        if kernel is None or node.bodies:
            from graphopt.runtime.executor import WorkLimit
            from graphopt.runtime.executor import evaluate as execute

            return execute(node, [WorkLimit(MAX_BODY_STEPS, MAX_ELEMENTS)])
        result = kernel.bind(node)(*inputs)
    except Exception as problem:  # it may sit in a branch that never runs; if not, it fails at run time as before
        raise Skip(f"it cannot be evaluated: {problem}") from None
    return result if isinstance(result, tuple) else (result,)
