"""The values of a kernel that is being written. Using one emits LLVM instructions."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from graphopt.runtime.cpu.codegen.builder import Builder

ElementType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Val | int | float"

BOOL: ElementType = np.dtype(np.bool_)
U8: ElementType = np.dtype(np.uint8)
I8: ElementType = np.dtype(np.int8)
I16: ElementType = np.dtype(np.int16)
I32: ElementType = np.dtype(np.int32)
U32: ElementType = np.dtype(np.uint32)
I64: ElementType = np.dtype(np.int64)
F32: ElementType = np.dtype(np.float32)
F64: ElementType = np.dtype(np.float64)

_FLOATS = {2: "half", 4: "float", 8: "double"}


def type_name(dtype: ElementType, lanes: int = 1) -> str:
    scalar = _FLOATS[dtype.itemsize] if dtype.kind == "f" else "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def literal(number: int | float, dtype: ElementType) -> str:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    if number != int(number):
        raise TypeError(f"{number} is no {dtype}")
    bits = 8 * dtype.itemsize
    return (
        str(bool(number)).lower() if dtype == BOOL else str((int(number) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
    )


class Val:
    """A number, or a vector of `lanes` numbers.

    Operators take another Val of the same type or a Python number, and spread a scalar over a vector's lanes. Integers
    wrap around; `//` and `%` truncate as in C, and must never see a zero divisor. Float arithmetic is exact IEEE.
    """

    __slots__ = ("dtype", "k", "lanes", "ref")

    def __init__(self, k: Builder, ref: str, dtype: ElementType, lanes: int = 1) -> None:
        self.k, self.ref, self.dtype, self.lanes = k, ref, dtype, lanes

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the kernel runs: use k.when or k.select")

    def like(self, number: int | float) -> Val:
        return self.k.constant(number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Val:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot spread {self.lanes} lanes over {lanes}")
        vector = type_name(self.dtype, lanes)
        first = self.k.emit(f"insertelement {vector} poison, {self}, i32 0")
        spread = self.k.emit(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
        return Val(self.k, spread, self.dtype, lanes)

    def lane(self, index: int | Val) -> Val:
        return Val(self.k, self.k.emit(f"extractelement {self}, {self.k.index(index)}"), self.dtype)

    def to(self, dtype: ElementType) -> Val:
        """Convert each lane. A float is truncated, and one that does not fit gives an arbitrary integer."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.ne(0)
        grows = self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        if self.dtype.kind == "f":
            how = (
                ("fpext" if grows else "fptrunc") if dtype.kind == "f" else "fptosi" if dtype.kind == "i" else "fptoui"
            )
        elif dtype.kind == "f":
            how = "sitofp" if self.dtype.kind == "i" else "uitofp"
        elif grows:
            how = "sext" if self.dtype.kind == "i" else "zext"
        else:
            how = "trunc" if dtype.itemsize < self.dtype.itemsize else "bitcast"
        name = type_name(dtype, self.lanes)
        result = self.k.emit(f"{how} {self} to {name}")
        if how.startswith("fpto"):
            result = self.k.emit(f"freeze {name} {result}")
        return Val(self.k, result, dtype, self.lanes)

    def bits_as(self, dtype: ElementType) -> Val:
        """The same bits under another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Val(self.k, self.k.emit(f"bitcast {self} to {type_name(dtype, lanes)}"), dtype, lanes)

    def _apply(self, other: Operand, how: tuple[str, str, str], swap: bool = False) -> Val:
        """`how` is the instruction for floats, for signed integers, and for the rest."""
        a, b = self.k.unify(other, self) if swap else self.k.unify(self, other)
        instruction = how[0 if a.dtype.kind == "f" else 1 if a.dtype.kind == "i" else 2]
        if not instruction:
            raise TypeError(f"{a.dtype} has no {max(how)}")
        return Val(
            self.k, self.k.emit(f"{instruction} {a}, {b.ref}"), BOOL if "cmp" in instruction else a.dtype, a.lanes
        )

    def __add__(self, other: Operand) -> Val:
        return self._apply(other, ("fadd", "add", "add"))

    def __sub__(self, other: Operand) -> Val:
        return self._apply(other, ("fsub", "sub", "sub"))

    def __rsub__(self, other: Operand) -> Val:
        return self._apply(other, ("fsub", "sub", "sub"), swap=True)

    def __mul__(self, other: Operand) -> Val:
        return self._apply(other, ("fmul", "mul", "mul"))

    def __truediv__(self, other: Operand) -> Val:
        return self._apply(other, ("fdiv", "", ""))

    def __rtruediv__(self, other: Operand) -> Val:
        return self._apply(other, ("fdiv", "", ""), swap=True)

    def __floordiv__(self, other: Operand) -> Val:
        return self._apply(other, ("", "sdiv", "udiv"))

    def __mod__(self, other: Operand) -> Val:
        return self._apply(other, ("", "srem", "urem"))

    def __and__(self, other: Operand) -> Val:
        return self._apply(other, ("", "and", "and"))

    def __or__(self, other: Operand) -> Val:
        return self._apply(other, ("", "or", "or"))

    def __xor__(self, other: Operand) -> Val:
        return self._apply(other, ("", "xor", "xor"))

    def __lshift__(self, other: Operand) -> Val:
        return self._apply(other, ("", "shl", "shl"))

    def __rshift__(self, other: Operand) -> Val:
        return self._apply(other, ("", "ashr", "lshr"))

    __radd__ = __add__
    __rmul__ = __mul__

    def __invert__(self) -> Val:
        return self ^ -1

    def __neg__(self) -> Val:
        return Val(self.k, self.k.emit(f"fneg {self}"), self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __lt__(self, other: Operand) -> Val:
        return self._apply(other, ("fcmp olt", "icmp slt", "icmp ult"))

    def __le__(self, other: Operand) -> Val:
        return self._apply(other, ("fcmp ole", "icmp sle", "icmp ule"))

    def __gt__(self, other: Operand) -> Val:
        return self._apply(other, ("fcmp ogt", "icmp sgt", "icmp ugt"))

    def __ge__(self, other: Operand) -> Val:
        return self._apply(other, ("fcmp oge", "icmp sge", "icmp uge"))

    def eq(self, other: Operand) -> Val:
        return self._apply(other, ("fcmp oeq", "icmp eq", "icmp eq"))

    def ne(self, other: Operand) -> Val:
        """True for NaN, so `x.ne(x)` finds it."""
        return self._apply(other, ("fcmp une", "icmp ne", "icmp ne"))


Vals: TypeAlias = tuple[Val, ...]


class Pointer:
    """The address of an element, which need not be aligned. `p + n` moves by elements, and `p[n]` is a scalar."""

    __slots__ = ("dtype", "k", "ref")
    type = "ptr"

    def __init__(self, k: Builder, ref: str, dtype: ElementType) -> None:
        self.k, self.ref, self.dtype = k, ref, dtype

    def __str__(self) -> str:
        return f"ptr {self.ref}"

    def __add__(self, offset: Val | int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        moved = self.k.emit(f"getelementptr i{8 * self.dtype.itemsize}, {self}, {self.k.index(offset)}")
        return Pointer(self.k, moved, self.dtype)

    def __getitem__(self, offset: Val | int) -> Val:
        return (self + offset).load(1)

    def __setitem__(self, offset: Val | int, value: Operand) -> None:
        (self + offset).store(value if isinstance(value, Val) else self.k.constant(value, self.dtype))

    def as_type(self, dtype: ElementType) -> Pointer:
        return Pointer(self.k, self.ref, dtype)

    @property
    def address(self) -> Val:
        return Val(self.k, self.k.emit(f"ptrtoint {self} to i64"), I64)

    def load(self, lanes: int, count: Val | None = None, fill: int | float = 0) -> Val:
        """A vector of consecutive elements. Given a `count`, only so many are read, and the other lanes get `fill`."""
        if self.dtype == BOOL:
            return self.as_type(U8).load(lanes, count, fill).ne(0)
        if count is None:
            return Val(self.k, self.k.emit(f"load {type_name(self.dtype, lanes)}, {self}, align 1"), self.dtype, lanes)
        rest = self.k.constant(fill, self.dtype, lanes)
        arguments = self, self.k.constant(1, I32), self.k.mask(count, lanes), rest
        return self.k.call(f"llvm.masked.load.{mangled(rest)}.p0", rest, *arguments)

    def store(self, value: Val, count: Val | None = None) -> None:
        """Write a scalar or a vector; given a `count`, only that many lanes."""
        if value.dtype != self.dtype:
            raise TypeError(f"cannot store {value.dtype} as {self.dtype}")
        if self.dtype == BOOL:
            self.as_type(U8).store(value.to(U8), count)
        elif count is None:
            self.k.statement(f"store {value}, {self}, align 1")
        else:
            arguments = value, self, self.k.constant(1, I32), self.k.mask(count, value.lanes)
            self.k.perform(f"llvm.masked.store.{mangled(value)}.p0", *arguments)

    def prefetch(self, locality: int = 3) -> None:
        """Ask for a cache line: 3 is for the nearest cache, 2 for the next. Any address is harmless."""
        self.k.perform("llvm.prefetch.p0", self, *(self.k.constant(flag, I32) for flag in (0, locality, 1)))


def mangled(value: Val) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    scalar = "i1" if value.dtype == BOOL else f"{'f' if value.dtype.kind == 'f' else 'i'}{8 * value.dtype.itemsize}"
    return scalar if value.lanes == 1 else f"v{value.lanes}{scalar}"
