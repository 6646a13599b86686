"""Memoizes the facts of nodes. A model repeats its layers, so most nodes have been seen before."""

from collections.abc import Hashable

from graphopt.ir import DType, Node, Shape, TensorType, Type
from graphopt.ir.value import WITH_CONTENTS
from graphopt.shapes.constraints import Permit
from graphopt.shapes.context import ShapeContext


class InferenceCache:
    def __init__(self, context: ShapeContext) -> None:
        self._context = context
        self._results: dict[Hashable, tuple[Permit | None, Type | None, Shape | None]] = {}
        self._numbers: dict[tuple[DType, Shape | None], int] = {}
        """A number for each distinct type, since symbolic shapes are slow to hash."""
        self._numbered: dict[int, tuple[int, TensorType]] = {}
        """The same by identity. Holding the type keeps its identity taken."""

    def clear(self) -> None:
        self._results.clear()

    def key(self, node: Node) -> Hashable | None:
        if len(node._outputs) != 1:
            return None
        parts: list[object] = [node.op, node._graph._store.opsets.get(node.domain), *node._attributes.items()]
        for value in node._inputs:
            if value is None:
                parts.append(None)
            elif type(found := value.type) is TensorType and found.dtype:
                parts.append((self._numbered.get(id(found)) or self._number(found))[0])
                parts.append(value.contents if found.dtype in WITH_CONTENTS else None)
            else:
                return None
        return tuple(parts)

    def _number(self, found: TensorType) -> tuple[int, TensorType]:
        number = self._numbers.setdefault((found.dtype, found.shape), len(self._numbers))
        entry = self._numbered[id(found)] = number, found
        return entry

    def recall(self, key: Hashable, node: Node) -> bool:
        """Copy the cached facts of an equivalent node, whose constraints have already been recorded."""
        entry, context, value = self._results.get(key), self._context, node._outputs[0]
        if entry is None or context.permit not in (None, entry[0]):
            return False
        if context.revising and value.type is not None:
            return (value.type, value._contents) == entry[1:]
        _, value.type, value._contents = entry
        return True

    def remember(self, key: Hashable, node: Node) -> None:
        """Cache the facts of a node, which must follow from its inputs alone and not from what it knew before."""
        value = node.output
        if value.shape is None:
            return
        if value.contents is None or node.op == "Shape" or all(other.contents is not None for other in node.operands):
            self._results[key] = self._context.permit, value.type, value.contents
