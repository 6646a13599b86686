"""Mutations of nodes, and of how they are connected."""

from __future__ import annotations

import random
from collections import Counter
from typing import Any

import numpy as np

from graphopt.ir import DType, Graph, Node, Tensor, TensorType, Value
from graphopt.ir.clone import clone_node
from graphopt.ir.registry import operators_with
from graphopt.ir.schema import AttributeKind, find_schema
from graphopt.ir.traits import Trait
from graphopt.ops.samplers.arrays import notable_array
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.edges import PLAIN_TYPES
from graphopt.testing.generation.mutations.drafts import (
    feed_anew,
    first_results,
    one_of,
    other_integers,
    plain_nodes,
)
from graphopt.testing.generation.scope import Scope
from graphopt.testing.generation.storage import fresh_name

SIBLINGS = [
    sorted(operators_with(Trait.REDUCTION)),
    *map(str.split, ("Add Sub Mul Div Max Min", "Less LessOrEqual Greater GreaterOrEqual Equal", "And Or Xor")),
    *map(str.split, ("Neg Abs Relu Sign Floor Ceil Round Exp Sqrt Reciprocal Tanh Sigmoid Erf", "Softmax LogSoftmax")),
    *map(str.split, ("MaxPool AveragePool", "ArgMax ArgMin", "Conv ConvTranspose", "MatMul Gemm")),
]
CHOICES = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    "mode": ("constant", "edge", "reflect", "nearest", "linear", "DCR", "CRD"),
    "reduction": ("none", "add", "mul"),
    "coordinate_transformation_mode": ("half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "to": tuple(map(int, PLAIN_TYPES)),
}
FLAGS = frozenset(
    "allowzero ceil_mode count_include_pad exclusive fmod interleaved inverse is_causal keepdims largest "  # noqa: SIM905
    "new_axis noop_with_empty_axes onesided reverse select_last_index transA transB upper".split()
)
_LEFT_ALONE = frozenset(
    {"num_outputs", "saturate", "seed", "sorted", "spatial", "stash_type", "storage_order", "training_mode"}
)


def attributes_of(case: Case) -> list[tuple[Node, str, AttributeKind]]:
    """Those that its nodes have or could have."""
    found = [(node, *pair) for node in plain_nodes(case) if node.schema for pair in node.schema.attributes.items()]
    return [(node, name, kind) for node, name, kind in found if name not in _LEFT_ALONE]


def change_attribute(rng: random.Random, case: Case, scope: Scope) -> None:
    places = list(enumerate(attributes_of(case)))
    given = [(place, setting) for place, setting in places if setting[1] in setting[0].attributes]
    set_attribute(rng, case, one_of(rng, places + given)[0])


def set_attribute(rng: random.Random, case: Case, place: int) -> None:
    node, name, kind = attributes_of(case)[place]
    old = node.get(name)
    new: Any
    if name in node.attributes and rng.random() < 0.15:
        new = None
    elif name in CHOICES:
        new = rng.choice([choice for choice in CHOICES[name] if choice != old])
    elif name in FLAGS:
        new = int(not old)
    elif kind is AttributeKind.INT:
        new = rng.choice([number for number in (-2, -1, 0, 1, 2, 3) if number != old])
    elif kind is AttributeKind.FLOAT:
        new = rng.choice((0.5, 2.0, 0.1, 1.1 * (old or 1), -(old or 1)))
    elif kind is AttributeKind.INTS and old:
        new = rng.sample(old, len(old)) if name == "perm" else other_integers(rng, np.array(old)).tolist()
    elif name in ("strides", "dilations", "pads") and (window := _window_rank(node)):
        new = [rng.randint(1, 2) - (name == "pads") for _ in range(window * (1 + (name == "pads")))]
    else:
        raise Reject
    case.model.graph.set_attributes(node, {name: new})


def _window_rank(node: Node) -> int:
    weights = node.input(1)
    return len(node.get("kernel_shape") or (weights.constant.shape[2:] if weights and weights.constant else ()))


def swap_operands(rng: random.Random, case: Case, scope: Scope) -> None:
    node = one_of(rng, [node for node in plain_nodes(case) if len(node.operands) == len(node.inputs) > 1])
    inputs = list(node.inputs)
    first, second = rng.sample(range(len(inputs)), 2)
    inputs[first], inputs[second] = inputs[second], inputs[first]
    case.model.graph.set_inputs(node, inputs)


