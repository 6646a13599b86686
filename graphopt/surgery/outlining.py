"""Outlining: moves some nodes into a local function, and replaces them with a call."""

from __future__ import annotations

from collections.abc import Iterable

from graphopt.analysis import Region, upstream
from graphopt.errors import GraphError
from graphopt.ir import Function, Model, Node
from graphopt.ir.clone import clone_node
from graphopt.surgery.lookup import editable, free_name


def outline(model: Model, nodes: Iterable[Node], name: str, *, domain: str = "local") -> Node:
    """Move nodes into a local function, and return its call. Weights become inputs. A taken name gets a number."""
    editable(model)
    region = Region.of(nodes)
    graph, inside = region.nodes[0].graph, set(region.nodes)
    if not domain:
        raise GraphError("a function needs a domain other than the default one")
    if not region.outputs:
        raise GraphError("nothing reads the results of these nodes")
    if between := [node for node in upstream(graph, region.inputs) if node in inside]:
        outsider = next(value.producer for value in region.inputs if between[0] in upstream(graph, [value]))
        raise GraphError(f"{outsider} lies between two of the nodes: outline it too")
    name = free_name(name, {key[1] for key in model.functions if key[0] == domain})
    body, taken = graph.sibling({}, name), set[str]()
    copies = {value: body.add_input(free_name(value.name, taken), None) for value in region.inputs}
    for node in region.nodes:
        for value in clone_node(node, body, None, copies).outputs:
            value.name = free_name(value.name, taken) if not value.omitted else value.name
    body.set_outputs(copies[value] for value in region.outputs)
    for value in (value for inner in body.graphs() for value in inner.values() if value.initializer is None):
        value.type = value.contents = None
        value.declared = value.declared if value.graph is not body else None
    model.functions[domain, name, ""] = Function(domain, name, body)
    call = graph.add_node(name, region.inputs, outputs=len(region.outputs), domain=domain, before=region.nodes[-1])
    for old, new in zip(region.outputs, call.outputs, strict=True):
        new.type = old.type
        graph.supersede(old, new)
    for node in reversed(region.nodes):
        graph.remove(node)
    return call
