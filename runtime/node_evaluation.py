"""Computes one node, as constant folding does."""

from collections.abc import Sequence
from typing import Any

from graphopt.ir import Node
from graphopt.runtime.registry import find_kernel


def evaluate_node(node: Node, inputs: Sequence[Any], *, max_steps: int, max_elements: int) -> Sequence[Any]:
    """The outputs of a node, given an array for each input and None for an omitted one.

    A node with bodies, or one that runs as its expansion, must read only constants. It raises once it has run more
    than `max_steps` nodes, or made a value of more than `max_elements`.
    """
    kernel = find_kernel(node)
    if kernel is None or node.bodies:
        from graphopt.runtime.executor import WorkLimit, evaluate  # most models fold without the executor

        return evaluate(node, [WorkLimit(max_steps, max_elements)])
    result = kernel.bind(node)(*inputs)
    return result if isinstance(result, tuple) else (result,)
