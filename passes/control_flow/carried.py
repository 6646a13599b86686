"""Removes loop-carried values that a Loop or a Scan does not need."""

from collections.abc import Sequence

from graphopt.ir import DType, Node, Value, reads
from graphopt.passes.common.declared import contradicts, declared_shape
from graphopt.passes.control_flow.bodies import origin, same, substitute
from graphopt.passes.control_flow.loops import Carried, Loop, drop_entries
from graphopt.rewrite import Rewriter, can_copy, node_rule, require


@node_rule("Loop", "Scan")
def remove_unread_loop_values(node: Node, rewriter: Rewriter) -> None:
    """Remove the results of a Loop or a Scan that are unused, both in later iterations and after it."""
    require(not all(value.users for value in node.outputs), "every output is read")
    loop = Loop(node)
    needed = _needed(loop)
    carried = loop.removable([item for item in loop.carried if not item.final.users and item.parameter not in needed])
    stacked = [index for index, (_, output) in enumerate(loop.stacked) if not output.users]
    require(carried or stacked, "each carried value is needed")
    rewriter.begin(node)
    loop.stop_returning(carried, stacked)
    loop.remove(carried, stacked)


def _needed(loop: Loop) -> set[Value]:
    """The values of the body that the condition, or an output that is read, depends on in any trip count."""
    body = loop.body
    feeds = {item.parameter: item.result for item in loop.carried}
    pending = [item.result for item in loop.carried if item.final.users]
    pending += [result for result, output in loop.stacked if output.users]
    pending += [value for node in body if not node.outputs for value in reads(node)]
    if loop.node.op == "Loop":
        pending.append(body.outputs[0])
        pending += [item.result for item in loop.carried[:1] if loop.node.opset < 11]
    needed: set[Value] = set()
    while pending:
        value = pending.pop()
        if value.graph is body and value not in needed:
            needed.add(value)
            if value.producer is not None:
                needed.update(value.producer.outputs)
                pending += reads(value.producer)
            elif value in feeds:
                pending.append(feeds[value])
    return needed


@node_rule("Loop", "Scan")
def remove_invariant_loop_values(node: Node, rewriter: Rewriter) -> None:
    """Replace a loop-carried value that never changes with its initial value, which may be a constant."""
    loop = Loop(node)
    invariant = loop.removable(
        [item for item in loop.carried if origin(item.result) is item.parameter or same(item.result, item.initial)]
    )
    require(invariant, "every carried value changes")
    _require_copies(invariant)
    stale = any(contradicts(declared_shape(item.parameter), item.initial.shape) for item in loop.carried)
    require(not stale, "a checker would find that the body's declared shapes are stale")
    rewriter.begin(node)
    loop.stop_returning(invariant)
    for item in invariant:
        substitute(loop.body, item.parameter, item.initial)
        if item.final.users:
            node.graph.replace_uses(item.final, item.initial)
    loop.remove(invariant)


def _require_copies(items: Sequence[Carried]) -> None:
    """Once a value is no longer carried, it may take an Identity to return it."""
    for item in items:
        is_returned = item.final.is_output or item.parameter.is_output
        require(not is_returned or can_copy(item.final), "Identity does not take its type")


@node_rule("Loop", "Scan")
def merge_equal_loop_values(node: Node, rewriter: Rewriter) -> None:
    """Merge loop-carried values that have the same initial value and the same update."""
    loop = Loop(node)
    first: dict[Value, Carried] = {}
    pairs = [(item, first.setdefault(origin(item.result), item)) for item in loop.carried]
    pairs = [
        (item, duplicate)
        for item, duplicate in pairs
        if item is not duplicate and same(item.initial, duplicate.initial)
    ]
    require(pairs, "no two carried values are equal")
    _require_copies([item for item, _ in pairs])
    rewriter.begin(node)
    repeated = [item for item, _ in pairs]
    loop.stop_returning(repeated)
    for item, duplicate in pairs:
        substitute(loop.body, item.parameter, duplicate.parameter)
        if item.final.users:
            node.graph.replace_uses(item.final, duplicate.final)
    loop.remove(repeated)


@node_rule("Loop")
def use_trip_number(node: Node, rewriter: Rewriter) -> None:
    """Replace a loop-carried counter that goes 0, 1, 2 with the body's iteration number."""
    loop = Loop(node)
    trip = loop.body.inputs[0]
    counters = [item for item in loop.carried if counts_trips(item) and not item.final.users]
    for item in loop.removable(counters):
        counter, step = item.parameter, item.result
        # Gather takes either type of index, and the Cast that any other user needs must be paid for by the Add.
        lookups = [user for user in counter.users if user.op == "Gather" and user.inputs[0] is not counter]
        others = [user for user in counter.users if user not in lookups and user is not step.producer]
        is_free = counter.dtype is DType.INT64 or len(step.users) == 1
        if trip.shape == counter.shape and is_free and not any(user.is_marker for user in others):
            rewriter.begin(node)
            loop.stop_returning([item])
            for user in lookups:
                if user.alive:
                    loop.body.set_input(user, 1, trip)
            if counter.users and counter.dtype is not DType.INT64:
                cast = loop.body.add_node("Cast", [trip], {"to": int(counter.dtype)}, before=loop.body.nodes[0])
                trip = cast.output
            substitute(loop.body, counter, trip)
            loop.remove([item])
            return


def counts_trips(item: Carried) -> bool:
    """Whether it starts at 0 and grows by 1."""
    is_index = item.parameter.dtype in (DType.INT32, DType.INT64)
    return is_index and item.initial.ints == (0,) and successor_of(item.result) is item.parameter


def successor_of(value: Value) -> Value | None:
    """The `x` of a value that is `x + 1`, in the same shape."""
    node = origin(value).producer
    if node is not None and node.op == "Add":
        for term, one in (node.operands, node.operands[::-1]):
            if one.ints == (1,) and term.shape is not None and term.shape == value.shape:
                return term
    return None


@node_rule("Scan")
def remove_unread_scan_inputs(node: Node, rewriter: Rewriter) -> None:
    """Remove a scan input that the body does not use, if another one gives the length."""
    loop = Loop(node)
    start = len(loop.carried)
    rows = loop.body.inputs[start:]
    unread = [index for index, row in enumerate(rows) if not row.users]
    unread = unread[1:] if len(unread) == len(rows) else unread
    require(unread, "every input is read")
    rewriter.begin(node)
    for index in unread:
        loop.body.remove_input(rows[index])
    node.graph.set_inputs(node, [value for slot, value in enumerate(node.inputs) if slot - start not in unread])
    node.graph.set_attributes(node, {"num_scan_inputs": len(rows) - len(unread)})
    drop_entries(node, ("scan_input_axes", "scan_input_directions"), unread)


RULES = [
    remove_unread_loop_values,
    remove_invariant_loop_values,
    merge_equal_loop_values,
    use_trip_number,
    remove_unread_scan_inputs,
]
