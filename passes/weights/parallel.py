"""Horizontal fusion of independent, similar chains of tiny layers into one chain of grouped layers."""

import contextlib
from collections.abc import Hashable, Sequence
from itertools import islice

import numpy as np

from graphopt.ir import Node, Value, reads
from graphopt.ops import Trait
from graphopt.passes.common.axes import static_size
from graphopt.passes.common.constants import is_dense
from graphopt.passes.common.neighbours import made_by, operation
from graphopt.passes.common.slicing import split_into
from graphopt.passes.weights.edits import may_rewrite
from graphopt.rewrite import Ops, Rewriter, Skip, known, sweep_rule

_LEAST_SAVING = 4
_MAX_CHAINS = 64
_MAX_KINDS = 32
"""Each kind of chain costs one walk over the graph."""

Chain = list[Node]


@sweep_rule("Conv")
def merge_parallel_gates(nodes: list[Node], rewriter: Rewriter) -> None:
    """Merge independent chains of Convs on pooled channels, such as a feature pyramid's gates, into grouped Convs."""
    kinds: dict[Hashable, list[Chain]] = {}
    taken: set[Node] = set()
    for node in sorted(filter(_is_pooled_conv, nodes), key=lambda node: node.position):
        if node not in taken:
            chain = _chain(node)
            taken.update(chain)
            kinds.setdefault((node.graph, node.operands[0].type, *map(_kind, chain)), []).append(chain)
    for chains in islice(filter(_pays, kinds.values()), _MAX_KINDS):
        for independent in filter(_pays, _by_depth(chains)):
            for as_mean in (False, True):  # the second form is for a target that objects to the first
                with contextlib.suppress(Skip):
                    _merge(independent, rewriter, as_mean=as_mean)
                    break


def _is_pooled_conv(node: Node) -> bool:
    if node.op != "Conv":
        return False
    data, weight, *bias = node.operands
    single = all(value.shape and set(value.shape[2:]) == {1} for value in (data, weight, node.output))
    return single and may_rewrite(weight) and all(map(is_dense, bias))


def _chain(head: Node) -> Chain:
    chain = [head]
    while (user := chain[-1].output.sole_user) is not None and user.graph is head.graph:
        if Trait.ELEMENTWISE not in user.traits and not _is_pooled_conv(user):
            break
        chain.append(user)
    return chain


def _kind(node: Node) -> Hashable:
    return operation(node), tuple(value.shape for value in node.operands[1:])


def _pays(chains: Sequence[Chain]) -> bool:
    return (len(chains) - 1) * len(chains[0]) - 2 >= _LEAST_SAVING


def _by_depth(chains: Sequence[Chain]) -> list[list[Chain]]:
    """The chains, sorted by the most of them that lie on a path to each. None depends on another of its own depth."""
    heads = {chain[0]: chain for chain in chains}
    depths: dict[Node | None, int] = {}
    levels: dict[int, list[Chain]] = {}
    for node in chains[0][0].graph.nodes:
        depths[node] = max((depths.get(value.producer, 0) for value in reads(node)), default=0) + (node in heads)
        if node in heads:
            levels.setdefault(depths[node], []).append(heads[node])
    return [level[:_MAX_CHAINS] for level in levels.values()]


def _merge(chains: Sequence[Chain], rewriter: Rewriter, *, as_mean: bool) -> None:
    op = rewriter.builder(chains[0][0])
    pooled = [chain[0].operands[0] for chain in chains]
    value = op.Concat(*(_as_mean(op, source) if as_mean else source for source in pooled), axis=1)
    for stage in zip(*chains, strict=True):
        constants = [_stacked(values) for values in zip(*(node.operands[1:] for node in stage), strict=True)]
        groups = {"group": stage[0].get("group") * len(chains)} if constants else {}
        value = op.like(stage[0], value, *constants, **groups)
    width = static_size(chains[0][-1].output, 1)
    pieces = split_into(op, value, 1, [width] * len(chains))
    replacements = {chain[-1].output: piece for chain, piece in zip(chains, pieces, strict=True)}
    rewriter.replace(chains[0][0], replacements, op, matched=[node for chain in chains for node in chain])


def _as_mean(op: Ops, pooled: Value) -> Value:
    pool = made_by(pooled, "GlobalAveragePool")
    return op.ReduceMean(pool.operands[0], axes=list(range(2, known(pooled.rank)))) if pool else pooled


def _stacked(constants: Sequence[Value]) -> Value:
    return Value.of(np.concatenate([known(value.array) for value in constants]))


RULES = [merge_parallel_gates]
