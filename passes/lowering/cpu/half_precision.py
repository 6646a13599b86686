"""Models in float16 or bfloat16 compute in float32, as the processor does."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from graphopt.ir import DType, Graph, Model, Node, TensorType, Value
from graphopt.ir.traits import Trait
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.edits import remove_with_sources
from graphopt.passes.lowering.compact import HALVES, product_weights
from graphopt.passes.lowering.cpu.groups import is_builtin, is_on_cpu
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.rewrite.discrete import Sensitivity
from graphopt.runtime.cpu.ops.catalog import PLANNERS
from graphopt.runtime.cpu.recorder import MAX_EVALUATED

_KEEP_THEIR_TYPES = frozenset({"Cast", "ConstantOfShape", "DequantizeLinear", "QuantizeLinear", "Range"})
_LARGEST = {DType.FLOAT16: 65504.0, DType.BFLOAT16: float.fromhex("0x1.fep127")}


@graph_pass
def widen_halves(model: Model, context: Context) -> None:
    """Compute in float32, with no rounding between one node and the next.

    A value is rounded where the model casts it, returns it, or lets it decide a discrete result. What is only moved,
    such as a table or a cache, stays narrow, and so do the weights of matrix products.
    """
    graphs = executed_graphs(model)
    halves = [value for graph in graphs for node in graph.nodes for value in node.outputs if value.dtype in HALVES]
    sensitivity = Sensitivity(model)
    exact = {value for value in halves if value in sensitivity}
    for graph in graphs:
        context.count("widen_halves", _Widening(model, graph, exact).run())


class _Widening:
    def __init__(self, model: Model, graph: Graph, exact: Collection[Value]) -> None:
        self._model, self._graph, self._exact = model, graph, exact
        self._unrounded: dict[Value, Value] = {}
        """For each half that is now cast from a result in float32, that result."""
        self._widened: dict[Value, Value] = {}

    def run(self) -> int:
        count = 0
        for node in self._graph.nodes:
            if not any(value.dtype in HALVES for value in node.operands) or not self._is_native(node):
                continue
            if Trait.MEASURING in node.traits or (node.op == "Cast" and node.output.dtype is DType.FLOAT):
                self._graph.set_input(node, 0, self._unrounded.get(node.operands[0], node.operands[0]))
            elif self._gains(node):
                self._widen(node)
                count += 1
        for value in self._unrounded:
            if value.producer is not None:
                remove_with_sources(value.producer)
        return count

    def _is_native(self, node: Node) -> bool:
        if not node.is_standard:
            return is_on_cpu(node) and product_weights(self._model, node) is not None
        return node.opset >= 7 and not node.bodies and node.op in PLANNERS and is_builtin(self._model, node)

    def _gains(self, node: Node) -> bool:
        if node.op in _KEEP_THEIR_TYPES or not all(value.dtype for value in node.outputs if value.is_wanted):
            return False
        if node.op == "Where" or not (Trait.COPYING in node.traits or node.op == "ScatterND"):
            return True
        varying = [value for value in node.operands if value.dtype in HALVES and not _is_small_constant(value)]
        return bool(varying) and all(value in self._unrounded for value in varying)

    def _widen(self, node: Node) -> None:
        inputs = [self._wide(x, node) if x is not None and x.dtype in HALVES else x for x in node.inputs]
        if node.op == "Clip" and node.opset >= 11:  # an omitted bound is the type's own limit
            limits = [Value.of(np.float32(sign * _LARGEST[node.operands[0].dtype])) for sign in (-1, 1)]
            inputs[1:] = [given or limit for given, limit in zip([*inputs[1:], None, None], limits, strict=False)]
        wide_node = self._graph.add_node(
            node.op_type,
            inputs,
            node.attributes,
            outputs=len(node.outputs),
            domain=node.domain,
            name=node.name,
            before=node,
        )
        wide_node.provider = node.provider
        for old, new in zip(node.outputs, wide_node.outputs, strict=True):
            new.type = TensorType(DType.FLOAT, old.shape) if old.dtype in HALVES else old.type
            if not old.users:
                continue
            result = self._cast(new, old.dtype, node) if old.dtype in HALVES else new
            if result is not new and old not in self._exact:
                self._unrounded[result] = new
            self._graph.supersede(old, result)
        self._graph.remove(node)

    def _wide(self, value: Value, user: Node) -> Value:
        if (wide := self._unrounded.get(value) or self._widened.get(value)) is not None:
            return wide
        is_packed = value is user.input(1) and product_weights(self._model, user) is not None
        is_weight = Trait.WEIGHTED in user.traits and user.is_standard and user.op not in ("MatMul", "Gemm")
        if (tensor := value.constant) is not None and not is_packed and (is_weight or _is_small_constant(value)):
            wide = Value.of(tensor.numpy().astype(np.float32))
        else:
            wide = self._cast(value, DType.FLOAT, user)
        self._widened[value] = wide
        return wide

    def _cast(self, value: Value, dtype: DType, before: Node) -> Value:
        cast = self._graph.add_node("Cast", [value], {"to": dtype}, before=before)
        cast.provider, cast.output.type = before.provider, TensorType(dtype, value.shape)
        return cast.output


def _is_small_constant(value: Value) -> bool:
    return value.constant is not None and value.constant.size <= MAX_EVALUATED
