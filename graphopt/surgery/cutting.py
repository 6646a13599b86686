"""Extracts parts of a model as new models. The source is not changed, and shares its weights with them."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.analysis import Region, middle_cut, partition_by, upstream
from graphopt.errors import GraphError
from graphopt.ir import Model, Node, Value, scopes
from graphopt.ir.traits import Trait, is_deterministic
from graphopt.manager import PassManager
from graphopt.manager.base import listed
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.cleanup.inlining import drop_uncalled_functions
from graphopt.passes.deploy.cut import cut
from graphopt.passes.placement import remove_copies
from graphopt.shapes import infer_shapes
from graphopt.surgery.lookup import Source, ValueLike, as_model, free_name, main_value

_LARGE_WEIGHT = 1 << 16


def extract(source: Source, inputs: Sequence[ValueLike] = (), outputs: Sequence[ValueLike] = ()) -> Model:
    """A new model that computes `outputs` from `inputs`. By default, the model's outputs and the inputs they need."""
    model, (starts, ends) = _named_copy(as_model(source), listed(inputs), listed(outputs))
    return _part(model, starts, ends)


def split(source: Source, at: Sequence[ValueLike] = ()) -> tuple[Model, Model]:
    """Two models that run one after the other. The first ends at the values `at`, by default at half the cost.

    Each input of the second has the name of an output of the first, or of an input of the source. Whatever else it
    needs of the first's work is passed on too, unless that is cheap to compute again, as a mask is.
    """
    model, (ends,) = _named_copy(as_model(source), listed(at))
    graph = infer_shapes(model).graph
    ends = ends or [middle_cut(model)]
    first = set(upstream(graph, ends))
    costly: set[Value] = set(ends)
    for node in graph:
        if node in first and (_is_costly(node) or not costly.isdisjoint(scopes.reads(node))):
            costly.update(node.outputs)
    early = [value for value in graph.outputs if value in costly]
    late = [value for value in graph.outputs if value not in costly]
    if not late or not first:
        raise GraphError("one of the two models would be empty: split at values further from the inputs and outputs")
    reads = (value for node in upstream(graph, late, stop=costly) for value in scopes.reads(node))
    needed = dict.fromkeys([*(value for value in late if value.is_input), *reads])
    passed = [value for value in graph.values() if value in needed and value in costly]
    given = [value for value in graph.inputs if value in needed and value not in costly and value.initializer is None]
    return _part(model, [], list(dict.fromkeys([*ends, *passed, *early]))), _part(model, [*passed, *given], late)


def partitions(source: Source) -> list[tuple[str, Model]]:
    """A placed model as one model for each region of a provider, with that provider's name, or "" for the CPU.

    They run in this order. Each input has the name of an input of the source, or of an output of an earlier one.
    """
    model, _ = _named_copy(as_model(source))
    graph = model.graph
    remove_copies(graph)
    PassManager([remove_dead_nodes]).run(model)
    infer_shapes(model)
    regions = partition_by(graph, lambda node: node.provider)
    groups = [nodes for region in regions if (nodes := [node for node in region.nodes if node.op != "Constant"])]
    if not groups:
        return [("", model)]
    regions = [Region.of(nodes) for nodes in groups]
    last, constants = regions[-1], [value for value in graph.outputs if value.constant is not None]
    regions[-1] = Region(last.nodes, tuple(dict.fromkeys([*last.inputs, *constants])), (*last.outputs, *constants))
    return [(region.nodes[0].provider, region.as_model(model)) for region in regions]


def _is_costly(node: Node) -> bool:
    """Whether it must not be done twice. Decoding a weight may be: only one of the two parts reads that."""
    weights = [tensor for value in node.operands if (tensor := value.constant) is not None]
    if len(weights) == len(node.operands) and not node.bodies:
        return not is_deterministic(node)
    is_heavy = Trait.HEAVY in node.traits or any(tensor.nbytes > _LARGE_WEIGHT for tensor in weights)
    return is_heavy or bool(node.bodies) or not is_deterministic(node)


def _named_copy(source: Model, *groups: Sequence[ValueLike]) -> tuple[Model, list[list[Value]]]:
    """A copy whose values all have names of their own, and those in it that stand for some of the source's."""
    model = source.copy()
    copies = dict(zip(source.graph.values(), model.graph.values(), strict=True))
    taken: set[str] = set()
    for value in dict.fromkeys([*model.graph.inputs, *model.graph.outputs, *copies.values()]):
        value.name = free_name(value.name, taken) if value.is_wanted else value.name
    return model, [[copies[main_value(source, value)] for value in group] for group in groups]


def _part(model: Model, inputs: Sequence[Value], outputs: Sequence[Value]) -> Model:
    part = model.copy()
    names = {"inputs": [value.name for value in inputs], "outputs": [value.name for value in outputs]}
    PassManager([cut.configured(**names)]).run(part)
    drop_uncalled_functions(part)
    return part
