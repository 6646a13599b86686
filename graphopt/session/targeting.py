"""Optimizing for providers: no rewrite, and no inlining, takes work away from one that comes before the CPU."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Unpack

from graphopt.ir import Model, Node
from graphopt.ir.schema import qualified
from graphopt.manager import Context, PassManager, Pipeline, Rewrite
from graphopt.optimizer import Options
from graphopt.optimizer.planning import manager_for
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.passes.lowering.providers import is_taken
from graphopt.runtime.provider import CPUProvider, Provider, takes_call
from graphopt.shapes import infer_shapes
from graphopt.targets import find_target


def optimize_for(model: Model, providers: Sequence[Provider], /, **options: Unpack[Options]) -> None:
    """Optimize in place, and leave the shapes inferred.

    The first provider's target counts, if it has one. What stays illegal there is left to the others.
    """
    target = providers[0].target or find_target("smallest")
    if preferred := list(itertools.takewhile(lambda provider: provider.name != CPUProvider.name, providers)):
        objections = [functools.partial(_takes_work_away, model, provider) for provider in preferred]
        target = target.extend(target.name, objections=objections)
        options["keep_functions"] = _inline_refused_calls(model, preferred)
    options["target"], options["allow_illegal"] = target, True
    manager = manager_for(options)
    manager.pipeline = Pipeline([*manager.pipeline.parts, _update_shapes])
    manager.run(model)


def _update_shapes(model: Model, context: Context) -> None:
    """As a pass it is free, if nothing was edited since the optimizer's last inference."""
    context.infer_shapes()


def _takes_work_away(model: Model, provider: Provider, rewrite: Rewrite) -> str | None:
    """A node that the provider refuses may only take the place of one of its kind, or of none that it would run."""

    def is_refused(node: Node) -> bool:
        return not is_taken(model, node, provider)

    added = {node.op for node in rewrite.added if node.op != "Constant" and is_refused(node)}
    if not added:
        return None
    matched = [node for node in rewrite.matched if node.op != "Constant"]
    refused = [node.op for node in matched if is_refused(node)]
    if len(refused) < len(matched) and (new := added.difference(refused)):
        return f"{provider.name} would not run the {min(new)}"
    return None


def _inline_refused_calls(model: Model, providers: Sequence[Provider]) -> list[str]:
    """One level at a time, since a provider can judge a call only where its types are known. Gives those to keep."""
    kept: set[str] = set()
    inlined: set[str] = set()
    while model.functions:
        calls = [node for node in infer_shapes(model).graph.walk() if model.callee(node)]
        kept.update(call.op for call in calls if any(takes_call(provider, call) for provider in providers))
        refused = {call.op for call in calls} - kept
        if refused <= inlined:
            break
        inlined |= refused
        PassManager([inline_functions.configured(keep=sorted(_names(model) - (inlined - kept)))]).run(model)
    return sorted(kept & _names(model))


def _names(model: Model) -> set[str]:
    return {qualified(function.domain, function.name) for function in model.functions.values()}
