"""Initializers that share a name. The last one wins: dense ones in file order, then Constant nodes, then sparse."""

import warnings
from collections.abc import Sequence

from graphopt.errors import GraphoptWarning, ModelError
from graphopt.io.records import GraphRecord, NodeRecord
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node
from graphopt.ir.tensor import SparseTensor, Tensor

Named = Sequence[tuple[str, Tensor]]


def deduplicate_initializers(graph: GraphRecord, dense: Named, sparse: Named, *, strict: bool) -> None:
    """Give the graph one initializer for each name. A Constant node that takes part in a clash is removed."""
    graph.initializers = dict([*dense, *sparse])
    if "" in graph.initializers:
        raise ModelError(f"an initializer of graph {graph.name!r} has no name")
    constants = [node for node in graph.nodes if _is_constant(node)]
    names = {node.outputs[0] for node in constants}
    if len(names | graph.initializers.keys()) == len(dense) + len(constants) + len(sparse):
        return
    held = {node: tensor for node in constants if (tensor := _tensor_of(node)) is not None}
    candidates: dict[str, list[Tensor]] = {}
    for name, tensor in [*dense, *((node.outputs[0], tensor) for node, tensor in held.items()), *sparse]:
        candidates.setdefault(name, []).append(tensor)
    graph.nodes = [node for node in graph.nodes if node not in held or len(candidates[node.outputs[0]]) == 1]
    for name, tensors in candidates.items():
        if len(tensors) > 1:
            _report(name, tensors, strict)
            graph.initializers[name] = tensors[-1]


def _is_constant(node: NodeRecord) -> bool:
    return node.op_type == "Constant" and not node.domain and len(node.outputs) == 1 and node.outputs[0] != ""


def _tensor_of(node: NodeRecord) -> Tensor | None:
    if node.bodies:
        return None
    return Node(Graph(), "Constant", (), node.attributes).output.constant


def _report(name: str, tensors: list[Tensor], strict: bool) -> None:
    same = all(_same_contents(tensor, tensors[-1]) for tensor in tensors[:-1])
    problem = f"initializer {name!r} is defined {len(tensors)} times, with {'equal' if same else 'different'} contents"
    if strict:
        raise ModelError(f"{problem}; without strict mode the last one is used")
    warnings.warn(f"{problem}; the last one is used", GraphoptWarning, stacklevel=2)


def _same_contents(a: Tensor, b: Tensor) -> bool:
    if isinstance(a, SparseTensor) == isinstance(b, SparseTensor) or (a.dtype, a.shape) != (b.dtype, b.shape):
        return a.equals(b)
    return Tensor(a.numpy()).equals(b) if isinstance(a, SparseTensor) else Tensor(b.numpy()).equals(a)
