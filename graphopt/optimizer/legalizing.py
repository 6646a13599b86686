"""Makes a model legal for its target, and says what stays illegal."""

from __future__ import annotations

from graphopt.errors import UsageError
from graphopt.ir import Model
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.expansion import expand_operators


@graph_pass
def expand_illegal(model: Model, context: Context) -> None:
    """Write each node that the target does not take with other operators, where its definition says how."""
    context.infer_shapes()
    context.run(expand_operators.configured(where=lambda node: bool(context.target.why_illegal(node))))


@graph_pass
def check_legal(model: Model, context: Context) -> None:
    """Refuse a model that the target does not take."""
    context.infer_shapes()
    for node in model.graph.walk():
        for reason in context.target.why_illegal(node):
            raise UsageError(f"{node}: {reason}")
