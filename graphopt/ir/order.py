"""The order of a graph's nodes: a ring around the end marker, numbered so that two nodes compare in constant time."""

from graphopt.ir.node import Node

_STRIDE = 1 << 32
_LAST = 1 << 120


def start_ring(end: Node) -> None:
    end._previous = end._next = end
    end._position = _LAST


def link(node: Node, before: Node, end: Node) -> None:
    previous = before._previous
    assert previous is not None
    node._previous, node._next = previous, before
    previous._next = before._previous = node
    end._graph._listed = None
    low = 0 if previous is end else previous._position
    if before is end:
        node._position = low + _STRIDE
    elif before._position - low > 1:
        node._position = (low + before._position) // 2
    else:
        _spread(node, low, end)


def unlink(node: Node) -> None:
    previous, following = node._previous, node._next
    assert previous is not None and following is not None
    previous._next, following._previous = following, previous
    node._previous = node._next = node._graph._listed = None


def _spread(first: Node, low: int, end: Node) -> None:
    """Renumber the shortest run that has room to spare. This costs O(log n) an insertion (Dietz and Sleator)."""
    run, after = [first], first._next
    while after is not None and after is not end and after._position - low <= (len(run) + 1) ** 2:
        run.append(after)
        after = after._next
    assert after is not None
    step = _STRIDE if after is end else (after._position - low) // (len(run) + 1)
    for index, node in enumerate(run, 1):
        node._position = low + index * step
