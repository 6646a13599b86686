"""Near misses: a case with one thing changed that a rule's guards should care about."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Array, DType, Graph, Node, Tensor, TensorType, Value
from graphopt.ir.clone import clone_node
from graphopt.ir.conformance import signature_problem
from graphopt.ir.dims import named
from graphopt.ir.registry import operators_with
from graphopt.ir.schema import AttributeKind, find_schema
from graphopt.ir.traits import Trait
from graphopt.ops.samplers.arrays import notable_array, random_array
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case, settled
from graphopt.testing.generation.feeds import random_feeds
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.generation.storage import make_overridable, stored_constants

_T = TypeVar("_T")

_SIBLINGS = [
    sorted(operators_with(Trait.REDUCTION)),
    *map(str.split, ("Add Sub Mul Div Max Min", "Less LessOrEqual Greater GreaterOrEqual Equal", "And Or Xor")),
    *map(str.split, ("Neg Abs Relu Sign Floor Ceil Round Exp Sqrt Reciprocal Tanh Sigmoid Erf", "Softmax LogSoftmax")),
    *map(str.split, ("MaxPool AveragePool", "ArgMax ArgMin", "Conv ConvTranspose")),
]
_DTYPES = (DType.FLOAT, DType.FLOAT16, DType.DOUBLE, DType.INT32, DType.INT64, DType.INT8, DType.UINT8, DType.BOOL)
_CHOICES = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    "mode": ("constant", "edge", "reflect", "nearest", "linear", "DCR", "CRD"),
    "to": tuple(map(int, _DTYPES)),
}
_FLAGS = frozenset(
    "allowzero ceil_mode count_include_pad exclusive fmod interleaved inverse is_causal keepdims largest "  # noqa: SIM905
    "new_axis noop_with_empty_axes onesided reverse select_last_index transA transB upper".split()
)
_LEFT_ALONE = frozenset(
    {"num_outputs", "saturate", "seed", "sorted", "spatial", "stash_type", "storage_order", "training_mode"}
)
_HUGE = 2**31 - 1


def mutated(rng: random.Random, case: Case, scope: Scope = ANYTHING) -> Case | None:
    """A case that differs in a thing or two, or None if the change left nothing that runs."""
    draft = _draft(case)
    wanted = rng.choice((1, 1, 2, 3))
    for mutation in rng.choices(list(_MUTATIONS), list(_MUTATIONS.values()), k=8):
        try:
            mutation(rng, draft, scope)
        except Reject:
            continue
        except GraphoptError:
            return None
        if not (wanted := wanted - 1):
            break
    if any(map(signature_problem, draft.model.graph.walk())):
        return None
    return settled(draft.model, draft.feeds)


def retyped(rng: random.Random, case: Case, dtype: DType, scope: Scope = ANYTHING) -> Case | None:
    """The case in another element type, or None if its operators do not take that."""
    draft = _draft(case)
    try:
        _change_type(rng, draft, scope, dtype)
    except (Reject, GraphoptError):
        return None
    return settled(draft.model, draft.feeds)


def at_opset(case: Case, opset: int) -> Case | None:
    """The same nodes at another opset, or None if they do not fit it."""
    draft = _draft(case)
    try:
        _set_opset(draft, opset)
    except Reject:
        return None
    return None if any(map(signature_problem, draft.model.graph.walk())) else settled(draft.model, draft.feeds)


def _draft(case: Case) -> Case:
    """A copy, without the facts that an edit would belie."""
    draft = Case(case.model.copy(), [dict(feeds) for feeds in case.feeds])
    for graph in draft.model.graph.graphs():
        for value in graph.values():
            if value.producer is not None:
                value.type = value.contents = None
                value.declared = value.declared if value.is_output else None
    return draft


def _one_of(rng: random.Random, items: Sequence[_T]) -> _T:
    if not items:
        raise Reject
    return rng.choice(items)


def _nodes(case: Case) -> list[Node]:
    return [node for node in case.model.graph.walk() if node.schema and not node.bodies and node.op != "Constant"]


def _tensor_inputs(case: Case) -> list[tuple[Value, TensorType]]:
    inputs = [(value, value.declared) for value in case.model.graph.inputs if value.initializer is None]
    return [(value, declared) for value, declared in inputs if isinstance(declared, TensorType)]


def _change_attribute(rng: random.Random, case: Case, scope: Scope) -> None:
    settings = [
        (node, name, kind) for node in _nodes(case) if node.schema for name, kind in node.schema.attributes.items()
    ]
    node, name, kind = _one_of(rng, [setting for setting in settings if setting[1] not in _LEFT_ALONE])
    old = node.get(name)
    new: Any
    if name in node.attributes and rng.random() < 0.15:
        new = None
    elif name in _CHOICES:
        new = rng.choice(_CHOICES[name])
    elif name in _FLAGS:
        new = int(not old)
    elif kind is AttributeKind.INT:
        new = rng.choice((-2, -1, 0, 1, 2, 3))
    elif kind is AttributeKind.FLOAT:
        new = rng.choice((0.5, 2.0, 0.1, 1.1 * (old or 1)))
    elif kind is AttributeKind.INTS and old:
        new = rng.sample(old, len(old)) if name == "perm" else _other_integers(rng, np.array(old)).tolist()
    elif name in ("strides", "dilations", "pads") and (window := _window_rank(node)):
        new = [rng.randint(1, 2) - (name == "pads") for _ in range(window * (1 + (name == "pads")))]
    else:
        raise Reject
    case.model.graph.set_attributes(node, {name: new})


def _window_rank(node: Node) -> int:
    weights = node.input(1)
    return len(node.get("kernel_shape") or (weights.constant.shape[2:] if weights and weights.constant else ()))


def _other_integers(rng: random.Random, old: Array) -> Array:
    new = old.copy().reshape(-1)
    index = rng.randrange(new.size)
    number = int(new[index])
    if new.size > 1 and rng.random() < 0.2:
        return np.array(rng.sample(new.tolist(), new.size), old.dtype).reshape(old.shape)
    options = (0, 1, -1, 2, 3, 5) if abs(number) >= _HUGE else (number + 1, number - 1, -number, 0, 1, -1, 2)
    new[index] = np.array(rng.choice(options)).astype(old.dtype)
    return new.reshape(old.shape)


def _change_constant(rng: random.Random, case: Case, scope: Scope) -> None:
    value = _one_of(rng, [value for value in stored_constants(case.model) if value.constant and value.constant.size])
    old, roll = value.array, rng.random()
    assert old is not None
    if old.dtype.kind in "iu" and roll < 0.85:
        new = _other_integers(rng, old)
    elif old.dtype.kind == "f" and roll < 0.4:
        with np.errstate(all="ignore"):
            new = np.asarray(old * rng.choice((-1, -1, 1.01, 0.999, 2, 1e4, 1e-4))).astype(old.dtype)
    elif roll < 0.6:
        new = old.copy()
        new.flat[rng.randrange(old.size)] = notable_array(rng, value.dtype, ())
    else:
        new = notable_array(rng, value.dtype, old.shape)
    case.model.graph.set_initializer(value, Tensor(new))


def _reshape_constant(rng: random.Random, case: Case, scope: Scope) -> None:
    value = _one_of(rng, stored_constants(case.model))
    old = value.array
    assert old is not None
    seen = [item.shape for item in case.feeds[0].values() if isinstance(item, np.ndarray)] or [()]
    like = rng.choice(seen)
    options = [(1, *old.shape), (*old.shape, 1), old.shape[1:], old.shape[::-1], (2, *old.shape)]
    options += [(1,) * (len(like) + 1), tuple(rng.choice((1, size)) for size in like), like[-1:]]
    shape = rng.choice(options)
    new = np.resize(old, shape)
    if value.dtype.is_float and new.size > old.size and rng.random() < 0.5:
        new = random_array(rng, value.dtype, shape)
    case.model.graph.set_initializer(value, Tensor(new))


def _override_constant(rng: random.Random, case: Case, scope: Scope) -> None:
    make_overridable(rng, case, _one_of(rng, [value for value in stored_constants(case.model) if value.dtype.is_float]))


def _swap_operands(rng: random.Random, case: Case, scope: Scope) -> None:
    node = _one_of(rng, [node for node in _nodes(case) if len(node.operands) == len(node.inputs) > 1])
    inputs = list(node.inputs)
    first, second = rng.sample(range(len(inputs)), 2)
    inputs[first], inputs[second] = inputs[second], inputs[first]
    case.model.graph.set_inputs(node, inputs)


def _rewire(rng: random.Random, case: Case, scope: Scope) -> None:
    """Let a node read another value, or a new input that is like the one it read."""
    node = _one_of(rng, [node for node in _nodes(case) if node.inputs])
    slot, graph = rng.randrange(len(node.inputs)), case.model.graph
    old = node.inputs[slot]
    if old is not None and old.is_input and old.graph is graph and rng.random() < 0.6:
        new = graph.add_input(_fresh_name(case, "x"), old.declared)
        _feed_anew(rng, case, scope)
    else:
        earlier = [value for other in node.graph if other.precedes(node) for value in other.outputs]
        new = _one_of(rng, [value for value in (*node.graph.inputs, *earlier) if value is not old])
    graph.set_input(node, slot, new)


def _change_operator(rng: random.Random, case: Case, scope: Scope) -> None:
    node, family = _one_of(rng, [(node, family) for node in _nodes(case) for family in _SIBLINGS if node.op in family])
    op = rng.choice([op for op in family if op != node.op])
    schema = find_schema(op, node.opset)
    if schema is None or len(node.outputs) > 1 or not node.attributes.keys() <= schema.attributes.keys():
        raise Reject
    graph, name = node.graph, node.output.name
    new = graph.add_node(op, node.inputs, node.attributes, before=node).output
    graph.replace_uses(node.output, new)
    new.name = name
    graph.remove(node)


def _insert_operator(rng: random.Random, case: Case, scope: Scope) -> None:
    graph = case.model.graph
    value = _one_of(rng, [value for node in graph for value in node.operands if value.constant is None])
    user = _one_of(rng, [user for user in value.users if not user.is_marker])
    op = rng.choice(("Neg", "Abs", "Relu", "Identity", "Exp", "Tanh", "Not", "Transpose", "Reciprocal"))
    new = graph.add_node(op, [value], outputs=[_fresh_name(case, "v")], before=user).output
    graph.set_inputs(user, [new if other is value else other for other in user.inputs])


def _expose_value(rng: random.Random, case: Case, scope: Scope) -> None:
    graph = case.model.graph
    inner = [value for node in graph for value in node.outputs if value.name and not value.is_output]
    graph.set_outputs([*graph.outputs, _one_of(rng, inner)])


def _change_type(rng: random.Random, case: Case, scope: Scope, new: DType | None = None) -> None:
    inputs = _tensor_inputs(case)
    old, new = _one_of(rng, inputs)[1].dtype, new or rng.choice(scope.types or (*_DTYPES, DType.FLOAT16, DType.INT32))
    for value, declared in inputs:
        value.declared = replace(declared, dtype=new) if declared.dtype is old else declared
    for value in stored_constants(case.model):
        if value.dtype is old and value.array is not None and old is not DType.STRING:
            with np.errstate(all="ignore"):
                case.model.graph.set_initializer(value, Tensor(value.array.astype(new.numpy)))
    _feed_anew(rng, case, scope)


def _change_shape(rng: random.Random, case: Case, scope: Scope) -> None:
    """Give an axis another size or none, in one input or wherever that size occurs. Or change a rank."""
    inputs = [(value, declared) for value, declared in _tensor_inputs(case) if declared.shape is not None]
    chosen, declared = _one_of(rng, inputs)
    shape, everywhere = declared.shape or (), rng.random() < 0.5
    new = rng.choice((1, 1, 2, 3, 4, 5, named("N"), named("M"), named("K"), *shape))
    if not shape or rng.random() < 0.25:
        longer = rng.random() < 0.6
        for value, other in inputs if everywhere else [(chosen, declared)]:
            value.declared = replace(other, shape=(new, *(other.shape or ())) if longer else (other.shape or ())[1:])
    elif everywhere:
        old = rng.choice(shape)
        for value, other in inputs:
            value.declared = replace(other, shape=tuple(new if dim == old else dim for dim in other.shape or ()))
    else:
        axis = rng.randrange(len(shape))
        chosen.declared = replace(declared, shape=(*shape[:axis], new, *shape[axis + 1 :]))
    _feed_anew(rng, case, scope)


def _change_opset(rng: random.Random, case: Case, scope: Scope) -> None:
    _set_opset(case, scope.opset(rng))


def _set_opset(case: Case, opset: int) -> None:
    for node in case.model.graph.walk():
        schema = find_schema(node.op, opset)
        if node.op == "If" and opset < 11:  # its branches would have to agree in shape
            raise Reject
        if not node.domain and (schema is None or not node.attributes.keys() <= schema.attributes.keys()):
            raise Reject
    case.model.opsets[""] = opset
    case.model.ir_version = max(case.model.ir_version, 11 if opset > 22 else 10)


def _move_into_branch(rng: random.Random, case: Case, scope: Scope) -> None:
    """Put the last nodes into both branches of an If, so that a pattern lies inside a body or across its border."""
    graph = case.model.graph
    nodes = graph.nodes
    moved = nodes[rng.randrange(len(nodes)) :] if nodes else []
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
    condition = graph.add_input(_fresh_name(case, "x"), TensorType(DType.BOOL, ()))
    for feeds in case.feeds:
        feeds[condition.name] = np.array(rng.random() < 0.5)
    for old, new in zip(
        results, graph.add_node("If", [condition], branches, outputs=len(results)).outputs, strict=True
    ):
        graph.set_outputs([new if value is old else value for value in graph.outputs])
        graph.pass_name(old, new)
    for node in reversed(moved):
        graph.remove(node)


def _feed_anew(rng: random.Random, case: Case, scope: Scope) -> None:
    case.feeds[:] = random_feeds(rng, case.model, scope)


def _fresh_name(case: Case, prefix: str) -> str:
    taken = {value.name for graph in case.model.graph.graphs() for value in graph.values()}
    return next(name for number in range(len(taken) + 1) if (name := f"{prefix}_{number}") not in taken)


_MUTATIONS: dict[Callable[[random.Random, Case, Scope], None], int] = {
    _change_attribute: 12,
    _change_constant: 14,
    _reshape_constant: 5,
    _override_constant: 1,
    _swap_operands: 4,
    _rewire: 3,
    _change_operator: 4,
    _insert_operator: 2,
    _expose_value: 2,
    _change_type: 6,
    _change_shape: 9,
    _change_opset: 3,
    _move_into_branch: 1,
    _feed_anew: 2,
}
"""With how often each is drawn."""
