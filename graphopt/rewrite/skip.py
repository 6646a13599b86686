"""How a rule declines a match."""

from typing import TypeVar

_T = TypeVar("_T")


class Skip(Exception):
    """Raised by a rule to decline. Nothing has changed, and `explain` shows the reason."""


def require(condition: object, reason: str) -> None:
    """Decline unless the condition holds. The reason says what is wrong if it does not."""
    if not condition:
        raise Skip(reason)


def known(fact: _T | None, what: str = "a fact that the rule needs") -> _T:
    """The fact, as in `known(x.shape)` or `known(w.array)`; declines if it is None."""
    if fact is None:
        raise Skip(f"{what} is not known")
    return fact
