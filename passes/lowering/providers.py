"""Applies the lowering that each provider brings."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence

from graphopt.ir import Model, Node
from graphopt.runtime.provider import Lowering, Provider
from graphopt.shapes import infer_shapes


def prepared_for(model: Model, providers: Sequence[Provider]) -> Model:
    """A copy of an optimized model, in the form that the first provider prefers, with its shapes inferred."""
    prepare = _lowering(providers[0]).before_placement
    prepared = prepare(model) if prepare else None
    return infer_shapes(prepared or model.copy())


def lower_placed(model: Model, providers: Sequence[Provider]) -> None:
    for provider in providers:
        if lower := _lowering(provider).after_placement:
            lower(model, provider.name)


def is_taken(model: Model, node: Node, provider: Provider) -> bool:
    """Whether the provider can run the node, as it is or once it is lowered."""
    return not provider.refusal(node) or _lowering(provider).takes(model, node)


def _lowering(provider: Provider) -> Lowering:
    lowering: Lowering = pkgutil.resolve_name(found) if isinstance(found := provider.lowering, str) else found
    return lowering
