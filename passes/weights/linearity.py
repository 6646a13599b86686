"""Finds the value that another is a linear function of, where the paths between them fork and join again."""

from graphopt.ir import Node, Value
from graphopt.passes.weights.edits import readers
from graphopt.rewrite import known, require

_MAX_NODES = 16
_OF_ALL = frozenset({"Add", "Concat", "Sub"})
_OF_FIRST = frozenset({"Neg", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"})


def common_source(join: Node) -> Value:
    """A value such that scaling it by a number scales the result of `join` by that number, and changes nothing else.

    A rotary embedding, `x * cos + rotate(x) * sin`, is the usual case.
    """
    inside, frontier = {join}, dict.fromkeys(_linear_inputs(join))
    while len(frontier) > 1 or not inside.issuperset(readers(next(iter(frontier)))):
        producers = [known(value.producer, "the producer") for value in frontier]
        require(all(node.graph is join.graph for node in producers), "the paths leave the graph")
        node = max(producers, key=lambda node: node.position)
        require(len(inside) < _MAX_NODES, "the paths do not meet")
        for value in node.outputs:
            users = readers(value)
            require(inside.issuperset(users) and (value in frontier or not users), "a value is used elsewhere")
            _require_linear_uses(value, users)
            frontier.pop(value, None)
        inside.add(node)
        frontier.update(dict.fromkeys(_linear_inputs(node)))
    (source,) = frontier
    _require_linear_uses(source, readers(source))
    return source


def _require_linear_uses(value: Value, users: list[Node]) -> None:
    require(all(_linear_inputs(user).count(value) == user.inputs.count(value) for user in users), "it is squared")


def _linear_inputs(node: Node) -> tuple[Value, ...]:
    """The inputs that must all be scaled for the result to be. Of a product, the factor that is less widely used."""
    if node.op == "Mul":
        return (min(node.operands, key=lambda value: (value.producer is None, len(value.users))),)
    require(node.op in _OF_ALL or node.op in _OF_FIRST, "a step is not linear")
    return node.operands if node.op in _OF_ALL else node.operands[:1]
