"""Horizontal fusion: layers that read the same input become one wider layer and a Split."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from graphopt.ir import Node, Value, dims
from graphopt.ops import Trait
from graphopt.passes.common.slicing import split_into
from graphopt.passes.weights.projections import Projection, joined_constants, projection_of, rebuilt
from graphopt.rewrite import Ops, Rewriter, Skip, known, require, sweep_rule

_LEAST_SAVING = 2
_LEAST_FAN_IN = 64
"""With this many products behind each result, copying it once more in the Split is lost in the noise."""

_FEW_RESULTS = 4096
"""Up to this many, the copy costs less than starting another node."""

_LARGEST_WEIGHT = 64 << 20
_MAX_SIBLINGS = 256

Group = list[Projection]


@sweep_rule("MatMul", "Gemm", "Conv", "MatMulInteger")
def merge_sibling_projections(nodes: list[Node], rewriter: Rewriter) -> None:
    """Merge MatMuls, Gemms, 1-D Convs or MatMulIntegers of one input into one and a Split, if that saves two nodes.

    Weights that several layers share are merged for all of them or for none. Convs over images stay apart: runtimes
    keep those in a blocked layout, which a Split would break.
    """
    readers = Counter(node.inputs[0] for node in nodes)
    groups: dict[Hashable, Group] = {}
    for node in nodes:
        if readers[node.inputs[0]] > 1:
            with contextlib.suppress(Skip):
                projection = projection_of(node)
                groups.setdefault((projection.kind(), _view_rank(projection)), []).append(projection)
    sites: dict[Hashable, list[Group]] = {}
    for group in filter(_pays, _batches(groups.values())):
        constants = tuple((part.weight, part.weight_axis, *part.vectors.items()) for part in group)
        sites.setdefault(constants, []).append(group)
    for same_constants in sites.values():
        for accepted in _accepted(same_constants, rewriter):
            with contextlib.suppress(Skip):
                _merge(accepted, rewriter)


def _accepted(sites: list[Group], rewriter: Rewriter) -> Iterator[list[Group]]:
    """The sites as they are, or if the target objects, in parts whose weights are more alike."""
    group = sites[0]
    try:
        rewriter.ask_target(group[0].layer, [part.layer for part in group], ())
    except Skip:
        if len(group) >= 4:
            order = np.argsort([np.abs(known(part.weight.array)).max() for part in group], kind="stable")
            for half in map(sorted, np.array_split(order, 2)):
                if _pays([group[index] for index in half]):
                    yield from _accepted([[site[index] for index in half] for site in sites], rewriter)
    else:
        yield sites


def _batches(groups: Iterable[Group]) -> Iterator[Group]:
    """Each group in the graph's order, and a very large one in parts."""
    for group in groups:
        group.sort(key=lambda part: part.layer.position)
        yield from (group[start : start + _MAX_SIBLINGS] for start in range(0, len(group), _MAX_SIBLINGS))


def _view_rank(projection: Projection) -> int | None:
    """The rank that the result is reshaped to. If all siblings agree, one Reshape before the Split can serve them."""
    rank, user = None, projection.result.sole_user
    while user is not None and (Trait.RESHAPING in user.traits or (user.op == "Split" and rank is not None)):
        rank, user = user.output.rank, user.output.sole_user
    return rank


def _pays(group: Group) -> bool:
    first = group[0]
    saving = sum(len(part.nodes) for part in group) - max(len(part.nodes) for part in group) - 1
    if _view_rank(first) is not None:
        saving += len(group) - 1
    results = sum(dims.upper_bound(dims.product(part.result.shape or ())) for part in group)
    is_cheap = first.fan_in >= _LEAST_FAN_IN or results <= _FEW_RESULTS
    size = sum(known(part.weight.constant).nbytes for part in group)
    return saving >= _LEAST_SAVING and is_cheap and size <= _LARGEST_WEIGHT


def _merge(sites: Sequence[Group], rewriter: Rewriter) -> None:
    weights = [part.weight for part in sites[0]]
    require(len(set(weights)) == len(weights), "one weight is used twice")
    require(all(len(weight.users) == len(sites) for weight in weights), "another node shares a weight")
    require(all(node.alive for group in sites for part in group for node in part.nodes), "a layer has gone")
    constants = joined_constants(sites[0])
    for group in sites:
        matched = [node for part in group for node in part.nodes]
        op, replacements = _merged(group, constants, rewriter)
        if len(sites) > 1 and constants["weight"].graph is None:
            # The old weights go only with the last site, so the new ones must not count as growth at the first.
            rewriter.ask_target(matched[0], matched, op.needed_for(replacements.values()))
            constants = {
                role: rewriter.graph.add_initializer(known(value.constant), value.name)
                for role, value in constants.items()
            }
            op, replacements = _merged(group, constants, rewriter)
        rewriter.replace(matched[0], replacements, op, matched=matched)


def _merged(group: Group, constants: dict[str, Value], rewriter: Rewriter) -> tuple[Ops, dict[Value, Value]]:
    first = group[0]
    op = rewriter.builder(first.layer)
    whole = rebuilt(op, first, constants)
    axis = 1 if first.layer.op == "Conv" else known(first.result.rank) - 1
    split = split_into(op, whole, axis, [part.width for part in group])
    return op, {part.result: piece for part, piece in zip(group, split, strict=True)}


RULES = [merge_sibling_projections]
