"""The constant folding rule: decides what to fold.

A result that would make the file larger is deferred, not computed: a later node may shrink it again, as a Slice of
a Tile does. What is still deferred when all rules are done is folded if the size budget covers it.
"""

import contextlib
import math
from collections.abc import Iterable, Sequence

import networkx as nx

from graphopt.ir import DType, Node, Tensor, Value
from graphopt.manager import FREE_BYTES
from graphopt.passes.common.constants import is_dense
from graphopt.passes.folding.evaluation import evaluate, may_fold, may_round_differently
from graphopt.passes.initializers.constants import replace_by_constant
from graphopt.rewrite import Rewriter, Rule, Skip, require

MAX_DEFERRED_RUN = 32
"""The most nodes that are evaluated for one result."""


class _Deferred(dict[Node, None]):
    """Nodes that could be folded, but for the size of their results."""

    def cone(self, node: Node) -> list[Node] | None:
        """The node after the deferred ones that it needs, in order. None if it reads anything else but constants."""
        found: dict[Node, None] = {}
        pending = [(node, False)]
        while pending:
            current, ready = pending.pop()
            if ready:
                found[current] = None
            elif current not in found:
                pending.append((current, True))
                for value in current.operands:
                    if value.producer is not None and value.producer in self:
                        pending.append((value.producer, False))
                    elif not is_dense(value):
                        return None
            if len(found) > MAX_DEFERRED_RUN:
                return None
        return list(found)


class FoldConstants(Rule):
    """Constant folding: replace nodes whose inputs are constant with their results, within the size budget.

    Random numbers and quantize and dequantize nodes stay. So does what runtimes round differently, such as a Log, if a
    discrete result depends on it.
    """

    exact = False  # runtimes differ in the last bit

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return "" not in sources

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        deferred = rewriter.state(_Deferred)
        for value in node.inputs:
            if value is not None and value.constant is None and value.producer not in deferred:
                return
        cone = deferred.cone(node)
        if cone is None or not may_fold(node):
            return
        wanted = [value for value in node.outputs if value.users]
        if may_round_differently(node, rewriter.sensitive):  # it must not hold up the deferred nodes that it reads
            evaluate(cone, wanted, rewriter.sensitive)
        deferred[node] = None
        require(wanted, "it is dead")
        freed = _freed_bytes(cone, wanted)
        require(sum(_predicted_bytes(value) or 0 for value in wanted) - freed <= FREE_BYTES, "it would grow the file")
        tensors = evaluate(cone, wanted, rewriter.sensitive)
        require(sum(tensor.nbytes for tensor in tensors) - freed <= FREE_BYTES, "it would grow the file")
        _commit(rewriter, cone, wanted, tensors)

    def finish(self, rewriter: Rewriter) -> None:
        deferred = rewriter.state(_Deferred)
        for node in [node for node in deferred if not node.alive or deferred.cone(node) is None]:
            del deferred[node]
        growths = {}
        for group in _groups(deferred):
            with contextlib.suppress(Skip):
                wanted = _frontier(group)
                require(wanted, "it is dead")
                sizes = list(map(_predicted_bytes, wanted))
                if None in sizes:  # it depends on the data, as NonZero's does
                    sizes = [tensor.nbytes for tensor in evaluate(_in_order(group, deferred), wanted, ())]
                growths[group] = sum(size or 0 for size in sizes) - _freed_bytes(group, wanted)
        for group in rewriter.context.budget.affordable(growths):
            with contextlib.suppress(Skip):
                wanted = _frontier(group)
                _commit(rewriter, group, wanted, evaluate(_in_order(group, deferred), wanted, rewriter.sensitive))
                rewriter.context.budget.spend(growths[group])


fold_constants = FoldConstants()


def _commit(rewriter: Rewriter, nodes: Sequence[Node], values: list[Value], tensors: list[Tensor]) -> None:
    for value, tensor in zip(values, tensors, strict=True):
        agrees = value.dtype in (DType.UNDEFINED, tensor.dtype) and value.static_shape in (None, tensor.shape)
        require(agrees, "the result contradicts its inferred type")
    rewriter.begin(nodes[-1], nodes, exact=True)  # wherever that matters: `evaluate` has seen to it
    for value, tensor in zip(values, tensors, strict=True):
        replace_by_constant(value, tensor)


def _predicted_bytes(value: Value) -> int | None:
    shape = value.static_shape
    return None if shape is None or not value.dtype.bits else -(-value.dtype.bits * math.prod(shape) // 8)


def _freed_bytes(nodes: Sequence[Node], replaced: Sequence[Value]) -> int:
    """The bytes of the constants that only these nodes read, if the nodes all go."""
    inside = set(nodes)

    def read_only_inside(value: Value) -> bool:
        return len(value.users) <= len(inside) and inside.issuperset(value.users)

    if not all(value in replaced or read_only_inside(value) for node in nodes for value in node.outputs):
        inside = {value.producer for value in replaced if value.producer}
    constants = {value: value.constant for node in nodes for value in node.operands if read_only_inside(value)}
    return sum(tensor.nbytes for tensor in constants.values() if tensor)


def _groups(deferred: _Deferred) -> list[tuple[Node, ...]]:
    """Deferred nodes that are folded all or none, because they feed each other or share a large constant."""
    joined: nx.utils.UnionFind[Node | Value] = nx.utils.UnionFind()
    for node in deferred:
        for value in node.operands:
            if (tensor := value.constant) is None:
                joined.union(node, value.producer or value)
            elif tensor.nbytes > FREE_BYTES:
                joined.union(node, value)
    groups: dict[Node | Value, list[Node]] = {}
    for node in deferred:
        groups.setdefault(joined[node], []).append(node)
    return [tuple(group) for group in groups.values()]


def _frontier(group: Sequence[Node]) -> list[Value]:
    inside = set(group)
    return [value for node in group for value in node.outputs if not inside.issuperset(value.users)]


def _in_order(group: Iterable[Node], deferred: _Deferred) -> list[Node]:
    return list(dict.fromkeys(node for last in group for node in deferred.cone(last) or ()))
