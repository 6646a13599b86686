"""One generated instance of an operator."""

from typing import Any


class Call:
    """A node's inputs, its attributes, and the number of its outputs. None leaves an input or an attribute out."""

    def __init__(self, *inputs: Any, outputs: int = 1, **settings: Any) -> None:
        self.inputs, self.outputs, self.settings = list(inputs), outputs, settings
