"""Placement: assigns each node to a provider, and inserts the copies between them. It needs no real device."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.ir import Model, Node
from graphopt.manager import Context, Pass
from graphopt.passes.lowering.providers import prepared_for
from graphopt.passes.placement.memcpy import insert_copies
from graphopt.passes.placement.place import place_nodes, remove_copies
from graphopt.passes.placement.report import PlacementReport, count_regions
from graphopt.runtime import Request, resolve_providers
from graphopt.runtime.provider import Provider

__all__ = [
    "InsertMemcpy",
    "PlaceNodes",
    "PlacementReport",
    "explain_placement",
    "insert_copies",
    "place_nodes",
    "remove_copies",
]


class PlaceNodes(Pass):
    """Choose a provider for each node."""

    def __init__(self, providers: Sequence[Request]) -> None:
        self.providers = resolve_providers(providers, strict=True, must_run=False)
        self.reasons: dict[Node, str] = {}
        """After a run: why each node that is not on the first provider is not."""

    def run(self, model: Model, context: Context) -> None:
        self.reasons = _infer_and_place(model, context, self.providers)


class InsertMemcpy(Pass):
    """Add a MemcpyFromHost or MemcpyToHost wherever a value crosses between host and device.

    A model that has not been placed is placed first.
    """

    def __init__(self, providers: Sequence[Request]) -> None:
        self.providers = resolve_providers(providers, strict=True, must_run=False)

    def run(self, model: Model, context: Context) -> None:
        if not any(node.provider for node in model.graph.walk()):
            _infer_and_place(model, context, self.providers)
        insert_copies(model.graph, self.providers)


def _infer_and_place(model: Model, context: Context, providers: Sequence[Provider]) -> dict[Node, str]:
    remove_copies(model.graph)  # inference does not see through them
    context.infer_shapes()
    return place_nodes(model.graph, providers)


def explain_placement(model: Model, providers: Sequence[Request]) -> PlacementReport:
    """Where a session would run each node of a model that is already optimized. The model is left as it is."""
    resolved = resolve_providers(providers, strict=True, must_run=False)
    model = prepared_for(model, resolved)
    reasons = place_nodes(model.graph, resolved)
    regions = count_regions(model.graph, resolved)
    insert_copies(model.graph, resolved)
    return PlacementReport.of(model.graph, resolved, reasons, regions)
