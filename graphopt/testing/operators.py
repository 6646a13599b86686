"""`check_operator`: checks that the parts of an operator's definition agree."""

from __future__ import annotations

import random
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.ir import DType, Graph, Model, Node
from graphopt.ir.operator import Operator
from graphopt.ir.schema import versions
from graphopt.ir.traits import Trait
from graphopt.manager import PassManager
from graphopt.ops.costs import implied_cost
from graphopt.ops.functions import has_definition
from graphopt.ops.samplers.base import Reject
from graphopt.passes.lowering.expansion import expand_operators
from graphopt.runtime.executor.control_flow import CONTROL_FLOW
from graphopt.runtime.registry import builtin_kernels
from graphopt.shapes import common_shape_rule, infer_shapes
from graphopt.testing.case import Case
from graphopt.testing.equivalence import NotEquivalent, verify
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.scope import OPSETS
from graphopt.testing.judges import Judge
from graphopt.testing.verdicts import Verdict


def check_operator(definition: Operator[..., Any], *, cases: int = 30, seed: int = 0) -> None:
    """Raise an AssertionError if a definition lacks a part, or if its parts disagree on generated instances.

    The inferred types must be those of the results, and a kernel must compute what the expansion does.
    """
    __tracebackhide__ = True
    if missing := [part for part in lacking(definition) if part not in ("cost", "sample")]:
        raise NotEquivalent(f"the definition of {definition.op} lacks: {', '.join(missing)}")
    rng = random.Random(seed)
    instances = [case for _ in range(cases) if (case := _instance(rng, definition))]
    if not instances:
        raise NotEquivalent(f"no generated instance of {definition.op} runs: give its definition a `sample`")
    for case in instances:
        if problem := _type_problem(case) or _kernel_problem(case, definition):
            raise NotEquivalent(f"{definition.op} {problem}\n\n{case.as_code()}")


def lacking(definition: Operator[..., Any]) -> list[str]:
    """The parts that a definition neither has, nor gets from its traits or its expansion."""
    op, expands, is_control_flow = definition.op, definition.expansion is not None, definition.op in CONTROL_FLOW
    has_shapes = definition.shapes or definition.types or common_shape_rule(definition)
    parts = {
        "kernel or expansion": expands or definition.kernels or op in builtin_kernels() or _onnx_runs(op),
        "shapes": expands or has_shapes,
        "cost": expands or definition.cost or implied_cost(definition.traits),
        "sample": definition.sample is not None,
    }
    return [] if is_control_flow else [name for name, present in parts.items() if not present]


def _onnx_runs(op: str) -> bool:
    """Whether onnx defines a standard operator as a function."""
    return any(
        has_definition(Node(Graph(opsets={schema.domain: schema.since}), schema.op_type, domain=schema.domain))
        for schema in versions(op)[-1:]
    )


def _instance(rng: random.Random, definition: Operator[..., Any]) -> Case | None:
    first = next((schema.since for schema in versions(definition.op) if not schema.deprecated), 0)
    opset = rng.choice([opset for opset in OPSETS if opset >= first] or [first])
    builder = ModelGenerator(rng, opset, domains=[definition.domain] if definition.domain else [])
    try:
        node = builder.apply(definition.op).producer
        assert node is not None
        return builder.finish([value for value in node.outputs if value in builder.pool])
    except Reject:
        return None


def _type_problem(case: Case) -> str | None:
    model = case.model.copy()
    for value in model.graph.outputs:
        value.declared = None  # inference would fall back on it
    infer_shapes(model)
    for feeds in case.feeds:
        for value, result in zip(model.graph.outputs, Judge(model).run(feeds), strict=True):
            shape = result.shape if value.shape is None else value.shape
            sizes = zip(shape, result.shape, strict=False)
            is_wrong = len(shape) != result.ndim or any(isinstance(a, int) and a != b for a, b in sizes)
            if is_wrong or value.dtype is not DType.of(result.dtype):
                return f"is inferred to give {value.type}, but gives {result.dtype}{list(result.shape)}"
    return None


def _kernel_problem(case: Case, definition: Operator[..., Any]) -> str | None:
    if definition.expansion is None or not definition.kernels or Trait.RANDOM in definition.traits:
        return None
    expanded: Model = case.model.copy()
    try:
        PassManager([expand_operators]).run(expanded)
    except GraphoptError as problem:
        return f"cannot be expanded: {problem}"
    found = verify(case.model, expanded, case.feeds)
    return f"has a kernel and an expansion that differ: {found.reason}" if found.verdict is Verdict.DIFFERENT else None