def rewire(rng: random.Random, case: Case, scope: Scope) -> None:
    """Let a node read another value, or a new input that is like the one it read."""
    node = one_of(rng, [node for node in plain_nodes(case) if node.inputs])
    slot, graph = rng.randrange(len(node.inputs)), case.model.graph
    old = node.inputs[slot]
    if old is not None and old.is_input and old.graph is graph and rng.random() < 0.6:
        new = graph.add_input(fresh_name(case, "x"), old.declared)
        feed_anew(rng, case, scope)
    else:
        earlier = [value for other in node.graph if other.precedes(node) for value in other.outputs]
        new = one_of(
            rng, [value for value in (*node.graph.inputs, *node.graph.initializers, *earlier) if value is not old]
        )
    graph.set_input(node, slot, new)


def change_operator(rng: random.Random, case: Case, scope: Scope) -> None:
    node, family = one_of(
        rng, [(node, family) for node in plain_nodes(case) for family in SIBLINGS if node.op in family]
    )
    set_operator(node, rng.choice([op for op in family if op != node.op]))


def set_operator(node: Node, op: str) -> None:
    schema = find_schema(op, node.opset)
    if schema is None or len(node.outputs) > 1 or not node.attributes.keys() <= schema.attributes.keys():
        raise Reject
    graph, name = node.graph, node.output.name
    new = graph.add_node(op, node.inputs, node.attributes, before=node).output
    graph.replace_uses(node.output, new)
    new.name = name
    graph.remove(node)


def insert_operator(rng: random.Random, case: Case, scope: Scope) -> None:
    graph = case.model.graph
    value = one_of(rng, [value for node in graph for value in node.operands if value.constant is None])
    user = one_of(rng, [user for user in value.users if not user.is_marker])
    op = rng.choice(("Neg", "Abs", "Relu", "Identity", "Exp", "Tanh", "Not", "Transpose", "Reciprocal"))
    new = graph.add_node(op, [value], outputs=[fresh_name(case, "v")], before=user).output
    graph.set_inputs(user, [new if other is value else other for other in user.inputs])


def expose_value(rng: random.Random, case: Case, scope: Scope) -> None:
    graph = case.model.graph
    inner = [value for node in graph for value in node.outputs if value.name and not value.is_output]
    graph.set_outputs([*graph.outputs, one_of(rng, inner)])


def add_reader(rng: random.Random, case: Case, scope: Scope) -> None:
    read_again(case, one_of(rng, range(len(inner_values(case)))))


def inner_values(case: Case) -> list[Value]:
    """Results and constants that only nodes read."""
    return [value for value in case.model.graph.values() if value.users and not (value.is_input or value.is_output)]


def read_again(case: Case, place: int) -> None:
    """Give one of the inner values a second consumer, whose result is an output."""
    graph, value = case.model.graph, inner_values(case)[place]
    graph.set_outputs([*graph.outputs, graph.add_node("Identity", [value], outputs=[fresh_name(case, "v")]).output])


def shared_uses(case: Case) -> list[tuple[Node, int]]:
    """The nodes and slots that read a value which is also read elsewhere. Rules check that these are the same."""
    uses = [(node, slot, value) for node in case.model.graph.walk() for slot, value in enumerate(node.inputs) if value]
    counts = Counter(value for *_, value in uses)
    return [(node, slot) for node, slot, value in uses if counts[value] > 1 and value.constant is None]


def change_shared_use(rng: random.Random, case: Case, scope: Scope) -> None:
    read_other_numbers(case, one_of(rng, range(len(shared_uses(case)))))


def read_other_numbers(case: Case, place: int) -> None:
    """Let one of the shared uses read a value of the same type and shape that holds something else."""
    node, slot = shared_uses(case)[place]
    old = node.inputs[slot]
    other = node.graph.add_node("Add", [old, old], outputs=[fresh_name(case, "v")], before=node).output
    node.graph.set_input(node, slot, other)


def slices_of(case: Case) -> list[Node]:
    return [node for node in plain_nodes(case) if node.op == "Slice" and node.opset >= 10]


def reverse_some_slice(rng: random.Random, case: Case, scope: Scope) -> None:
    reverse_slice(case, one_of(rng, range(len(slices_of(case)))))


