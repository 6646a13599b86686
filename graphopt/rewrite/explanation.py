"""Why a rule did not match."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphopt.errors import UsageError, printable
from graphopt.ir import Model, Node
from graphopt.manager import Context
from graphopt.manager.pipeline import resolve
from graphopt.rewrite.driver import Rewriter
from graphopt.rewrite.pattern_rule import PatternRule

_SHOWN = 10


@dataclass(frozen=True)
class Miss:
    """The closest that a rule came at one node. `progress` grows with how much of the pattern matched."""

    node: str
    reason: str
    progress: int


@dataclass(frozen=True)
class Explanation:
    rule: str
    matches: list[str]
    """The nodes at which it would fire."""
    misses: list[Miss]
    """The closest first."""

    def __str__(self) -> str:
        lines = [f"{node}: matches" for node in self.matches] + [f"{m.node}: {m.reason}" for m in self.misses]
        if len(lines) > _SHOWN:
            lines[_SHOWN:] = [f"and {len(lines) - _SHOWN} more"]
        return "\n".join(map(printable, lines))


def explain(rule: PatternRule | str, model: Model) -> Explanation:
    """Try a rule at every node that could be its root, and report why it did not fire. The model is not changed."""
    found = resolve(rule)
    if not isinstance(found, PatternRule):
        raise UsageError(f"{found.name} has no pattern to explain")
    if not isinstance(model, Model):
        raise UsageError(f"explain takes a graphopt.Model, not a {type(model).__name__}: see graphopt.load")
    if model.graph.opset < found.opset:
        reason = f"the rule needs opset {found.opset}, and the model has {model.graph.opset}"
        return Explanation(found.name, [], [Miss("the model", reason, 0)])
    rewriter = Rewriter(Context(model.copy(), requested=[found.name]), [found])
    ops = found.matcher.ops
    outcomes = {node: _closest_miss(found, node, rewriter) for node in rewriter.graph.walk() if node.op in ops}
    if not outcomes:
        return Explanation(found.name, [], [Miss("the model", f"it has no {' or '.join(sorted(ops))} node", 0)])
    misses = sorted((miss for miss in outcomes.values() if miss), key=lambda miss: -miss.progress)
    return Explanation(found.name, [str(node) for node, miss in outcomes.items() if miss is None], misses)


def _closest_miss(rule: PatternRule, node: Node, rewriter: Rewriter) -> Miss | None:
    misses = [Miss(str(node), "its inputs do not match", -1)]

    def note(progress: int, reason: str) -> None:
        misses.append(Miss(str(node), reason, progress))

    with np.errstate(all="ignore"):
        if rule.patch(node, rewriter, note) is not None:
            return None
    return max(misses, key=lambda miss: miss.progress)
