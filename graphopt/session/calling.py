"""A model as a function: nested arguments are matched to its inputs by name, and its outputs come back nested."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from graphopt.errors import UsageError
from graphopt.runtime.executor import FeedError
from graphopt.session.nested import children, flatten, record

MAX_RANK = 64


class ModelFunction:
    """Calls `run` with nested arguments. `returns` is the structure to give back, with output names as its leaves."""

    def __init__(self, run: Callable[[Any, Any], list[Any]], inputs: Sequence[str], returns: Any) -> None:
        self._run = run
        self._inputs = list(inputs)
        self._tree = _NameTree(inputs)
        self.fetches, self.schema = flatten(returns, is_leaf=lambda item: isinstance(item, str))
        if not self.fetches or not all(isinstance(name, str) for name in self.fetches):
            raise UsageError("`returns` must be an output's name, or a structure whose leaves are output names")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        feeds: dict[str, Any] = {}
        for keyword, argument in kwargs.items():
            if keyword in self._tree.names:
                _feed(feeds, keyword, argument)
            else:
                _match(self._tree.find(keyword), argument, feeds)
        waiting = self._inputs[::-1]
        for argument in args:
            while waiting and waiting[-1] in feeds:
                waiting.pop()
            self._match_positional(argument, waiting[-1] if waiting else None, feeds)
        return self.schema.unflatten(self._run(self.fetches, feeds))

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelFunction, (self._run, self._inputs, self.schema.unflatten(self.fetches))

    def _match_positional(self, argument: Any, name: str | None, feeds: dict[str, Any]) -> None:
        """It stands for `name`, the next input, or for the group that this opens. Named fields may also stand alone."""
        inside = children(argument) or []
        if any(isinstance(key, str) and self._tree.find(key) for key, _ in inside):
            _match(self._tree, argument, feeds)
            return
        if name is None:
            raise FeedError(f"too many arguments: the model's inputs are {', '.join(map(repr, self._inputs))}")
        stem = _parts(name)[0]
        if stem == name or _is_one_tensor(argument):
            _feed(feeds, name, argument)
        else:
            _match(self._tree.find(stem), argument, feeds)


class _NameTree:
    """Input names by the words in them, so that `past.0.key` and `past_0_key` both lie at past, 0, key."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: dict[str, None] = {}
        """Those at or below this point, in the model's order."""
        self.ending: list[str] = []
        self.branches: dict[str, _NameTree] = {}
        for name in names:
            tree = self
            tree.names[name] = None
            for word in _words(name):
                tree = tree.branches.setdefault(word, _NameTree())
                tree.names[name] = None
            tree.ending.append(name)

    def find(self, key: Hashable) -> _NameTree | None:
        text = str(key)
        if text in self.branches:
            return self.branches[text]
        tree: _NameTree | None = self
        for word in _words(text):
            tree = tree and tree.branches.get(word)
        return tree


def _is_one_tensor(argument: Any) -> bool:
    """Whether it is an array or nested lists of numbers, as against a structure of arrays."""
    if children(argument) is None:
        return True
    for _ in range(MAX_RANK):
        if isinstance(argument, list | tuple) and argument:
            argument = argument[0]
    return isinstance(argument, int | float | str)


def _words(name: str) -> list[str]:
    return re.split(r"[._/:]", name)


def _match(tree: _NameTree | None, argument: Any, feeds: dict[str, Any]) -> None:
    """Add the feeds in an argument. What the model has no input for is skipped."""
    if tree is None:
        return
    inside = None if tree.ending and not tree.branches else children(argument)
    if inside is None:
        if len(tree.ending) > 1:
            raise FeedError(
                f"the inputs {tree.ending[0]!r} and {tree.ending[1]!r} are ambiguous unless given by their full names"
            )
        if tree.ending:
            _feed(feeds, tree.ending[0], argument)
        return
    found = [(key, tree.find(key), child) for key, child in inside]
    if any(branch for _, branch, _ in found) or not isinstance(argument, list | tuple):
        for key, branch, child in found:
            if branch and key in branch.ending and children(child) is None:
                _feed(feeds, str(key), child)
            else:
                _match(branch, child, feeds)
    elif inside:  # a pair where the model says `key` and `value`: the order is all there is to go by
        leaves, _ = flatten(argument, is_leaf=lambda item: item is None)
        if len(leaves) != len(tree.names):
            raise FeedError(f"{len(leaves)} arrays were given for the inputs {', '.join(map(repr, tree.names))}")
        for name, leaf in zip(tree.names, leaves, strict=True):
            _feed(feeds, name, leaf)


def _feed(feeds: dict[str, Any], name: str, argument: Any) -> None:
    if name in feeds:
        raise FeedError(f"the input {name!r} was given twice")
    feeds[name] = argument


def natural_structure(names: Sequence[str]) -> Any:
    """The structure that output names suggest: `logits, present.0.key, present.0.value` gives `(logits, [(k, v)])`."""
    names = list(dict.fromkeys(names))
    if len(names) == 1:
        return names[0]
    fields: dict[str, Any] = {}
    for stem, group in _grouped([(_parts(name), name) for name in names]).items():
        nested = _nest(group) if len(group) > 1 or "." in group[0][1] else None
        fields.update({name: name for _, name in group} if nested is None else {stem: nested})
    return next(iter(fields.values())) if len(fields) == 1 else record(fields)


def _parts(name: str) -> list[str]:
    """A name split at dots and around numbers. One that is more than words, such as a path, stays whole."""
    if not re.fullmatch(r"[A-Za-z]\w*(\.\w+)*", name, re.ASCII):
        return [name]
    parts: list[str] = []
    for piece in name.split("."):
        for is_number, group in itertools.groupby(piece.split("_"), str.isdigit):
            words = list(group)
            parts += words if is_number else ["_".join(words)]
    return parts


def _grouped(entries: list[tuple[list[str], str]]) -> Mapping[str, list[tuple[list[str], str]]]:
    groups: dict[str, list[tuple[list[str], str]]] = {}
    for parts, name in entries:
        groups.setdefault(parts[0], []).append((parts[1:], name))
    return groups


def _nest(entries: list[tuple[list[str], str]]) -> Any:
    """Lists for numbers that count from 0, records for words, and None if the names make no such tree."""
    if not all(parts for parts, _ in entries):
        return entries[0][1] if len(entries) == 1 else None
    nested = {key: _nest(group) for key, group in _grouped(entries).items()}
    if any(item is None for item in nested.values()):
        return None
    if not any(map(str.isdigit, nested)):
        return record(nested)
    indices = [str(index) for index in range(len(nested))]
    return [nested[index] for index in indices] if set(indices) == set(nested) else None
