"""The IR verifier: checks the store, the links between objects, scopes, node order and operator signatures."""

from graphopt.errors import GraphError
from graphopt.ir.conformance import signature_problem
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.value import Value


def check_graph(root: Graph) -> None:
    """Raise GraphError for the first thing that is wrong in a graph or its bodies."""
    store = root._store
    known: set[Node | Value] = set()
    for graph in root.graphs():
        nodes, values = graph.nodes, [*graph.values(), *graph._end.outputs]
        markers = [marker for marker in (graph._end, graph._pins, *[v._annotation for v in values]) if marker]
        known.update(nodes, markers, values)
        if len(nodes) != len(graph):
            raise GraphError(f"graph {graph.name!r} miscounts its nodes")
        for value in values:
            if value._graph is not graph or value._users is not store._succ.get(value):
                raise GraphError(f"{value!r} is misplaced")
        for earlier, later in zip(nodes, [*nodes[1:], graph._end], strict=False):
            if earlier._position >= later._position:
                raise GraphError(f"{earlier} is numbered after {later}")
        for node in (*nodes, *markers):
            _check_links(node, graph)
        for node in nodes:
            if problem := signature_problem(node):
                raise GraphError(f"{node} {problem}")
    if root.parent is None and not known.issuperset(store._node):
        item = next(item for item in store if item not in known)
        raise GraphError(f"{item!r} is in the store but in no graph")


def _check_links(node: Node, graph: Graph) -> None:
    store, operands = graph._store, node.operands
    if node._graph is not graph or node not in store._node:
        raise GraphError(f"{node} is misplaced")
    tokens = []
    for body in node._bodies:
        if body._owner is not node or body._parent is not graph:
            raise GraphError(f"{node} does not own its body")
        tokens.append(body._end.output)
    if store._pred[node].keys() != {*operands, *tokens}:
        raise GraphError(f"the edges into {node} differ from its inputs")
    produced = {value for value in node._outputs if value._producer is node}
    if store._succ[node].keys() != produced or len(produced) != len(node._outputs):
        raise GraphError(f"the edges out of {node} differ from its outputs")
    for value in operands:
        if not (value._graph is graph or graph.sees(value)) or node not in value._users:
            raise GraphError(f"{node} reads {value.name!r}, which is out of scope")
        if (producer := value._producer) is not None:
            reader = node if producer._graph is graph else node.within(producer._graph)
            if reader is None or producer._position >= reader._position:
                raise GraphError(f"{node} reads {value.name!r} before it is computed")
