"""Rules that find or use the trip count of a Loop."""

import numpy as np

from graphopt.ir import DType, Node, Value, dims
from graphopt.passes.common.declared import declared_shape
from graphopt.passes.common.refutation import cannot_run
from graphopt.passes.control_flow.bodies import copy_into, is_invariant, origin, outside, same, substitute
from graphopt.passes.control_flow.carried import counts_trips, successor_of
from graphopt.passes.control_flow.loops import Loop
from graphopt.rewrite import Rewriter, Skip, can_copy, known, node_rule, require

_WHOLE_FLOATS = 1 << 24
"""Up to here, float32 holds every integer."""


@node_rule("Loop")
def remove_loop_without_trips(node: Node, rewriter: Rewriter) -> None:
    """Replace a Loop of zero iterations with its initial values and empty scan outputs."""
    limit, condition = node.input(0), node.input(1)
    exhausted = limit is not None and limit.ints is not None and len(limit.ints) == 1 and limit.ints[0] <= 0
    require(exhausted or (condition is not None and condition.ints == (0,)), "it may run")
    loop = Loop(node)
    results = {item.final: item.initial for item in loop.carried if item.final.users}
    if stacked := [(step, output) for step, output in loop.stacked if output.users]:
        # Runtimes differ in the sizes that they make up. But one that sees an ill-formed body loads no such model.
        settled = all(step.static_shape is not None and step.shape == declared_shape(step) for step, _ in stacked)
        ill_formed = rewriter.inference.disagrees_with_onnx and cannot_run(rewriter.context.model, loop.body)
        require(settled or ill_formed, "the shape of an empty stack is not known")
        results |= {output: _empty_stack(step) for step, output in stacked}
    rewriter.replace(node, results)


def _empty_stack(step: Value, axis: int = 0) -> Value:
    """What onnxruntime gives after no iteration: the sizes that are numbers, and 0 for the others."""
    shape = declared_shape(step) if step.shape is None else step.shape
    sizes = [max(size, 0) if isinstance(size, int) else 0 for size in shape or ()]
    dtype = known(step.dtype or None, "the type of what is stacked")
    require(-len(sizes) - 1 <= axis <= len(sizes), "the rank of what is stacked is not known")
    return Value.of(np.moveaxis(np.empty([0, *sizes], dtype.numpy), 0, axis), dtype)


@node_rule("Scan")
def remove_ill_formed_scan(node: Node, rewriter: Rewriter) -> None:
    """Remove a Scan whose body cannot run, so that it has zero iterations. Runtimes may refuse to load it."""
    require(rewriter.inference.disagrees_with_onnx, "all shapes fit")
    loop = Loop(node)
    require(not loop.surely_runs, "the graph around it cannot run either")
    require(cannot_run(rewriter.context.model, loop.body), "the body may run")
    results = {item.final: item.initial for item in loop.carried if item.final.users}
    axes = node.get("scan_output_axes") or (0,) * len(loop.stacked)
    for (step, output), axis in zip(loop.stacked, axes, strict=False):
        if output.users:
            results[output] = _empty_stack(step, axis)
    rewriter.replace(node, results)


@node_rule("Loop")
def inline_single_trip(node: Node, rewriter: Rewriter) -> None:
    """Replace a Loop that runs exactly once by its body."""
    loop = Loop(node)
    body, limit = loop.body, node.input(0)
    stops = node.input(1) is not None and body.outputs[0].ints == (0,)
    require(loop.surely_runs and (stops or (limit is not None and limit.ints == (1,))), "it may not run exactly once")
    require(sum(bool(output.users) for _, output in loop.stacked) <= 1, "it would add nodes")
    handed_on = [item.final for item in loop.carried if item.result.is_input and item.final.is_output]
    require(all(map(can_copy, handed_on)), "Identity does not take a type")
    trip, condition = body.inputs[:2]
    first_trip = {trip: _filled(trip, 0), condition: _filled(condition, 1)}
    rewriter.begin(node)
    graph, arguments = node.graph, {item.parameter: item.initial for item in loop.carried}
    for parameter, constant in first_trip.items():
        if parameter.users:  # left to itself, a new constant would settle in the first nested body that reads it
            arguments[parameter] = graph.add_initializer(known(constant.constant))
    results = copy_into(body, graph, node, arguments)[1:]
    for slot, (output, result) in enumerate(zip(node.outputs, results, strict=True)):
        if output.users:
            graph.replace_uses(output, result if slot < len(loop.carried) else _stack_of_one(result, node))
    graph.remove(node)


