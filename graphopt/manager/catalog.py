"""Passes, rules and targets by name."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping

from graphopt.errors import UsageError, unknown_name
from graphopt.manager.base import Pass
from graphopt.manager.target import Target, TargetLike

DEFAULT_TARGET = "portable"


@functools.cache
def builtin_passes() -> Mapping[str, Pass]:
    # Found by name, as a plugin would be: the manager depends on no pass.
    roots: list[Pass] = importlib.import_module("graphopt.passes.pipelines").CATALOG
    return {part.name: part for root in roots for part in root.walk()}


def resolve_target(target: TargetLike | None) -> Target:
    found: Target = importlib.import_module("graphopt.targets").find_target(
        DEFAULT_TARGET if target is None else target
    )
    return found


def requested_names(passes: Iterable[Pass]) -> Iterator[str]:
    """The passes and rules that the user chose. In built-in groups of groups, such as `default`, the target does."""
    builtin = builtin_passes()
    for item in passes:
        yield item.name
        if item.name in builtin and any(part.parts for part in builtin[item.name].parts):
            yield from (part.name for part in item.walk() if part.name not in builtin)
        else:
            yield from requested_names(item.parts)


def find_pass(name: str, kind: str = "pass") -> Pass:
    """A built-in pass or rule, or else one of an installed plugin. Only then are plugins sought.

    `kind` is what the error for an unknown name calls it.
    """
    wanted = name.replace("-", "_")
    if wanted in builtin_passes():
        return builtin_passes()[wanted]
    from graphopt.manager import plugins
    from graphopt.manager.pipeline import Pipeline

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
