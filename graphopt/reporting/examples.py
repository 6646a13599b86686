"""An example of each rule at work: the few nodes that it replaced, and what took their place."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from graphopt.ir import DType, Graph, Model, Node, Tensor, TensorType, Value
from graphopt.ir.text import format_attribute
from graphopt.manager import Instrument, Pass, PassRecord, Rewrite

_NEARBY_NODES = 96
_LATER_NODES = 24
_READERS = 16
_DRAWN_NODES = 16
_DRAWN_OPERANDS = 4
_DRAWN_RESULTS = 3
_LISTED = 8


@dataclass(frozen=True)
class Box:
    """One item of a drawing. Its `inputs` are the positions of earlier boxes."""

    kind: str
    """`input`, `node`, `constant` or `output`."""
    label: str
    detail: str
    name: str
    inputs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Example:
    at: str
    before: list[Box]
    after: list[Box]
    abridged: bool


class ExampleCollector(Instrument):
    """Keeps the first rewrite of each rule. It must be the last instrument, since an earlier one may still refuse."""

    def __init__(self) -> None:
        self.examples: dict[str, Example] = {}
        self._open: _Surroundings | None = None

    def allows(self, rewrite: Rewrite) -> bool:
        self._close()
        if rewrite.rule not in self.examples:
            self._open = _Surroundings(rewrite)
        return True

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        self._close()

    def on_failure(self, current: Pass, model: Model, error: Exception) -> None:
        self._close()

    def _close(self) -> None:
        scene, self._open = self._open, None
        if scene is not None:
            self.examples[scene.rule] = scene.finish()


@dataclass(frozen=True)
class _NodeState:
    """How a node looked at one moment."""

    box: Box
    operands: tuple[Value, ...]
    """Those that are drawn. Constants are in the box's text."""
    outputs: tuple[Value, ...]
    constants: tuple[Tensor | None, ...]

    @staticmethod
    def of(node: Node) -> _NodeState:
        operands = tuple(value for value in node.operands if value.constant is None)
        return _NodeState(node_box(node), operands, node.outputs, _constants(node))


def node_box(node: Node) -> Box:
    """Its constants and attributes are in the text."""
    constants = [_brief(tensor) for value in node.operands if (tensor := value.constant) is not None]
    settings = [f"{name}={_brief(content)}" for name, content in node.attributes.items() if not _is_dull(node, name)]
    return Box("node", node.op, ", ".join(constants[:8] + settings), node.name)


def _constants(node: Node) -> tuple[Tensor | None, ...]:
    return tuple(value.initializer for value in node.operands)


def _is_dull(node: Node, attribute: str) -> bool:
    content = node.attributes[attribute]
    if isinstance(content[0] if isinstance(content, tuple) and content else content, Graph):
        return True
    return node.schema is not None and bool(node.schema.defaults.get(attribute) == content)


