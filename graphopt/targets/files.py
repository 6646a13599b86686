"""A user's target, from a TOML file."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphopt.errors import UsageError, one_line, printable, unknown_name
from graphopt.manager.catalog import DEFAULT_TARGET
from graphopt.manager.pipeline import find_pass
from graphopt.manager.target import Target
from graphopt.targets.isolation import Isolated
from graphopt.targets.limits import attribute_values, constant_inputs

_KINDS = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table", list: "a list of names"}
_KEYS: dict[str, type] = {
    **dict.fromkeys(["name", "doc", "extends", "runner"], str),
    **dict.fromkeys(["operators", "without_operators", "domains", "types", "without_types", "skip"], list),
    **dict.fromkeys(["max_rank", "max_opset"], int),
    "dynamic_sizes": bool,
    **dict.fromkeys(["constant_inputs", "attributes"], dict),
}


def read_target(path: Path, find_base: Callable[[str], Target]) -> Target:
    """`find_base` gives the target that the file extends."""
    try:
        settings = dict(_setting(key, value) for key, value in _parse(path.read_bytes()).items())
        base = find_base(settings.pop("extends", DEFAULT_TARGET))
        limits = []
        if inputs := settings.pop("constant_inputs", None):
            limits.append(constant_inputs({op: _names(f"constant_inputs.{op}", each) for op, each in inputs.items()}))
        if attributes := settings.pop("attributes", None):
            limits.append(attribute_values({op: _choices(op, table) for op, table in attributes.items()}))
        if "runner" in settings:
            settings["runner"] = Isolated.parse(settings["runner"], path.parent)
        brought = {part.name for item in (*base.rules, *base.before, *base.after) for part in item.walk()}
        settings["skip"] = [name if name in brought else find_pass(name).name for name in settings.get("skip", ())]
        return base.extend(settings.pop("name", path.stem), **settings, limits=limits)
    except OSError as problem:
        raise UsageError(f"cannot read the target {printable(str(path))}: {problem.strerror}") from None
    except (UsageError, tomllib.TOMLDecodeError) as problem:
        raise UsageError(f"{printable(str(path))}: {one_line(problem)}") from None


def _parse(data: bytes) -> dict[str, Any]:
    text = data.decode(json.detect_encoding(data), errors="replace")
    settings = tomllib.loads(re.sub(r"\r\n?", "\n", text))
    if not settings:
        raise UsageError("it sets nothing")
    return settings


def _setting(written: str, value: Any) -> tuple[str, Any]:
    key = written.lower().replace("-", "_")
    if key not in _KEYS:
        if isinstance(value, dict) and value.keys() & _KEYS.keys():
            raise UsageError(f"the keys stand at the top of the file: take out the line [{written}]")
        raise unknown_name("key", written, _KEYS)
    if _KEYS[key] is list:
        return key, _names(key, value)
    if type(value) is not _KEYS[key]:
        raise UsageError(f"{key} takes {_KINDS[_KEYS[key]]}, not {value!r}")
    return key, value


def _names(key: str, value: Any) -> list[str]:
    _require_own_table(key)
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{key} takes {_KINDS[list]}, not {value!r}")
    return [name for item in items for name in item.replace(",", " ").split()]


def _choices(op: str, table: Any) -> dict[str, list[Any]]:
    _require_own_table(f"attributes.{op}")
    if not isinstance(table, dict):
        raise UsageError(f'attributes.{op} takes a table, such as {{ mode = ["nearest"] }}, not {table!r}')
    return {name: value if isinstance(value, list) else [value] for name, value in table.items()}


def _require_own_table(key: str) -> None:
    """In TOML, a key that follows a table's header belongs to that table."""
    table, _, inner = key.partition(".")
    if inner in _KEYS:
        raise UsageError(f"{inner} must stand above the line [{table}]")
