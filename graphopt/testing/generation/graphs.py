"""Whole random cases, and random context for a given one."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Sequence

import numpy as np

from graphopt.ir import Node, Value
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case, prune, settled
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.mutations.drafts import draft_of
from graphopt.testing.generation.recipes import sampled_operators
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.generation.storage import vary_storage

_THEMES = [
    names.split()
    for names in (
        "Add Sub Mul Div Neg Abs Pow Sqrt Reciprocal Relu Max Min Clip",
        "Transpose Reshape Flatten Squeeze Unsqueeze Expand Tile",
        "Slice Concat Split Gather Pad Squeeze Unsqueeze",
        "Shape Gather Slice Concat Reshape Expand ConstantOfShape Range Mul Div Add Cast Equal Where Size",
        "Equal Less Greater LessOrEqual Not And Or Xor Where Cast",
        "ReduceSum ReduceMean ReduceMax Softmax Transpose Unsqueeze Squeeze Mul Div Sub",
        "Conv ConvTranspose BatchNormalization Pad MaxPool AveragePool Add Mul Relu Resize",
        "MatMul Gemm Add Mul Transpose Reshape LayerNormalization Einsum",
        "If Loop Scan Identity Add Shape",
    )
]
"""Operators that rules relate to each other. Drawn evenly from all, they would seldom meet."""


def random_case(
    seed: int, steps: Sequence[int], operators: Sequence[str] | None = None, scope: Scope = ANYTHING
) -> Case | None:
    """Each of `steps` seeds the adding of one operator, so dropping one leaves most of the rest as it was."""
    rng = random.Random(seed)
    builder = ModelGenerator(rng, scope.opset(rng), dynamic=rng.random() < 0.7, scope=scope)
    operators = operators or scope.operators or some_operators(rng)
    results = []
    for step in steps:
        builder.rng = random.Random(step)
        if (result := builder.grow(operators)) is not None:
            results.append(result)
    if not results:
        return None
    builder.rng = rng
    case = builder.finish(_outputs(builder, results))
    vary_storage(rng, case, scope.without)
    return case


def chain_case(rng: random.Random, operators: Sequence[str], scope: Scope) -> Case | None:
    """These operators, each on the result of the one before."""
    for _ in range(3):
        generator = ModelGenerator(rng, scope.opset(rng), dynamic=rng.random() < 0.5, scope=scope)
        with contextlib.suppress(Reject):
            value = generator.apply(operators[0])
            for op in operators[1:]:
                if value not in generator.pool:
                    raise Reject
                value = generator.apply(op, value)
            if value in generator.pool:
                return generator.finish([value])
    return None


def some_operators(rng: random.Random) -> list[str]:
    related = [op for theme in rng.sample(_THEMES, rng.randint(1, 2)) for op in theme]
    return rng.sample(related, min(len(related), rng.randint(3, 12))) + rng.sample(
        sampled_operators(), rng.randint(0, 4)
    )


def in_context(rng: random.Random, case: Case, scope: Scope = ANYTHING) -> Case | None:
    """The case with more nodes, which read its results and its inner values."""
    builder = ModelGenerator.continuing(rng, case, scope)
    outputs = list(builder.graph.outputs)
    if not all(value in builder.pool for value in outputs):
        return None
    present = [node.op for node in builder.graph if node.op in sampled_operators()]
    operators = scope.operators or some_operators(rng) + present
    for _ in range(rng.randint(1, 3)):
        source = rng.choice(outputs) if rng.random() < 0.7 else None
        if (result := builder.grow(operators, source)) is not None:
            outputs = [*(value for value in outputs if value is not source), result]
    with contextlib.suppress(Reject):
        return builder.finish(outputs)
    return None


def redrawn(rng: random.Random, case: Case, scope: Scope, operators: Sequence[str]) -> Case | None:
    """The case with one node drawn again, or with a new one before it, which is of one of `operators`."""
    builder = ModelGenerator.continuing(rng, draft_of(case), scope)
    uses = [(node, value) for node in builder.graph for value in node.operands[:2] if value in builder.pool]
    if not uses:
        return None
    node, x = rng.choice(uses)
    roll = rng.random()
    is_alike = roll < 0.6 and node.op in sampled_operators()
    operators = [node.op] if is_alike else scope.operators or operators or some_operators(rng)
    return drawn_at(builder, node, x, operators, keeps_node=roll > 0.8)


def drawn_at(
    builder: ModelGenerator, node: Node, x: Value, operators: Sequence[str], *, keeps_node: bool
) -> Case | None:
    """The builder's case with a new node on `x`, which goes before `node` or takes its place."""
    graph = builder.graph
    builder.pool = {
        value: key for value, key in builder.pool.items() if not value.producer or value.producer.precedes(node)
    }
    new = builder.grow(operators, x)
    if new is None or new.producer is None:
        return None
    if keeps_node:
        graph.set_inputs(node, [new if value is x else value for value in node.inputs])
    else:
        for old, result in zip(node.outputs, new.producer.outputs, strict=False):
            graph.replace_uses(old, result)
    draft = draft_of(Case(builder.model, [builder.feeds[index] for index in builder.live]))
    prune(draft.model)
    return settled(draft.model, draft.feeds)


def _outputs(builder: ModelGenerator, results: list[Value]) -> list[Value]:
    """Most results that nothing reads, which leaves some nodes dead, and a few that something does."""
    values = [value for result in results if result.producer for value in result.producer.outputs]
    tensors = [value for value in values if isinstance(builder.sample(value), np.ndarray)]
    chosen = [value for value in tensors if builder.pool[value] % 100 < (12 if value.users else 90)]
    return chosen if results[-1] in chosen else [*chosen, results[-1]]
