"""The numbers and operators that a pass's own code mentions. A fault is likely to be near them."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType

from graphopt.manager import Pass
from graphopt.rewrite import PatternRule
from graphopt.rewrite.pattern import Literal, OpPattern
from graphopt.rewrite.rules import NodeRule
from graphopt.testing.generation.recipes import sampled_operators

_BUILT_IN = "graphopt.passes"


@dataclass(frozen=True)
class Vocabulary:
    numbers: Sequence[float]
    operators: Sequence[str]
    packages: frozenset[str]
    """Where the code is."""

    @classmethod
    def of(cls, passes: Sequence[Pass]) -> Vocabulary:
        parts = [part for item in passes for part in item.walk() if not part.parts]
        sources = [getattr(part, "function", type(part)) for part in parts]
        packages = frozenset(package_of(getattr(source, "__module__", None) or "") for source in sources)
        words = [*_literals(sources, packages), *(word for part in parts for word in _declared(part))]
        numbers = {word for word in words if isinstance(word, int | float) and 0 < abs(word) < math.inf}
        operators = {word for word in words if isinstance(word, str)}.intersection(sampled_operators())
        return cls(sorted(numbers - {1}), sorted(operators), packages)


def package_of(module: str) -> str:
    """The code that counts as one author's. graphopt's own machinery is apart from its passes."""
    if module.startswith(_BUILT_IN):
        return _BUILT_IN
    return module if module.startswith("graphopt.") else module.partition(".")[0]


def _declared(part: Pass) -> Iterator[object]:
    if isinstance(part, NodeRule):
        yield from part.ops
    for pattern in part.pattern.walk() if isinstance(part, PatternRule) else ():
        if isinstance(pattern, OpPattern):
            yield from pattern.ops
        elif isinstance(pattern, Literal):
            yield pattern.number


def _literals(sources: Iterable[object], packages: frozenset[str]) -> Iterator[object]:
    """Follows the names that a function uses, as far as they stay in these packages."""
    pending, seen = list(sources), {}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if type(item) in (int, float, str):
            yield item
        elif isinstance(item, tuple | list | set | frozenset | dict):
            pending += item
        elif isinstance(item, functools.partial):
            pending += [item.func, *item.args, *item.keywords.values()]
        elif isinstance(item, property):
            pending.append(item.fget)
        elif isinstance(item, FunctionType | type) and package_of(item.__module__ or "") in packages:
            pending += vars(item).values() if isinstance(item, type) else _used_by(item)


def _used_by(function: FunctionType) -> Iterator[object]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [item for item in code.co_consts if isinstance(item, CodeType)]
        yield from code.co_consts
        yield from (function.__globals__[name] for name in code.co_names if name in function.__globals__)
