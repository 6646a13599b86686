"""Legalization: rewrites a model to what its target supports, and reports what stays illegal."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from graphopt.ir import DType, Model, Node
from graphopt.manager import Context, Pipeline, Target, graph_pass
from graphopt.manager.pipeline import PassLike
from graphopt.manager.report import Illegal
from graphopt.optimizer.illegal import IllegalModelError
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.initializers.constants import remove_dead_initializers
from graphopt.passes.legalize import lower_ranks, narrow_types
from graphopt.passes.lowering.expansion import expand_operators, why_not_expanded
from graphopt.passes.opset import LoweringError, convert_opset

_WIDE = (DType.INT64, DType.DOUBLE)


def fitted(pipeline: Pipeline, target: Target, *, assume_fits: bool = False) -> Pipeline:
    """The default pipeline, with the target's own passes and with those that its limits call for.

    Legalizing follows `simplify`, so that what the target lacks can first be folded away, or fused into what it has.
    """
    simplify = next(part for part in pipeline.parts if part.name == "simplify")
    before: list[PassLike] = list(target.before)
    after: list[PassLike] = [*target.after, remove_dead_nodes, remove_dead_initializers] if target.after else []
    if target.has_limits:
        before.insert(0, expand_foreign)
        after.insert(0, _Legalize([*_steps(target, assume_fits), simplify], name="legalize"))
    index = pipeline.parts.index(simplify)
    parts = [*pipeline.parts[:index], *before, simplify, *after, *pipeline.parts[index + 1 :]]
    return pipeline.with_parts(Pipeline(parts).parts)


def _steps(target: Target, assume_fits: bool) -> Iterator[PassLike]:
    yield expand_illegal
    if target.max_opset is not None:
        yield from (lower_to_target, expand_illegal)
    if target.max_rank is not None and target.max_rank >= 2:
        yield lower_ranks.configured(limit=target.max_rank)
    if wide := [dtype for dtype in _WIDE if not target.takes_type(dtype)]:
        yield narrow_types.configured(types=wide, assume_fits=assume_fits)


class _Legalize(Pipeline):
    """Rewrite what the target does not take, and simplify again if that changed anything."""

    def run(self, model: Model, context: Context) -> None:
        version = context.version
        for part in self.parts[:-1]:
            context.run(part)
        if context.version != version:
            context.run(self.parts[-1])


@graph_pass
def expand_foreign(model: Model, context: Context) -> None:
    """Write with standard operators those from other domains that the target does not take."""
    target = context.target
    if any(not node.is_standard for node in model.graph.walk()):
        lacked = expand_operators.configured(where=lambda node: not node.is_standard and target.needs_expansion(node))
        lacked.run(model, context)
    if target.domains is not None or target.operators is not None:  # a runtime may refuse the mere import
        used = {"", *(node.domain for root in model.roots() for node in root.walk())}
        used |= {function.domain for function in model.functions.values()}
        for domain in model.graph.opsets.keys() - used:
            del model.graph.opsets[domain]


@graph_pass
def expand_illegal(model: Model, context: Context) -> None:
    """Write each node that the target does not take with other operators, where its definition says how."""
    expand_operators.configured(where=context.target.needs_expansion, raise_opset=False).run(model, context)


@graph_pass
def lower_to_target(model: Model, context: Context) -> None:
    """Lower the opset to the highest that the target takes. If that fails, `check_legal` says why."""
    if (limit := context.target.max_opset) is not None and model.graph.opset > limit:
        with contextlib.suppress(LoweringError):
            convert_opset.configured(opset=limit).run(model, context)


@graph_pass
def check_legal(model: Model, context: Context, *, allow: bool = False) -> None:
    """Refuse a model that the target does not take. With `allow`, only list its illegal nodes in the report."""
    target = context.target
    context.infer_shapes()
    nodes = [node for root in model.roots() for node in root.walk() if not model.callee(node)]
    illegal = [Illegal(str(node), reason) for node in nodes for reason in _reasons(node, target)]
    listed = {item.node for item in illegal}
    illegal += [item for item in _opset_problems(model, target) if item.node not in listed]
    if illegal and not allow:
        raise IllegalModelError(target.name, illegal)
    context.report.illegal = illegal


def _reasons(node: Node, target: Target) -> Iterator[str]:
    """Each with what the user can do about it, or with why graphopt did not."""
    for reason in target.why_illegal(node):
        if reason.startswith(node.op) and (why := why_not_expanded(node, target.needs_expansion)):
            yield f"{reason}, and {why}"
        elif wide := next((dtype for dtype in _WIDE if reason.startswith(f"{dtype} ")), None):
            values = [value for value in (*node.operands, *node.outputs) if value.dtype is wide]
            if any((value.is_input or value.is_output) and value.graph and not value.graph.parent for value in values):
                yield f"{reason}; --narrow-interface changes the types of inputs and outputs"
            else:
                yield f"{reason}; --assume-fits narrows what cannot be shown to fit"
        else:
            yield reason + "; --dim and --input-shape fix them" * reason.startswith("dynamic sizes")


def _opset_problems(model: Model, target: Target) -> list[Illegal]:
    if target.max_opset is None or model.graph.opset <= target.max_opset:
        return []
    try:
        Context(model.copy(), target=target).run(convert_opset.configured(opset=target.max_opset))
    except LoweringError as problem:
        return [Illegal(node, f"it has no form at opset {target.max_opset}: {why}") for node, why in problem.refusals]
    return [Illegal("the model", f"opset {model.graph.opset} is not supported")]
