"""LayerNormalization, InstanceNormalization and RMSNormalization from means and variances."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from graphopt.ir import Shape, Value, dims
from graphopt.passes.common.constants import filling
from graphopt.passes.common.neighbours import following, made_by
from graphopt.passes.common.views import reshape
from graphopt.passes.fusions import statistics
from graphopt.passes.fusions.parameters import NO_BIAS, filled, lies_along, require_ordinary_scale
from graphopt.passes.fusions.scalar_arithmetic import require_fusable_type, size_of
from graphopt.passes.fusions.statistics import Reduced
from graphopt.rewrite import Match, Ops, P, known, require, rule

_LONGEST_UNIT_SCALE = 1 << 14
"""LayerNormalization needs a scale. One of all ones is made only up to this length."""

data, radicand, average = P.var("data"), P.var("radicand"), P.var("mean")
scale, bias = P.var("scale"), P.var("bias")

root = P.Sqrt(radicand) | radicand**0.5
inverse = P.Reciprocal(root) | 1 / root | radicand**-0.5
gain = inverse | P.Mul(inverse, scale) | scale / root

deviation = (data - average).shared()

divided = data / root | P.Mul(data, gain)
mean_in_bias = P.Add(P.Mul(data, gain), bias - P.Mul(average, gain))  # as Keras has it
standardized = deviation / root | P.Mul(deviation, gain) | mean_in_bias


class Normalization(NamedTuple):
    """What a match computes: `(x - mean) / sqrt(variance + epsilon)`, or without the mean, and what comes after."""

    match: Match
    rows: Reduced
    epsilon: float

    @property
    def scale(self) -> Value | None:
        """The factor in the pattern, or else the one that its result meets next."""
        after = following(self.match.root.output, "Mul")
        return self.match.get(scale) or (after and after[0])

    def is_scaled_along(self, axes: Collection[int]) -> bool:
        return self.scale is not None and lies_along(self.scale, self.rows.shape, axes)

    def replacement(
        self,
        op: Ops,
        axes: Collection[int],
        build: Callable[[Value | None, Value | None], Value],
        *,
        takes_bias: bool = True,
    ) -> dict[Value, Value]:
        """Have `build` make the operator, with the scale and the bias that it can take: those that lie along `axes`."""
        m, shape = self.match, self.rows.shape
        last, factor, term = m.root.output, m.get(scale), m.get(bias)
        if factor is None and term is None and (step := following(last, "Mul")) and lies_along(step[0], shape, axes):
            factor, last = step
        require_ordinary_scale(factor)
        if factor is not None and not lies_along(factor, shape, axes):
            result = op.Mul(build(None, None), factor)
            return {last: result if term is None else op.Add(result, term)}
        if term is None and takes_bias and (step := following(last, "Add")) and lies_along(step[0], shape, axes):
            term, last = step
        if term is not None and not lies_along(term, shape, axes):
            return {last: op.Add(build(factor, None), term)}
        return {last: build(factor, term)}


def _read(m: Match, *, centered: bool) -> Normalization:
    require_fusable_type(m[data])
    spread, epsilon = statistics.less_epsilon(m[radicand])
    rows = statistics.variance(spread) if centered else statistics.mean_square(spread)
    rows.require_aligned(m[radicand])
    require(rows.data is m[data], "it divides another value than it measures")
    if centered:
        require(statistics.mean(m[average]) == rows, "the mean is that of another value")
        rows.require_aligned(m[average])
    require_ordinary_scale(m.get(scale))
    return Normalization(m, rows, epsilon)


def _with_axes_last(op: Ops, rows: Reduced, build: Callable[[Value], Value]) -> Value:
    if rows.is_trailing:
        return build(rows.data)
    order = [*(axis for axis in range(len(rows.shape)) if axis not in rows.axes), *rows.axes]
    result = build(op.Transpose(rows.data, perm=order))
    return op.Transpose(result, perm=[order.index(axis) for axis in range(len(order))])


def _row_norm(op: Ops, kind: str, norm: Normalization) -> dict[Value, Value]:
    rows = norm.rows
    sizes: Shape = tuple(rows.shape[axis] for axis in rows.axes)
    length = dims.product(sizes)
    require(dims.lower_bound(length) > 0, "the rows may be empty, which onnxruntime refuses")
    short = isinstance(length, int) and length <= _LONGEST_UNIT_SCALE
    require(short or norm.is_scaled_along(rows.axes), "there is no scale, and the rows are too long to make one")

    def build(factor: Value | None, term: Value | None) -> Value:
        factor = filled(op, 1, sizes, rows.data.dtype) if factor is None else reshape(op, factor, sizes)
        parameters = factor, term and reshape(op, term, sizes)
        settings = {"axis": -len(sizes), "epsilon": norm.epsilon}
        return _with_axes_last(op, rows, lambda moved: op.node(kind, moved, *parameters, outputs=1, **settings).output)

    return norm.replacement(op, rows.axes, build, takes_bias=kind == "LayerNormalization")


def _is_per_instance(rows: Reduced) -> bool:
    return rows.is_trailing and rows.axes[0] == 2


@rule(standardized, opset=17, exact=False)
def fuse_layer_normalization(m: Match, op: Ops) -> dict[Value, Value]:
    """`(x - mean) / Sqrt(variance + epsilon) * scale + bias` is LayerNormalization; over inner axes, transposed."""
    norm = _read(m, centered=True)
    per_channel = _is_per_instance(norm.rows) and norm.is_scaled_along([1]) and norm.rows.shape[1] != 1
    require(not per_channel, "it is an InstanceNormalization")
    return _row_norm(op, "LayerNormalization", norm)


@rule(divided, opset=23, exact=False)
def fuse_rms_normalization(m: Match, op: Ops) -> dict[Value, Value]:
    """`x / Sqrt(mean(x * x) + epsilon) * scale` is RMSNormalization."""
    norm = _read(m, centered=False)
    require(norm.rows.is_trailing, "the axes are not the last ones")
    return _row_norm(op, "RMSNormalization", norm)


def _instance_norm(op: Ops, norm: Normalization) -> dict[Value, Value]:
    rows = norm.rows
    length = dims.product(rows.shape[axis] for axis in rows.axes)
    require(dims.lower_bound(length) > 0, "the rows may be empty, which crashes onnxruntime")

    def normalize(source: Value, factor: Value | None = None, term: Value | None = None) -> Value:
        channels = known(source.shape, "the shape")[1:2]
        parameters = (
            filled(op, neutral, size_of(op, source, 1), source.dtype) if given is None else reshape(op, given, channels)
            for neutral, given in ((1, factor), (NO_BIAS, term))
        )
        return op.InstanceNormalization(source, *parameters, epsilon=norm.epsilon)

    def normalize_rows(source: Value) -> Value:
        shape = known(source.shape, "the shape")
        outer = len(shape) - len(rows.axes)
        if outer == 2:
            return normalize(source)
        return reshape(op, normalize(reshape(op, source, (dims.product(shape[:outer]), 1, *shape[outer:]))), shape)

    if _is_per_instance(rows):
        return norm.replacement(op, [1], lambda factor, term: normalize(rows.data, factor, term))
    result, m = _with_axes_last(op, rows, normalize_rows), norm.match
    if scale in m:
        result = op.Mul(result, m[scale])
    return {m.root.output: op.Add(result, m[bias]) if bias in m else result}


def _is_textbook_layer_norm(norm: Normalization) -> bool:
    """The spelling that runtimes recognize in models from before opset 17, and run as one kernel."""
    m = norm.match
    spread, _ = statistics.less_epsilon(m[radicand])
    plain = m.root.op == "Div" and made_by(spread, "ReduceMean") is not None
    return plain and norm.rows.is_trailing and norm.is_scaled_along(norm.rows.axes)


@rule(standardized, exact=False)
def fuse_instance_normalization(m: Match, op: Ops) -> dict[Value, Value]:
    """`(x - mean) / Sqrt(variance + epsilon)` is InstanceNormalization, with a scale and a bias per channel."""
    norm = _read(m, centered=True)
    require(not _is_textbook_layer_norm(norm), "it is a LayerNormalization")
    return _instance_norm(op, norm)


@rule(standardized, exact=False)
def layer_norm_as_instance_norm(m: Match, op: Ops) -> dict[Value, Value]:
    """Before opset 17, a LayerNormalization of three axes is InstanceNormalization, then its scale and its bias."""
    require(op.opset < 17, "the opset has LayerNormalization")
    norm = _read(m, centered=True)
    require(_is_per_instance(norm.rows), "it would need reshaping, and then be slower than what runtimes make of it")
    return _instance_norm(op, norm)


instance_norm = P.InstanceNormalization(data, P.var("ones"), P.var("zeros"))


@rule(instance_norm * scale, opset=17, exact=False)
def instance_norm_to_layer_norm(m: Match, op: Ops) -> dict[Value, Value]:
    """InstanceNormalization without parameters, scaled along the axes that it covers, is LayerNormalization."""
    factor, term = map(filling, m[instance_norm].inputs[1:])
    require(factor == 1 and repr(term) == repr(NO_BIAS), "it has a scale or a bias of its own")
    require_fusable_type(m[data])
    rank = known(m[data].rank, "the rank")
    require(rank > 2, "it is ill-formed")
    norm = Normalization(m, Reduced(m[data], tuple(range(2, rank))), m[instance_norm].epsilon)
    require(norm.is_scaled_along(norm.rows.axes), "the scale lies along other axes")
    return _row_norm(op, "LayerNormalization", norm)


RULES = [
    fuse_layer_normalization,
    fuse_instance_normalization,
    layer_norm_as_instance_norm,
    instance_norm_to_layer_norm,
    fuse_rms_normalization,
]
