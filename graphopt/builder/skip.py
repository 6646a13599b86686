"""`Skip`, `require` and `known`: how a rule rejects a match, or an expansion rejects a node."""

from typing import TypeVar

_T = TypeVar("_T")


class Skip(Exception):
    """Raised by a rule to decline. Nothing has changed, and `explain` shows the reason."""


class NotKnown(Skip):
    """A fact is missing. It may be known later, such as at run time."""


class OpsetTooOld(Skip):
    """The builder was asked for an operator, a setting or a type that the graph's opset lacks."""


def require(condition: object, reason: str) -> None:
    """Reject the match unless the condition holds. `reason` says what is wrong, for `explain`."""
    if not condition:
        raise Skip(reason)


def known(fact: _T | None, what: str = "a fact that the rule needs") -> _T:
    """Return the argument, as in `known(x.shape)` or `known(w.array)`. If it is None, reject the match."""
    if fact is None:
        raise NotKnown(f"{what} is not known")
    return fact
