"""How each operator works on fewer axes. A rule gives a view for each output, or raises Skip."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import Trait
from graphopt.ops.sizes import Size, product, size, vector
from graphopt.passes.common.axes import normalized_axes, padded, reduced_axes
from graphopt.passes.legalize.reshaping import entries, sizes_after
from graphopt.passes.legalize.views import Groups, LowRankView, runs
from graphopt.rewrite import Ops, known, require, setting


@dataclass(frozen=True)
class Job:
    node: Node
    op: Ops
    limit: int
    view: Callable[[Value], LowRankView]

    @property
    def first(self) -> LowRankView:
        return self.view(self.node.operands[0])

    def again(self, *inputs: Value | None, **changes: object) -> Sequence[Value]:
        """The node's operator, on other inputs."""
        node = self.node
        return self.op.node(node.op, *inputs, outputs=len(node.outputs), **{**node.attributes, **changes}).outputs


Rule = Callable[[Job], Sequence[LowRankView]]
_RULES: dict[str | Trait, Rule] = {}


def rule_for(node: Node) -> Rule | None:
    found = (_RULES[key] for key in (node.op, *sorted(node.traits)) if key in _RULES)
    return next(found, None) if node.is_standard else None


def _rule(*keys: str | Trait) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def _shape(value: Value) -> Shape:
    return known(value.shape, "the shape")


# Sizes


@_rule(Trait.RESHAPING)
def _reshaping(job: Job) -> Sequence[LowRankView]:
    return [LowRankView(job.first.data, sizes_after(job.node, job.op, job.first.sizes))]


@_rule("Shape")
def _measured(job: Job) -> Sequence[LowRankView]:
    sizes = job.first.sizes[job.node.get("start") : job.node.get("end")]
    return [LowRankView(vector(job.op, sizes), [len(sizes)])]


@_rule("Size")
def _counted(job: Job) -> Sequence[LowRankView]:
    return [LowRankView(job.op.Size(job.first.data), [])]


@_rule("ConstantOfShape")
def _filled(job: Job) -> Sequence[LowRankView]:
    sizes = entries(job.op, job.node.operands[0])
    return [LowRankView(job.again(vector(job.op, [product(job.op, sizes)]))[0], sizes)]


# Element-wise operators and MatMul


@_rule(Trait.ELEMENTWISE, "CastLike", "Clip")
def _elementwise(job: Job) -> Sequence[LowRankView]:
    def flat(view: LowRankView) -> Value:
        return view.data if known(view.data.rank) <= job.limit else view.merged(job.op, [list(range(len(view.sizes)))])

    others = [
        value and (flat(job.view(value)) if (value.rank or 0) > job.limit else value) for value in job.node.inputs[1:]
    ]
    return [LowRankView(job.again(flat(job.first), *others)[0], job.first.sizes)]


def _stretched(op: Ops, view: LowRankView, axis: int, length: Size) -> LowRankView:
    data, middle = view.around(op, axis)
    target = [length if other == middle else 1 for other in range(known(data.rank))]
    return view.resized(op.Expand(data, vector(op, target)), axis, length)


def _aligned(
    job: Job, operands: Sequence[Value], result: Shape, limit: int, core: int = 0
) -> tuple[list[LowRankView], Groups]:
    """Views of one rank, and the runs of axes that they broadcast alike. The last `core` axes take no part."""
    shapes = [list(padded(_shape(value), len(result) + core)) for value in operands]
    views = [
        LowRankView(view.data, [*[1] * (len(result) + core - len(view.sizes)), *view.sizes])
        for view in map(job.view, operands)
    ]

    def key(axis: int) -> Hashable:
        column = [shape[axis] for shape in shapes]
        if result[axis] == 1:
            return None
        # A size that may or may not be 1 cannot be merged with another.
        return tuple(length == 1 for length in column) if {*column} <= {1, result[axis]} else axis

    while len(groups := runs([key(axis) for axis in range(len(result))])) > limit:
        stretchable = [
            axis for group in groups for axis in group if isinstance(found := key(axis), tuple) and any(found)
        ]
        require(stretchable, "too many of its dynamic sizes may be broadcast")
        axis = min(stretchable, key=lambda axis: length if isinstance(length := result[axis], int) else 1 << 30)
        length = next(view.sizes[axis] for view, shape in zip(views, shapes, strict=True) if shape[axis] != 1)
        for slot, shape in enumerate(shapes):
            if shape[axis] == 1:
                views[slot], shape[axis] = _stretched(job.op, views[slot], axis, length), result[axis]
    return views, groups


def _broadcast_sizes(
    job: Job, views: Sequence[LowRankView], operands: Sequence[Value], groups: Groups, y: Value, count: int
) -> list[Size]:
    result, sizes = _shape(job.node.output), []
    for axis in range(count):
        givers = (
            view
            for view, value in zip(views, operands, strict=True)
            if padded(_shape(value), len(result))[axis] == result[axis]
        )
        sizes.append(
            size(job.op, y, groups.index([axis]))
            if [axis] in groups
            else next(givers).sizes[axis]
            if result[axis] != 1
            else 1
        )
    return sizes


