"""A structural diff of two models. `verify` checks whether they compute the same."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphopt.io import serialized_chunks
from graphopt.ir import Graph, Model, Node, SparseTensor, Tensor
from graphopt.ir.attributes import attribute_key
from graphopt.ir.text import format_attribute
from graphopt.reporting.summary import Port, Summary, summarize

_Key: TypeAlias = tuple[str, str, int]
"""The scope, the name, and how many others there had that name before it."""
_T = TypeVar("_T")


@dataclass(frozen=True)
class Change:
    kind: str
    """`added`, `removed` or `changed`."""
    name: str
    detail: str
    scope: str = ""
    """The function or the body that it is in; empty for the main graph."""


@dataclass(frozen=True)
class Difference:
    identical: bool
    """It also covers what the lists below leave out: doc strings, declared types inside, and the order of nodes."""
    before: Summary
    after: Summary
    header: list[Change]
    inputs: list[Change]
    outputs: list[Change]
    nodes: list[Change]
    weights: list[Change]


def compare(first: Model, second: Model) -> Difference:
    """Nodes are paired by the name of their first output, and weights by their own. A Constant counts as a weight."""
    before, after = summarize(first), summarize(second)
    (nodes_a, weights_a), (nodes_b, weights_b) = _contents(first), _contents(second)
    header = _changes(_header(before), _header(after), str, _replaced)
    inputs, outputs = _port_changes(before.inputs, after.inputs), _port_changes(before.outputs, after.outputs)
    nodes = _changes(nodes_a, nodes_b, lambda node: node.op, _node_change)
    weights = _changes(weights_a, weights_b, _tensor_type, _weight_change)
    identical = not (header or inputs or outputs or nodes or weights) and _digest(first) == _digest(second)
    return Difference(identical, before, after, header, inputs, outputs, nodes, weights)


def _changes(
    before: Mapping[_Key, _T], after: Mapping[_Key, _T], describe: Callable[[_T], str], differ: Callable[[_T, _T], str]
) -> list[Change]:
    changes = []
    for key, old in before.items():
        if key not in after:
            changes.append(Change("removed", key[1], describe(old), key[0]))
        elif detail := differ(old, after[key]):
            changes.append(Change("changed", key[1], detail, key[0]))
    return changes + [Change("added", key[1], describe(new), key[0]) for key, new in after.items() if key not in before]


def _replaced(old: str, new: str) -> str:
    return "" if old == new else f"{old} -> {new}"


def _header(summary: Summary) -> dict[_Key, str]:
    fields = {"IR version": str(summary.ir_version), "producer": repr(summary.producer)}
    fields |= {f"opset {domain}": str(version) for domain, version in summary.opsets.items()}
    fields |= {f"metadata {key}": repr(text) for key, text in summary.metadata.items()}
    return {("", name, 0): text for name, text in fields.items()}


def _port_changes(before: list[Port], after: list[Port]) -> list[Change]:
    old, new = (
        {("", port.name, 0): port.type + " with a default" * port.has_default for port in ports}
        for ports in (before, after)
    )
    changes = _changes(old, new, str, _replaced)
    if [key for key in old if key in new] != [key for key in new if key in old]:
        changes.append(Change("changed", "(order)", ", ".join(port.name for port in after)))
    return changes


def _contents(model: Model) -> tuple[dict[_Key, Node], dict[_Key, Tensor]]:
    nodes: dict[_Key, Node] = {}
    weights: dict[_Key, Tensor] = {}
    seen: Counter[tuple[str, str]] = Counter()

    def key(scope: str, name: str) -> _Key:
        seen[scope, name] += 1
        return scope, name, seen[scope, name] - 1

    pending = [(":".join(filter(None, function.key)), function.body) for function in model.functions.values()]
    pending.insert(0, ("", model.graph))
    for scope, graph in pending:  # it grows as bodies are found
        weights |= {key(scope, v.name): v.initializer for v in graph.initializers if v.initializer is not None}
        for node in graph.nodes:
            name = next((value.name for value in node.outputs if value.name), node.name)
            if node.op == "Constant" and node.outputs and (tensor := node.output.constant) is not None:
                weights[key(scope, name)] = tensor
            else:
                nodes[key(scope, name)] = node
                pending += [("/".join(filter(None, (scope, name, role))), body) for role, body in _bodies(node)]
    return nodes, weights


def _bodies(node: Node) -> Iterator[tuple[str, Graph]]:
    for name, content in node.attributes.items() if node.bodies else ():
        items = content if isinstance(content, tuple) else [content]
        yield from ((name, item) for item in items if isinstance(item, Graph))


def _node_change(old: Node, new: Node) -> str:
    if old.op != new.op:
        return _replaced(old.op, new.op)
    details = []
    for name in {**old.attributes, **new.attributes}:
        a, b = old.attributes.get(name), new.attributes.get(name)
        if _comparable(a) != _comparable(b):
            details.append(f"{name} {_shown(a)} -> {_shown(b)}")
    for role, values_a, values_b in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        names_a, names_b = ([value.name if value else "" for value in values] for values in (values_a, values_b))
        if len(names_a) != len(names_b):
            details.append(f"{role}s {len(names_a)} -> {len(names_b)}")
        else:
            details += [f"{role} {a!r} -> {b!r}" for a, b in zip(names_a, names_b, strict=True) if a != b]
    return f"{old.op}: {'; '.join(details)}" if details else ""


def _comparable(content: Any) -> Hashable:
    """Bodies are compared node by node, on their own."""
    if isinstance(content, tuple) and content and isinstance(content[0], Graph):
        return Graph, len(content)
    return Graph if isinstance(content, Graph) else attribute_key(content)


def _shown(content: Any) -> str:
    return "unset" if content is None else "a graph" if isinstance(content, Graph) else format_attribute(content)


def _tensor_type(tensor: Tensor) -> str:
    return f"{'sparse ' * isinstance(tensor, SparseTensor)}{tensor.dtype}{list(tensor.shape)}"


def _weight_change(old: Tensor, new: Tensor) -> str:
    if change := _replaced(_tensor_type(old), _tensor_type(new)):
        return change
    if old.equals(new):
        return ""
    dtype = old.dtype
    if isinstance(old, SparseTensor) or dtype.bits < 8 or not (dtype.is_float or dtype.is_integer):
        return f"{_tensor_type(old)}: other values"
    count, largest = 0, 0.0
    for chunks in zip(old.chunks(), new.chunks(), strict=True):
        codes_a, codes_b = (np.frombuffer(chunk, f"<u{dtype.bits // 8}") for chunk in chunks)
        differs = codes_a != codes_b
        count += int(np.count_nonzero(differs))
        with np.errstate(all="ignore"):
            a, b = (codes[differs].view(dtype.numpy).astype(np.float64) for codes in (codes_a, codes_b))
            largest = float(np.max(np.abs(a - b), initial=largest))
    return f"{_tensor_type(old)}: {count:,} of {old.size:,} values, by up to {largest:.3g}"


def _digest(model: Model) -> bytes:
    digest = hashlib.sha256()
    for chunk in serialized_chunks(model):
        digest.update(chunk)
    return digest.digest()
