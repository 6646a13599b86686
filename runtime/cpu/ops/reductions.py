"""The Reduce operators and the global pools."""

from __future__ import annotations

from collections.abc import Callable

from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.ops.along_axis import reduce_integers
from graphopt.runtime.cpu.ops.formula import Source, Squeezed, Term, apply, reduced
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import Ints

composite = Planners()

_REDUCTIONS: dict[str, Callable[[Source, Ints], Term]] = {
    "ReduceSum": lambda x, axes: reduced("sum", x, axes),
    "ReduceMean": lambda x, axes: reduced("mean", x, axes),
    "ReduceMax": lambda x, axes: reduced("max", x, axes),
    "ReduceMin": lambda x, axes: reduced("min", x, axes),
    "ReduceL1": lambda x, axes: reduced("sum", apply("Abs", x), axes),
    "ReduceSumSquare": lambda x, axes: reduced("sum", apply("Mul", x, x), axes),
    "ReduceL2": lambda x, axes: apply("Sqrt", reduced("sum", apply("Mul", x, x), axes)),
    "ReduceLogSum": lambda x, axes: apply("Log", reduced("sum", x, axes)),
}
_OF_INTEGERS = {"ReduceSum": "sum", "ReduceMax": "max", "ReduceMin": "min"}


def _register(op: str, reduction: Callable[[Source, Ints], Term]) -> None:
    @composite(op)
    def reduce(
        tape: Tape,
        x: Source,
        axes_input: View | None = None,
        *,
        axes: Ints | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Source | Squeezed:
        listed = tape.integers(axes if axes_input is None else axes_input)
        chosen = tuple(
            [normalize_axis(axis, x.rank) for axis in listed or range(0 if noop_with_empty_axes else x.rank)]
        )
        if isinstance(x, View) and x.dtype.kind in "iub" and op in _OF_INTEGERS:
            result: Source = reduce_integers(tape, _OF_INTEGERS[op], x, chosen)
        else:
            result = reduction(x, chosen)
        return result if keepdims else Squeezed(result, chosen)


for _op, _reduction in _REDUCTIONS.items():
    _register(_op, _reduction)


@composite("GlobalAveragePool")
def global_average_pool(tape: Tape, x: Source) -> Term:
    require(x.rank > 2)
    return reduced("mean", x, range(2, x.rank))


@composite("GlobalMaxPool")
def global_max_pool(tape: Tape, x: Source) -> Term:
    require(x.rank > 2)
    return reduced("max", x, range(2, x.rank))
