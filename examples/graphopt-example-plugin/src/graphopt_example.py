"""A graphopt plugin. Its public passes and rules are what it exports; a list called PASSES would choose among them."""

from collections import Counter

from graphopt import Model, Value, graph_pass
from graphopt.rewrite import Match, Ops, P, rule

x = P.var("x")


@rule(P.Max(x, -x) | P.Max(-x, x))
def max_to_abs(m: Match, op: Ops) -> Value:
    """`max(x, -x)` is `abs(x)`."""
    return op.Abs(m[x])


@graph_pass
def name_nodes(model: Model, *, separator: str = "_") -> None:
    """Give each unnamed node a name made of its operator and a number."""
    taken = {node.name for node in model.graph.walk()}
    counts = Counter[str]()
    for node in model.graph.walk():
        while not node.name:
            counts[node.op_type] += 1
            name = f"{node.op_type}{separator}{counts[node.op_type]}"
            node.name = "" if name in taken else name
