"""Notices a built-in rule that undoes the work of a plugin."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from graphopt.errors import UsageError
from graphopt.ir import Model, Node, Value
from graphopt.manager import Instrument, Pass, PassRecord, Rewrite

_Use = tuple[str, Value]
"""An operator, and a value that it reads."""


class ConflictCheck(Instrument):
    """Raises if a plugin removes a node, and a built-in rule re-creates it from the plugin's new nodes."""

    def __init__(self, plugin_names: Collection[str]) -> None:
        self._plugins = plugin_names
        self._authors: dict[Node, str] = {}
        self._removed: dict[str, set[_Use]] = {}
        self._before: dict[Node, list[_Use]] = {}
        self._conflict = ""

    def before_pass(self, current: Pass, model: Model) -> None:
        if current.name in self._plugins:
            self._before = {node: _uses([node]) for node in model.graph.walk()}

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        if self._conflict:
            raise UsageError(self._conflict)
        if current.name in self._plugins:
            made = [node for node in model.graph.walk() if node not in self._before and node not in self._authors]
            self._note(
                current.name, made, [use for node, uses in self._before.items() if not node.alive for use in uses]
            )

    def allows(self, rewrite: Rewrite) -> bool:
        if rewrite.rule in self._plugins:
            self._note(rewrite.rule, rewrite.added, _uses(rewrite.matched))
        elif self._conflict or (author := self._authors.get(rewrite.root)) is None:
            return not self._conflict
        else:
            for node in rewrite.formed(*(node.op for node in rewrite.added)):
                if not self._removed[author].isdisjoint(_uses([node])):
                    self._conflict = (
                        f"the plugin's {author!r} takes out {node.op}, and the built-in rule {rewrite.rule!r} forms it "
                        f"again: give --skip {rewrite.rule}, or a target without {node.op}"
                    )
        return not self._conflict

    def _note(self, name: str, made: Iterable[Node], removed: Iterable[_Use]) -> None:
        self._authors.update(dict.fromkeys(made, name))
        self._removed.setdefault(name, set()).update(removed)


def _uses(nodes: Iterable[Node]) -> list[_Use]:
    return [(node.op, value) for node in nodes for value in node.operands if value.constant is None]
