"""The built-in passes and rules, and the targets, by name."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping

from graphopt.manager.base import Pass
from graphopt.manager.target import Target, TargetLike

DEFAULT_TARGET = "portable"


@functools.cache
def builtin_passes() -> Mapping[str, Pass]:
    # Found by name, as a plugin would be: the manager depends on no pass.
    roots: list[Pass] = importlib.import_module("graphopt.passes.catalog").CATALOG
    return {part.name: part for root in roots for part in root.walk()}


def builtin_pass(name: str) -> Pass | None:
    """It imports the passes of optional jobs only for a name that the default pipeline does not have."""
    return _default_passes().get(name) or builtin_passes().get(name)


@functools.cache
def _default_passes() -> Mapping[str, Pass]:
    default: Pass = importlib.import_module("graphopt.passes.pipelines").DEFAULT
    return {part.name: part for part in default.walk()}


def resolve_target(target: TargetLike | None) -> Target:
    found: Target = importlib.import_module("graphopt.targets").find_target(
        DEFAULT_TARGET if target is None else target
    )
    return found


def requested_names(passes: Iterable[Pass]) -> Iterator[str]:
    """The passes and rules that the user chose. In built-in groups of groups, such as `default`, the target does."""
    for item in passes:
        yield item.name
        if item.parts and (builtin := builtin_pass(item.name)) and any(part.parts for part in builtin.parts):
            yield from (part.name for part in item.walk() if not builtin_pass(part.name))
        else:
            yield from requested_names(item.parts)
