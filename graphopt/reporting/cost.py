"""The cost of one run (FLOPs and memory) at given sizes, with the assumptions behind it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from graphopt.errors import UsageError
from graphopt.ir import Model, Node, TensorType, Value
from graphopt.manager import PassManager
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.passes.cleanup.no_ops import remove_identity
from graphopt.passes.control_flow import carried, trip_counts
from graphopt.passes.deploy.shapes import drop_ill_formed_branches, set_input_shapes
from graphopt.passes.folding import fold_constants
from graphopt.passes.shapes.constants import fold_known_contents
from graphopt.reporting.summary import Port
from graphopt.reporting.tally import Tally, tally
from graphopt.rewrite import RuleSet
from graphopt.shapes import infer_shapes

_Shapes = Mapping[str, Sequence[int | str | None]]

_GUESSES = ((128, False), (224, False), (512, False), (512, True), (1, False))
"""The size to assume for axes other than a batch, and whether only a last axis gets it."""
_CLARIFYING_ROUNDS = 8


@dataclass(frozen=True)
class Caveat:
    """A note about the nodes of one operator, such as why they were not counted."""

    operator: str
    reason: str
    nodes: int
    example: str


@dataclass(frozen=True)
class Cost:
    input_types: dict[str, str]
    assumed: dict[str, int]
    """The sizes that nobody gave, by the dimension's name, or as `input[axis]` if it has none."""
    problem: str
    """Why the model cannot run at the assumed sizes, if it cannot."""
    multiply_adds: int
    flops: int
    multiply_adds_by_operator: dict[str, int]
    flops_by_operator: dict[str, int]
    peak_activation_bytes: int
    peak_at: str
    unsized_values: int
    uncounted: list[Caveat]
    control_flow: list[Caveat]


def measure(model: Model, input_shapes: _Shapes | None = None, dims: Mapping[str, int] | None = None) -> Cost:
    """The model is left as it is. Raises UsageError for an unknown name, and for given sizes that it cannot run at."""
    model = model.copy()
    PassManager([inline_functions]).run(model)
    input_shapes, dims = _resolve_places(model, input_shapes or {}, dims or {})
    if input_shapes or dims:
        PassManager([set_input_shapes.configured(shapes=input_shapes, sizes=dims), drop_ill_formed_branches]).run(model)
    model, assumed, problem = _fully_sized(model)
    counts = _count(model)
    return Cost(
        input_types={value.name: str(value.declared) for value in model.graph.inputs if value.initializer is None},
        assumed=assumed,
        problem=problem,
        multiply_adds=counts.multiply_adds.total(),
        flops=counts.flops.total(),
        multiply_adds_by_operator=dict((+counts.multiply_adds).most_common()),
        flops_by_operator=dict((+counts.flops).most_common()),
        peak_activation_bytes=counts.peak_bytes,
        peak_at=str(counts.peak_at or ""),
        unsized_values=counts.unsized_values,
        uncounted=_grouped(counts.uncounted),
        control_flow=_grouped(counts.guesses),
    )


def _resolve_places(model: Model, input_shapes: _Shapes, dims: Mapping[str, int]) -> tuple[_Shapes, dict[str, int]]:
    """A size can be given under the name that it is assumed under, which for an unnamed axis is `input[axis]`."""
    shapes, named = dict(input_shapes), dict(dims)
    for value in model.graph.inputs:
        for axis, size in enumerate(_sizes(value)):
            if isinstance(size, str) and size == f"{value.name}[{axis}]" and size in named:
                shape = list(shapes.get(value.name) or Port.of(value).shape or ())
                shape[axis : axis + 1] = [named.pop(size)]
                shapes[value.name] = shape
    return shapes, named


def _fully_sized(model: Model) -> tuple[Model, dict[str, int], str]:
    """A copy without dynamic inputs, at the first guess that it can run at. If there is none, it says why."""
    for value in model.graph.inputs:
        if value.initializer is not None:
            model.graph.freeze_input(value)
    failures: list[tuple[dict[str, int], str]] = []
    for length, only_last in _GUESSES:
        assumed = _guess(model, length, only_last)
        if all(assumed != tried for tried, _ in failures):
            sized = _with_sizes(model, assumed)
            try:
                PassManager([drop_ill_formed_branches]).run(sized)
            except UsageError as problem:
                failures.append((assumed, str(problem)))
            else:
                return sized, assumed, ""
    return _with_sizes(model, failures[0][0]), *failures[0]


def _sizes(value: Value) -> list[int | str]:
    """Each dynamic axis of an input goes by its name, or by its place if it has no name that means anything."""
    sizes: list[int | str] = []
    for axis, size in enumerate(Port.of(value).shape or ()):
        is_telling = isinstance(size, int) or any(map(str.isalnum, size or ""))
        sizes.append(size if size is not None and is_telling else f"{value.name}[{axis}]")
    return sizes


def _guess(model: Model, length: int, only_last: bool) -> dict[str, int]:
    assumed: dict[str, int] = {}
    for sizes in map(_sizes, model.graph.inputs):
        for axis, label in enumerate(sizes):
            if isinstance(label, str):
                is_batch = "batch" in label.lower() or (axis < len(sizes) - 1 and (axis == 0 or only_last))
                assumed.setdefault(label, 1 if is_batch else length)
    for label in assumed:  # exporters write sizes such as `past + sequence`
        terms = [term.strip() for term in label.split("+")]
        if len(terms) > 1 and all(term in assumed or term.isdecimal() for term in terms):
            assumed[label] = sum(assumed[term] if term in assumed else int(term) for term in terms)
    return assumed


def _with_sizes(model: Model, assumed: Mapping[str, int]) -> Model:
    sized = model.copy()
    for value in sized.graph.inputs:
        if isinstance(value.declared, TensorType) and value.declared.shape:
            shape = tuple(assumed[size] if isinstance(size, str) else size for size in _sizes(value))
            sized.graph.set_input_type(value, replace(value.declared, shape=shape))
    return sized


def _count(model: Model) -> Tally:
    """Inference does not follow sizes through floats, nor see a while loop's trip count. Rewriting may show it."""
    counts = tally(infer_shapes(model))
    rules = RuleSet([remove_identity, fold_constants, fold_known_contents, *trip_counts.RULES, *carried.RULES])
    clarify = PassManager([rules, "remove_dead_nodes"])
    for _ in range(_CLARIFYING_ROUNDS):
        if not _doubts(counts) or not clarify.run(model).changed:
            break
        clearer = tally(infer_shapes(model))
        if _doubts(clearer) >= _doubts(counts):
            break
        counts = clearer
    return counts


def _doubts(counts: Tally) -> int:
    return counts.unsized_values + len(counts.guesses)


def _grouped(remarks: list[tuple[Node, str]]) -> list[Caveat]:
    groups: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    for node, reason in remarks:
        groups[node.op, reason].append(node)
    caveats = [Caveat(op, reason, len(nodes), str(nodes[0])) for (op, reason), nodes in groups.items()]
    return sorted(caveats, key=lambda caveat: -caveat.nodes)