class _Surroundings:
    """The neighbourhood of a rewrite, recorded before it is made. Rules do not report all that they remove or edit, so
    that is found by comparing afterwards.
    """

    def __init__(self, rewrite: Rewrite) -> None:
        self.rule, self._at, self._graph = rewrite.rule, str(rewrite.root), rewrite.root.graph
        self._matched = dict.fromkeys([rewrite.root, *rewrite.matched[:_NEARBY_NODES]])
        self._looks = {node: _NodeState.of(node) for node in self._nearby()}
        self._readers = {value: _readers(value) for node in self._looks for value in node.outputs}
        self._values = {v: _value_box(v) for node in self._looks for v in (*node.operands[:_READERS], *node.outputs)}
        self._letters: dict[Value, str] = {}
        self._abridged = False
        self._new: set[Node] = set()
        self._watching = contextlib.ExitStack()
        self._watching.enter_context(self._graph.observed_by(self))

    def changed(self, node: Node) -> None:
        self._new.add(node)

    def released(self, value: Value) -> None:
        pass

    def _nearby(self) -> list[Node]:
        """A rule may replace the siblings of its root and what follows it, as well as what leads to it."""
        found = dict(self._matched)
        for value in next(iter(self._matched)).operands[:1]:
            users = itertools.islice(value.users, _READERS if value.constant is None else 0)
            found |= {user: None for user in users if user.graph is self._graph and not user.is_marker}
        pending = deque(found)
        while pending and len(found) < len(self._matched) + _LATER_NODES:
            for value in pending.popleft().outputs[:_READERS]:
                for user in itertools.islice(value.users, _READERS):
                    if user not in found and user.graph is self._graph and not user.is_marker:
                        found[user] = None
                        pending.append(user)
        pending = deque(found)
        while pending and len(found) < _NEARBY_NODES:
            for value in pending.popleft().operands[:_READERS]:
                if (node := value.producer) and node not in found and node.graph is self._graph:
                    found[node] = None
                    pending.append(node)
        return list(found)

    def finish(self) -> Example:
        self._watching.close()
        gone = {node: look for node, look in self._looks.items() if node in self._matched or not node.alive}
        results: dict[Value, Value] = {}
        for old in (value for look in gone.values() for value in look.outputs):
            for reader, slot in self._readers[old]:
                remains = reader not in gone and (reader.alive or reader.is_marker)
                if remains and (new := reader.input(slot)) is not None:
                    results.setdefault(old, new)
        moved = {old: new for old, new in results.items() if old is not new}
        ends = dict(itertools.islice((moved or results).items(), _DRAWN_RESULTS))
        self._abridged = len(ends) < len(moved or results)
        involved = gone | self._reweighted()

        def current(node: Node) -> _NodeState | None:
            return (
                _NodeState.of(node) if node.graph is self._graph and (node in self._new or node in involved) else None
            )

        before = self._draw({old: old for old in ends}, involved.get, was=True)
        return Example(self._at, before, self._draw(ends, current, was=False), self._abridged)

    def _reweighted(self) -> dict[Node, _NodeState]:
        """The nodes that stay but have other weights now, and those that lead on from them."""
        found: dict[Node, _NodeState] = {}
        for node in sorted((node for node in self._looks if node.alive), key=lambda node: node.position):
            look = self._looks[node]
            if look.constants != _constants(node) or any(value.producer in found for value in look.operands):
                found[node] = look
        return found

    def _draw(
        self, ends: Mapping[Value, Value], look_of: Callable[[Node], _NodeState | None], *, was: bool
    ) -> list[Box]:
        """The nodes that lead to the ends, as far as `look_of` knows them."""
        looks = self._within_reach(ends.values(), look_of)
        boxes: list[Box] = []
        places: dict[Node | Value, int] = {}

        def place(value: Value) -> int:  # as deep as the drawing, which is small
            node = value.producer
            key = node if node is not None and node in looks else value
            if key not in places:
                if isinstance(key, Node):
                    box = replace(looks[key].box, inputs=tuple(map(place, looks[key].operands[:_DRAWN_OPERANDS])))
                else:
                    box = self._leaf(value, was)
                places[key] = len(boxes)
                boxes.append(box)
            return places[key]

        for number, (old, value) in enumerate(ends.items(), 1):
            label = "y" if len(ends) == 1 else f"y{number}"
            boxes.append(replace(self._values[old], kind="output", label=label, inputs=(place(value),)))
        return boxes

    def _within_reach(
        self, ends: Iterable[Value], look_of: Callable[[Node], _NodeState | None]
    ) -> dict[Node, _NodeState]:
        looks: dict[Node, _NodeState] = {}
        pending = deque(ends)
        while pending:
            node = pending.popleft().producer
            if node is None or node in looks or (look := look_of(node)) is None:
                continue
            self._abridged |= len(looks) == _DRAWN_NODES or len(look.operands) > _DRAWN_OPERANDS
            if len(looks) < _DRAWN_NODES:
                looks[node] = look
                pending.extend(look.operands[:_DRAWN_OPERANDS])
        return looks

    def _leaf(self, value: Value, was: bool) -> Box:
        if not was and (tensor := value.constant) is not None:
            return Box("constant", "constant", _brief(tensor), value.name)
        count, box = len(self._letters), self._values.get(value) or _value_box(value)
        if not was and value not in self._letters and value.producer is not None:
            box = replace(box, detail=f"an earlier {value.producer.op}")
        letter = self._letters.setdefault(value, "abcdefghijklmnopqrstuvw"[count] if count < 23 else f"a{count}")
        return replace(box, label=letter)


def _readers(value: Value) -> list[tuple[Node, int]]:
    return [(user, user.inputs.index(value)) for user in itertools.islice(value.users, _READERS)]


def _value_box(value: Value) -> Box:
    found = value.type or value.declared
    if not isinstance(found, TensorType) or found.shape is None:
        return Box("input", "", str(found or ""), value.name)
    sizes = (str(size) if isinstance(size, int) else "?" for size in found.shape)
    return Box("input", "", f"{found.dtype}[{', '.join(sizes)}]", value.name)


def _brief(content: object) -> str:
    """A scalar or a short list of integers by its value, and any other tensor by its type."""
    if not isinstance(content, Tensor):
        return format_attribute(content)
    dtype = content.dtype
    if content.size == 1 and dtype.is_float:
        return f"{float(content.numpy().item()):.4g}"
    if content.size <= _LISTED and len(content.shape) < 2 and (dtype.is_integer or dtype is DType.BOOL):
        return str(content.numpy().tolist())
    return f"{dtype}{list(content.shape)}"
