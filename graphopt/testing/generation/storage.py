"""The ways in which a model can hold its constants."""

from __future__ import annotations

import random
from collections.abc import Collection

import numpy as np

from graphopt.ir import Graph, Model, SparseTensor, Tensor, TensorType, Value
from graphopt.ops.samplers.arrays import random_array
from graphopt.testing.case import Case
from graphopt.testing.generation.scope import Oddity


def vary_storage(rng: random.Random, case: Case, without: Collection[Oddity] = ()) -> None:
    """Turn some initializers into Constant nodes, overridable or sparse ones, and add duplicate and dead ones."""
    model = case.model
    shares = {None: 0.7, Oddity.OVERRIDABLE: 0.2, Oddity.SPARSE: 0.3, Oddity.DUPLICATE: 0.5}
    nodes, overridable, sparse, duplicate = (
        rng.choice((0, 0, 0, share)) * (oddity not in without) for oddity, share in shares.items()
    )
    for value in stored_constants(model):
        graph, tensor = value.graph, value.initializer
        assert graph is not None and tensor is not None
        is_data = tensor.dtype.is_float and not any(user.op in ("Resize", "Range") for user in value.users)
        if rng.random() < duplicate:
            _duplicate(graph, value, tensor)
        if rng.random() < nodes:
            node = graph.add_node("Constant", (), {"value": tensor}, before=graph.nodes[0])
            _supersede(value, node.output)
        elif is_data and rng.random() < overridable:
            make_overridable(rng, case, value)
        elif is_data and tensor.size > 1 and graph.parent is None and rng.random() < sparse:
            graph.set_initializer(value, _sparse(tensor))


def stored_constants(model: Model) -> list[Value]:
    """The dense initializers that some node reads."""
    values = (value for graph in model.graph.graphs() for value in graph.initializers)
    return [value for value in values if type(value.constant) is Tensor and value.users and not value.is_output]


def store_constant_nodes(model: Model) -> None:
    """Turn Constant nodes into initializers."""
    for node in list(model.graph.walk()):
        tensor = node.output.constant if node.op == "Constant" and not node.output.is_output else None
        if type(tensor) is Tensor:
            graph, stored = node.graph, node.graph.add_initializer(tensor)
            graph.replace_uses(node.output, stored)
            graph.pass_name(node.output, stored)
            graph.remove(node)


def fresh_name(case: Case, prefix: str) -> str:
    taken = {value.name for graph in case.model.graph.graphs() for value in graph.values()}
    return next(name for number in range(len(taken) + 1) if (name := f"{prefix}_{number}") not in taken)


def make_overridable(rng: random.Random, case: Case, value: Value) -> None:
    """Make a constant the default of an input, which every other set of feeds overrides."""
    tensor = value.initializer
    assert tensor is not None
    default = case.model.graph.add_input("", TensorType(tensor.dtype, tensor.shape), tensor)
    declared = default.declared
    _supersede(value, default)
    default.declared = declared
    default.name = default.name or fresh_name(case, "c")  # a rule's constants have none, and feeds go by name
    for feeds in case.feeds[1::2]:
        other = random_array(rng, tensor.dtype, tensor.shape)
        # A variance stays positive.
        feeds[default.name] = (
            np.asarray(np.abs(other)) if tensor.dtype.is_float and (tensor.numpy() > 0).all() else other
        )


def _supersede(old: Value, new: Value) -> None:
    graph = old.graph
    assert graph is not None
    graph.replace_uses(old, new)
    graph.pass_name(old, new)
    graph.remove_initializer(old)


def _duplicate(graph: Graph, value: Value, tensor: Tensor) -> None:
    """An equal initializer, which takes over one user if there are several, and else is dead."""
    twin = graph.add_initializer(Tensor(tensor.numpy()), f"{value.name}_twin")
    if len(value.users) > 1:
        user = next(iter(value.users))
        graph.set_inputs(user, [twin if other is value else other for other in user.inputs])


def _sparse(tensor: Tensor) -> SparseTensor:
    flat = tensor.numpy().ravel()
    indices = np.flatnonzero((flat != 0) | np.signbit(flat))
    return SparseTensor(Tensor(flat[indices]), Tensor(indices.astype(np.int64)), tensor.shape)
