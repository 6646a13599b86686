"""Copies of graphs and nodes. Tensors are immutable, so copies share them."""

from collections.abc import Mapping
from typing import Any

from graphopt.ir.attributes import AttributeRef
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.value import Value


def clone_graph(
    source: Graph,
    parent: Graph | None = None,
    copies: dict[Value, Value] | None = None,
    references: Mapping[str, Any] | None = None,
) -> Graph:
    """Copy a graph, as a body for a node of `parent` if that is given.

    `copies` maps values of the source to what stands for them, and is extended; a captured value that it lacks stands
    for itself. `references` are the attributes of a function call, which take the place of each AttributeRef.
    """
    copies = {} if copies is None else copies
    target = source.sibling({}, source.name) if parent is None else Graph(source.name, parent=parent)
    target.notes = source.notes
    for value in source.inputs:
        copies[value] = _copy_labels(value, target.add_input(value.name, value.declared, value.initializer))
    splice(source, target, None, copies, references)
    target.set_outputs(copies[value] for value in source.outputs)
    if source.pinned:
        target.pin(copies[value] for value in source.pinned)
    return target


def splice(
    source: Graph,
    target: Graph,
    before: Node | None,
    copies: dict[Value, Value],
    references: Mapping[str, Any] | None = None,
) -> None:
    """Inline: copy the initializers and nodes of `source` into `target`. `copies` must map the source's inputs."""
    for value in source.initializers:
        if not value.is_input and value.initializer is not None:
            copies[value] = _copy_labels(value, target.add_initializer(value.initializer, value.name))
    for node in source.nodes:
        clone_node(node, target, before, copies, references)
    for value in source.values():
        if parameters := value.quantization:
            target.annotate(copies[value], {key: copies.get(other, other) for key, other in parameters.items()})


def clone_node(
    node: Node,
    target: Graph,
    before: Node | None,
    copies: dict[Value, Value],
    references: Mapping[str, Any] | None = None,
) -> Node:
    """Insert a copy of a node, with copies of its bodies, and add its outputs to `copies`."""

    def copied(content: Any) -> Any:
        if references is not None and isinstance(content, AttributeRef):
            content = references.get(content.name)
        if isinstance(content, Graph):
            return clone_graph(content, target, copies, references)
        return tuple(map(copied, content)) if type(content) is tuple else content

    inputs = [value and copies.get(value, value) for value in node.inputs]
    names = [value.name for value in node.outputs]
    copy = Node(target, node.op_type, inputs, outputs=names, domain=node.domain, name=node.name)
    if references is not None or node.bodies:
        copy._set_attributes({name: copied(content) for name, content in node.attributes.items()})
    else:
        copy._attributes = node.attributes
    copy.overload, copy.provider = node.overload, node.provider
    copy.notes, copy.attribute_notes = node.notes, node.attribute_notes
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        copies[old] = _copy_labels(old, new)
    return target.insert(copy, before)


def _copy_labels(old: Value, new: Value) -> Value:
    new.type, new.declared, new.notes, new._contents = old.type, old.declared, old.notes, old._contents
    new.omitted, new.mutable = old.omitted, old.mutable
    return new
