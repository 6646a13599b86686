"""Inserts plugins into a pipeline, and sets the options of its passes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from graphopt.errors import UsageError, unknown_name
from graphopt.ir import Model
from graphopt.ir.domain import Domain
from graphopt.manager import Pass, Pipeline, graph_pass
from graphopt.manager.base import Group, as_pass
from graphopt.manager.pipeline import PassLike, find_pass
from graphopt.rewrite import Rule, RuleSet

PluginLike: TypeAlias = PassLike | Domain | os.PathLike[str]
"""A pass, a rule or a domain, a `.py` file, or the name of an installed plugin or of one of its passes."""

_Replace: TypeAlias = Callable[[Pass], list[Pass] | None]
_G = TypeVar("_G", bound=Group)


def load_plugins(plugins: Iterable[PluginLike]) -> tuple[list[Pass], list[Domain]]:
    """Their passes and their domains."""
    passes: list[Pass] = []
    domains: list[Domain] = []
    for item in plugins:
        from graphopt.manager.plugins import is_installed, load_plugin  # a run without plugins does not pay for it

        if isinstance(item, Domain):
            domains.append(item)
        elif isinstance(item, str) and not item.endswith(".py") and not is_installed(item):
            passes.append(find_pass(item, "plugin or pass"))
        elif isinstance(item, str | os.PathLike):
            plugin = load_plugin(item)
            passes += plugin.passes
            domains += plugin.domains
        else:
            passes.append(as_pass(item))
    return passes, domains


@graph_pass
def define_operators(model: Model, *, domains: Sequence[Domain] = ()) -> None:
    """Add the domains of plugins to the model's registry."""
    model.registry = model.registry.with_domains(domains)


def named_among(item: PassLike, plugged: Sequence[Pass]) -> PassLike:
    """What a name stands for among the loaded plugins, or else the item itself."""
    wanted = item.replace("-", "_") if isinstance(item, str) else None
    return next((part for root in plugged for part in root.walk() if part.name == wanted), item)


def extended(
    pipeline: Pipeline, plugged: Sequence[Pass], before: Mapping[str, str], after: Mapping[str, str], *, run_all: bool
) -> Pipeline:
    """With `run_all`, the plugins that are not placed go where they work best.

    That is in the built-in worklist for a rule, and for any other pass before `simplify`, which cleans up after it.
    """
    for name in sorted(before.keys() & after.keys()):
        raise UsageError(f"{name!r} is placed both before and after a pass")
    placed = {name: _find(name, plugged) for name in (*before, *after)}
    for item in plugged if run_all else ():
        if rest := _rebuilt(item, lambda part: [] if any(part is other for other in placed.values()) else None):
            anchor = "shapes" if isinstance(item, Rule | RuleSet) else "simplify"
            pipeline = _inserted(pipeline, rest[0], anchor, offset=0)
    for name, item in placed.items():
        pipeline = _inserted(pipeline, item, (before.get(name) or after[name]).replace("-", "_"), int(name in after))
    return pipeline


def with_options(pipeline: Pipeline, options: Mapping[str, Mapping[str, Any]]) -> Pipeline:
    from graphopt.manager.pass_options import configured

    by_name = {name.replace("-", "_"): values for name, values in options.items()}
    present = [part.name for part in pipeline.walk()]
    for name in sorted(by_name.keys() - present):
        raise unknown_name("pass in this run", name, present)
    return _with_parts_rebuilt(
        pipeline, lambda part: [configured(part, by_name[part.name])] if part.name in by_name else None
    )


def _find(name: str, plugged: Sequence[Pass]) -> Pass:
    found = named_among(name, plugged)
    return found if isinstance(found, Pass) else find_pass(name)


def _inserted(pipeline: Pipeline, item: Pass, anchor: str, offset: int) -> Pipeline:
    """A rule next to a rule shares its worklist. Any other pass goes next to the whole set that holds the anchor."""
    target = next((part for part in pipeline.walk() if part.name == anchor), None)
    holders = [part for part in pipeline.walk() if isinstance(part, RuleSet) and target in part.parts]
    if target is None or not holders or not isinstance(item, Rule | RuleSet):
        return pipeline.inserted(item, after=anchor) if offset else pipeline.inserted(item, before=anchor)
    pair = [target, item] if offset else [item, target]
    return _with_parts_rebuilt(pipeline, lambda part: pair if part is target else None)


def _rebuilt(item: Pass, replace: _Replace) -> list[Pass]:
    """A copy in which each pass, at any depth, stands for what `replace` makes of it. None leaves it."""
    if (replacement := replace(item)) is not None:
        return replacement
    return [_with_parts_rebuilt(item, replace) if isinstance(item, Group) else item]


def _with_parts_rebuilt(group: _G, replace: _Replace) -> _G:
    return group.with_parts(new for part in group.parts for new in _rebuilt(part, replace))
