"""Synthesizes short computations of symbolic sizes, outside the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphopt.ir import Dim, DType, Expr, Shape, Value, dims
from graphopt.ops import Trait, operators_with

NODE_COST = 8
_MAX_COST = 24 * NODE_COST
_MAX_SOURCES = 4
_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul"}

Holding: TypeAlias = tuple[DType, Shape, tuple[Dim, ...]]
"""The element type, the shape and the contents of a tensor."""


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """A planned node; or, with no `op`, a value that the graph has, or else a constant."""

    op: str
    inputs: tuple[Step, ...] = ()
    settings: tuple[tuple[str, Any], ...] = ()
    holds: Holding | None = None
    value: Value | None = None
    cost: int = 0


class SizePlanner:
    """Finds for each wanted tensor the fewest nodes beyond those already planned."""

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._steps: dict[object, Step] = {}
        self._chosen: set[Step] = set()
        self._at_hand: dict[Holding, Step] = {}
        self._lists: dict[Dim, list[Step]] = {}
        """Vectors that are available, by what they contain."""
        self._sources: dict[Dim, Value] = {}
        self._shapes: dict[Shape, Value] = {}
        self._counts: dict[Dim, Value] = {}
        self._similar: dict[object, Value] = {}
        """Values by all but the constant terms of their shape."""
        self._shifted: dict[object, Expr] = {}
        """Sizes that can be had, by all but their constant term."""
        self._memo: dict[tuple[Dim, int], Step | None] = {}

    def offer(self, value: Value) -> None:
        """Let later plans measure a value."""
        if (shape := value.shape) and shape not in self._shapes:
            self._shapes[shape] = value
            self._counts.setdefault(dims.product(shape), value)
            self._similar.setdefault(_varying_part(shape), value)
            for size in shape:
                if isinstance(size, Expr):
                    self._sources.setdefault(size, value)
                    self._shifted.setdefault(size.terms, size)

    def existing(self, value: Value) -> Step:
        if value not in self._steps:
            self._steps[value] = Step("", holds=holding(value), value=value)
        return self._steps[value]

    def step(self, op: str, inputs: Iterable[Step], holds: Holding | None, extra: int = 0, **settings: Any) -> Step:
        key = op, tuple(inputs), tuple(sorted(settings.items()))
        if key not in self._steps:
            # Measuring an intermediate value keeps it alive for longer, and can stand in the way of a fusion.
            source = key[1][0].value if op in operators_with(Trait.MEASURING) else None
            cost = NODE_COST + extra + (source is not None and source.producer is not None)
            self._steps[key] = Step(*key, holds, cost=cost)
        return self._steps[key]

    def choose(self, step: Step) -> None:
        """Settle on a plan. Its parts are free from now on."""
        if step not in self._chosen:
            self._chosen.add(step)
            for operand in step.inputs:
                self.choose(operand)
            if step.holds is not None and self._at_hand.setdefault(step.holds, step) is step:
                _, shape, items = step.holds
                for item in items if len(shape) <= 1 else ():
                    if isinstance(item, Expr):
                        self._shifted.setdefault(item.terms, item)
                        if shape and len(lists := self._lists.setdefault(item, [])) < _MAX_SOURCES:
                            lists.append(step)
        self._memo.clear()

    def cheapest(self, plans: Iterable[Step | None]) -> Step | None:
        best, least = None, _MAX_COST
        for plan in plans:
            if plan is not None and (cost := self._cost(plan)) < least:
                best, least = plan, cost
                if not cost:
                    break
        return best

    def _cost(self, plan: Step) -> int:
        seen, pending, total = set(), [plan], 0
        while pending and total < _MAX_COST:
            step = pending.pop()
            if step not in seen and step not in self._chosen:
                seen.add(step)
                total += step.cost
                pending += step.inputs
        return total

    def plan(self, wanted: Holding) -> Step | None:
        dtype, shape, items = wanted
        if wanted in self._at_hand:
            return self._at_hand[wanted]
        if all(isinstance(item, int) for item in items):
            return self._constant(items, shape, dtype)
        if dtype is not DType.INT64:
            wide = self.plan((DType.INT64, shape, items))
            return wide and self.step("Cast", [wide], wanted, to=dtype)
        if len(shape) > 1:
            return None
        return self._number(items[0], len(shape)) if len(items) == 1 else self.cheapest(self._vectors(items))

    def _constant(self, items: tuple[Dim, ...], shape: Shape, dtype: DType = DType.INT64) -> Step:
        holds = dtype, shape, items
        return self._steps.setdefault(holds, Step("", holds=holds))

    def _widened(self, step: Step) -> Step:
        assert step.holds is not None
        dtype, shape, items = step.holds
        return step if dtype is DType.INT64 else self.step("Cast", [step], (DType.INT64, shape, items), to=DType.INT64)

    # Vectors

    def _vectors(self, items: tuple[Dim, ...]) -> Iterator[Step | None]:
        yield self.cheapest(self._reads(items, 1))
        yield self._concatenated(items)
        yield from self._scaled(items)
        if (source := self._similar.get(_varying_part(items))) and (shape := source.shape) and shape != items:
            offsets = self._constant(tuple(a - b for a, b in zip(items, shape, strict=True)), (len(items),))
            yield self.step("Add", [self._measured(source, shape), offsets], (DType.INT64, (len(items),), items))

    def _measured(self, source: Value, shape: Shape) -> Step:
        return self.step("Shape", [self.existing(source)], (DType.INT64, (len(shape),), shape))

    def _reads(self, items: tuple[Dim, ...], rank: int) -> Iterator[Step]:
        """The ways to take these elements as they are, from a vector at hand or from a shape."""
        holds = DType.INT64, (len(items),) * rank, items
        for dtype in (DType.INT64, DType.INT32):
            if (found := self._at_hand.get((dtype, *holds[1:]))) is not None:
                yield self._widened(found)
        unknown = [item for item in items if isinstance(item, Expr)]
        sources = [self._sources.get(item) for item in unknown] + [self._shapes.get(items)]
        shapes = []
        for source in dict.fromkeys(sources):
            if source is not None and (shape := source.shape) is not None:
                whole = self._measured(source, shape)
                shapes.append(whole)
                start = next((at for at in range(len(shape)) if shape[at : at + len(items)] == items), None)
                if rank and shape == items:
                    yield whole
                elif rank and start is not None and self._opset >= 15:
                    yield self.step("Shape", whole.inputs, holds, start=start, end=start + len(items))
        for vector in (*self._lists.get(unknown[0], ()), *shapes):
            assert vector.holds is not None
            contents = vector.holds[2]
            if all(item in contents for item in items):
                indices = self._constant(tuple(map(contents.index, items)), holds[1])
                yield self.step("Gather", [self._widened(vector), indices], holds)

    def _concatenated(self, items: tuple[Dim, ...]) -> Step | None:
        """The cheapest way to cut the vector into runs, each a constant, a read or one computed number."""
        best: list[tuple[Step, ...] | None] = [()]
        for end in range(1, len(items) + 1):
            options = []
            for start in range(end):
                head, run = best[start], items[start:end]
                if head is None or len(run) == len(items):
                    continue
                if all(isinstance(item, int) for item in run):
                    piece: Step | None = self._constant(run, (len(run),))
                else:
                    piece = self._number(run[0], 1) if len(run) == 1 else self.cheapest(self._reads(run, 1))
                if piece is not None:
                    options.append(Step("Concat", (*head, piece), cost=NODE_COST))
            found = self.cheapest(options)
            best.append((found and found.inputs) or None)
        parts = best[-1]
        return self.step("Concat", parts, (DType.INT64, (len(items),), items), axis=0) if parts else None

    def _scaled(self, items: tuple[Dim, ...]) -> Iterator[Step]:
        """`sizes * factors + offsets`, where each element is linear in one size."""
        bases: list[Dim | None] = []
        factors, offsets = [], []
        for item in items:
            if (linear := dims.as_linear(item)) is None:
                return
            bases.append(linear[0])
            factors.append(linear[1])
            offsets.append(linear[2])
        present = [base for base in bases if base is not None]
        filled = tuple(present[0] if base is None else base for base in bases)
        shape = (len(items),)
        wanted = [(present[0],)] if len(set(present)) == 1 else []
        for sizes in [*wanted, filled]:
            plan = self._number(sizes[0], 1) if len(sizes) == 1 else self.cheapest(self._reads(sizes, 1))
            if plan is not None and (len(sizes) > 1 or any(offsets) or set(factors) != {1}):
                if set(factors) != {1}:
                    scaled = tuple(size * factor for size, factor in zip(filled, factors, strict=True))
                    plan = self.step("Mul", [plan, self._constant(tuple(factors), shape)], (DType.INT64, shape, scaled))
                if any(offsets):
                    plan = self.step("Add", [plan, self._constant(tuple(offsets), shape)], (DType.INT64, shape, items))
                yield plan

    # Single numbers, as a scalar or as a vector of one

    def _number(self, number: Dim, rank: int) -> Step | None:
        if not isinstance(number, Expr):
            return self._constant((number,), (1,) * rank)
        if (number, rank) not in self._memo:
            self._memo[number, rank] = None  # no plan may go through its own result
            self._memo[number, rank] = self.cheapest(self._numbers(number, rank))
        return self._memo[number, rank]

    def _numbers(self, number: Expr, rank: int) -> Iterator[Step | None]:
        holds = DType.INT64, (1,) * rank, (number,)
        yield from self._reads((number,), rank)
        if not rank and number in self._counts:
            yield self.step("Size", [self.existing(self._counts[number])], holds)
        for op, operands in self._formulas(number):
            steps = [self._number(operand, rank) for operand in operands]
            if all(steps):
                yield self.step(op, filter(None, steps), holds)
        for dtype in (DType.INT64, DType.INT32) if rank else ():
            if (scalar := self._at_hand.get((dtype, (), (number,)))) is not None:
                yield self.step("Unsqueeze", [self._widened(scalar)], holds, axes=(0,))
        if rank and number in self._counts and number not in self._sources and (count := self._number(number, 0)):
            yield self.step("Unsqueeze", [count], holds, axes=(0,))
        if not rank and (vector := self._number(number, 1)) is not None:
            yield self.step("Squeeze", [vector], holds, axes=(0,))

    def _formulas(self, number: Expr) -> Iterator[tuple[str, tuple[Dim, ...]]]:
        """Operators and operands that give a number."""
        if (near := self._shifted.get(number.terms, number)) != number:
            yield "Add", (near, number - near)
        function, operands = dims.decompose(number) or ("", ())
        least = min(map(dims.lower_bound, operands), default=0)
        if function in _ARITHMETIC:
            yield _ARITHMETIC[function], operands
        elif function == "//" and least >= 0:  # Div truncates
            yield "Div", operands
        elif function == "%" and self._opset >= 10:
            yield "Mod", operands
        elif function in ("min", "max") and self._opset >= 12:
            yield function.title(), operands
        elif function == "broadcast" and least > 0 and self._opset >= 12:
            yield "Max", operands


def _varying_part(sizes: Shape) -> object:
    return tuple(size.terms if isinstance(size, Expr) else () for size in sizes)


def holding(value: Value) -> Holding | None:
    """What a value holds, if it is a tensor of sizes."""
    contents = value.contents
    if contents is None or value.dtype not in (DType.INT64, DType.INT32) or (shape := value.shape) is None:
        return None
    return value.dtype, shape, contents
