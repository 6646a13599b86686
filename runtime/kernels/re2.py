"""RE2's syntax, in which ONNX writes regular expressions, translated for Python's `re`."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable

_ASCII_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_SHORTHANDS = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}  # ASCII only, unlike Python's
_ANCHORS = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z"}

_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\."
_POSIX = r"\[:\^?[a-z]+:\]"
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\[\^?\]?(?:{_POSIX}|\\.|[^\]\\])*+\]|\(\?[-imsU]+[:)]|\(\?<(?=\w)|.", re.DOTALL
)
_IN_BRACKETS = re.compile(rf"{_POSIX}|{_ESCAPE}|[\[&|~]", re.DOTALL)


def compile_re2(pattern: str) -> re.Pattern[str]:
    """Raises `re.error` for a bad pattern, and for a Unicode class that names a script, such as `\\p{Greek}`."""
    parts = []
    flags: list[list[str]] = [[]]  # for each open group, the `(?i)` seen in it: Python needs them as groups
    for token in _TOKEN.findall(pattern):
        if token.startswith("(?") and "U" in token:  # which match is preferred has no bearing on a full match
            token = token.replace("U", "").replace("-)", ")").replace("-:", ":")
        if token.startswith("(?") and token.endswith(")"):
            flags[-1].append(f"{token[:-1]}:")
            parts.append(flags[-1][-1])
        elif token == "|":
            parts.append(")" * len(flags[-1]) + "|" + "".join(flags[-1]))
        elif token == ")" and len(flags) > 1:
            parts.append(")" * (len(flags.pop()) + 1))
        elif token.startswith("("):
            flags.append([])
            parts.append("(?P<" if token == "(?<" else token)
        else:
            parts.append(_atom(token))
    return re.compile("".join(parts) + ")" * len(flags[0]))


def _atom(token: str) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith("[") and len(token) > 1:
        return "[" + _IN_BRACKETS.sub(lambda match: _members(match[0]) or _literal(match[0]), token[1:])
    if members := _members(token):
        return f"[{members}]"
    return _ANCHORS.get(token) or (_literal(token) if token.startswith("\\") else token)


def _literal(token: str) -> str:
    if token.startswith(r"\x{"):
        return re.escape(chr(int(token[3:-1], 16)))
    return token if token.startswith("\\") else re.escape(token)


@functools.lru_cache(maxsize=256)
def _members(token: str) -> str:
    """What goes between brackets to match a named class; nothing for any other token."""
    if token.startswith("[:"):
        name = token.strip("[:^]")
        if name not in _ASCII_CLASSES:
            raise re.error(f"unknown class {token}")
        members, negated = _ASCII_CLASSES[name], "^" in token
    elif token[:2] in (r"\p", r"\P"):
        name = token[2:].strip("{^}")
        members = _ranges(lambda character: name == "Any" or unicodedata.category(character).startswith(name))
        if not members:
            raise re.error(f"{token} is not one of Unicode's general categories")
        negated = (token[1] == "P") != ("^" in token)
    elif token.startswith("\\") and token[1:].lower() in _SHORTHANDS:
        members, negated = _SHORTHANDS[token[1].lower()], token[1].isupper()
    else:
        return ""
    return _ranges(re.compile(f"[^{members}]").match) if negated else members


def _ranges(belongs: Callable[[str], object]) -> str:
    verdicts: Iterable[bool] = map(bool, map(belongs, map(chr, range(sys.maxunicode + 1))))
    ranges, start = [], 0
    for inside, run in itertools.groupby(verdicts):
        stop = start + len(list(run))
        if inside:
            ranges.append(f"\\U{start:08x}-\\U{stop - 1:08x}")
        start = stop
    return "".join(ranges)
