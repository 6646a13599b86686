"""Valid names for a file. In the IR a name is only a label: it may be empty, or clash with another."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

from graphopt.errors import GraphError
from graphopt.io.builder import IDENTITY_OPSET
from graphopt.ir.graph import Graph
from graphopt.ir.model import Model
from graphopt.ir.node import Node
from graphopt.ir.scopes import encloses, is_foreign_body
from graphopt.ir.value import Value


class _NameGenerator:
    """Generates unique names."""

    def __init__(self, wanted: Iterable[str]) -> None:
        self._taken = set(wanted)
        self._counters: dict[str, itertools.count[int]] = {}

    def like(self, name: str) -> str:
        counter = self._counters.setdefault(name, itertools.count(1))
        while (new := f"{name}_{next(counter)}") in self._taken:
            pass
        self._taken.add(new)
        return new


def name_values(root: Graph, reserved: Collection[str] = ()) -> dict[Value | None, str]:
    """The name of each value in a graph and its bodies. Sibling bodies may share names.

    No body shadows a name, except where both must stay: an input or output of a foreign body, and one of the graph
    around it. Any other value gives up its name to one in a foreign body.

    No name is invented that is `reserved`. If `root` is itself a body, those are the names around it.
    """
    scopes = {graph: graph.values() for graph in root.graphs()}
    inventor = _NameGenerator([*reserved, *[value.name for values in scopes.values() for value in values]])
    names: dict[Value | None, str] = {None: ""}
    visible = set(() if root.parent is None else reserved)
    bodies: dict[Graph | None, list[Graph]] = {}
    for graph in scopes:
        bodies.setdefault(graph.parent, []).append(graph)

    claimed = _names_in_foreign_bodies(scopes)

    def name_scope(graph: Graph) -> None:
        own: dict[str, bool] = {}  # and whether each is new here, as it is unless it shadows
        yielded, is_foreign = claimed.get(graph, ()), is_foreign_body(graph)
        for value in (*graph.inputs, *graph.outputs, *graph.pinned, *scopes[graph]):
            if value in names:
                continue
            name = value.name
            if value.omitted and not value.is_wanted:
                names[value] = ""
                continue
            if not name or name in visible or name in yielded:
                if not name or not _keeps_name(value):
                    name = inventor.like(name)
                elif name in (own if is_foreign else visible):
                    raise GraphError(f"two inputs or outputs of graph {graph.name!r} are both named {name!r}")
            names[value] = name
            own[name] = name not in visible
            visible.add(name)
        for body in bodies.get(graph, ()):
            name_scope(body)
        visible.difference_update([name for name, is_new in own.items() if is_new])

    name_scope(root)
    return names


def _keeps_name(value: Value) -> bool:
    graph = value.graph
    return (
        graph is not None and (graph.parent is None or is_foreign_body(graph)) and (value.is_input or value.is_output)
    )


def _names_in_foreign_bodies(scopes: Mapping[Graph, list[Value]]) -> dict[Graph, set[str]]:
    """For each graph, the names in the foreign bodies that are nested in it."""
    found: dict[Graph, set[str]] = {}
    for graph in filter(is_foreign_body, scopes):
        outer = graph.parent
        while outer is not None:
            found.setdefault(outer, set()).update(value.name for value in scopes[graph])
            outer = outer.parent
    return found


def with_visible_captures(model: Model) -> Model:
    """The model, or a copy in which a foreign body reads through an Identity each outer value whose name it shadows."""
    if not _shadowed_captures(model):
        return model
    model = model.copy()
    for body, value in _shadowed_captures(model):
        assert body.owner is not None and value.graph is not None
        body.opsets.setdefault("", IDENTITY_OPSET)
        alias = body.add_node("Identity", [value], before=body.owner.within(value.graph)).output
        for user in [user for user in value.users if encloses(body, user.graph)]:
            body.set_inputs(user, [alias if given is value else given for given in user.inputs])
    return model


def _shadowed_captures(model: Model) -> list[tuple[Graph, Value]]:
    found = []
    for body in filter(is_foreign_body, model.graphs()):
        own = {value.name for value in (*body.inputs, *body.outputs)}
        found += [(body, value) for value in body.captures() if value.name in own and _keeps_name(value)]
    return found


def name_nodes(nodes: Sequence[Node]) -> list[str]:
    """onnxruntime refuses a graph in which two nodes have one name. They need not have any."""
    names = [node.name for node in nodes]
    if len({"", *names}) - 1 == len(names) - names.count(""):
        return names
    inventor, seen = _NameGenerator(names), set()
    for index, name in enumerate(names):
        if name and name in seen:
            names[index] = inventor.like(name)
        seen.add(name)
    return names
