"""Fitting a model to its providers: where each node runs, and the copies between them. None of it needs a device."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.ir import Model, Node
from graphopt.manager import Context, Pass
from graphopt.passes.lowering.cuda import fused_for
from graphopt.passes.placement.memcpy import insert_copies
from graphopt.passes.placement.place import place_nodes
from graphopt.passes.placement.report import PlacementReport
from graphopt.runtime.devices.resolve import Request, resolve_providers

__all__ = ["InsertMemcpy", "PlaceNodes", "PlacementReport", "explain_placement", "insert_copies", "place_nodes"]


class PlaceNodes(Pass):
    """Choose a provider for each node. Shapes must have been inferred."""

    def __init__(self, providers: Sequence[Request]) -> None:
        self.providers = resolve_providers(providers, strict=True, must_run=False)
        self.reasons: dict[Node, str] = {}
        """After a run: why each node that is not on the first provider is not."""

    def run(self, model: Model, context: Context) -> None:
        self.reasons = place_nodes(model.graph, self.providers)


class InsertMemcpy(Pass):
    """Add a MemcpyFromHost or MemcpyToHost wherever a value of a placed model crosses between host and device."""

    def __init__(self, providers: Sequence[Request]) -> None:
        self.providers = resolve_providers(providers, strict=True, must_run=False)

    def run(self, model: Model, context: Context) -> None:
        insert_copies(model.graph, self.providers)


def explain_placement(model: Model, providers: Sequence[Request]) -> PlacementReport:
    """Where a session would run each node of a model that is already optimized. The model is left as it is."""
    resolved = resolve_providers(providers, strict=True, must_run=False)
    model = fused_for(model, resolved)
    reasons = place_nodes(model.graph, resolved)
    insert_copies(model.graph, resolved)
    return PlacementReport.of(model.graph, resolved, reasons)
