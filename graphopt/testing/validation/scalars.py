"""Element-wise operators on one element, as z3 terms.

Floats are IEEE 754, with NaN, infinities and both zeros. Integers wrap around. Any other operator is an uninterpreted
function, of which a proof can use only that equal operands give equal results.
"""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import z3

from graphopt.ir import DType, Node
from graphopt.shapes.integers import limits

Term: TypeAlias = Any

_FORMATS = {DType.FLOAT16: (5, 11), DType.BFLOAT16: (8, 8), DType.FLOAT: (8, 24), DType.DOUBLE: (11, 53)}
_LOGIC: Mapping[str, Callable[..., Term]] = {"And": z3.And, "Or": z3.Or, "Xor": z3.Xor, "Not": z3.Not}
_ORDERS: Mapping[str, Callable[..., Term]] = {
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_ARITHMETIC: Mapping[str, Callable[..., Term]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
}
_ROUNDINGS = {"Floor": z3.RTN, "Ceil": z3.RTP, "Round": z3.RNE}


class Unsupported(Exception):
    """The claim cannot be encoded for the solver."""


def sort_of(dtype: DType) -> Term:
    if dtype in _FORMATS:
        return z3.FPSort(*_FORMATS[dtype])
    if dtype is DType.BOOL:
        return z3.BoolSort()
    if dtype.is_integer:
        return z3.IntSort()
    raise Unsupported


def literal(item: Any, dtype: DType) -> Term:
    sort = sort_of(dtype)
    if dtype.is_float:
        bits = int(np.array(item, dtype.numpy).view(f"u{dtype.bits // 8}"))
        return z3.simplify(z3.fpBVToFP(z3.BitVecVal(bits, dtype.bits), sort))
    return z3.BoolVal(bool(item)) if dtype is DType.BOOL else z3.IntVal(int(item))


def to_number(term: Term) -> float | int:
    """The inverse of `literal`."""
    if z3.is_fp(term):
        if term.isNaN():
            return float("nan")
        bits = z3.simplify(z3.fpToIEEEBV(z3.fpFPToFP(z3.RNE(), term, z3.Float64()))).as_long()
        return float(struct.unpack("d", struct.pack("Q", bits))[0])
    return int(z3.is_true(term)) if z3.is_bool(term) else int(term.as_long())


def in_range(term: Term, dtype: DType) -> Term:
    low, high = limits(dtype)
    return z3.And(low <= term, term <= high)


def floor_divide(a: Term, b: Term) -> Term:
    return z3.If(b > 0, a / b, -a / -b)


def apply(node: Node, terms: Sequence[Term | None], dtypes: Sequence[DType], result: DType, needs: list[Term]) -> Term:
    """One element of the node's result. What its operands must meet for it to be defined is added to `needs`."""
    op, dtype, a = node.op, dtypes[0], terms[0]
    given = [term for term in terms if term is not None]
    if op == "Where":
        return z3.If(*given)
    if op in ("Cast", "CastLike"):
        return _cast(a, dtype, result, needs)
    if op in _LOGIC:
        return _LOGIC[op](*given)
    if op in _ORDERS:
        return _ORDERS[op](*given)
    if op == "Equal":
        return z3.fpEQ(*given) if dtype.is_float else given[0] == given[1]
    if op in ("Max", "Min"):
        return functools.reduce(functools.partial(_extreme, op), given)
    if op == "Relu":
        return _extreme("Max", a, literal(0, dtype))
    if op == "Clip" and node.opset >= 11:
        edges = _finite_range(dtype)
        low, high = (
            edge if term is None else term for term, edge in zip([*terms[1:], None, None], edges, strict=False)
        )
        return _extreme("Min", _extreme("Max", a, low), high)
    found = _float(op, given, dtype) if dtype.is_float else _integer(node, given, dtype, needs)
    if found is not None:
        return found
    if not dtype.is_float:  # some are undefined for some integers
        raise Unsupported
    name = f"{op}{node.opset}{sorted(node.attributes.items())}{[term is None for term in terms]}"
    return _uninterpreted(name, given, result)


def _finite_range(dtype: DType) -> list[Term]:
    if dtype is DType.BFLOAT16:
        raise Unsupported
    edges = limits(dtype) if dtype.is_integer else (np.finfo(dtype.numpy).min, np.finfo(dtype.numpy).max)
    return [literal(edge, dtype) for edge in edges]


def _uninterpreted(name: str, terms: Sequence[Term], result: DType) -> Term:
    return z3.Function(f"{name}:{result}", *(term.sort() for term in terms), sort_of(result))(*terms)


def _extreme(op: str, a: Term, b: Term) -> Term:
    wins = operator.gt if op == "Max" else operator.lt
    if not z3.is_fp(a):
        return z3.If(wins(a, b), a, b)
    either = z3.If(_uninterpreted(op, [a, b], DType.BOOL), a, b)  # which of 0 and -0 it picks is open
    return z3.If(z3.Or(z3.fpIsNaN(a), wins(a, b)), a, z3.If(z3.Or(z3.fpIsNaN(b), wins(b, a)), b, either))


def _float(op: str, terms: Sequence[Term], dtype: DType) -> Term | None:
    a = terms[0]
    if op in ("Mul", "Div") and terms[1].eq(one := literal(1, dtype)):  # the solver would work through a whole divider
        return a
    if op == "Mul" and a.eq(one):
        return terms[1]
    if op in ("Add", "Mul"):
        terms = sorted(terms, key=lambda term: term.get_id())
    rounded = {"Add": z3.fpAdd, "Sub": z3.fpSub, "Mul": z3.fpMul, "Div": z3.fpDiv, "Sqrt": z3.fpSqrt}
    if op in rounded:
        return rounded[op](z3.RNE(), *terms)
    if op in _ROUNDINGS:
        return z3.fpRoundToIntegral(_ROUNDINGS[op](), a)
    if op == "Reciprocal":
        return z3.fpDiv(z3.RNE(), literal(1, dtype), a)
    exact = {"Neg": z3.fpNeg, "Abs": z3.fpAbs, "IsNaN": z3.fpIsNaN}
    return exact[op](a) if op in exact else None


def _integer(node: Node, terms: Sequence[Term], dtype: DType, needs: list[Term]) -> Term | None:
    op, a = node.op, terms[0]
    if op in _ARITHMETIC:
        return wrapped(_ARITHMETIC[op](*terms), dtype)
    if op == "Abs":
        return wrapped(z3.If(a < 0, -a, a), dtype)
    if op == "Sign":
        return z3.If(a > 0, 1, z3.If(a < 0, -1, 0))
    if op not in ("Div", "Mod"):
        return None
    b = terms[1]
    needs += [b != 0, z3.Or(b != -1, a != limits(dtype)[0])]
    if op == "Mod" and not node.get("fmod"):
        return a - b * floor_divide(a, b)
    truncated = z3.If(a >= 0, a / b, -(-a / b))
    return truncated if op == "Div" else a - b * truncated


def wrapped(term: Term, dtype: DType) -> Term:
    low, high = limits(dtype)
    return z3.If(in_range(term, dtype), term, (term - low) % (high - low + 1) + low)


def _cast(term: Term, source: DType, target: DType, needs: list[Term]) -> Term:
    if source is target:
        return term
    if source is DType.BOOL:
        return z3.If(term, literal(1, target), literal(0, target))
    if target is DType.BOOL:
        return z3.Not(z3.fpIsZero(term)) if source.is_float else term != 0
    if source.is_float and target.is_float:
        return z3.fpFPToFP(z3.RNE(), term, sort_of(target))
    if source.is_integer and target.is_integer:
        return wrapped(term, target)
    converted = _uninterpreted("Cast", [term], target)
    if source.is_integer:
        return converted
    needs.append(_uninterpreted(f"fits {target}", [term], DType.BOOL))
    return wrapped(converted, target)
