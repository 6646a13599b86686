"""tract 0.23 has Scan, and no Loop."""

from collections.abc import Sequence

from graphopt.ir import Dim, DType, Expr, Graph, Node, TensorType, Value, dims
from graphopt.ir.clone import clone_node
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.control_flow.bodies import is_invariant, origin, outside
from graphopt.passes.control_flow.carried import counts_trips, successor_of
from graphopt.passes.control_flow.loops import Carried, Loop
from graphopt.rewrite import Ops, Rewriter, known, node_rule, require
from graphopt.targets.recurrences import RECURRENT
from graphopt.targets.recurrent_cells import write_as_loop
from graphopt.targets.tract.sizes import by_names


@node_rule(*RECURRENT, exact=False, late=True)
def dynamic_batch_to_loop(node: Node, rewriter: Rewriter) -> None:
    """Write out a recurrent layer whose batch is dynamic. tract's own crashes on one, unless it makes a single step."""
    steps, batch, _ = known(node.operands[0].shape, "the shape")
    require(steps != 1 and not isinstance(batch, int), "tract can run it")
    write_as_loop(node, rewriter)


@node_rule("Loop", late=True)
def loop_to_scan(node: Node, rewriter: Rewriter) -> None:
    """A Loop whose trip count is known when it starts is a Scan over the rows that it looks up.

    A counter that is compared as a float, as TensorFlow's exports do, is assumed to stay below 2**24.
    """
    loop, op = Loop(node), rewriter.builder(node)
    body, trip = loop.body, loop.body.inputs[0]
    require(node.opset >= 11 and trip.shape == (), "no Range gives its trip numbers")
    require(node.input(1) is None or node.operands[bool(node.input(0))].ints == (1,), "it may not start")
    counters = [item for item in loop.carried if counts_trips(item) and item.parameter.shape == ()]
    carried = [item for item in loop.carried if item not in counters or item.final.users]
    require(_keep_their_shapes(carried, node.graph), "a carried shape may change")
    numbers = [trip, *(item.parameter for item in counters if item not in carried)]
    has_test = origin(body.outputs[0]) is not body.inputs[1] and body.outputs[0].ints != (1,)
    trips = _tested_bound(loop, [trip, *(item.parameter for item in counters)]) if has_test else node.input(0)
    trips = known(trips, "the number of trips")
    require(trips.shape == (), "the trip count is not a scalar")
    lookups = [user for number in numbers for user in number.users if _takes_each_row(user, number, trips)]
    require(all(value.dtype for value in body.inputs), "it carries what is not a tensor")
    # A Loop with a test makes its first iteration whatever the bound. A lookup would then fail.
    positions = _positions(op, trips, at_least_one=has_test and not lookups)
    rewriter.begin(node)
    for staged in op.staged:
        node.graph.insert(staged, node)
    _replace_by_scan(loop, carried, numbers, lookups, positions)


def _keep_their_shapes(carried: Sequence[Carried], graph: Graph) -> bool:
    """Whether a trip that is given the initial shapes hands them on. Sizes of one name are one size, as in tract."""
    names = by_names(graph)
    first: dict[Expr, Dim] = {}
    for item in carried:
        given, initial = known(item.parameter.shape, "a carried shape"), known(item.initial.shape, "an initial shape")
        first |= {size: start for size, start in zip(given, initial, strict=False) if isinstance(size, Expr)}

    def in_first_trip(value: Value) -> list[Dim]:
        return [dims.substitute(dims.substitute(size, first), names) for size in known(value.shape, "a shape")]

    return all(in_first_trip(item.result) == in_first_trip(item.initial) for item in carried)


def _tested_bound(loop: Loop, numbers: Sequence[Value]) -> Value:
    """The `n` of a Loop that goes on while the next iteration's number is below `n`."""
    limit = loop.node.input(0)
    require(loop.node.input(1) is not None, "it may ignore its condition")
    require(limit is None or limit.ints == (dims.MAX_SIZE,), "it has both a limit and a condition")
    test = known(made_by(origin(loop.body.outputs[0]), "Less", "Greater"), "the comparison that ends it")
    following, bound = map(_uncast, test.operands if test.op == "Less" else test.operands[::-1])
    require(successor_of(following) in numbers, "it does not test the next trip's number")
    require(is_invariant(bound, loop.body) and bound.dtype.is_integer, "the bound is not a fixed integer")
    return outside(bound, loop.body)


def _uncast(value: Value) -> Value:
    cast = made_by(value, "Cast")
    return cast.operands[0] if cast and value.dtype in (DType.FLOAT, DType.DOUBLE) else value


def _takes_each_row(node: Node, number: Value, trips: Value) -> bool:
    """Whether it is `rows[number]` for an outer value with one row for each iteration."""
    if node.op != "Gather" or node.graph is not number.graph or node.operands[1] is not number:
        return False
    rows = node.operands[0]
    is_outer = rows.graph is not node.graph and not node.output.is_output
    return is_outer and node.get("axis") == 0 and rows.shape is not None and rows.shape[:1] == trips.contents


def _positions(op: Ops, trips: Value, *, at_least_one: bool) -> Value:
    trips = trips if trips.dtype is DType.INT64 else op.Cast(trips, to=DType.INT64)
    return op.Range(0, op.Max(trips, 1) if at_least_one else trips, 1)


def _replace_by_scan(
    loop: Loop, carried: Sequence[Carried], numbers: Sequence[Value], lookups: Sequence[Node], positions: Value
) -> None:
    node, old = loop.node, loop.body
    body = Graph(old.name, parent=node.graph)
    copies = {item.parameter: _parameter_like(item.parameter, body) for item in carried}
    copies |= {lookup.output: _parameter_like(lookup.output, body) for lookup in lookups}
    trip = _parameter_like(old.inputs[0], body)
    for number in numbers:
        copies[number] = body.add_node("Cast", [trip], {"to": int(number.dtype)}).output
    copies[old.inputs[1]] = body.add_initializer(known(Value.of(True).constant))
    for value in old.initializers:
        copies[value] = body.add_initializer(known(value.initializer), value.name)
    for inner in old:
        if inner not in lookups:
            clone_node(inner, body, None, copies)
    results = [*(item.result for item in carried), *(step for step, _ in loop.stacked)]
    body.set_outputs(copies[value] for value in results)
    scanned = [*(lookup.operands[0] for lookup in lookups), positions]
    inputs, settings = [*(item.initial for item in carried), *scanned], {"body": body, "num_scan_inputs": len(scanned)}
    scan = node.graph.add_node("Scan", inputs, settings, outputs=len(results), name=node.name, before=node)
    finals = [*(item.final for item in carried), *(output for _, output in loop.stacked)]
    for final, output in zip(finals, scan.outputs, strict=True):
        node.graph.supersede(final, output)
    node.graph.remove(node)


def _parameter_like(value: Value, body: Graph) -> Value:
    shape = value.shape and tuple(size if isinstance(size, int) else dims.unknown() for size in value.shape)
    return body.add_input(value.name, TensorType(value.dtype, shape))
