"""A staged rewrite, which is checked and then committed atomically."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from graphopt.builder.ops import needed_nodes
from graphopt.builder.skip import Skip, require
from graphopt.errors import GraphError
from graphopt.ir import Node, OptionalType, SequenceType, TensorType, Value, scopes
from graphopt.ir.traits import Trait, divides_by_zero
from graphopt.manager import Rewrite
from graphopt.manager.budget import FREE_BYTES
from graphopt.shapes import Inference

_LATE_TO_BROADCAST = ("Max", "Mean", "Min", "Sum")
_FREED_SEARCH = 64
"""How many nodes beyond the added ones are followed in counting what a rewrite frees."""


class Patch:
    """New nodes, and the values of one graph that their results replace."""

    __slots__ = ("_freed", "_reads", "added", "description", "matched", "replacements")
    description: Rewrite
    """For the target and the instruments. Checking sets it."""

    def __init__(self, matched: Sequence[Node], staged: Sequence[Node], replacements: Mapping[Value, Value]) -> None:
        self.matched = matched
        self.replacements: dict[Value, Value] = {}
        for old, new in replacements.items():
            if old is not new:
                self.replacements[old] = new
        require(self.replacements, "the replacement is what is there already")
        self._reads = set(self.replacements.values())
        self.added = needed_nodes(staged, self._reads) if staged else []
        self._freed: tuple[Collection[Node], list[Value]] | None = None

    def saves(self, count: int) -> bool:
        """Whether it leaves at least so many nodes fewer, once those that only read constants are folded."""
        graph = self.matched[0]._graph
        for old, new in self.replacements.items():
            count += not graph.can_take_over(old, new)  # an Identity node
        folded: set[Value] = set()
        for node in self.added:
            for value in node._inputs:
                if value is not None and value not in folded and value.constant is None:
                    count += 1
                    break
            else:
                folded.update(node._outputs)
        return count <= 0 or count <= len(self._find_freed()[0])

    @property
    def growth(self) -> int:
        """The change in the bytes of constants; only a bound on it, if that is too small for the budget to count."""
        added = 0
        for value in self._reads:
            if value._graph is None and value._tensor is not None:
                added += value._tensor.nbytes
        if added <= FREE_BYTES:
            return added
        return added - sum(value.initializer.nbytes for value in self._find_freed()[1] if value.initializer)

    def check_types(self, *, trust_shape: bool) -> None:
        """Decline unless each replacement has its original's type and shape. Past broadcasting, that takes a proof."""
        for old, new in self.replacements.items():
            found = old.type
            if type(found) is TensorType and found.shape is not None and (found is new.type or found == new.type):
                continue
            needs_proof = not trust_shape and self._may_broadcast()
            if old.dtype and new.dtype and old.dtype != new.dtype:
                raise Skip(f"the replacement is {new.dtype}, the original {old.dtype}")
            a, b = old.shape, new.shape
            if a is None or b is None:
                # An operand of unknown rank may stretch even a scalar.
                stretched = (
                    b is not None
                    and not trust_shape
                    and any(Trait.BROADCASTING in node.traits for node in self.matched)
                )
                require(not (needs_proof or stretched), "the shape is not known, and broadcasting may have changed it")
            elif a != b:
                differs = len(a) != len(b) or any(
                    type(x) is type(y) is int and x != y for x, y in zip(a, b, strict=True)
                )
                if differs or needs_proof:
                    raise Skip(f"the replacement has shape {list(b)}, the original {list(a)}")

    def _may_broadcast(self) -> bool:
        return any(map(_may_broadcast, self.matched))

    def check_valid(self) -> None:
        for old, new in self.replacements.items():
            if old._graph is not None and not old._graph.can_take_over(old, new):
                require(can_copy(old), "an output needs an Identity, which does not take its type")
        for node in self.added:
            require(not divides_by_zero(node), "it would divide by a constant 0")
            if node.op in _LATE_TO_BROADCAST and node.opset < 8:
                shapes = {value.shape for value in node.operands}
                require(len(shapes) == 1 and None not in shapes, f"{node.op} does not broadcast yet")

    def check_placement(self) -> None:
        """Decline unless the new nodes can all come before the first node that they replace."""
        first = self._first()
        for old in self.replacements:
            if old._graph is not first._graph:
                raise Skip("it spans several graphs")
        require(self._reads.isdisjoint(self.replacements), "the replacement reads what it replaces")
        reads = [value for node in self.added for value in node._inputs] if self.added else []
        reads += self.replacements.values()
        try:
            moved = scopes.make_available([value for value in reads if value and value._graph], first)
        except GraphError as problem:
            raise Skip(str(problem)) from None
        # A replaced node that has moved ahead is one that the new nodes depend on.
        if moved and self._first() is not first:
            raise Skip("the replacement depends on what it replaces")

    def commit(self, inference: Inference) -> None:
        first = self._first()
        graph = first._graph
        fresh: set[Value] = set()
        if self.added:
            self._inherit_labels()
        for node in self.added:
            graph.insert(node, first)
            fresh.update(node._outputs)
        for old, new in self.replacements.items():
            is_new = new in fresh or new._graph is None
            fresh.discard(new)
            if new._tensor is None and (is_new or new._graph is old._graph):
                inference.inherit(old, new)
            if old._users and is_new and not new.is_output:
                graph.supersede(old, new)
            elif old._users:
                graph.replace_uses(old, new)
        for node in self.added:
            for value in () if node.is_standard else node.outputs:
                if value.declared is None and value.dtype and value.is_wanted:  # other tools cannot infer it
                    value.declared = TensorType(value.dtype)

    def _first(self) -> Node:
        first = self.matched[0]
        for old in self.replacements:
            if old._producer is not None and old._producer._position < first._position:
                first = old._producer
        return first

    def _find_freed(self) -> tuple[Collection[Node], list[Value]]:
        """The nodes and constants that nothing reads afterwards. It must be asked before any edit."""
        if self._freed is not None:
            return self._freed
        nodes: set[Node] = set()
        constants: list[Value] = []
        lost: dict[Value, int] = {}
        replaced, reads = self.replacements, self._reads
        limit = len(self.added) + len(self.matched) + len(replaced) + _FREED_SEARCH
        pending = [old._producer for old in replaced]
        while pending and len(nodes) < limit:
            node = pending.pop()
            if node is None or node in nodes:
                continue
            for value in node._outputs:
                if value not in replaced and (lost.get(value, 0) != len(value._users) or value in reads):
                    break
            else:
                nodes.add(node)
                for value in dict.fromkeys(node.operands):
                    count = lost[value] = lost.get(value, 0) + 1
                    if value in replaced or (count == len(value._users) and value not in reads):
                        pending.append(value._producer)
                        if value._producer is None and not value._is_input:
                            constants.append(value)
        self._freed = nodes, constants
        return self._freed

    def _inherit_labels(self) -> None:
        """A new node takes the name and notes of the node of its kind that it replaces; the last one, the root's."""
        freed = self._find_freed()[0]
        donors = [node for node in self.matched if node in freed]
        for node in self.added:
            donor = next((other for other in donors if other.op == node.op), None)
            if donor is None and node is self.added[-1] and donors:
                donor = donors[0]
            if donor is not None:
                donors.remove(donor)
                node.name, node.notes = donor.name, donor.notes


def can_copy(value: Value) -> bool:
    """Whether Identity, which an output needs to keep its name, takes a value of this type at its graph's opset."""
    found, opset = value.type or value.declared, value.graph.opset if value.graph else 0
    if isinstance(found, OptionalType):
        return opset >= 16
    if isinstance(found, SequenceType):
        return opset >= 14 and isinstance(found.element, TensorType | None)
    return isinstance(found, TensorType | None)


def _may_broadcast(node: Node) -> bool:
    if Trait.BROADCASTING not in node.traits:
        return False
    shapes = {value if value.shape is None else value.shape for value in node.operands}
    return len(shapes - {()}) > 1
