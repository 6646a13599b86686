"""Pipelines and fixpoint loops of passes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Self, TypeAlias

from graphopt.errors import GraphoptWarning, UsageError, unknown_name
from graphopt.ir import Model
from graphopt.manager.base import Group, Pass, as_pass, listed
from graphopt.manager.catalog import builtin_pass, builtin_passes
from graphopt.manager.context import Context

PassLike: TypeAlias = Pass | Callable[..., object] | str
"""A pass, a rule, a function of the model, or the name of a built-in or installed one."""


def resolve(item: PassLike) -> Pass:
    return find_pass(item) if isinstance(item, str) else as_pass(item)


def find_pass(name: str, kind: str = "pass") -> Pass:
    """Find a pass or rule by name. Installed plugins are searched only if no built-in one matches.

    `kind` is what the error for an unknown name calls it.
    """
    wanted = name.replace("-", "_")
    if builtin := builtin_pass(wanted):
        return builtin
    from graphopt.manager import plugins  # not needed at start-up

    if plugins.is_installed(name):
        plugin = plugins.load_plugin(name)
        whole = plugin.passes[0] if len(plugin.passes) == 1 else Pipeline(plugin.passes, name=wanted)
        return next((part for part in plugin.walk() if part.name == wanted), whole)
    installed = plugins.installed_plugins()
    owners = {plugin.name: part for plugin in installed for part in plugin.walk() if part.name == wanted}
    if len(set(map(id, owners.values()))) > 1:
        raise UsageError(f"the plugins {' and '.join(map(repr, owners))} each have a {name!r}: load one by its name")
    if not owners:
        plugged = [part.name for plugin in installed for part in plugin.walk()]
        raise unknown_name(kind, name, [*builtin_passes(), *(plugin.name for plugin in installed), *plugged])
    return next(iter(owners.values()))


class Pipeline(Group):
    """Runs passes in order."""

    is_pipeline = True

    def __init__(self, passes: Iterable[PassLike], *, name: str = "pipeline", doc: str = "") -> None:
        super().__init__(map(resolve, listed(passes)), name, doc)

    def run(self, model: Model, context: Context) -> None:
        for part in self.parts:
            context.run(part)

    def inserted(self, item: PassLike, *, before: str | None = None, after: str | None = None) -> Self:
        """A copy with a pass next to a named one, at any depth. A rule's name stands for the pass that holds it."""
        anchor = before or after
        if anchor is None or (before and after):
            raise UsageError("give either `before` or `after`")
        parts = list(self.parts)
        for index, part in enumerate(parts):
            if any(inner.name == anchor for inner in part.walk()):
                if isinstance(part, Pipeline) and part.name != anchor:
                    parts[index] = part.inserted(item, before=before, after=after)
                else:
                    parts.insert(index + (before is None), resolve(item))
                return self.with_parts(parts)
        raise unknown_name("pass", anchor, (inner.name for part in parts for inner in part.walk()))


class Fixpoint(Pipeline):
    """Repeats passes until none of them changes the model."""

    def __init__(self, passes: Iterable[PassLike], *, name: str = "fixpoint", doc: str = "", rounds: int = 50) -> None:
        super().__init__(passes, name=name, doc=doc)
        self.rounds = rounds

    def run(self, model: Model, context: Context) -> None:
        quiet = 0
        restless: dict[str, int] = {}
        for _ in range(self.rounds):
            restless = {}
            for part in self.parts:
                version, first_record = context.version, len(context.report.passes)
                context.run(part)
                quiet = quiet + 1 if context.version == version else 0
                for record in context.report.passes[first_record:]:
                    restless.update(record.hits or {record.name: 1} if record.edits else {})
                if quiet == len(self.parts):
                    return
        if restless:
            message = f"{self.name} did not converge in {self.rounds} rounds; still firing: {', '.join(restless)}"
            warnings.warn(message, GraphoptWarning, stacklevel=2)
