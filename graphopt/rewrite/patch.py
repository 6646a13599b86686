"""A staged rewrite, which is checked and then committed atomically."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from graphopt.builder.ops import needed_nodes
from graphopt.builder.skip import Skip, require
from graphopt.errors import GraphError
from graphopt.ir import Node, OptionalType, SequenceType, TensorType, Value, scopes
from graphopt.ir.traits import Trait, divides_by_zero
from graphopt.shapes import Inference

_LATE_TO_BROADCAST = ("Max", "Mean", "Min", "Sum")
_FREED_SEARCH = 64
"""How many nodes beyond the added ones are followed in counting what a rewrite frees."""


class Patch:
    """New nodes, and the values of one graph that their results replace."""

    def __init__(self, matched: Sequence[Node], staged: Sequence[Node], replacements: Mapping[Value, Value]) -> None:
        self.matched = matched
        self.replacements = {old: new for old, new in replacements.items() if old is not new}
        require(self.replacements, "the replacement is what is there already")
        needed = set(self.replacements.values())
        self.added = needed_nodes(staged, needed)
        self._reads = needed
        self._freed_nodes, self._freed_constants = self._freed()

    @property
    def extra_nodes(self) -> int:
        """The change in the number of nodes, once those that only read constants are folded."""
        folded: set[Value] = set()
        graph = self.matched[0].graph
        count = sum(not graph.can_take_over(old, new) for old, new in self.replacements.items())  # Identity nodes
        for node in self.added:
            if all(value.constant is not None or value in folded for value in node.operands):
                folded.update(node.outputs)
            else:
                count += 1
        return count - len(self._freed_nodes)

    @property
    def growth(self) -> int:
        """The change in the bytes of constants."""
        added = sum(value.initializer.nbytes for value in self._reads if value.graph is None and value.initializer)
        return added - sum(value.initializer.nbytes for value in self._freed_constants if value.initializer)

    def check_types(self, *, trust_shape: bool) -> None:
        """Decline unless each replacement has its original's type and shape. Past broadcasting, that takes a proof."""
        needs_proof = not trust_shape and any(map(_may_broadcast, self.matched))
        for old, new in self.replacements.items():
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

    def check_valid(self) -> None:
        for old, new in self.replacements.items():
            if old.graph is not None and not old.graph.can_take_over(old, new):
                require(can_copy(old), "an output needs an Identity, which does not take its type")
        for node in self.added:
            require(not divides_by_zero(node), "it would divide by a constant 0")
            if node.op in _LATE_TO_BROADCAST and node.opset < 8:
                shapes = {value.shape for value in node.operands}
                require(len(shapes) == 1 and None not in shapes, f"{node.op} does not broadcast yet")

    def check_placement(self) -> None:
        """Decline unless the new nodes can all come before the first node that they replace."""
        first = self._first()
        require(all(old.graph is first.graph for old in self.replacements), "it spans several graphs")
        require(self._reads.isdisjoint(self.replacements), "the replacement reads what it replaces")
        reads = [*(value for node in self.added for value in node.operands), *self.replacements.values()]
        try:
            scopes.make_available([value for value in reads if value.graph], first)
        except GraphError as problem:
            raise Skip(str(problem)) from None
        # A replaced node that has moved ahead is one that the new nodes depend on.
        require(self._first() is first, "the replacement depends on what it replaces")

    def commit(self, inference: Inference) -> None:
        first = self._first()
        graph = first.graph
        self._inherit_labels()
        for node in self.added:
            graph.insert(node, first)
        fresh = {value for node in self.added for value in node.outputs}
        for old, new in self.replacements.items():
            is_new = new in fresh or new.graph is None
            fresh.discard(new)
            if new.initializer is None and (is_new or new.graph is old.graph):
                inference.inherit(old, new)
            if old.users and is_new and not new.is_output:
                graph.supersede(old, new)
            elif old.users:
                graph.replace_uses(old, new)
        for value in (value for node in self.added if not node.is_standard for value in node.outputs):
            if value.declared is None and value.dtype and value.is_wanted:  # other tools cannot infer it
                value.declared = TensorType(value.dtype)

    def _first(self) -> Node:
        first = self.matched[0]
        for old in self.replacements:
            if old.producer is not None and old.producer.precedes(first):
                first = old.producer
        return first

    def _freed(self) -> tuple[list[Node], list[Value]]:
        """The nodes and constants that nothing reads afterwards."""
        nodes: dict[Node, None] = {}
        constants: list[Value] = []
        lost: Counter[Value] = Counter()

        def is_dead(value: Value) -> bool:
            return value in self.replacements or (lost[value] == len(value.users) and value not in self._reads)

        pending = [old.producer for old in self.replacements]
        while pending and len(nodes) < len(self.added) + len(self.matched) + len(self.replacements) + _FREED_SEARCH:
            node = pending.pop()
            if node is None or node in nodes or not all(map(is_dead, node.outputs)):
                continue
            nodes[node] = None
            for value in dict.fromkeys(node.operands):
                lost[value] += 1
                if is_dead(value):
                    pending.append(value.producer)
                    if value.producer is None and not value.is_input:
                        constants.append(value)
        return list(nodes), constants

    def _inherit_labels(self) -> None:
        """A new node takes the name and notes of the node of its kind that it replaces; the last one, the root's."""
        donors = [node for node in self.matched if node in self._freed_nodes]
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
