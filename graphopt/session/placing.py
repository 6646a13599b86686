"""The way from a portable model to one that is ready to run on several providers."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.errors import UnsupportedError
from graphopt.ir import Model
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.executor import Executor
from graphopt.runtime.provider import CPUProvider, Provider
from graphopt.session.options import GraphOptimizationLevel, SessionOptions


def forbids_fallback(options: SessionOptions) -> bool:
    return options.config.get("session.disable_cpu_ep_fallback") == "1"


def build_placed_executor(
    portable: Model, providers: Sequence[Provider], devices: DeviceGroup, options: SessionOptions
) -> Executor:
    """Place the nodes of a copy of the model, insert the copies, fuse what a GPU runs as one kernel, and plan it."""
    from graphopt.passes.lowering.cuda import fuse_chains, fused_for
    from graphopt.passes.placement import insert_copies, place_nodes
    from graphopt.runtime.cuda.provider import CUDAProvider

    optimize = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
    model = fused_for(portable, providers) if optimize else portable.copy()
    reasons = place_nodes(model.graph, providers)
    others = [provider for provider in providers if provider.name != CPUProvider.name]
    for node, reason in reasons.items() if forbids_fallback(options) else ():
        if all(provider.refusal(node) for provider in others):
            raise UnsupportedError(f"{node} would fall back to the CPU, which the options forbid ({reason})")
    insert_copies(model.graph, providers)
    for provider in others:
        if isinstance(provider, CUDAProvider):
            fuse_chains(model.graph, provider.name)
    return Executor(model, providers, move=devices.move if devices.devices else None)
