"""Which nodes can work in float16.

A value is *delicate* if it may leave float16's range, or need its digits, although the model's
activations are of ordinary size: a square, a sum, a position, a mask of -1e38. Nodes that read one stay float32 until
an operator brings it back to ordinary size.

Samples, if there are any, overrule that both ways: a value that they show to be out of range stays float32, and a
stretch of delicate values that they show to be in range does not.

The arithmetic that leads to a discrete result stays float32. So does the layer before it, and all that leads to an
angle, unless an earlier layer has rounded their operands anyway.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import networkx as nx
import numpy as np

from graphopt.ir import Array, DType, Model, Node, SparseTensor, Tensor, TensorType, Value
from graphopt.ops import Trait, build_expansion, has_expansion, type_problem
from graphopt.passes.opset.expansions import fresh_inference
from graphopt.rewrite import Sensitivity, Skip, known

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14
SMALL_BYTES = 4096
_FEW = 16
_LAST_EXACT_WHOLE_NUMBER = 2048

_EXACT_IN_HALF = (DType.BOOL, DType.INT8, DType.UINT8, DType.FLOAT16)


def half_slots(node: Node) -> tuple[set[int], set[int]]:
    """The float32 inputs and outputs that become float16 with the node. Both are empty if it cannot."""
    schema = node.schema
    if schema is None or (node.domain and node.is_standard) or node.bodies or Trait.NEEDS_FLOAT32 in _traits(node):
        return set(), set()
    if not all(value.dtype for value in (*node.operands, *node.outputs) if value.users):
        return set(), set()  # a sequence, or a type that is not known
    inputs = {
        slot: parameter.type_name
        for slot, value in enumerate(node.inputs)
        if value and value.dtype is DType.FLOAT and (parameter := schema.input(slot))
        if DType.FLOAT16 in parameter.dtypes and parameter.name not in ("roi", "ratio")
    }
    if not node.is_standard and has_expansion(node):
        return _half_slots_by_trial(node, set(inputs))
    names = set(inputs.values())
    outputs = {slot for slot in range(len(node.outputs)) if (p := schema.output(slot)) and p.type_name in names}
    return set(inputs), outputs


def _half_slots_by_trial(node: Node, inputs: set[int]) -> tuple[set[int], set[int]]:
    """A signature need not say which outputs follow the inputs, and an expansion may hold float32 constants."""

    def halved(value: Value) -> Value:
        return Value(value.name, TensorType(DType.FLOAT16, value.shape))

    operands = [halved(value) if value and slot in inputs else value for slot, value in enumerate(node.inputs)]
    trial = Node(node.graph, node.op_type, operands, node.attributes, outputs=len(node.outputs), domain=node.domain)
    for new, old in zip(trial.outputs, node.outputs, strict=True):
        new.omitted = not old.is_wanted
    try:
        expansion = build_expansion(trial, fresh_inference())
    except Skip:
        return set(), set()
    if any(type_problem(inner, [v.dtype if v else DType.UNDEFINED for v in inner.inputs]) for inner in expansion.graph):
        return set(), set()
    return inputs, {slot for slot, value in enumerate(expansion.outputs) if value and value.dtype is DType.FLOAT16}


def _traits(node: Node) -> Collection[Trait]:
    """A definition that states none has those of its expansion: it widens if a part does, and so on."""
    if node.traits or node.is_standard or not has_expansion(node):
        return node.traits
    try:
        parts = [
            inner for inner in build_expansion(node, fresh_inference()).graph if inner.op not in ("Cast", "CastLike")
        ]
    except Skip:
        return (Trait.NEEDS_FLOAT32,)
    found = {trait for inner in parts for trait in inner.traits} & {Trait.WEIGHTED, Trait.NEEDS_FLOAT32}
    fits = all(
        _fits(known(value.constant), inner) for inner in parts for value in inner.operands if _is_own_float(value, node)
    )
    return found if fits and not any(map(_widens, parts)) else {Trait.WIDENING}


def _is_own_float(value: Value, node: Node) -> bool:
    """Whether it is a float constant of an expansion, and not one of the node's inputs."""
    tensor = value.constant
    return value.dtype is DType.FLOAT and tensor is not None and all(tensor is not v.constant for v in node.operands)


def half_nodes(model: Model, fits: Mapping[Value, bool]) -> set[Node]:
    """`fits` says of the values that samples reach whether float16 holds them."""
    unfit = {value for value, fit in fits.items() if not fit}
    chosen, delicate = _choose(model, unfit, harmless=set())
    harmless = _harmless(delicate, fits) if fits else set()
    return _choose(model, unfit, harmless)[0] if harmless else chosen


def _harmless(delicate: set[Value], fits: Mapping[Value, bool]) -> set[Value]:
    """A chain changes precision as a whole, or not at all. Positions and counts grow with data that was not seen."""
    stretches: nx.utils.UnionFind[Value] = nx.utils.UnionFind(delicate)
    for value in delicate:
        stretches.union(value, *(delicate.intersection(value.producer.operands) if value.producer else ()))

    def is_harmless(value: Value) -> bool:
        nodes = [*filter(None, [value.producer]), *value.users]
        constants = ((tensor, node) for node in nodes for operand in node.operands if (tensor := operand.constant))
        has_fit_constants = all(_fits(tensor, node) for tensor, node in constants if tensor.dtype is DType.FLOAT)
        return fits.get(value, False) and nodes[0].op not in ("Cast", "CumSum", "Range") and has_fit_constants

    return {value for stretch in stretches.to_sets() if all(map(is_harmless, stretch)) for value in stretch}


