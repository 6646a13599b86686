"""A pass's options: its keyword-only parameters, or the fields of a dataclass. Their annotations give their types."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import inspect
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from graphopt.errors import UsageError, unknown_name
from graphopt.manager.base import FunctionPass, Pass

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Option(NamedTuple):
    annotation: Any
    default: Any

    @property
    def type_name(self) -> str:
        kind = self.annotation
        return kind.__name__ if isinstance(kind, type) else re.sub(r"\b(typing|collections\.abc)\.", "", str(kind))

    @property
    def default_text(self) -> str:
        return "" if self.default is inspect.Parameter.empty else repr(self.default)


def options_of(item: Pass) -> dict[str, Option]:
    if dataclasses.is_dataclass(item):
        owner: Any = type(item)
        defaults = {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.init}
    elif owner := getattr(item, "function", None):
        parameters = inspect.signature(owner).parameters.values()
        defaults = {
            parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
        }
    else:
        return {}
    return {name: Option(_annotation(owner, name, default), default) for name, default in defaults.items()}


def configured(item: Pass, options: Mapping[str, Any]) -> Pass:
    """A copy of a pass or rule with options set. Text, as from a command line, is converted to the option's type."""
    known, values = options_of(item), {}
    for name, given in options.items():
        name = name.replace("-", "_")
        if name not in known:
            raise unknown_name(f"option of {item.name}", name, known)
        try:
            values[name] = _converted(given, known[name].annotation)
        except (ValueError, TypeError, KeyError):
            raise UsageError(f"{item.name}.{name} takes {known[name].type_name}, not {given!r}") from None
    if isinstance(item, FunctionPass):
        return item.configured(**values)
    if dataclasses.is_dataclass(item):
        return dataclasses.replace(item, **values)
    rule: Any = copy.copy(item)
    if values:
        rule.function = functools.update_wrapper(functools.partial(rule.function, **values), rule.function)
    return typing.cast(Pass, rule)


def _annotation(owner: Any, name: str, default: Any) -> Any:
    owner = inspect.unwrap(owner)
    written = [inspect.get_annotations(each) for each in (owner.__mro__ if isinstance(owner, type) else [owner])]
    annotation = next((each[name] for each in written if name in each), None)
    if isinstance(annotation, str):  # resolved singly: another parameter's type may exist for type checkers alone
        holder = types.SimpleNamespace(__annotations__={name: annotation})
        try:
            annotation = typing.get_type_hints(
                holder, getattr(owner, "__globals__", None) or vars(inspect.getmodule(owner))
            )[name]
        except (NameError, TypeError):
            annotation = None
    return annotation or (type(default) if isinstance(default, bool | int | float | str) else Any)


def _converted(given: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        if given is None or (type(None) in arguments and given in ("none", "None")):
            return _converted(None, type(None) if type(None) in arguments else int)
        for option in sorted(arguments, key=lambda option: option is str):
            try:
                return _converted(given, option)
            except (ValueError, TypeError, KeyError):
                continue
        raise ValueError
    if origin is Literal:
        return {key: choice for choice in arguments for key in (choice, str(choice))}[given]
    if origin in (list, tuple, set, frozenset, Sequence, Iterable):
        items = [word.strip() for word in given.split(",") if word.strip()] if isinstance(given, str) else list(given)
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(items)
        collect = tuple if origin in (Sequence, Iterable) else origin
        return collect(_converted(item, each) for item, each in zip(items, kinds, strict=True))
    if origin in (dict, Mapping) and not isinstance(given, Mapping):
        raise TypeError
    if kind is Any or origin is not None or not isinstance(kind, type):
        return given
    if isinstance(given, str) and kind is not str:
        return _parsed(given, kind)
    if kind is float and type(given) is int:
        return float(given)
    if isinstance(given, kind) and (kind is bool or type(given) is not bool):
        return given
    raise TypeError


def _parsed(text: str, kind: type) -> Any:
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if issubclass(kind, enum.Enum):
        return {name.lower(): member for name, member in kind.__members__.items()}[text.lower()]
    if kind in (int, float, Path):
        return kind(text)
    raise TypeError