def reverse_slice(case: Case, place: int) -> None:
    """With its step changed alone, it would only give nothing."""
    node = slices_of(case)[place]
    starts = node.operands[1].array
    if starts is None or starts.dtype.kind != "i":
        raise Reject
    settings = [np.full_like(starts, number) for number in (-1, np.iinfo(starts.dtype).min, -1)]
    first, end, step = (node.graph.add_initializer(Tensor(item), fresh_name(case, "c")) for item in settings)
    node.graph.set_inputs(node, [node.inputs[0], first, end, node.input(3), step])


def start_training(rng: random.Random, case: Case, scope: Scope) -> None:
    graph = case.model.graph
    set_training(case, one_of(rng, [node for node in graph if node.op == "BatchNormalization" and node.opset >= 14]))


def set_training(case: Case, node: Node) -> None:
    if node.opset < 14:
        raise Reject
    graph = node.graph
    graph.set_attributes(node, {"training_mode": 1})
    for _ in range(3 - len(node.outputs)):
        graph.add_output(node, fresh_name(case, "v"))


def add_output(rng: random.Random, case: Case, scope: Scope) -> None:
    """Use an optional output, such as the positions that a MaxPool chose."""
    graph = case.model.graph
    node = one_of(rng, [node for node in graph if node.schema and len(node.outputs) < len(node.schema.outputs)])
    graph.set_outputs([*graph.outputs, graph.add_output(node, fresh_name(case, "v"))])


def toggle_input(rng: random.Random, case: Case, scope: Scope) -> None:
    """Leave out an optional input, or give one that is absent."""
    graph = case.model.graph
    slots = [(node, *pair) for node in graph if node.schema for pair in enumerate(node.schema.inputs)]
    node, slot, parameter = one_of(rng, [item for item in slots if item[2].optional])
    inputs = [*node.inputs, *[None] * (slot + 1 - len(node.inputs))]
    if inputs[slot] is not None:
        inputs[slot] = None
    elif (result := first_results(case).get(node.output)) is not None:
        own = DType.of(result.dtype)
        dtype = own if own in parameter.dtypes else rng.choice(sorted(parameter.dtypes) or [own])
        shape = rng.choice(((), result.shape[1:2], result.shape[-1:]))
        inputs[slot] = graph.add_initializer(Tensor(notable_array(rng, dtype, shape)), fresh_name(case, "c"))
    while inputs and inputs[-1] is None:
        inputs.pop()
    graph.set_inputs(node, inputs)


def change_opset(rng: random.Random, case: Case, scope: Scope) -> None:
    set_opset(case, scope.opset(rng))


def set_opset(case: Case, opset: int) -> None:
    for node in case.model.graph.walk():
        schema = find_schema(node.op, opset)
        if node.op == "If" and opset < 11:  # its branches would have to agree in shape
            raise Reject
        if not node.domain and (schema is None or not node.attributes.keys() <= schema.attributes.keys()):
            raise Reject
    case.model.opsets[""] = opset
    case.model.ir_version = max(case.model.ir_version, 11 if opset > 22 else 10)


def move_into_branch(rng: random.Random, case: Case, scope: Scope) -> None:
    move_tail_into_branch(case, rng, one_of(rng, range(len(case.model.graph))))


def move_tail_into_branch(case: Case, rng: random.Random, start: int) -> None:
    """Put the last nodes into both branches of an If, so that a pattern lies inside a body or across its border."""
    graph = case.model.graph
    moved = graph.nodes[start:]
    results = [value for value in graph.outputs if value.producer in moved]
    if not results or case.model.functions or any(node.bodies for node in moved):
        raise Reject
    branches = {name: Graph(name, parent=graph) for name in ("then_branch", "else_branch")}
    for name, branch in branches.items():
        copies: dict[Value, Value] = {}
        for node in moved:
            for value in clone_node(node, branch, None, copies).outputs:
                value.name = value.name and f"{value.name}_{name[:4]}"
        branch.set_outputs(copies[value] for value in results)
        for value in branch.outputs:
            value.declared = None
    condition = graph.add_input(fresh_name(case, "x"), TensorType(DType.BOOL, ()))
    for feeds in case.feeds:
        feeds[condition.name] = np.array(rng.random() < 0.5)
    for old, new in zip(
        results, graph.add_node("If", [condition], branches, outputs=len(results)).outputs, strict=True
    ):
        graph.set_outputs([new if value is old else value for value in graph.outputs])
        graph.pass_name(old, new)
    for node in reversed(moved):
        graph.remove(node)
