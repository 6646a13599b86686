"""Range analysis: which int64 values fit in int32, and which doubles are exactly floats."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphopt.ir import Array, Dim, DType, Graph, Model, Node, Value, dims
from graphopt.ops import Trait
from graphopt.rewrite import Sensitivity

NARROW = {DType.INT64: DType.INT32, DType.DOUBLE: DType.FLOAT}
LARGEST = 2**31 - 1
"""No tensor has a larger size, or more elements."""

_Range = tuple[int, int]
_ANY: _Range = (-(2**63), 2**63 - 1)
_INT32: _Range = (-LARGEST - 1, LARGEST)

_POSITIONS = {
    **dict.fromkeys(["ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "SequenceLength", "Shape", "Size"], 0),
    **dict.fromkeys(["MaxPool", "TopK", "Unique"], 1),
}
"""The first of the outputs that are positions or counts."""

_CHECKED = {
    **dict.fromkeys(["Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Scatter", "ScatterElements"], 1),
    **dict.fromkeys(["ScatterND", "Split", "TopK"], 1),
    "ConstantOfShape": 0,
}
"""The input that a run fails on, unless it holds positions or sizes."""

PICKING = frozenset({"Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Relu", "TopK", "Unique"})
"""Each element of the first result is an element of an operand, or 0."""


def data_operands(node: Node) -> list[Value]:
    """Those of the same type as the first result, by the signature."""
    schema = node.schema
    if schema is None or not schema.outputs:
        return []
    pairs = ((value, schema.input(slot)) for slot, value in enumerate(node.inputs))
    return [value for value, found in pairs if value and found and found.type_name == schema.outputs[0].type_name]


def only_moves(node: Node) -> bool:
    return node.is_standard and (
        Trait.COPYING in node.traits or (node.op.startswith("Scatter") and node.get("reduction", "none") == "none")
    )


def fitting_values(model: Model, *, assume: bool) -> set[Value]:
    """With `assume`, also every value that no oversized constant reaches and no discrete result depends on."""
    nodes = list(model.graph.walk())
    values = [value for graph in model.graph.graphs() for value in graph.values() if value.dtype in NARROW]
    ranges = _Ranges(model, nodes)
    fitting = {value for value in values if value.dtype is DType.INT64 and _fits(ranges.of(value))}
    fitting |= _exact_doubles(values, nodes)
    if assume:
        oversized, sensitive = _oversized(values, nodes, fitting), Sensitivity(model)
        fitting |= {value for value in values if value not in oversized and value not in sensitive}
    return fitting


def _fits(found: _Range) -> bool:
    return _INT32[0] <= found[0] and found[1] <= _INT32[1]


def _hull(ranges: Iterable[_Range]) -> _Range:
    bounds = list(itertools.chain(*ranges)) or [0]
    return min(bounds), max(bounds)


def _range_of(array: Array) -> _Range:
    return (int(array.min()), int(array.max())) if array.size else (0, 0)


class _Ranges:
    """Interval analysis of integers."""

    def __init__(self, model: Model, nodes: Sequence[Node]) -> None:
        self._found: dict[Value, _Range] = {}
        self._sizes = {graph: _sizes_in(graph) for graph in model.graph.graphs()}
        for node in reversed(nodes):
            for value in self._checked_by(node):
                if value.graph is node.graph and value.array is None:  # a body may never run
                    self._found[value] = -LARGEST, LARGEST
        for node in nodes:
            for slot, value in enumerate(node.outputs):
                if value.dtype is DType.INT64 and value.array is None:
                    computed = self._computed(node, slot) if node.is_standard else _ANY
                    overflows = computed[0] < _ANY[0] or computed[1] > _ANY[1]
                    lows, highs = zip(_ANY if overflows else computed, self._stated(value), self.of(value), strict=True)
                    self._found[value] = max(lows), min(highs)

    def of(self, value: Value) -> _Range:
        if value not in self._found:
            dtype, array = value.dtype, value.array
            if not (dtype.is_integer or dtype is DType.BOOL):
                return _ANY
            bits = 1 if dtype is DType.BOOL else dtype.bits
            whole = (0, 2**bits - 1) if dtype.is_unsigned or bits == 1 else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
            self._found[value] = whole if array is None else _range_of(array)
        return self._found[value]

    def _checked_by(self, node: Node) -> Iterable[Value]:
        if node.op in _CHECKED and (value := node.input(_CHECKED[node.op])) is not None and value.dtype is DType.INT64:
            yield value
        keeps_all = Trait.RESHAPING in node.traits or node.op in ("Concat", "Identity", "Transpose")
        if keeps_all and node.output in self._found:
            yield from data_operands(node)

    def _stated(self, value: Value) -> _Range:
        """By its symbolic contents."""

        def bounds(item: Dim) -> _Range:
            graph = value.graph
            while graph is not None and item not in self._sizes[graph]:
                graph = graph.parent
            return (dims.lower_bound(item), dims.upper_bound(item)) if graph is None else (0, LARGEST)

        return _ANY if value.contents is None else _hull(map(bounds, value.contents))

    def _computed(self, node: Node, slot: int) -> _Range:
        op = node.op
        if op in _POSITIONS and slot >= _POSITIONS[op]:
            return 0, LARGEST
        if op == "Cast":
            return self.of(node.operands[0])
        if op == "ConstantOfShape":
            return _range_of(node.get("value").numpy())
        if op == "OneHot":
            return self.of(node.operands[2])
        given = [self.of(value) for value in data_operands(node)]
        if not given or not all(value.dtype for value in node.operands):
            return _ANY
        low, high = given[0]
        if op == "Clip":
            floor, ceiling = (
                self.of(bound) if (bound := node.input(slot)) else (end, end) for slot, end in enumerate(_ANY, 1)
            )
            return min(max(low, floor[0]), ceiling[0]), min(max(high, floor[1]), ceiling[1])
        if op in ("Max", "Min"):
            pick = max if op == "Max" else min
            return pick(found[0] for found in given), pick(found[1] for found in given)
        if op in ("ReduceMax", "ReduceMin") and not all(
            dims.lower_bound(size) for size in node.operands[0].shape or [0]
        ):
            return _ANY  # of no element, it is the end of the type's range
        if only_moves(node) or op in PICKING:
            return _hull([*given, *[(0, 0)] * (op in ("Pad", "CenterCropPad", "Relu", "Trilu"))])
        if op in _CORNERS:
            return _hull([(found := _CORNERS[op](a, b), found) for a in given[0] for b in given[1]])
        reach = max(abs(low), abs(high))
        if op in ("CumSum", "ReduceSum"):
            count = (
                min(dims.upper_bound(dims.product(shape)), LARGEST) if (shape := node.operands[0].shape) else LARGEST
            )
            return min(low, 0) * count, max(high, 0) * count
        if op == "Mod":
            return -(limit := max(map(abs, given[1]))), limit
        if op == "Div":
            return (0, high) if low >= 0 <= given[1][0] else (-reach, reach)
        simple = {"Abs": (0, reach), "Neg": (-high, -low), "Range": _hull(given[:2]), "Sign": (-1, 1)}
        return simple.get(op, _ANY)


_CORNERS: dict[str, Callable[[int, int], int]] = {"Add": int.__add__, "Mul": int.__mul__, "Sub": int.__sub__}


def _sizes_in(graph: Graph) -> set[Dim]:
    return {size for value in graph.values() for size in value.shape or () if not isinstance(size, int)}


def _is_float_exactly(array: Array) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(np.float32), array, equal_nan=True)


def _exact_doubles(values: Sequence[Value], nodes: Sequence[Node]) -> set[Value]:
    doubles = [value for value in values if value.dtype is DType.DOUBLE]
    exact = {value for value in doubles if value.array is not None and _is_float_exactly(value.array)}
    for node in nodes:
        if not node.is_standard or not node.outputs or node.output.dtype is not DType.DOUBLE:
            continue
        given = data_operands(node)
        if node.op == "Cast":
            source = node.operands[0]
            is_exact = (
                source in exact or source.dtype is DType.FLOAT or (bool(source.dtype) and 0 < source.dtype.bits <= 16)
            )
        elif node.op == "ConstantOfShape":
            is_exact = _is_float_exactly(node.get("value").numpy())
        else:
            keeps = (
                only_moves(node) or node.op in PICKING or node.op in ("Abs", "Ceil", "Floor", "Neg", "Round", "Sign")
            )
            is_exact = keeps and bool(given) and exact.issuperset(given)
        if is_exact:
            exact.update(value for value in node.outputs if value.dtype is DType.DOUBLE)
    return exact


def _oversized(values: Sequence[Value], nodes: Sequence[Node], fitting: set[Value]) -> set[Value]:
    """Constants that the narrow type cannot hold, even roughly, and what is computed from them."""

    def is_too_large(array: Array | None) -> bool:
        if array is None or array.dtype.kind != "f":
            return array is not None and not _fits(_range_of(array))
        magnitudes, limits = np.abs(array[np.isfinite(array) & (array != 0)]), np.finfo(np.float32)
        return bool((magnitudes > limits.max).any() or (magnitudes.size and magnitudes.max() < limits.tiny))

    found = {value for value in values if is_too_large(value.array)}
    for node in nodes:
        filler = node.get("value") if node.op == "ConstantOfShape" else None
        if (filler and filler.dtype in NARROW and is_too_large(filler.numpy())) or not found.isdisjoint(
            data_operands(node)
        ):
            found.update(value for value in node.outputs if value not in fitting)
    return found