@_rule(Trait.BROADCASTING, "PRelu")
def _broadcasting(job: Job) -> Sequence[LowRankView]:
    operands, result = job.node.operands, _shape(job.node.output)
    views, groups = _aligned(job, operands, result, job.limit)
    (y,) = job.again(
        *(
            value if value.shape == () else view.merged(job.op, groups)
            for view, value in zip(views, operands, strict=True)
        )
    )
    return [LowRankView(y, _broadcast_sizes(job, views, operands, groups, y, len(result)))]


@_rule("MatMul")
def _matmul(job: Job) -> Sequence[LowRankView]:
    op, operands, result = job.op, job.node.operands, _shape(job.node.output)
    require(min(len(_shape(value)) for value in operands) > 1, "it multiplies by a vector")
    (a, b), groups = _aligned(job, operands, result[:-2], job.limit - 2, core=2)
    matrix = [[len(result) - 2], [len(result) - 1]]
    y = op.MatMul(
        *(
            value if value.rank == 2 else view.merged(op, groups + matrix)
            for view, value in zip((a, b), operands, strict=True)
        )
    )
    return [
        LowRankView(y, [*_broadcast_sizes(job, (a, b), operands, groups, y, len(result) - 2), a.sizes[-2], b.sizes[-1]])
    ]


@_rule("Expand")
def _expand(job: Job) -> Sequence[LowRankView]:
    op, (source, target), result = job.op, job.node.operands, _shape(job.node.output)
    given, lengths = padded(_shape(source), len(result)), entries(op, target)
    view = LowRankView(job.first.data, [*[1] * (len(result) - len(job.first.sizes)), *job.first.sizes])
    for axis, length in enumerate(lengths, len(result) - len(lengths)):
        if given[axis] != result[axis]:
            view = _stretched(op, view, axis, length)
            view = view.resized(view.data, axis, size(op, view.data, int(axis > 0)))
    return [view]


# Transposes


@_rule("Transpose")
def _transpose(job: Job) -> Sequence[LowRankView]:
    """Blocks of axes change places, one pair at a time, until one Transpose can do the rest."""
    op, source, order = job.op, job.first, list(setting(job.node, "perm"))
    wanted = [axis for axis in order if source.sizes[axis] != 1]
    data, present = source.data, sorted(wanted)
    while present != wanted:
        blocks = _blocks(present, wanted)
        goal = wanted if len(blocks) <= job.limit else _one_move(present, wanted, blocks, job.limit)
        blocks = _blocks(present, goal)
        held = sorted(blocks, key=lambda block: present.index(block[0]))
        data = op.Transpose(
            LowRankView(data, source.sizes).merged(op, held), perm=[held.index(block) for block in blocks]
        )
        present = goal
    return [LowRankView(data, [source.sizes[axis] for axis in order])]


def _blocks(present: list[int], wanted: list[int]) -> Groups:
    """The runs of axes that stay together, in the wanted order."""
    offsets = [present.index(axis) - place for place, axis in enumerate(wanted)]
    return [[wanted[place] for place in run] for run in runs(offsets)]


def _one_move(present: list[int], wanted: list[int], blocks: Groups, limit: int) -> list[int]:
    """An order that one Transpose reaches, and in which two blocks have joined."""
    if limit == 3:  # a block can only go to the end
        ending = next((index for index, block in enumerate(blocks[:-1]) if block[-1] == present[-1] and not index), -1)
        block = blocks[ending + 1]
        return [axis for axis in present if axis not in block] + block
    done = len(blocks[0]) * (blocks[0][0] == present[0])
    block = blocks[bool(done)]
    return wanted[:done] + block + [axis for axis in present[done:] if axis not in block]


# Operators that work along axes


@_rule("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax", "Split", "TopK")
def _along_axis(job: Job) -> Sequence[LowRankView]:
    node, op, view = job.node, job.op, job.first
    axis = node.get("axis") % len(view.sizes)
    if node.op.endswith("max") and node.opset < 13:  # it covers all later axes too
        matrix = view.merged(op, [list(range(axis)), list(range(axis, len(view.sizes)))])
        return [LowRankView(job.again(matrix, axis=1)[0], view.sizes)]
    data, middle = view.around(op, axis)
    results = job.again(data, *node.inputs[1:], axis=middle)
    return [view.resized(y, axis, *[size(op, y, middle)] if y.rank == data.rank else []) for y in results]


@_rule("CumProd", "CumSum")
def _cumulative(job: Job) -> Sequence[LowRankView]:
    data, middle = job.first.around(job.op, known(job.node.operands[1].ints, "the axis")[0])
    return [LowRankView(job.again(data, job.op.constant(middle, job.node.operands[1].dtype))[0], job.first.sizes)]


@_rule("Concat")
def _concat(job: Job) -> Sequence[LowRankView]:
    axis = job.node.get("axis")
    parts = [job.view(value).around(job.op, axis) for value in job.node.operands]
    y = job.op.Concat(*(data for data, _ in parts), axis=parts[0][1])
    return [job.first.resized(y, axis, size(job.op, y, parts[0][1]))]


