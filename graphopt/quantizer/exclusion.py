"""Layers excluded from quantization. They are named as in the original, and tracked through rewrites."""

import re
from collections.abc import Iterator, Sequence

from graphopt.errors import UsageError, unknown_name
from graphopt.ir import Model, Node
from graphopt.manager import Instrument, Rewrite, graph_pass
from graphopt.passes.quantization.layers import OPERATORS


class Exclusion(Instrument):
    """Called with a node, it says whether that stays float."""

    def __init__(self, patterns: Sequence[str]) -> None:
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise UsageError(f"exclude takes names of layers and operators, not {pattern!r}")
        # Only * is special, since names are full of brackets.
        self._patterns = {text: re.compile(".*".join(map(re.escape, text.split("*"))), re.DOTALL) for text in patterns}
        self._nodes: set[Node] = set()

        @graph_pass
        def find_excluded_layers(model: Model) -> None:
            """Find the layers that stay float."""
            self._find(model)

        self.find_layers = find_excluded_layers

    def __call__(self, node: Node) -> bool:
        return node in self._nodes or node.op in self._patterns or (bool(node.name) and node.name in self._patterns)

    def _find(self, model: Model) -> None:
        layers = {node: list(_names(node)) for node in model.graph.walk() if node.op in OPERATORS}
        for text, pattern in self._patterns.items():
            found = [node for node, names in layers.items() if text == node.op or any(map(pattern.fullmatch, names))]
            if not found and text not in OPERATORS:
                raise unknown_name(
                    "layer", text, [*sorted(OPERATORS), *(n for names in layers.values() for n in names)]
                )
            self._nodes.update(found)

    def allows(self, rewrite: Rewrite) -> bool:
        """What replaces an excluded layer is excluded too. So it must not be merged with another layer."""
        excluded = {node in self._nodes for node in (rewrite.root, *rewrite.matched) if node.op in OPERATORS}
        if excluded == {True}:
            self._nodes.update(node for node in rewrite.added if node.op in OPERATORS)
        return len(excluded) < 2


def _names(layer: Node) -> Iterator[str]:
    values = [*layer.outputs]
    for value in layer.operands:
        source = value.producer.operands[0] if value.producer and value.producer.op == "Transpose" else value
        values += [source] if source.constant is not None else []
    return filter(None, (layer.name, *(value.name for value in values)))