def _choose(model: Model, unfit: set[Value], harmless: set[Value]) -> tuple[set[Node], set[Value]]:
    """The nodes for float16, and the delicate values."""
    sensitive, angles = Sensitivity(model), Sensitivity.of_angles(model)
    chosen: dict[Node, None] = {}
    half: set[Value] = set()
    activations: set[Value] = set()  # those of `half` that come from a layer, and not from constants alone
    delicate: set[Value] = set()
    for node in model.graph.walk():
        inputs, outputs = half_slots(node)
        data = [value for slot, value in enumerate(node.inputs) if value and slot in inputs]
        risky = (_widens(node) and harmless.isdisjoint(node.outputs)) or any(
            value in delicate for value in node.operands
        )
        if risky or any((tensor := value.constant) and not _fits(tensor, node) for value in data):
            if not _narrows(node, delicate):
                delicate.update(value for value in node.outputs if value.dtype is DType.FLOAT)
            continue
        if not unfit.isdisjoint((*data, *node.outputs)):
            continue
        decides = sensitive.is_produced_by(node)
        if sensitive.counts_every_bit(node, data):
            continue
        is_rounded_already = not activations.isdisjoint(data)
        if not inputs or (not is_rounded_already and (decides or angles.is_produced_by(node))):
            continue
        if (
            Trait.WEIGHTED in _traits(node)
            or not half.isdisjoint(data)
            or all(value.constant is not None for value in data)
        ):
            chosen[node] = None
            results = [node.outputs[slot] for slot in outputs]
            half.update(results)
            if is_rounded_already or Trait.WEIGHTED in _traits(node):
                activations.update(results)
    on_constants = [
        node for node in chosen if Trait.WEIGHTED not in _traits(node) and activations.isdisjoint(node.operands)
    ]
    return _without_needless_rounding(set(chosen), on_constants), delicate


def _without_needless_rounding(chosen: set[Node], on_constants: list[Node]) -> set[Node]:
    """Drop the nodes that would round a constant, only for it to be read as float32.

    A small constant saves nothing, so one such reader is enough. A large table stays float32 if it has no other.
    """
    large: set[Node | None] = set()
    for node in on_constants:
        if any(v.producer in large or (v.constant and v.constant.nbytes > SMALL_BYTES) for v in node.operands):
            large.add(node)
    for node in reversed(on_constants):
        readers = [user for value in node.outputs for user in value.users if Trait.MEASURING not in user.traits]
        if node not in large:
            pays = chosen.issuperset(readers)
        else:
            is_returned = node.graph.owner is None and any(value.is_output for value in node.outputs)
            pays = Trait.COPYING not in node.traits or is_returned or not chosen.isdisjoint(readers)
        if not pays:
            chosen.discard(node)
    for node in on_constants:  # those that only followed a dropped one
        computed = [value for value in node.operands if value.dtype is DType.FLOAT and value.constant is None]
        if computed and not any(value.producer in chosen for value in computed):
            chosen.discard(node)
    return chosen


def _widens(node: Node) -> bool:
    if node.op == "Cast":
        return node.operands[0].dtype not in _EXACT_IN_HALF
    if node.op == "ConstantOfShape":
        return (fill := node.get("value")) is not None and fill.dtype is DType.FLOAT and not _fits(fill, node)
    squares = node.op == "Mul" and node.inputs[0] is node.inputs[1]
    if squares or node.op == "Pow":
        base = node.operands[0].producer
        return base is None or Trait.BOUNDED not in _traits(base)
    return Trait.WIDENING in _traits(node)


def _narrows(node: Node, delicate: set[Value]) -> bool:
    """Dividing by a delicate value is how models normalize."""
    if node.op == "MatMul" and all(value in delicate or value.constant for value in node.operands):
        return node.operands[0].shape is None or node.operands[0].shape[-1:] != (1,)  # else positions times frequencies
    return Trait.NARROWING in _traits(node) or (node.op == "Div" and node.operands[1] in delicate)


def _fits(tensor: Tensor, reader: Node) -> bool:
    array = (tensor.values if isinstance(tensor, SparseTensor) else tensor).numpy()
    if Trait.WEIGHTED not in _traits(reader) and _rounds_whole_numbers(array):
        return False
    if tensor.size > _FEW and reader.op not in ("BatchNormalization", "Div"):
        # A weight's tiniest entries do not matter beside its largest.
        largest = max(array.max(initial=0), -array.min(initial=0))
        if np.isfinite(largest):
            return bool(largest == 0 or 16 * SMALLEST_NORMAL <= largest <= LARGEST)
    magnitudes = np.abs(array[np.isfinite(array) & (array != 0)])
    return bool(np.all((magnitudes >= SMALLEST_NORMAL) & (magnitudes <= LARGEST)))


def _rounds_whole_numbers(array: Array) -> bool:
    """Whether it holds only whole numbers, as ids and positions are, and float16 would change one of them."""
    if not _LAST_EXACT_WHOLE_NUMBER < max(array.max(initial=0), -array.min(initial=0)) <= LARGEST:
        return False
    return bool(np.all(array == np.rint(array)) and np.any(array != array.astype(np.float16)))
