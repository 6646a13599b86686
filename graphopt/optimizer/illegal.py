"""The error for a result that its target does not support."""

from collections.abc import Sequence

from graphopt.errors import UnsupportedError, counted
from graphopt.manager.report import Illegal


class IllegalModelError(UnsupportedError):
    """The target does not support the result. `illegal` has each node, with the reason."""

    def __init__(self, target: str, illegal: Sequence[Illegal]) -> None:
        super().__init__(target, illegal)
        self.target, self.illegal = target, illegal

    @property
    def headline(self) -> str:
        return f"the target {self.target} does not take {counted(len({item.node for item in self.illegal}), 'node')}"

    def __str__(self) -> str:
        return f"{self.headline}, such as {self.illegal[0].node}: {self.illegal[0].reason}"