def _filled(like: Value, number: int) -> Value:
    shape = known(like.shape, "the shape of the trip number and the condition")
    require(all(size == 1 for size in shape), "it is not a single value")
    return Value.of(np.full([1] * len(shape), number), like.dtype)


def _stack_of_one(value: Value, before: Node) -> Value:
    if before.opset < 13:
        return before.graph.add_node("Unsqueeze", [value], {"axes": [0]}, before=before).output
    return before.graph.add_node("Unsqueeze", [value, Value.of([0], DType.INT64)], before=before).output


@node_rule("Loop")
def condition_is_true_inside(node: Node, rewriter: Rewriter) -> None:
    """Inside a Loop's body, replace the condition input with true."""
    body = Loop(node).body
    condition = body.inputs[1]
    require(any(not user.is_marker for user in condition.users), "no node reads it")
    require(node.input(1) is not None or origin(body.outputs[0]) is condition, "the Loop may ignore its condition")
    true = _filled(condition, 1)
    rewriter.begin(node)
    substitute(body, condition, true)


@node_rule("Loop")
def while_to_trip_count(node: Node, rewriter: Rewriter) -> None:
    """Turn `while i < n`, on a counter that goes 0, 1, 2, into a Loop with trip count `n` and no condition."""
    loop = Loop(node)
    body, limit, first = loop.body, node.input(0), known(node.input(1), "the first condition")
    following, bound = _comparison(body.outputs[0])
    counters = [body.inputs[0], *(item.parameter for item in loop.carried if counts_trips(item))]
    require(successor_of(following) in counters, "it does not test the next trip's number")
    require(is_invariant(bound, body) and bound.shape == () == following.shape, "the bound is not a fixed scalar")
    require(bound.dtype in (DType.INT32, DType.INT64), "the bound is not an index")
    require(_is_positive(bound) or _tests_first_trip(first, bound), "the first trip may run whatever the bound")
    require(body.outputs.count(body.outputs[0]) == 1, "the condition is a result too")
    op = rewriter.builder(node)
    trips = outside(bound, body)
    trips = trips if trips.dtype is DType.INT64 else op.Cast(trips, to=DType.INT64)
    if limit is not None and not same(limit, trips) and limit.ints != (np.iinfo(np.int64).max,):
        require(limit.shape == (), "the limit is not a scalar")
        trips = op.Min(limit, trips)
    going_on = _filled(body.outputs[0], 1)
    going_on.declared = body.outputs[0].declared
    start = first if _is_positive(bound) else _filled(first, 1)
    rewriter.begin(node, added=op.staged)
    for staged in op.staged:
        node.graph.insert(staged, node)
    node.graph.set_inputs(node, [trips, start, *node.inputs[2:]])
    body.set_outputs([going_on, *body.outputs[1:]])


def _comparison(condition: Value) -> tuple[Value, Value]:
    """The `a` and `b` of `a < b`, from before any Casts that cannot change the answer."""
    node = origin(condition).producer
    if node is None or node.op not in ("Less", "Greater"):
        raise Skip("the condition is not a comparison")
    low, high = node.operands if node.op == "Less" else node.operands[::-1]
    exact_low, exact_high = _uncast(low), _uncast(high)
    if exact_low.dtype.is_integer and high.dtype is DType.FLOAT:
        array = high.array
        if (
            array is not None
            and array.size == 1
            and float(array.item()).is_integer()
            and abs(array.item()) < _WHOLE_FLOATS
        ):
            return exact_low, Value.of(array.astype(np.int64))
        sizes = known(exact_high.contents, "the range of the bound")
        require(all(dims.upper_bound(size) <= _WHOLE_FLOATS for size in sizes), "float32 may round the bound")
    return exact_low, exact_high


def _uncast(value: Value) -> Value:
    node = value.producer
    if node is None or node.op != "Cast" or value.dtype not in (DType.FLOAT, DType.DOUBLE):
        return value
    return node.operands[0] if node.operands[0].dtype in (DType.INT32, DType.INT64) else value


def _is_positive(bound: Value) -> bool:
    return bound.contents is not None and dims.lower_bound(bound.contents[0]) > 0


def _tests_first_trip(condition: Value, bound: Value) -> bool:
    """Whether a condition is `0 < bound`."""
    zero, high = _comparison(condition)
    return same(high, bound) and zero.array is not None and zero.array.size == 1 and not zero.array.any()


RULES = [
    remove_loop_without_trips,
    remove_ill_formed_scan,
    inline_single_trip,
    condition_is_true_inside,
    while_to_trip_count,
]
