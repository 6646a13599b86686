"""The errors and warnings that graphopt raises, and the helpers that format their messages."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any


class GraphoptError(Exception):
    """Base of every error that graphopt raises. The message is one line that names the cause."""


class ModelError(GraphoptError):
    """A file or a model cannot be read, written or understood."""


class InvalidModelError(ModelError):
    """It is an ONNX model and all of it is there, but it breaks a rule of ONNX."""


class UsageError(GraphoptError, ValueError):
    """An argument or an option is wrong."""


class GraphError(GraphoptError):
    """An edit would break the graph, or the structural check found it broken."""


class UnsupportedError(GraphoptError):
    """The model is valid, but needs something that graphopt lacks."""


class UnsupportedAttribute(UnsupportedError, AttributeError):
    """A compatibility module lacks this name of the tool that it replaces. `hasattr` returns False."""


class DefinitionError(GraphoptError):
    """An operator's definition is invalid."""


class GraphoptWarning(UserWarning):
    """Base of every warning that graphopt gives."""


class RuleWarning(GraphoptWarning):
    """A built-in rewrite or shape rule raised and was skipped. The result is correct, but this is a bug to report."""


class _ThisThread:
    """Takes the place of a warning filter's pattern, and matches any message in the thread that made it."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self._thread


@contextlib.contextmanager
def warnings_ignored() -> Iterator[None]:
    """Ignore warnings in this thread only. `warnings.catch_warnings` affects all threads, and is not thread-safe."""
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", _ThisThread(), Warning, None, 0))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the application has reset its filters
            filters.remove(entry)


def printable(text: str) -> str:
    """Escape the control characters in text from a model, so that a terminal shows it as plain text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def one_line(problem: object, limit: int = 400) -> str:
    """Someone else's message as one printable line. A long one is cut in the middle: its end often names the cause."""
    words = " ".join(str(problem).split())
    tail = limit // 3
    return printable(words if len(words) <= limit else f"{words[: limit - tail]} ... {words[-tail:]}")


def cause_of(problem: BaseException) -> str:
    """An exception as one line. One that is not graphopt's own is named by its class."""
    return one_line(problem if isinstance(problem, GraphoptError) else f"{type(problem).__name__}: {problem}")


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 node`, `2,000 nodes`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def abridged(items: Sequence[str], limit: int) -> str:
    """`a, b and 3 more`."""
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with suggestions."""
    import difflib

    names = list(known)
    near = difflib.get_close_matches(name, names, n=3) or [other for other in names if name and name in other][:3]
    if near:
        return UsageError(f"unknown {kind} {name!r}; did you mean {' or '.join(map(repr, near))}?")
    if 0 < len(names) <= 8:
        return UsageError(f"unknown {kind} {name!r}; choose from {', '.join(map(repr, names))}")
    return UsageError(f"unknown {kind} {name!r}")
