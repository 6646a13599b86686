"""The greedy rewrite driver: one worklist applies all rules, keeps shapes current, and removes dead nodes."""

from __future__ import annotations

import contextlib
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
from graphopt.rewrite.index import Candidates, index_for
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
        self.sources: frozenset[str] | None = None
        """The operators that feed the current node."""
        opset = self.graph.opsets.get("", _OLDEST_OPSET)
        self._rules = [rule for rule in rules if opset >= max(rule.opset, _OLDEST_OPSET)]
        self._index = index_for(tuple(self._rules))
        self._worklist = Worklist(self.graph)
        self._observing = contextlib.ExitStack()
        self._begun: list[Node] = []
        """The nodes whose results the rule in hand has changed by edits of its own."""
        self._shared: dict[Callable[[], Any], Any] = {}
        self._rule = rules[0] if rules else None
        self._recent: deque[str] = deque(maxlen=100)
        self._rewrites = 0

    # For rules

    @functools.cached_property
    def sensitive(self) -> Sensitivity:
        """The values that decide a discrete result. Edits are followed from the first time that a rule asks."""
        sensitive = Sensitivity(self.context.model)
        self._observing.enter_context(self.graph.observed_by(sensitive))
        return sensitive

    def builder(self, root: Node) -> Ops:
        """A builder whose nodes will go into the graph of `root`."""
        return Ops(root._graph, self.inference.infer, self.cse)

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
        nodes = list(dict.fromkeys([root, *matched])) if matched else [root]
        patch = Patch(nodes, op.staged if op else (), replacements)
        require(not saves or patch.saves(saves), "it saves too few nodes")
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

        `matched` are all the nodes whose results it changes, and they are queued again afterwards. `exact` is as for
        `replace`. `constants` tell the target of each node that gets another constant, with the old and the new one.
        """
        if not (exact or known(self._rule).exact):
            nodes = [root, *matched]
            nodes += [inner for node in dict.fromkeys(nodes) for body in node.bodies for inner in body.walk()]
            self._check_rounding(nodes, (value for node in nodes for value in node.outputs))
        self._announce(self._accepted_by_target(root, matched or [root], added, constants))
        self._begun += matched

    def ask_target(
        self,
        root: Node,
        matched: Sequence[Node],
        added: Sequence[Node],
        constants: Sequence[tuple[Node, Value, Value]] = (),
    ) -> None:
        """Raises Skip if the rewrite forms what is illegal on the target, or worse there. `begin` and `check` ask."""
        self._accepted_by_target(root, matched, added, constants)

    def _accepted_by_target(
        self, root: Node, matched: Sequence[Node], added: Sequence[Node], constants: Sequence[tuple[Node, Value, Value]]
    ) -> Rewrite:
        name = known(self._rule).name
        rewrite = Rewrite(name, root, matched, added, constants, name in self.context.requested)
        if reason := self.context.target.why_not(rewrite):
            raise Skip(reason)
        return rewrite

    # The two steps of `replace`, for pattern rules

    def check(self, patch: Patch, *, grows: bool = False, trust_shape: bool = False, exact: bool = False) -> None:
        patch.check_types(trust_shape=trust_shape)
        if not (grows or patch.saves(0)):
            raise Skip("it would add nodes")
        if (growth := patch.growth) and not self.context.budget.allows(growth):
            raise Skip("its constants are past the size budget")
        if not (exact or known(self._rule).exact):
            self._check_rounding(patch.matched, patch.replacements)
        patch.check_valid()
        patch.description = self._accepted_by_target(patch.matched[0], patch.matched, patch.added, ())
        patch.check_placement()

    def commit(self, patch: Patch) -> None:
        self._announce(patch.description)
        self.context.budget.spend(patch.growth)
        patch.commit(self.inference)
        for node in patch.added:
            self._worklist.stale.discard(node)
            self.cse.add(node)
        self._worklist.remove_orphans(*[old._producer for old in patch.replacements], *patch.added)

    def _check_rounding(self, matched: Sequence[Node], replaced: Iterable[Value]) -> None:
        if self.sensitive.is_touched(matched, replaced):
            raise Skip("the rule rounds differently, and a discrete result depends on every bit here")

    def _announce(self, rewrite: Rewrite) -> None:
        if not self.context.permits(rewrite):
            raise Skip("an instrument refused it")
        self._recent.append(rewrite.rule)
        self._rewrites += 1

    # The loop

    def run(self) -> None:
        if not self._rules:
            return
        total = len(self._worklist)
        with self._observing, self.graph.observed_by(self._worklist), np.errstate(all="ignore"):
            settled_at = -1
            while settled_at != self._rewrites:
                if not self._drain(total):
                    self._give_up()
                    return
                settled_at = self._rewrites
                for rule in self._rules:
                    self._try([rule], None)

    def _drain(self, total: int) -> bool:
        """Visit nodes until none is left. False if the rules do not converge."""
        worklist, limit, visits = self._worklist, 100 + REWRITES_PER_NODE * total, 0
        while self._rewrites <= limit:
            if (node := worklist.pop()) is not None:
                if node in worklist.stale:
                    self._refresh(node)
                rules, late_rules = self._candidates_for(node)
                if not self._try(rules, node) and late_rules:
                    worklist.postpone(node)
            elif (node := worklist.pop_postponed()) is not None:
                self._try(self._candidates_for(node)[1], node)
            else:
                return True
            visits += 1
            if not visits % 512:
                self.context.progress(max(0, total - len(worklist)), total)
        return False

    def _refresh(self, node: Node) -> None:
        """Infer a node again. Facts that change queue their users."""
        self._worklist.stale.discard(node)
        for value in self.inference.infer(node):
            for user in value.users:
                self._worklist.changed(user)

    def _candidates_for(self, node: Node) -> Candidates:
        model = self.context.model
        if not node._outputs or (model.functions and model.callee(node)):
            return [], []
        self.sources = sources_of(node)
        return self._index[node.op, self.sources]

    def _try(self, rules: list[Rule], node: Node | None) -> bool:
        """Try rules at a node until one edits the graph, and tell whether one did. Without a node, let them finish."""
        store = self.graph._store
        edits = store.edits
        for rule in rules:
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
                if not rule.origin.startswith("graphopt.") or store.edits != edits:
                    raise failure from error
                warnings.warn(f"{failure}; the rule was skipped", RuleWarning, stacklevel=2)
            if store.edits != edits:
                self._requeue(node)
                return True
        return False

    def _requeue(self, root: Node | None) -> None:
        worklist = self._worklist
        if self._begun:
            for node in self._begun:
                if node._next is not None:
                    worklist.changed(node)
            self._begun.clear()
        worklist.remove_orphans(root)
        if root is not None and root._next is not None:
            worklist.changed(root)

    def _give_up(self) -> None:
        firing = ", ".join(name for name, _ in Counter(self._recent).most_common())
        ours = all(rule.origin.startswith("graphopt.") for rule in self._rules if rule.name in self._recent)
        message = f"the rules did not converge; still firing: {firing}"
        if not ours and any(rule.origin.startswith("graphopt.") for rule in self._rules if rule.name in self._recent):
            raise UsageError(f"a plugin and a built-in rule undo each other: {firing}; leave one out with --skip")
        warnings.warn(message, RuleWarning if ours else GraphoptWarning, stacklevel=2)
