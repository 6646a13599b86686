"""Writes one kernel as LLVM IR: control flow, variables and the operations that are not Python operators."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from graphopt.runtime.cpu.codegen.target import CPUTarget
from graphopt.runtime.cpu.codegen.values import (
    BOOL,
    F32,
    I32,
    I64,
    ElementType,
    Operand,
    Pointer,
    Val,
    literal,
    mangled,
    type_name,
)

_T = TypeVar("_T", Val, Pointer)


class Variable(Generic[_T]):
    """A value that changes from one iteration or branch to the next: `total.value += x`. It lives in a register."""

    def __init__(self, initial: _T) -> None:
        self._initial: _T = initial
        self._slot = initial.k.allocate(initial.type)
        self.value = initial

    @property
    def value(self) -> _T:
        like = self._initial
        loaded = like.k.emit(f"load {like.type}, ptr {self._slot}")
        return (
            Val(like.k, loaded, like.dtype, like.lanes)
            if isinstance(like, Val)
            else Pointer(like.k, loaded, like.dtype)
        )

    @value.setter
    def value(self, value: _T) -> None:
        if (value.type, value.dtype) != (self._initial.type, self._initial.dtype):
            raise TypeError(f"cannot assign {value.type} to a variable of {self._initial.type}")
        value.k.statement(f"store {value}, ptr {self._slot}")


class Callee:
    """Another kernel with its arguments. It reads the integers that it is called with from `k.context`."""

    def __init__(self, address: Val, arguments: Pointer) -> None:
        self.address, self.arguments = address, arguments

    @property
    def is_given(self) -> Val:
        return self.address.ne(0)

    def __call__(self, *context: Val | int) -> Val:
        k = self.address.k
        words = k.stack(I64, len(context))
        for position, word in enumerate(context):
            words[position] = word
        return k.call_address(self.address, self.arguments, words)


class Builder:
    """The `k` that every kernel receives. Python's own loops and branches run now, and unroll; these run later."""

    def __init__(self, target: CPUTarget) -> None:
        self.target = target
        self.lanes = target.lanes
        self._names = 0
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self.arguments = Pointer(self, "%arguments", I64)
        self.context = Pointer(self, "%context", I64)

    # Who is running

    @property
    def task(self) -> Val:
        """Which of the launch's tasks this call is."""
        return self.context[0]

    @property
    def tasks(self) -> Val:
        return self.context[1]

    @property
    def thread(self) -> Val:
        """Below `tape.threads`, and different for calls that overlap in time: the index for scratch memory."""
        return self.context[2]

    def share(self, count: Val) -> tuple[Val, Val]:
        """The start and the end of this task's even share of `count` items."""
        task, tasks = self.task, self.tasks
        return count * task // tasks, count * (task + 1) // tasks

    # Values

    def constant(self, number: int | float, dtype: ElementType = F32, lanes: int = 1) -> Val:
        text = literal(number, dtype)
        return Val(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def vector(self, numbers: Iterable[int | float], dtype: ElementType) -> Val:
        items = [f"{type_name(dtype)} {literal(number, dtype)}" for number in numbers]
        return Val(self, f"<{', '.join(items)}>", dtype, len(items))

    def index(self, number: Val | int) -> Val:
        return number.to(I64) if isinstance(number, Val) else self.constant(number, I64)

    def pointer(self, address: Val, dtype: ElementType) -> Pointer:
        return Pointer(self, self.emit(f"inttoptr {address} to ptr"), dtype)

    def mask(self, count: Val, lanes: int) -> Val:
        """True in the first `count` lanes."""
        return self.vector(range(lanes), I32) < count.to(I32)

    def var(self, initial: _T) -> Variable[_T]:
        return Variable(initial)

    def stack(self, dtype: ElementType, count: int) -> Pointer:
        """Memory that lasts for this call. Keep it to some tens of KiB."""
        return Pointer(self, self.allocate(f"[{count * dtype.itemsize} x i8], align 64"), dtype)

    def unify(self, *operands: Operand) -> list[Val]:
        """The operands in one type and width. At least one is a Val."""
        given = [operand for operand in operands if isinstance(operand, Val)]
        dtype, lanes = given[0].dtype, max(value.lanes for value in given)
        if any(value.dtype != dtype for value in given):
            raise TypeError(f"mixed types: {', '.join(str(value.dtype) for value in given)}")
        return [x.splat(lanes) if isinstance(x, Val) else self.constant(x, dtype, lanes) for x in operands]

    # Operations

    def select(self, condition: Val, yes: Operand, no: Operand) -> Val:
        a, b = self.unify(yes, no)
        if condition.lanes > 1:
            a, b = a.splat(condition.lanes), b.splat(condition.lanes)
        return Val(self, self.emit(f"select {condition}, {a}, {b}"), a.dtype, a.lanes)

    def choose(self, condition: Val, yes: Pointer, no: Pointer) -> Pointer:
        return Pointer(self, self.emit(f"select {condition}, {yes}, {no}"), yes.dtype)

    def min(self, a: Operand, b: Operand) -> Val:
        """One instruction. If either is NaN the result is `a`, so a NaN in `a` survives a bound in `b`."""
        a, b = self.unify(a, b)
        return self.select(b < a, b, a)

    def max(self, a: Operand, b: Operand) -> Val:
        """One instruction. If either is NaN the result is `a`."""
        a, b = self.unify(a, b)
        return self.select(b > a, b, a)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Val:
        """`a * b + c`, in one instruction where there is one."""
        return self.intrinsic("fmuladd", a, b, c)

    def intrinsic(self, name: str, *operands: Operand) -> Val:
        """One whose operands and result have the same type: `sqrt`, `fabs`, `floor`, `roundeven`, `copysign`, ..."""
        values = self.unify(*operands)
        return self.call(f"llvm.{name}.{mangled(values[0])}", values[0], *values)

    def checked(self, name: str, a: Val, b: Val) -> tuple[Val, Val]:
        """`add`, `sub` or `mul` of two signed scalars, and whether that overflows."""
        pair = f"{{{a.type}, i1}}"
        both = self.emit(self._call(f"llvm.s{name}.with.overflow.{mangled(a)}", pair, (a, b)))
        result, flag = (self.emit(f"extractvalue {pair} {both}, {field}") for field in (0, 1))
        return Val(self, result, a.dtype), Val(self, flag, BOOL)

    def shuffle(self, a: Val, b: Val, picks: Iterable[int]) -> Val:
        """The chosen lanes, two or more, of `a` followed by `b`."""
        order = self.vector(picks, I32)
        return Val(self, self.emit(f"shufflevector {a}, {b}, {order}"), a.dtype, order.lanes)

    def reduce(self, vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """Combine all lanes, pairwise."""
        while vector.lanes > 2:
            half = vector.lanes // 2
            low, high = (self.shuffle(vector, vector, range(start, start + half)) for start in (0, half))
            vector = combine(low, high)
        return combine(vector.lane(0), vector.lane(1))

    def sums(self, vectors: Sequence[Val]) -> Val:
        """The sum of each vector's lanes, as one vector. Their number is a power of two, from 2 to `lanes`."""
        run = vectors[0].lanes  # of lanes that belong to one sum
        while run > 1:
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            lanes, run = vectors[0].lanes * min(len(vectors), 2), run // 2
            low, high = ([lane for lane in range(lanes) if lane & run == half] for half in (0, run))
            vectors = [self.shuffle(a, b, low) + self.shuffle(a, b, high) for a, b in pairs]
        return vectors[0]

    def any(self, conditions: Val) -> Val:
        return self.call(f"llvm.vector.reduce.or.{mangled(conditions)}", self.constant(0, BOOL), conditions)

    def transpose(self, rows: Sequence[Val]) -> list[Val]:
        """The columns of a square of vectors."""
        columns, lanes = list(rows), len(rows)
        step = lanes // 2
        while step:
            low = [lane - step + lanes if lane & step else lane for lane in range(lanes)]
            high = [lane + lanes if lane & step else lane + step for lane in range(lanes)]
            for row in range(lanes):
                if not row & step:
                    a, b = columns[row], columns[row + step]
                    columns[row], columns[row + step] = self.shuffle(a, b, low), self.shuffle(a, b, high)
            step //= 2
        return columns

    def unravel(self, flat: Val, shape: Sequence[Val]) -> list[Val]:
        """The row-major coordinates of a flat index. Each axis after the first costs a division."""
        coordinates = []
        for size in reversed(shape[1:]):
            coordinates.append(flat % size)
            flat = flat // size
        return [flat, *reversed(coordinates)] if shape else []

    def dot(self, coordinates: Sequence[Val], strides: Sequence[Val]) -> Val:
        return sum((at * stride for at, stride in zip(coordinates, strides, strict=True)), self.index(0))

    # Control flow. Never `break` or `return` out of these in Python.

    def range(self, start: Val | int, stop: Val | int, step: Val | int = 1) -> Iterator[Val]:
        """`for i in k.range(0, n)`: the body is written once. The step is positive."""
        counter = self.var(self.index(start))
        for _ in self.repeat(lambda: counter.value < stop):
            current = counter.value
            yield current
            counter.value = Val(self, self.emit(f"add nsw {current}, {self.index(step).ref}"), I64)

    def vectors(self, start: Val | int, stop: Val, lanes: int = 0) -> Iterator[tuple[Val, Val | None]]:
        """`for i, count in k.vectors(0, n)`: whole vectors with a count of None, then the tail, if there is one.

        The body is written twice. Hand `count` to `load` and `store`.
        """
        lanes = lanes or self.lanes
        tail = (stop - start) & (lanes - 1)
        whole = stop - tail
        for position in self.range(start, whole, lanes):
            yield position, None
        with self.when(tail > 0):
            yield whole, tail

    def repeat(self, condition: Callable[[], Val]) -> Iterator[None]:
        """`for _ in k.repeat(lambda: ...)`: a while loop."""
        head, body, end = self._labels(3)
        self._lines += f"br label %{head}", f"{head}:"
        self.statement(f"br {condition()}, label %{body}, label %{end}\n{body}:")
        yield
        self._lines += f"br label %{head}", f"{end}:"

    @contextlib.contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        body, end = self._labels(2)
        self.statement(f"br {condition}, label %{body}, label %{end}\n{body}:")
        yield
        self._lines += f"br label %{end}", f"{end}:"

    def branches(self, condition: Val) -> Iterator[bool]:
        """`for holds in k.branches(c)`: if and else. The body is written once for each."""
        for holds, _ in zip((True, False), self.cases(condition, (1,), otherwise=True), strict=True):
            yield holds

    def cases(self, selector: Val, options: Iterable[int], otherwise: bool = False) -> Iterator[int]:
        """`for n in k.cases(x, (1, 2, 3))`: a switch, whose body is written for each option; `otherwise` adds -1."""
        arms = dict(zip(options := list(options), self._labels(len(options)), strict=True))
        default, end = self._labels(2)
        table = " ".join(f"{selector.like(option)}, label %{label}" for option, label in arms.items())
        self.statement(f"switch {selector}, label %{default if otherwise else end} [{table}]")
        for option, label in (arms | {-1: default} if otherwise else arms).items():
            self.statement(f"{label}:")
            yield option
            self.statement(f"br label %{end}")
        self.statement(f"{end}:")

    def exit(self, status: Val | int = 0) -> None:
        self.statement(f"ret {self.index(status)}\n{self._labels(1)[0]}:")

    def require(self, condition: Val) -> None:
        """Give up unless it holds, as for an index out of range. The NumPy kernels then run, and report the error."""
        assert condition.dtype == BOOL
        with self.when(~condition):
            self.exit(1)

    # LLVM itself

    def emit(self, instruction: str) -> str:
        """Add an instruction that has a result, and return the result's name."""
        self._names += 1
        self._lines.append(f"%v{self._names} = {instruction}")
        return f"%v{self._names}"

    def statement(self, instruction: str) -> None:
        self._lines.append(instruction)

    def allocate(self, what: str) -> str:
        self._names += 1
        self._allocations.append(f"%v{self._names} = alloca {what}")
        return f"%v{self._names}"

    def call(self, name: str, like: Val, *arguments: Val | Pointer) -> Val:
        """Call an intrinsic by its full name. The result has the type of `like`."""
        return Val(self, self.emit(self._call(name, like.type, arguments)), like.dtype, like.lanes)

    def perform(self, name: str, *arguments: Val | Pointer) -> None:
        """Call an intrinsic that has no result."""
        self.statement(self._call(name, "void", arguments))

    def call_address(self, address: Val, *arguments: Val | Pointer) -> Val:
        function = self.pointer(address, I64)
        return Val(self, self.emit(f"call i64 {function.ref}({', '.join(map(str, arguments))})"), I64)

    def module(self, symbol: str) -> str:
        head = f"define i64 @{symbol}(ptr %arguments, ptr %context) nounwind {{"
        return "\n".join([*self._declarations.values(), head, *self._allocations, *self._lines, "ret i64 0", "}"])

    def _call(self, name: str, result: str, arguments: Sequence[Val | Pointer]) -> str:
        self._declarations[name] = f"declare {result} @{name}({', '.join(value.type for value in arguments)})"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def _labels(self, count: int) -> list[str]:
        self._names += count
        return [f"b{self._names - back}" for back in range(count)]
