"""Splits a change of the graph into claims.

A region is the nodes whose results may have changed. Where a node outside it reads a value, the old and the new value
must be equal: that pair is an exit. If all exits hold, then every value outside the region is what it was, by induction
over the order of the nodes. So each exit is checked on the region's own nodes, with what they read as free inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import networkx as nx

from graphopt.ir import Node, TensorType, Value
from graphopt.ir.traits import Trait
from graphopt.testing.validation.claims import Claim, Excerpt
from graphopt.testing.validation.history import GraphChange, ModelSnapshot, NodeSnapshot, Operand, ValueFacts
from graphopt.testing.validation.identity import is_identical

_PATH_LENGTH = 24
_CONTEXT_DEPTH = 6
_MAX_FOLLOWERS = 64
_FEW_NODES = 32


class Exit(NamedTuple):
    old: Operand
    new: Operand


@dataclass(frozen=True)
class ChangedRegion:
    change: GraphChange
    facts_of: Callable[[Value], ValueFacts]
    nodes: Collection[Node]
    """Removed nodes belong to it too, and so does all that is in the body of one of these."""
    matched: Collection[Node] = ()
    """The nodes that the rule announced. A pass announces none."""
    cuts: Mapping[Value, Value] = field(default_factory=dict)
    """Inside the region, the old value that a new one is expected to equal. Each such pair is an exit too."""
    inputs: Mapping[Value, Value] = field(default_factory=dict)
    """The old input that a new one stands for, if the graph was built again."""
    has_context: bool = False
    """Whether its claims also compute their inputs from a few nodes further back."""

    @staticmethod
    def of(change: GraphChange, matched: Collection[Node], facts_of: Callable[[Value], ValueFacts]) -> ChangedRegion:
        old, new = change.before.records, change.after.records
        edited = [node for node in change.changed if node not in old or not new[node].is_rewired(old[node])]
        nodes = dict.fromkeys([*matched, *edited, *change.reinterpreted])
        region = ChangedRegion(change, facts_of, nodes, matched)
        if len(matched) <= _FEW_NODES and not set(change.changed).isdisjoint(matched):
            # A node that is edited in place may give another result, for which a later one makes up.
            return region.with_nodes(region.paths_to(matched))
        return region

    def with_nodes(self, nodes: Iterable[Node]) -> ChangedRegion:
        return replace(self, nodes=dict.fromkeys([*self.nodes, *nodes]), cuts={})

    def holds(self, record: NodeSnapshot | None, state: ModelSnapshot) -> bool:
        if record is None:
            return False
        if record.node in self.nodes or record.node not in self.change.after.records or not record.node.alive:
            return True
        return any(owner in self.nodes for owner in state.owners(record))

    @functools.cached_property
    def exits(self) -> dict[Exit, list[Node | None]]:
        """Those that are not plainly identical, each with its readers. None stands for the model's caller."""
        before, after = self.change.before, self.change.after
        outputs = [value for node in self.nodes if node.alive for value in node.outputs]
        found: dict[Exit, list[Node | None]] = {Exit(old, new): [] for new, old in self.cuts.items()}
        readers: list[tuple[Node | None, Iterable[Operand | None], Iterable[Operand | None]]]
        readers = [(None, before.outputs, after.outputs)]
        for node in dict.fromkeys([*self.change.changed, *(user for value in outputs for user in _readers(value))]):
            if node in after.records and not self.holds(after.records[node], after) and not _is_dead(node):
                readers.append((node, before.records[node].reads, after.records[node].reads))
        for reader, olds, news in readers:
            for old, new in zip(olds, news, strict=True):
                if old and new and (old is not new or self.holds(after.record_for(new), after)):
                    found.setdefault(Exit(old, new), []).append(reader)
        return {pair: readers for pair, readers in found.items() if not self._is_identical(pair)}

    def _is_identical(self, pair: Exit) -> bool:
        def is_settled(old: Value, new: Value) -> bool:
            if self.cuts.get(new) is old:
                return (old, new) != pair
            return self.inputs.get(new, new) is old and not self.holds(
                self.change.after.record_for(new), self.change.after
            )

        return is_identical(self.change, *pair, is_settled)

    def with_measurements(self) -> ChangedRegion:
        """Of a value that is only measured, the elements may change."""
        readers = [[reader for reader in group if reader and _measures(reader)] for group in self.exits.values()]
        only = [
            node
            for group, measuring in zip(self.exits.values(), readers, strict=True)
            if group == measuring
            for node in measuring
        ]
        return replace(self.with_nodes(only), cuts=self.cuts) if only else self

    def groups(self) -> list[list[Exit]]:
        """The exits, with those together that are computed by some of the same nodes."""
        joined: nx.utils.UnionFind[Exit | tuple[int, Node]] = nx.utils.UnionFind()
        for side, state in enumerate((self.change.before, self.change.after)):
            seen: set[Node] = set()
            for pair in self.exits:
                pending: list[tuple[Operand | None, NodeSnapshot | None]] = [(pair[side], None)]
                while pending:
                    value, reader = pending.pop()
                    record = state.record_for(value)
                    if isinstance(value, Value) and record and self._opens(state, (), value, record, reader):
                        joined.union(pair, (side, record.node))
                        if record.node not in seen:
                            seen.add(record.node)
                            pending += [(read, record) for read in record.reads]
        groups: dict[object, list[Exit]] = {}
        for pair in self.exits:
            groups.setdefault(joined[pair], []).append(pair)
        return list(groups.values())

    def claim(self, exits: list[Exit]) -> Claim:
        claim, before, after = self._claim(exits, ())
        inputs = {*before.inputs, *after.inputs}
        # A rule may look past the nodes that it matched, so that the new nodes start from other values than the old.
        unshared = {value for value in after.inputs if self._aliases.get(value, value) not in before.inputs}
        data = {
            value for side in (before, after) for value, copy in side.inputs.items() if claim.inputs[copy.name].is_data
        }
        extra = set(self._between(data, unshared & data))
        if self.has_context:
            extra.update(self._context(inputs))
        return self._claim(exits, extra)[0] if extra else claim

    def _claim(self, exits: list[Exit], extra: Collection[Node]) -> tuple[Claim, Excerpt, Excerpt]:
        before, after = (
            Excerpt(state, functools.partial(self._opens, state, extra), self.change.before.records)
            for state in (self.change.before, self.change.after)
        )
        return Claim.between(before, after, exits, self.facts_of, self._aliases), before, after

    @functools.cached_property
    def _aliases(self) -> dict[Value, Value]:
        return {**self.inputs, **self.cuts}

    @functools.cached_property
    def _cut_values(self) -> set[Value]:
        return {*self.cuts, *self.cuts.values()}

    def _opens(
        self,
        state: ModelSnapshot,
        extra: Collection[Node],
        value: Value,
        record: NodeSnapshot,
        reader: NodeSnapshot | None,
    ) -> bool:
        node = record.node
        if reader is not None and value in self._cut_values:
            return False
        if node in extra:
            return True
        facts = self.facts_of(value)
        if not self.holds(record, state):
            return not (isinstance(facts.type, TensorType) and facts.type.dtype)  # no feed can be made up for it
        if node.alive or reader is None or not isinstance(facts.type, TensorType) or facts.type.shape is None:
            return True
        # What has only died with the rewrite is left out wherever its facts say all that is read of it.
        is_described = _measures(reader.node) or (facts.contents is not None and node not in self.matched)
        return not (is_described and self.matched)

    def _between(self, inputs: Collection[Value], unshared: Collection[Value]) -> Iterator[Node]:
        for value in inputs if unshared else ():
            targets = [other for other in (inputs if value in unshared else unshared) if other is not value]
            yield from _paths(self.change.before, [value], set(targets).__contains__, _CONTEXT_DEPTH + 2)

    def paths_to(self, nodes: Collection[Node], exits: Iterable[Exit] = ()) -> list[Node]:
        """The nodes on short paths of the old graph that lead from the region to one of these nodes or exits."""
        state = self.change.before
        reads = [read for node in nodes if node in state.records for read in state.records[node].inputs]
        reads += [pair.old for pair in exits]
        return _paths(state, reads, lambda value: value.producer in self.nodes, _PATH_LENGTH)

    def _context(self, inputs: Iterable[Value]) -> set[Node]:
        """The light nodes before some values. They may show that one is never negative, or has some rank."""
        found: set[Node] = set()
        layer: Iterable[Operand | None] = inputs
        for _ in range(_CONTEXT_DEPTH):
            records = [record for record in map(self.change.before.record_for, layer) if record]
            light = [record for record in records if not (record.bodies or Trait.HEAVY in record.node.traits)]
            layer = [
                read for item in light if item.node not in found and not _measures(item.node) for read in item.inputs
            ]
            found.update(record.node for record in light)
        return found

    def guards(self) -> list[Node]:
        """The If nodes around it whose condition says something of a value that it reads."""
        state = self.change.before
        records = [state.records[node] for node in self.nodes if node in state.records]
        reads = {read for record in records for read in record.inputs}
        conditions = {
            owner: state.records[owner].inputs[0]
            for record in records
            for owner in state.owners(record)
            if owner.op == "If" and owner.alive and owner not in self.nodes
        }
        return [
            owner
            for owner, condition in conditions.items()
            if condition in reads or _paths(state, [condition], reads.__contains__, _CONTEXT_DEPTH)
        ]

    def rewired_readers(self, exits: Iterable[Exit]) -> list[Node]:
        """The nodes that were given another operand, which was not announced as the replacement of the old one."""
        return [
            reader
            for pair in exits
            if pair.old is not pair.new and not (isinstance(pair.old, Value) and pair.old.producer in self.matched)
            for reader in self.exits[pair]
            if reader is not None
        ]

    def junction(self, exits: Collection[Exit]) -> list[Node]:
        """The nearest node that the elements of two exits both reach, and the nodes on the way to it."""
        origins = {reader: pair for pair in exits for reader in self.exits[pair] if reader is not None}
        met = [reader for pair in exits for reader in self.exits[pair] if reader and origins[reader] != pair]
        layer = list(origins)
        for _ in range(_CONTEXT_DEPTH):
            if met:
                break
            steps = [(node, user) for node in layer for value in node.outputs for user in value.users]
            layer = []
            for node, user in steps:
                if not (user.is_marker or _measures(node)):
                    layer += [user] if user not in origins else []
                    met += [user] if origins.setdefault(user, origins[node]) != origins[node] else []
        return [*met[:1], *self.paths_to(met[:1])]

    def followers(self, exits: Iterable[Exit], passes: Callable[[Node], bool]) -> list[Node]:
        """The nearest nodes after some exits. The search goes on through those that `passes` holds for."""
        found = list(dict.fromkeys(reader for pair in exits for reader in self.exits[pair] if reader is not None))
        graphs = {node.graph for node in self.nodes}
        found = [node for node in found if not graphs.intersection(node.bodies)]
        for node in found:
            if passes(node) and len(found) < _MAX_FOLLOWERS:
                users = (user for value in node.outputs for user in value.users if not user.is_marker)
                found += [user for user in dict.fromkeys(users) if user not in found]
        return found


