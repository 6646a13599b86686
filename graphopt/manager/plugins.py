"""Passes and operators from other packages and from files. Nothing here runs until a plugin is asked for."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from graphopt.errors import GraphoptWarning, UsageError, cause_of, printable, unknown_name
from graphopt.ir.domain import Domain
from graphopt.ir.operator import Operator
from graphopt.ir.registry import default_registry
from graphopt.manager.base import Pass, as_pass, listed
from graphopt.manager.catalog import builtin_passes

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "graphopt.passes"


class PluginError(UsageError):
    """A plugin cannot be loaded."""


@dataclass(frozen=True)
class Plugin:
    name: str
    source: str
    """The distribution or the file that it comes from."""
    passes: tuple[Pass, ...]
    domains: tuple[Domain, ...] = ()

    def walk(self) -> Iterator[Pass]:
        return (part for item in self.passes for part in item.walk())


def load_plugin(source: str | os.PathLike[str]) -> Plugin:
    """A `.py` file, or an installed plugin by the name of its entry point."""
    if isinstance(source, os.PathLike) or source.endswith(".py"):
        return _from_file(Path(source))
    points = _entry_points()
    found = [point for point in points if _normalized(point.name) == _normalized(source)]
    if not found:
        raise unknown_name("plugin", source, (point.name for point in points))
    if len({point.value for point in found}) > 1:
        raise PluginError(f"several plugins are called {source!r}: {', '.join(map(_distribution, found))}")
    return _from_entry_point(found[0])


def installed_plugins() -> list[Plugin]:
    """All that load. Each of the others gives a warning."""
    plugins = []
    for point in _entry_points():
        try:
            plugins.append(_from_entry_point(point))
        except PluginError as problem:
            warnings.warn(str(problem), GraphoptWarning, stacklevel=2)
    return plugins


def is_installed(name: str) -> bool:
    return any(_normalized(point.name) == _normalized(name) for point in _entry_points())


def _entry_points() -> list[EntryPoint]:
    from importlib import metadata  # scanning the installed packages takes tens of milliseconds

    return sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda point: (point.name, point.value))


def _from_entry_point(point: EntryPoint) -> Plugin:
    try:
        exported = point.load()
    except (Exception, SystemExit) as problem:
        raise _import_failure(f"{point.name!r} of {_distribution(point)}", problem) from problem
    return _plugin(point.name, _distribution(point), exported)


def _from_file(path: Path) -> Plugin:
    return _plugin(path.stem, str(path), import_file(path))


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise PluginError(f"the plugin {str(path)!r} is not a file")
    name = f"graphopt_plugin_{zlib.crc32(os.fsencode(path.resolve())):08x}"
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module  # dataclasses and type hints look their module up
    try:
        code = compile(importlib.util.decode_source(path.read_bytes()), str(path), "exec", dont_inherit=True)
        exec(code, vars(module))
    except (Exception, SystemExit) as problem:
        del sys.modules[name]
        raise _import_failure(repr(str(path)), problem, str(path)) from problem
    return module


def _plugin(name: str, source: str, exported: object) -> Plugin:
    builtin = builtin_passes()
    items: list[Any] = list(exported) if isinstance(exported, list | tuple) else [exported]
    domains = _domains_among(vars(exported).values() if isinstance(exported, ModuleType) else items)
    if isinstance(exported, ModuleType):
        items = listed(getattr(exported, "PASSES", None)) or _defined_in(exported, list(builtin.values()))
    try:
        passes = tuple(as_pass(item) for item in items if not isinstance(item, Domain))
    except Exception as problem:
        raise PluginError(f"the plugin {name!r} exports something that is not a pass: {problem}") from problem
    if not (passes or domains or _has_kernels(exported)):
        raise PluginError(f"the plugin {name!r} defines no pass or rule, and no operator or kernel")
    plugin = Plugin(name, source, passes, domains)
    for part in plugin.walk():
        if builtin.get(part.name, part) is not part:
            raise PluginError(
                f"the plugin {name!r} has a pass called {part.name!r}, which is the name of a built-in one"
            )
    return plugin


def _domains_among(items: Iterable[object]) -> tuple[Domain, ...]:
    found = (item.domain if isinstance(item, Operator) else item for item in items)
    return tuple(dict.fromkeys(item for item in found if isinstance(item, Domain)))


def _has_kernels(exported: object) -> bool:
    """Whether it is a module that has used `graphopt.kernel`."""
    given = [kernel.function for versions in default_registry().kernels.values() for kernel in versions.values()]
    return isinstance(exported, ModuleType) and any(
        item is other for item in vars(exported).values() for other in given
    )


def _defined_in(module: ModuleType, builtin: list[Pass]) -> list[Pass]:
    """Its public passes and rules, but for those that are part of another."""
    found = [item for name, item in vars(module).items() if isinstance(item, Pass) and not name.startswith("_")]
    inner = [part for item in found for child in item.parts for part in child.walk()]
    return [item for item in found if not any(item is other for other in (*inner, *builtin))]


def _import_failure(what: str, problem: BaseException, file: str = "") -> PluginError:
    lines = [frame.lineno for frame in traceback.extract_tb(problem.__traceback__) if frame.filename == file]
    where = f" at line {lines[-1]}" if lines else ""
    return PluginError(printable(f"the plugin {what} fails to import{where}: {cause_of(problem)}"))


def _distribution(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.module


def _normalized(name: str) -> str:
    return name.replace("-", "_")
