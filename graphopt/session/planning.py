"""Builds an executor from a portable model: a copy of it is placed, lowered and planned."""

from __future__ import annotations

import os
from collections.abc import Sequence

from graphopt.builder.expansion import has_expansion
from graphopt.errors import UnsupportedError
from graphopt.ir import Model, Node
from graphopt.ir.registry import Registry
from graphopt.manager import PassManager
from graphopt.passes.lowering.expansion import expand_operators
from graphopt.passes.lowering.providers import is_taken, lower_placed, prepared_for
from graphopt.passes.lowering.rounding import correctly_rounded
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.devices.resolve import Request, resolve_providers
from graphopt.runtime.executor import Executor
from graphopt.runtime.provider import CompilingProvider, CPUProvider, Provider
from graphopt.session.options import SessionOptions
from graphopt.session.prepare import Source, given_model, make_portable, optimizes
from graphopt.session.targeting import optimize_for
from graphopt.shapes import infer_shapes


def build_executor(
    portable: Model, providers: Sequence[Provider], devices: DeviceGroup, options: SessionOptions
) -> Executor:
    portable = correctly_rounded(expanded(portable, providers, options))
    if len(providers) == 1:
        model, compiled = portable.copy(), {}
    else:
        from graphopt.passes.placement import insert_copies
        from graphopt.session.regions import compile_regions

        model = _placed(portable, providers, options)
        compiled = compile_regions(model, providers, may_fall_back=not forbids_fallback(options))
        insert_copies(model.graph, providers)
    lower_placed(model, [provider for provider in providers if not isinstance(provider, CompilingProvider)])
    return Executor(model, providers, move=devices.move if devices.devices else None, compiled=compiled)


def place(source: Source, providers: Sequence[Request], *, registry: Registry | None = None) -> Model:
    """A model as a session would optimize it for some providers, with `node.provider` set. It needs no device."""
    options, resolved = SessionOptions(), resolve_providers(providers, strict=True, must_run=False)
    portable = make_portable(given_model(source, options, registry), options, resolved)
    return _placed(correctly_rounded(expanded(portable, resolved, options)), resolved, options)


def host_provider(options: SessionOptions) -> Provider:
    """The native one, unless it is turned off or cannot load."""
    if options.config.get("graphopt.jit", os.environ.get("GRAPHOPT_JIT", "1")) == "0":
        return CPUProvider()
    from graphopt.runtime.cpu.provider import load_tuned_provider

    winograd = options.config.get("graphopt.winograd") != "0"
    rounds = options.config.get("session.qdq_matmulnbits_accuracy_level") == "4"
    threads = options.intra_op_num_threads
    return load_tuned_provider(threads=threads, winograd=winograd, rounds_activations=rounds) or CPUProvider()


def forbids_fallback(options: SessionOptions) -> bool:
    return options.config.get("session.disable_cpu_ep_fallback") == "1"


def expanded(portable: Model, providers: Sequence[Provider], options: SessionOptions) -> Model:
    """The model, or a copy in which the operators that lack a kernel are written with standard ones."""
    devices = [provider for provider in providers if provider.name != CPUProvider.name] or providers

    def lacks_kernel(node: Node) -> bool:
        return not node.is_standard and not any(is_taken(portable, node, provider) for provider in devices)

    if not any(lacks_kernel(node) and has_expansion(node) for node in portable.graph.walk()):
        return portable
    try:
        PassManager([expand_operators.configured(where=lacks_kernel)]).run(model := portable.copy())
    except UnsupportedError:  # the opset cannot be raised, so what needs a newer one runs as a call
        PassManager([expand_operators.configured(where=lacks_kernel, raise_opset=False)]).run(model := portable.copy())
    if not optimizes(options):
        return infer_shapes(model)
    optimize_for(model, providers)
    return model


def _placed(portable: Model, providers: Sequence[Provider], options: SessionOptions) -> Model:
    """A copy with its nodes placed."""
    from graphopt.passes.placement import place_nodes

    model = prepared_for(portable, providers) if optimizes(options) else portable.copy()
    reasons = place_nodes(model.graph, providers)
    others = [provider for provider in providers if provider.name != CPUProvider.name]
    for node, reason in reasons.items() if forbids_fallback(options) else ():
        if all(provider.refusal(node) for provider in others):
            raise UnsupportedError(f"{node} would fall back to the CPU, which the options forbid ({reason})")
    return model
