"""Runs nodes on constants, with the runtime's own kernels and a limit on the work."""

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from graphopt.ir import DType, Node, Tensor, Value
from graphopt.ops import Trait, is_deterministic
from graphopt.passes.common.constants import is_dense
from graphopt.rewrite import Skip, is_reproducible, known, require
from graphopt.runtime import evaluate_node

MAX_ELEMENTS = 1 << 24
"""No result is computed that has more elements than this and than its inputs."""

MAX_BODY_STEPS = 10_000
"""A constant Loop or Scan that runs more nodes than this is left as it is."""


def may_fold(node: Node) -> bool:
    """Whether a node may be replaced by its results, given that its inputs are constant."""
    if Trait.QUANTIZING in node.traits or node.op == "Constant" or not is_deterministic(node):
        return False
    return all(
        all(Trait.QUANTIZING not in inner.traits for inner in body.walk()) and all(map(is_dense, body.captures()))
        for body in node.bodies
    )


def may_round_differently(node: Node, sensitive: Container[Value]) -> bool:
    """Whether another runtime may give other bits for a sensitive value that the node or its bodies compute."""
    inner = [other for body in node.bodies for other in body.walk() if not other.bodies]
    doubtful = (other for other in (inner if node.bodies else [node]) if not is_reproducible(other))
    return any(value in sensitive for other in doubtful for value in other.outputs)


def evaluate(nodes: Sequence[Node], wanted: Sequence[Value], sensitive: Container[Value]) -> list[Tensor]:
    """Run nodes in order, and return some of their outputs.

    Raises Skip if they fail, take too much, or give a sensitive value that not every runtime would.
    """
    if len(nodes) == 1 and (view := _reshaped(nodes[0])):
        return [view]
    results: dict[Value, Any] = {}
    for node in nodes:
        inputs = [value and (results[value] if value in results else known(value.array)) for value in node.inputs]
        outputs = _run(node, inputs)
        if may_round_differently(node, sensitive):
            require(_needed_no_rounding(node, inputs, outputs), "a discrete result depends on how a runtime rounds it")
        results.update(zip(node.outputs, outputs, strict=False))
    require(all(isinstance(results.get(value), np.ndarray) for value in wanted), "a result is not a tensor")
    return [Tensor(results[value]) for value in wanted]


def _needed_no_rounding(node: Node, inputs: list[Any], outputs: Sequence[Any]) -> bool:
    """Whether double precision finds no further digits, as in `Pow(2, 10)` or a sum of sizes. Runtimes agree then."""
    if node.bodies:
        return False
    precise = _run(node, [item.astype(np.float64) if _is_float(item) else item for item in inputs])
    return all(
        np.array_equal(wide, output.astype(np.float32)) and np.array_equal(wide, output)
        for output, wide in zip(outputs, precise, strict=True)
        if _is_float(output)
    )


def _is_float(item: Any) -> bool:
    return isinstance(item, np.ndarray) and DType.of(item.dtype).is_float


def _reshaped(node: Node) -> Tensor | None:
    """A weight under a new shape need not be read."""
    if Trait.RESHAPING in node.traits or node.op == "Identity":
        tensor, shape = node.operands[0].constant, node.output.static_shape
        if tensor is not None and shape is not None and math.prod(shape) == tensor.size:
            return tensor.reshaped(shape)
    return None


def _run(node: Node, inputs: list[Any]) -> Sequence[Any]:
    limit = max(MAX_ELEMENTS, sum(array.size for array in inputs if isinstance(array, np.ndarray)))
    require(all(math.prod(value.static_shape or ()) <= limit for value in node.outputs), "the result is too large")
    try:
        return evaluate_node(node, inputs, max_steps=MAX_BODY_STEPS, max_elements=MAX_ELEMENTS)
    except Exception as problem:  # it may sit in a branch that never runs; if not, it fails at run time as before
        raise Skip(f"it cannot be evaluated: {problem}") from None
