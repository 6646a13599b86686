"""Targets by name."""

import importlib
import os
from pathlib import Path

from graphopt.errors import UsageError, one_line, printable, unknown_name
from graphopt.manager.target import Target, TargetLike

ENTRY_POINT_GROUP = "graphopt.targets"

BUILT_IN = (
    "portable",
    "smallest",
    "standard",
    "onnxruntime",
    "openvino",
    "opencv",
    "tract",
    "mnn",
    "tensorrt",
    "webnn",
)


def find_target(source: TargetLike) -> Target:
    """A built-in or installed target by its name, the one in a TOML file, or the `TARGET` of a `.py` file."""
    if isinstance(source, Target):
        return source
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a target is a name, a file or a graphopt.Target, not {source!r}")
    return _find(source, ())


def _find(source: str | os.PathLike[str], extended_by: tuple[Path, ...]) -> Target:
    if isinstance(source, str) and source.lower() in BUILT_IN:
        return _checked(importlib.import_module(f"graphopt.targets.{source.lower()}").TARGET, source)
    path = Path(extended_by[-1].parent if extended_by else "", source)
    if path.suffix.lower() == ".py":
        from graphopt.manager.plugins import import_file

        return _checked(getattr(import_file(path), "TARGET", None), f"TARGET in {path}")
    if not isinstance(source, str) or path.suffix.lower() == ".toml" or path.is_file():
        from graphopt.targets.files import read_target

        if any(path.resolve() == other.resolve() for other in extended_by):
            raise UsageError(f"{printable(str(path))} extends itself")
        return read_target(path, lambda base: _find(base, (*extended_by, path)))
    return _installed(source)


def _installed(name: str) -> Target:
    from importlib import metadata  # scanning the installed packages takes tens of milliseconds

    points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in points.names:
        problem = unknown_name("target", name, [*BUILT_IN, *points.names])
        names = ", ".join([*BUILT_IN, *sorted(points.names)])
        raise problem if str(problem).endswith("?") else UsageError(f"{problem}; give a TOML file, or one of {names}")
    try:
        exported = points[name].load()
    except Exception as problem:
        raise UsageError(f"the target {name!r} fails to import: {one_line(problem)}") from problem
    return _checked(getattr(exported, "TARGET", exported), f"the entry point {name!r}")


def _checked(found: object, where: str) -> Target:
    if not isinstance(found, Target):
        raise UsageError(f"{printable(where)} is not a graphopt.Target")
    return found
