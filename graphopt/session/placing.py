"""The way from a portable model to one that is ready to run on several providers."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.errors import UnsupportedError
from graphopt.ir import Model
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.executor import Executor
from graphopt.runtime.provider import CPUProvider, Provider


def build_placed_executor(
    portable: Model, providers: Sequence[Provider], devices: DeviceGroup, *, cpu_fallback: bool = True
) -> Executor:
    """Place the nodes of a copy of the model, insert the copies, fuse what a GPU runs as one kernel, and plan it."""
    from graphopt.passes.placement.chains import fuse_chains
    from graphopt.passes.placement.memcpy import insert_copies
    from graphopt.passes.placement.place import place_nodes
    from graphopt.runtime.cuda.provider import CUDAProvider

    model = portable.copy()
    reasons = place_nodes(model.graph, providers)
    others = [provider for provider in providers if provider.name != CPUProvider.name]
    for node, reason in () if cpu_fallback else reasons.items():
        if all(provider.refusal(node) for provider in others):
            raise UnsupportedError(f"{node} would fall back to the CPU, which the options forbid ({reason})")
    insert_copies(model.graph, providers)
    for provider in others:
        if isinstance(provider, CUDAProvider):
            fuse_chains(model.graph, provider.name)
    return Executor(model, providers, move=devices.move if devices.devices else None)
