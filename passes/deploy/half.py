"""Mixed-precision conversion: float32 to float16, where the range and the accuracy allow it."""

from __future__ import annotations

import numpy as np

from graphopt.errors import UnsupportedError
from graphopt.ir import DType, Graph, Model, Node, SparseTensor, Tensor, TensorType, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.deploy.precision import SMALL_BYTES, half_nodes, half_slots


@graph_pass
def to_float16(model: Model, context: Context) -> None:
    """Use float16, but keep float32 at the interface and where values would overflow or lose accuracy."""
    if 0 < model.graph.opset < 6:
        raise UnsupportedError(f"float16 needs Cast, which no runtime has at the model's opset {model.graph.opset}")
    context.infer_shapes()
    fits = {}
    if context.samples is not None:
        from graphopt.passes.deploy.magnitudes import measure_fit

        fits = measure_fit(model, context)
    chosen = half_nodes(model, fits)
    _Converter(model.graph, chosen).run()
    context.count("to_float16", len(chosen))


class _Converter:
    """Each float32 value is computed in one precision, and cast to the other at most once."""

    def __init__(self, graph: Graph, chosen: set[Node]) -> None:
        self.graph = graph
        self.chosen = chosen
        self.slots = {node: half_slots(node) for node in chosen}
        self.halved = {node.outputs[slot] for node, (_, outputs) in self.slots.items() for slot in outputs}
        self.read_wide = self._read_wide()
        self.casts: dict[Value, Value] = {}

    def run(self) -> None:
        for node in self.graph.walk():
            half_inputs = self.slots[node][0] if node in self.chosen else ()
            if node.op != "Cast":  # it takes either precision as it comes
                inputs = [value and self._as(value, half=slot in half_inputs) for slot, value in enumerate(node.inputs)]
                self.graph.set_inputs(node, inputs)
        for graph in self.graph.graphs():
            self._restore_outputs(graph)
        for value in self.halved:
            value.type, value.declared = TensorType(DType.FLOAT16, value.shape), None

    def _read_wide(self) -> set[Value]:
        """The constants that something still reads as float32."""
        found: set[Value] = set()
        constants = {value for node in self.chosen for value in node.operands if value.constant is not None}
        for user in {user for value in constants for user in value.users}:
            half_inputs = self.slots[user][0] if user in self.chosen else ()
            found.update(value for slot, value in enumerate(user.inputs) if value and slot not in half_inputs)
        return found

    def _as(self, value: Value, *, half: bool) -> Value:
        if (value in self.halved) == half:
            return value
        if value not in self.casts:
            self.casts[value] = self._cast(value, DType.FLOAT16 if half else DType.FLOAT)
        return self.casts[value]

    def _cast(self, value: Value, dtype: DType) -> Value:
        graph, tensor, producer = value.graph, value.constant, value.producer
        assert graph is not None
        # A large weight that is read in both precisions is stored once.
        if tensor is not None and (value not in self.read_wide or tensor.nbytes <= SMALL_BYTES):
            half = graph.add_initializer(_halved(tensor))
            if value not in self.read_wide:
                graph.pass_name(value, half)
                half.declared = None
            return half
        source = producer.operands[0] if producer and producer.op == "Cast" else value
        if source.dtype is DType.FLOAT16 is dtype or (source in self.halved and dtype is DType.FLOAT16):
            return source
        result = graph.add_node("Cast", [source], {"to": dtype}).output  # it moves up when it gains a user
        result.type = TensorType(dtype, value.shape)
        return result

    def _restore_outputs(self, graph: Graph) -> None:
        held = [value for value in dict.fromkeys([*graph.outputs, *graph.pinned]) if value in self.halved]
        wide = {value: self._as(value, half=False) for value in held}
        for marker in dict.fromkeys(user for value in held for user in value.users if user.is_marker):
            graph.set_inputs(marker, [wide.get(value, value) for value in marker.operands])
        for value in held:
            graph.pass_name(value, wide[value])


def _halved(tensor: Tensor) -> Tensor:
    if isinstance(tensor, SparseTensor):
        return SparseTensor(_halved(tensor.values), tensor.indices, tensor.shape, notes=tensor.notes)
    return Tensor(tensor.numpy().astype(np.float16), notes=tensor.notes)