def _paths(
    state: ModelSnapshot, starts: Iterable[Operand | None], is_end: Callable[[Value], bool], length: int
) -> list[Node]:
    """The nodes by which elements get from a value that `is_end` holds for to one of `starts`."""
    readers: dict[Value, list[Value]] = {value: [] for value in starts if isinstance(value, Value)}
    layer = list(readers)
    for _ in range(length):
        current, layer = layer, []
        for value in current:
            record = state.record_for(value)
            for read in record.inputs if record and not (is_end(value) or _measures(record.node)) else ():
                if isinstance(read, Value):
                    layer += [read] if read not in readers else []
                    readers.setdefault(read, []).append(value)
    reached = [reader for value in readers if is_end(value) for reader in readers[value]]
    on_path: dict[Value, None] = {}
    while reached:
        if (value := reached.pop()) not in on_path:
            on_path[value] = None
            reached += readers[value]
    return [value.producer for value in on_path if value.producer]


def _readers(value: Value) -> Iterator[Node]:
    """A node with bodies reads what they return."""
    for user in value.users:
        if reader := user.graph.owner if user.is_marker else user:
            yield reader


def _measures(node: Node) -> bool:
    return Trait.MEASURING in node.traits


def _is_dead(node: Node) -> bool:
    return bool(node.outputs) and not any(value.users for value in node.outputs)
