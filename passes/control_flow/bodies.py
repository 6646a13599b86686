"""What the control flow rules share: looking through a body's Identity nodes, and editing its interface."""

from collections.abc import Collection, Iterable

from graphopt.ir import Graph, Node, Value, splice, without_shape
from graphopt.passes.common.neighbours import operation
from graphopt.rewrite import require


def origin(value: Value) -> Value:
    """The value itself, or what it is a copy of: a body can return an outer value only through an Identity."""
    while value.producer is not None and value.producer.op == "Identity":
        value = value.producer.operands[0]
    return value


def same(a: Value, b: Value) -> bool:
    """Whether two values are one, or equal constants."""
    a, b = origin(a), origin(b)
    return a is b or (a.constant is not None and b.constant is not None and a.constant.equals(b.constant))


def do_the_same(a: Node, b: Node) -> bool:
    """Whether two nodes differ only in what they read."""

    def form(node: Node) -> tuple[object, ...]:
        return operation(node), [value is None for value in node.inputs], [value.omitted for value in node.outputs]

    return form(a) == form(b)


def is_invariant(value: Value, body: Graph) -> bool:
    """Whether a value that a body reads is a constant or comes from outside."""
    return value.graph is not body or (value.constant is not None and value.producer is None)


def outside(value: Value, body: Graph) -> Value:
    """An invariant value, as the graph around the body can read it."""
    return Value.of(value.constant, name=value.name) if value.graph is body and value.constant else value


def branches(node: Node) -> tuple[Graph, Graph]:
    """The two bodies of a well-formed If, the one for true first."""
    pair = node.get("then_branch"), node.get("else_branch")
    for branch in pair:
        require(isinstance(branch, Graph) and not branch.inputs, "it is ill-formed")
        require(len(branch.outputs) == len(node.outputs), "it is ill-formed")
    return pair


def drop_results(body: Graph, slots: Collection[int]) -> None:
    """Stop returning some values, and remove the nodes that only they needed."""
    body.set_outputs([value for slot, value in enumerate(body.outputs) if slot not in slots])
    for node in reversed(body.nodes):
        if node.outputs and not any(value.users for value in node.outputs):
            body.remove(node)


def drop_outputs(node: Node, values: Collection[Value]) -> None:
    """Remove unused outputs of a node, and with the last of them the node."""
    if len(values) == len(node.outputs):
        node.graph.remove(node)
    else:
        node.graph.remove_outputs(node, set(values))


def substitute(body: Graph, parameter: Value, value: Value) -> None:
    """Make a body read another value in place of one of its inputs."""
    if parameter.is_output:
        copy = body.add_node("Identity", [value]).output
        copy.declared = parameter.declared
        body.set_outputs([copy if other is parameter else other for other in body.outputs])
    body.replace_uses(parameter, value)


def copy_into(body: Graph, target: Graph, before: Node | None, arguments: dict[Value, Value]) -> list[Value]:
    """Copy a body's nodes into another graph, and return what stands for its results there."""
    copies = dict(arguments)
    splice(body, target, before, copies)
    forget_facts(copy for value, copy in copies.items() if value not in arguments and copy.producer is not None)
    return [copies[value] for value in body.outputs]


def forget_facts(values: Iterable[Value]) -> None:
    """What was inferred or declared inside a body may speak of sizes that mean nothing outside it."""
    for value in values:
        value.type = value.contents = None
        value.declared = without_shape(value.declared)
