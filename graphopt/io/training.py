"""Training info. It stays serialized; the main graph only has to keep the names that it uses."""

from collections.abc import Iterable, Iterator

from graphopt.io.notes import read_entries, text
from graphopt.io.tensors import TensorReader, tensor_protos, tensor_to_proto
from graphopt.ir.graph import Graph
from graphopt.ir.protos import GraphProto, TensorProto, TrainingInfoProto


def read_training(proto: TrainingInfoProto, graph: Graph, tensors: TensorReader) -> bytes:
    """Pin what the training graphs read, mark what they replace, and serialize them with their data inline."""
    values = {value.name: value for value in graph.values() if value.name}
    graph.pin(values[name] for name in dict.fromkeys(_names(proto)) if name in values)
    for key, _ in read_entries([*proto.initialization_binding, *proto.update_binding]):
        if key in values and values[key].initializer is not None:
            values[key].mutable = True
    own = TrainingInfoProto()
    own.CopyFrom(proto)
    for tensor in tensor_protos(own):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(tensor_to_proto(tensors.read(tensor), text(tensor.name)))
    return own.SerializeToString()


def training_names(training: Iterable[bytes]) -> set[str]:
    """The training graphs share one namespace with the main graph."""
    return {name for serialized in training for name in _names(TrainingInfoProto.FromString(serialized))}


def _names(proto: TrainingInfoProto) -> Iterator[str]:
    for binding in read_entries([*proto.initialization_binding, *proto.update_binding]):
        yield from binding
    for graph in (proto.initialization, proto.algorithm):
        yield from map(text, _graph_names(graph))


def _graph_names(graph: GraphProto) -> Iterator[str]:
    for named in (graph.input, graph.output, graph.initializer):
        yield from (item.name for item in named)
    for node in graph.node:
        yield from (*node.input, *node.output)
        for attribute in node.attribute:
            if node.op_type == "Gradient":  # it names the tensors to differentiate in its attributes
                yield from map(text, (attribute.s, *attribute.strings))
            for body in (attribute.g, *attribute.graphs):
                yield from _graph_names(body)