@_rule("Gather")
def _gather(job: Job) -> Sequence[LowRankView]:
    op, indices, axis = job.op, job.view(job.node.operands[1]), job.node.get("axis")
    data, middle = job.first.around(op, axis)
    flat = indices.merged(op, [list(range(len(indices.sizes)))] if indices.sizes else [])
    return [job.first.resized(op.Gather(data, flat, axis=middle), axis, *indices.sizes)]


def _axis_by_axis(job: Job, axes: Sequence[int], change: Callable[[Value, int, int], Value]) -> Sequence[LowRankView]:
    """`change` is given the data, where the axis is in it, and which axis that was."""
    view = job.first
    for axis in axes:
        data, middle = view.around(job.op, axis)
        data = change(data, middle, axis)
        view = view.resized(data, axis, size(job.op, data, middle))
    return [view]


@_rule("Slice")
def _slice(job: Job) -> Sequence[LowRankView]:
    node, op = job.node, job.op
    count = len(node.get("starts")) if node.opset < 10 else known(node.operands[1].static_shape, "its starts")[0]
    axes = normalized_axes(setting(node, "axes") or range(count), len(job.first.sizes))

    def cut(data: Value, middle: int, axis: int) -> Value:
        slot = axes.index(axis)
        if node.opset < 10:
            return op.Slice(data, starts=[node.get("starts")[slot]], ends=[node.get("ends")[slot]], axes=[middle])

        def entry(value: Value | None) -> Value | None:
            return value and (
                op.Gather(value, [slot]) if value.ints is None else op.constant([value.ints[slot]], value.dtype)
            )

        return op.node("Slice", data, entry(node.input(1)), entry(node.input(2)), [middle], entry(node.input(4))).output

    return _axis_by_axis(job, axes, cut)


@_rule("Pad")
def _pad(job: Job) -> Sequence[LowRankView]:
    node, op, rank = job.node, job.op, len(job.first.sizes)
    pads = list(node.get("pads")) if node.opset < 11 else entries(op, node.operands[1])
    axes = normalized_axes(setting(node, "axes") or range(rank), rank)
    amounts = {axis: (pads[slot], pads[slot + len(axes)]) for slot, axis in enumerate(axes)}

    def pad(data: Value, middle: int, axis: int) -> Value:
        listed = [amount if other == middle else 0 for amount in amounts[axis] for other in range(known(data.rank))]
        return (
            job.again(data, pads=listed) if node.opset < 11 else job.again(data, vector(op, listed), node.input(2))
        )[0]

    return _axis_by_axis(job, [axis for axis in axes if amounts[axis] != (0, 0)], pad)


@_rule("Tile")
def _tile(job: Job) -> Sequence[LowRankView]:
    repeats = entries(job.op, job.node.operands[1])

    def tile(data: Value, middle: int, axis: int) -> Value:
        return job.op.Tile(
            data, vector(job.op, [repeats[axis] if other == middle else 1 for other in range(known(data.rank))])
        )

    return _axis_by_axis(job, [axis for axis, count in enumerate(repeats) if count != 1], tile)


@_rule(Trait.REDUCTION)
def _reduction(job: Job) -> Sequence[LowRankView]:
    node, op, view = job.node, job.op, job.first
    axes = reduced_axes(node)
    groups = runs([axis in axes for axis in range(len(view.sizes))])
    if len(groups) <= job.limit:
        covered = [index for index, group in enumerate(groups) if group[0] in axes]
        y = op.node(node.op, view.merged(op, groups), axes=covered).output
    else:
        is_mean = node.op == "ReduceMean" and node.output.dtype in (DType.FLOAT, DType.DOUBLE)
        is_sum = node.op == "ReduceSum" and node.output.dtype not in (DType.FLOAT16, DType.BFLOAT16)
        require(is_mean or is_sum or node.op in ("ReduceMax", "ReduceMin"), "it cannot be done in parts")
        y = _axis_by_axis(job, axes, lambda data, middle, _: op.node(node.op, data, axes=[middle]).output)[0].data
    kept = [axis for axis in range(len(view.sizes)) if node.get("keepdims") or axis not in axes]
    return [LowRankView(y, [1 if axis in axes else view.sizes[axis] for axis in kept])]


@_rule("LayerNormalization", "RMSNormalization")
def _normalization(job: Job) -> Sequence[LowRankView]:
    node, view = job.node, job.first
    axis, rank = node.get("axis") % len(view.sizes), len(view.sizes)
    require(rank - axis < job.limit, "it covers too many axes")
    require(all(len(_shape(value)) <= rank - axis for value in node.operands[1:]), "its scale varies between rows")
    rows = view.merged(job.op, [list(range(axis)), *([other] for other in range(axis, rank))])
    y, *statistics = job.again(rows, *node.inputs[1:], axis=1)
    return [
        LowRankView(y, view.sizes),
        *(LowRankView(value, [*view.sizes[:axis], *[1] * (rank - axis)]) for value in statistics),
    ]
