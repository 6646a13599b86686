"""Weights that stay as narrow in memory as they are in the file."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from graphopt.ir import DType, Model, Node, TensorType, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.edits import remove_with_sources
from graphopt.passes.lowering.compact import Matrix, lookup_table, product_weights
from graphopt.passes.lowering.cpu.groups import is_on_cpu
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.runtime.compact import Blocked
from graphopt.runtime.cpu.codegen import llvm
from graphopt.runtime.cpu.memory import Slabs
from graphopt.runtime.cpu.ops.groups import DOMAIN
from graphopt.runtime.cpu.ops.panels import panel_width
from graphopt.runtime.cpu.packed_matrix import PackedMatrix, narrowest_type

CACHED_BYTES = 64 << 20
"""More float32 weights than this come from memory in each run. It then pays to hold them in 16 bits, if they fit."""

_packed: weakref.WeakValueDictionary[Hashable, PackedMatrix] = weakref.WeakValueDictionary()
"""A tied table is packed once, and so is a weight that a session plans again for other outputs."""


def can_pack(model: Model, node: Node) -> bool:
    """Whether `pack_weights` takes an operator from outside the standard as it is."""
    return (product_weights(model, node) or lookup_table(model, node)) is not None


@graph_pass
def pack_weights(model: Model, context: Context) -> None:
    """Give products of float32 their weights of 2 to 16 bits packed, and let lookups decode only their rows."""
    nodes = [node for graph in executed_graphs(model) for node in graph.nodes if is_on_cpu(node)]
    products = {node: weights for node in nodes if (weights := product_weights(model, node))}
    plain = {
        weights.key: 4 * weights.depth * weights.columns
        for weights in products.values()
        if weights.dtype is DType.FLOAT
    }
    narrows, slabs = sum(plain.values()) > CACHED_BYTES, Slabs()
    for node, weights in products.items():
        if _is_float32(node) and (narrows or weights.key not in plain) and (matrix := _pack(weights, slabs)):
            _replace_product(node, matrix)
            context.count("pack_weights")
    for node in nodes:
        table = lookup_table(model, node) if node.alive and _is_float32(node) else None
        if table and (matrix := _packed.get(table.key) if table.dtype.is_float else _pack(table, slabs)):
            attributes = {"matrix": matrix, "zero_fills": not node.is_standard}
            _replace(node, _add(node, "PackedGather", [node.operands[1]], attributes, DOMAIN))
            context.count("pack_weights")


def _is_float32(node: Node) -> bool:
    return node.output.dtype is DType.FLOAT


def _pack(weights: Matrix, slabs: Slabs) -> PackedMatrix | None:
    if (matrix := _packed.get(weights.key)) is None and (source := weights.read()) is not None:
        width = panel_width(llvm.host().lanes)
        if isinstance(source, Blocked):
            matrix = _packed[weights.key] = PackedMatrix.of_integers(source, width, slabs)
        elif (real := narrowest_type(source)) is not DType.FLOAT:
            matrix = _packed[weights.key] = PackedMatrix.of_halves(source, real, width, slabs)
    return matrix


def _replace_product(node: Node, matrix: PackedMatrix) -> None:
    may_round = None if node.is_standard else node.get("accuracy_level") == 4
    result = _add(node, "PackedMatMul", [node.operands[0]], {"matrix": matrix, "may_round": may_round}, DOMAIN)
    if (bias := node.input(2 if node.is_standard else 5)) is not None:
        result = _add(node, "Add", [result, bias], {})
    _replace(node, result)


def _add(node: Node, op: str, inputs: list[Value], attributes: dict[str, Any], domain: str = "") -> Value:
    added = node.graph.add_node(op, inputs, attributes, domain=domain, name=node.name, before=node)
    added.provider, added.output.type = node.provider, TensorType(DType.FLOAT, node.output.shape)
    return added.output


def _replace(node: Node, result: Value) -> None:
    node.graph.supersede(node.output, result)
    remove_with_sources(node)
