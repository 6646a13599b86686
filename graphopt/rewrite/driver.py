"""The greedy rewrite driver: one worklist applies all rules, keeps shapes current, and removes dead nodes."""

from __future__ import annotations

import functools
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from graphopt.builder.cse import CSETable
from graphopt.builder.ops import Ops
from graphopt.builder.skip import Skip, known, require
from graphopt.errors import GraphoptWarning, RuleWarning, UsageError
from graphopt.ir import Node, Value
from graphopt.manager import Context, PassError, Rewrite
from graphopt.rewrite.discrete import Sensitivity
from graphopt.rewrite.matcher import sources_of
from graphopt.rewrite.patch import Patch
from graphopt.rewrite.worklist import Worklist

if TYPE_CHECKING:
    from graphopt.rewrite.rules import Rule

REWRITES_PER_NODE = 20
"""Beyond this many, rules must be undoing each other's work."""

_OLDEST_OPSET = 7  # before it, broadcasting and many attributes meant something else
_T = TypeVar("_T")


class Rewriter:
    """Applies rules to a model. A `node_rule` uses it to build and commit its rewrites."""

    def __init__(self, context: Context, rules: Sequence[Rule]) -> None:
        self.context = context
        self.graph = context.model.graph
        self.inference = context.infer_shapes()
        self.cse = CSETable()
        self.sensitive = Sensitivity(context.model)
        self.sources: frozenset[str] | None = None
        """The operators that feed the current node."""
        opset = self.graph.opsets.get("", _OLDEST_OPSET)
        self._rules = [rule for rule in rules if opset >= max(rule.opset, _OLDEST_OPSET)]
        self._candidates = _index_for(tuple(self._rules))
        self._worklist = Worklist(self.graph)
        self._shared: dict[Callable[[], Any], Any] = {}
        self._rule = rules[0] if rules else None
        self._recent: deque[str] = deque(maxlen=100)
        self._rewrites = 0

    # For rules

    def builder(self, root: Node) -> Ops:
        """A builder whose nodes will go into the graph of `root`."""
        return Ops(root.graph, self.inference.infer, self.cse)

    def state(self, factory: Callable[[], _T]) -> _T:
        """An object that lasts for this run, such as a cache. `factory` makes it on first use."""
        if factory not in self._shared:
            self._shared[factory] = factory()
        state: _T = self._shared[factory]
        return state

    def replace(
        self,
        root: Node,
        replacements: Mapping[Value, Value],
        op: Ops | None = None,
        *,
        matched: Iterable[Node] = (),
        saves: int = 0,
        exact: bool = False,
        grows: bool = False,
    ) -> None:
        """Check and commit a replacement of values, with the nodes that `op` has staged. Raises Skip if refused.

        `matched` are the nodes that it stands for besides the root. It must leave at least `saves` nodes fewer.
        `exact` says that this rewrite keeps every bit, although others of its rule may not. `grows` is as for `rule`.
        """
        patch = Patch(list(dict.fromkeys([root, *matched])), op.staged if op else (), replacements)
        require(not saves or patch.extra_nodes <= -saves, "it saves too few nodes")
        self.check(patch, grows=grows, trust_shape=True, exact=exact)
        self.commit(patch)

    def begin(
        self,
        root: Node,
        matched: Sequence[Node] = (),
        added: Sequence[Node] = (),
        *,
        exact: bool = False,
        constants: Sequence[tuple[Node, Value, Value]] = (),
    ) -> None:
        """Announce a rewrite that the rule makes by editing the graph itself. Raises Skip if it is not wanted.

        `matched` are all the nodes whose results it changes. `exact` is as for `replace`. `constants` tell the
        target of each node that gets another constant, with the old one and the new one.
        """
        if not (exact or known(self._rule).exact):
            nodes = [root, *matched]
            nodes += [inner for node in dict.fromkeys(nodes) for body in node.bodies for inner in body.walk()]
            self._check_rounding(nodes, (value for node in nodes for value in node.outputs))
        self.ask_target(root, matched or [root], added, constants)
        self._announce(root, matched or [root], added)

    def ask_target(
        self,
        root: Node,
        matched: Sequence[Node],
        added: Sequence[Node],
        constants: Sequence[tuple[Node, Value, Value]] = (),
    ) -> None:
        """Raises Skip if the rewrite forms what is illegal on the target, or worse there. `begin` and `check` ask."""
        name = known(self._rule).name
        rewrite = Rewrite(name, root, matched, added, constants, name in self.context.requested)
        if reason := self.context.target.why_not(rewrite):
            raise Skip(reason)

    def revisit(self, nodes: Iterable[Node]) -> None:
        """Try the rules again at nodes whose facts a rule has changed, which no edit would queue."""
        for node in nodes:
            self._worklist.changed(node)

    # The two steps of `replace`, for pattern rules

    def check(self, patch: Patch, *, grows: bool = False, trust_shape: bool = False, exact: bool = False) -> None:
        patch.check_types(trust_shape=trust_shape)
        require(grows or patch.extra_nodes <= 0, "it would add nodes")
        require(self.context.budget.allows(patch.growth), "its constants are past the size budget")
        if not (exact or known(self._rule).exact):
            self._check_rounding(patch.matched, patch.replacements)
        patch.check_valid()
        self.ask_target(patch.matched[0], patch.matched, patch.added)
        patch.check_placement()

    def commit(self, patch: Patch) -> None:
        self._announce(patch.matched[0], patch.matched, patch.added)
        self.context.budget.spend(patch.growth)
        patch.commit(self.inference)
        self._worklist.stale.difference_update(patch.added)
        for node in patch.added:
            self.cse.add(node)
        self._worklist.remove_orphans(*(old.producer for old in patch.replacements), *patch.added)

    def _check_rounding(self, matched: Sequence[Node], replaced: Iterable[Value]) -> None:
        if self.sensitive.is_touched(matched, replaced):
            raise Skip("the rule rounds differently, and a discrete result depends on every bit here")

    def _announce(self, root: Node, matched: Sequence[Node], added: Sequence[Node]) -> None:
        name = known(self._rule).name
        require(self.context.permits(Rewrite(name, root, matched, added)), "an instrument refused it")
        self._recent.append(name)
        self._rewrites += 1

    # The loop

    def run(self) -> None:
        if not self._rules:
            return
        total = len(self._worklist)
        limit = 100 + REWRITES_PER_NODE * total
        with self.graph.observed_by(self._worklist), self.graph.observed_by(self.sensitive), np.errstate(all="ignore"):
            settled_at = -1
            while settled_at != self._rewrites:
                visits = 0
                while self._step():
                    visits += 1
                    if not visits % 512:
                        for instrument in self.context.instruments:
                            instrument.on_progress(max(0, total - len(self._worklist)), total)
                    if self._rewrites > limit:
                        self._give_up()
                        return
                settled_at = self._rewrites
                for rule in self._rules:
                    self._attempt(rule, None)

    def _step(self) -> bool:
        """Look at one node. False if none is left."""
        worklist = self._worklist
        if (node := worklist.pop()) is not None:
            self._refresh(node)
            rules, late_rules = self._candidates_for(node)
            if not self._try(rules, node) and late_rules:
                worklist.postpone(node)
        elif (node := worklist.pop_postponed()) is not None:
            self._try(self._candidates_for(node)[1], node)
        return node is not None

    def _refresh(self, node: Node) -> None:
        worklist = self._worklist
        if node in worklist.stale:
            worklist.stale.discard(node)
            for value in self.inference.infer(node):
                for user in value.users:
                    worklist.changed(user)

    def _candidates_for(self, node: Node) -> tuple[list[Rule], list[Rule]]:
        """The rules that could match at a node: those to try at once, and the late ones."""
        if not node.outputs or (self.context.model.functions and self.context.model.callee(node)):
            return [], []
        self.sources = sources_of(node)
        key = node.op, self.sources
        if key not in self._candidates:
            rules = [rule for rule in self._rules if rule.could_match(*key)]
            self._candidates[key] = [rule for rule in rules if not rule.late], [rule for rule in rules if rule.late]
        return self._candidates[key]

    def _try(self, rules: list[Rule], node: Node) -> bool:
        for rule in rules:
            if self._attempt(rule, node):
                self._worklist.changed(node)
                return True
        return False

    def _attempt(self, rule: Rule, node: Node | None) -> bool:
        """Try a rule at a node, or let it finish. True if it edited the graph."""
        graph = self.graph
        edits = graph.edits
        self._rule = rule
        try:
            if node is None:
                rule.finish(self)
            else:
                rule.apply(node, self)
        except Skip:
            pass
        except Exception as error:
            failure = PassError.from_exception(rule.name, error, node)
            # A fault of ours costs the user one rewrite, unless it struck halfway through an edit.
            if not rule.origin.startswith("graphopt.") or graph.edits != edits:
                raise failure from error
            warnings.warn(f"{failure}; the rule was skipped", RuleWarning, stacklevel=2)
        if graph.edits == edits:
            return False
        self._worklist.remove_orphans(node)
        return True

    def _give_up(self) -> None:
        firing = ", ".join(name for name, _ in Counter(self._recent).most_common())
        ours = all(rule.origin.startswith("graphopt.") for rule in self._rules if rule.name in self._recent)
        message = f"the rules did not converge; still firing: {firing}"
        if not ours and any(rule.origin.startswith("graphopt.") for rule in self._rules if rule.name in self._recent):
            raise UsageError(f"a plugin and a built-in rule undo each other: {firing}; leave one out with --skip")
        warnings.warn(message, RuleWarning if ours else GraphoptWarning, stacklevel=2)


@functools.lru_cache(maxsize=16)
def _index_for(rules: tuple[Rule, ...]) -> dict[tuple[str, frozenset[str]], tuple[list[Rule], list[Rule]]]:
    """A cache, filled as nodes are visited and shared by all rounds and later runs of these rules."""
    return {}
