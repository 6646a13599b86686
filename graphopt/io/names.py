"""Valid names for a file. In the IR a name is only a label: it may be empty, or clash with another."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence

from graphopt.errors import GraphError
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.value import Value


class _Inventor:
    """Makes names that nothing has, nor will ask for."""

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
    """The name of each value in a graph and its bodies. Sibling bodies may share names; no body shadows one.

    No name is invented that is `reserved`. If `root` is itself a body, those are the names around it.
    """
    scopes = {graph: graph.values() for graph in root.graphs()}
    inventor = _Inventor([*reserved, *[value.name for values in scopes.values() for value in values]])
    names: dict[Value | None, str] = {None: ""}
    visible = set(() if root.parent is None else reserved)
    bodies: dict[Graph | None, list[Graph]] = {}
    for graph in scopes:
        bodies.setdefault(graph.parent, []).append(graph)

    def name_scope(graph: Graph) -> None:
        own = []
        for value in (*graph.inputs, *graph.outputs, *graph.pinned, *scopes[graph]):
            if value in names:
                continue
            name = value.name
            if not value.is_wanted:
                names[value] = ""
                continue
            if not name or name in visible:
                if name and graph.parent is None and (value.is_input or value.is_output):
                    raise GraphError(f"two inputs or outputs of graph {graph.name!r} are both named {name!r}")
                name = inventor.like(name)
            names[value] = name
            visible.add(name)
            own.append(name)
        for body in bodies.get(graph, ()):
            name_scope(body)
        visible.difference_update(own)

    name_scope(root)
    return names


def name_nodes(nodes: Sequence[Node]) -> list[str]:
    """onnxruntime refuses a graph in which two nodes have one name. They need not have any."""
    names = [node.name for node in nodes]
    if len({"", *names}) - 1 == len(names) - names.count(""):
        return names
    inventor, seen = _Inventor(names), set()
    for index, name in enumerate(names):
        if name and name in seen:
            names[index] = inventor.like(name)
        seen.add(name)
    return names
