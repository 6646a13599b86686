"""Element-wise operators as C expressions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.runtime.cuda.source import C_TYPES, wide_type
from graphopt.runtime.registry import find_kernel

# {0}, {1} and {2} are the operands, a name in braces is an attribute, and {W} is the type of the arithmetic.
_ON_ANY_TYPE = {
    "Add": "{0} + {1}",
    "And": "{0} && {1}",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseNot": "~{0}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Not": "!{0}",
    "Or": "{0} || {1}",
    "PRelu": "{0} < 0 ? {W}({0} * {1}) : {0}",
    "Relu": "{0} < 0 ? {W}(0) : {0}",
    "Sub": "{0} - {1}",
    "Where": "{0} ? {1} : {2}",
    "Xor": "{0} != {1}",
}
_LIBRARY_FUNCTIONS = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Sin Sinh Sqrt Tan Tanh"
_ON_FLOATS = {
    **{op: op.lower() + "({0})" for op in _LIBRARY_FUNCTIONS.split()},
    "Abs": "fabs({0})",
    "Celu": "larger({0}, {W}(0)) + smaller({alpha} * expm1({0} / {alpha}), {W}(0))",
    "Elu": "{0} < 0 ? {alpha} * expm1({0}) : {0}",
    "HardSigmoid": "clamp({alpha} * {0} + {beta}, {W}(0), {W}(1))",
    "HardSwish": "{0} * clamp({0} / 6 + {W}(0.5), {W}(0), {W}(1))",
    "IsNaN": "{0} != {0}",
    "LeakyRelu": "{0} < 0 ? {alpha} * {0} : {0}",
    "Mish": "{0} * tanh(softplus({0}))",
    "Reciprocal": "1 / {0}",
    "Round": "rint({0})",
    "Selu": "{gamma} * ({0} > 0 ? {0} : {alpha} * expm1({0} + {W}(0)))",
    "Sigmoid": "sigmoid({0})",
    "Sign": "{0} != {0} ? {0} : {W}(({0} > 0) - ({0} < 0))",
    "Softplus": "softplus({0})",
    "Softsign": "{0} / (1 + fabs({0}))",
    "Swish": "{0} * sigmoid({alpha} * {0})",
}
_GELU = {
    "none": "{W}(0.5) * {0} * erfc({0} * {W}(-0.7071067811865476))",
    "tanh": "{W}(0.5) * {0} * (1 + tanh({W}(0.7978845608028654) * ({0} + {W}(0.044715) * {0} * {0} * {0})))",
}
_POWERS = {1.0: "{0}", 2.0: "{0} * {0}", 3.0: "{0} * {0} * {0}"}

_FIRST_OPSET = 7  # broadcasting followed other rules before
_MAX_OPERANDS = 8


def is_expressible(node: Node) -> bool:
    return _template(node) is not None


def expression(node: Node, name_of: Callable[[Value], str]) -> str:
    """The C expression for an expressible node's result. Nothing in it is text from the model."""
    template, wide = _template(node), wide_type(node.output.dtype)
    assert template is not None
    cast = wide if " " not in wide else f"({wide})"
    given = {**(node.schema.defaults if node.schema else {}), **node.attributes}
    numbers = {name: f"{cast}({literal(content)})" for name, content in given.items() if type(content) is float}
    operands = [name_of(value) if value and f"{{{slot}}}" in template else "" for slot, value in enumerate(node.inputs)]
    return template.format(*operands, **{**numbers, "W": cast})


def operands_read(node: Node) -> list[Value]:
    """The operands that its expression names. A constant exponent, for one, may be built in."""
    template = _template(node) or ""
    return [value for slot, value in enumerate(node.inputs) if value and f"{{{slot}}}" in template]


def _template(node: Node) -> str | None:
    values, schema = (*node.operands, *node.outputs), node.schema
    if schema is None or node.opset < _FIRST_OPSET or not 0 < len(node.inputs) <= _MAX_OPERANDS:
        return None
    if len(node.outputs) != 1 or not all(value.dtype in C_TYPES for value in values) or not _is_well_typed(node):
        return None
    if (kernel := find_kernel(node)) is not None and not kernel.is_builtin:
        return None
    if node.op in _SPECIAL:
        return _SPECIAL[node.op](node)
    return _ON_ANY_TYPE.get(node.op) or (_ON_FLOATS.get(node.op) if values[0].dtype.is_float else None)


def _is_well_typed(node: Node) -> bool:
    """A node that breaks its schema is left to the shared kernel, which can say what is wrong."""
    schema = node.schema
    assert schema is not None
    types: dict[str, DType] = {}
    for slot in range(max(len(node.inputs), len(schema.inputs))):
        value, parameter = node.input(slot), schema.input(slot)
        if parameter is None or (value is None and not parameter.optional):
            return False
        if value and (types.setdefault(parameter.type_name, value.dtype) != value.dtype):
            return False
        if value and value.dtype not in parameter.dtypes:
            return False
    return all(type(node.get(name)) is float for name, default in schema.defaults.items() if type(default) is float)


def literal(number: float) -> str:
    if math.isfinite(number):
        return repr(number)
    return "infinity() * 0" if math.isnan(number) else "infinity()" if number > 0 else "-infinity()"


def _slots(node: Node) -> list[str]:
    return [f"{{{slot}}}" for slot in range(len(node.inputs))]


def _nested(function: str, operands: Sequence[str]) -> str:
    return functools.reduce(lambda left, right: f"{function}({left}, {right})", operands)


def _cast(node: Node) -> str:
    """A float reaches a narrow integer by way of a wide one, so that it wraps as it does on the host."""
    to = node.output.dtype
    return "(i64){0}" if node.operands[0].dtype.is_float and to.is_integer and to is not DType.UINT64 else "{0}"


def _clip(node: Node) -> str | None:
    if node.opset < 11:
        return "clamp({0}, {min}, {max})"
    if any(bound.rank != 0 for bound in node.operands[1:]):
        return None
    dtype = node.output.dtype
    if dtype.is_float:  # an omitted bound is the type's finite limit
        largest = dtype.largest
        low, high = f"{{W}}({-largest!r})", f"{{W}}({largest!r})"
    else:
        low, high = "{0}", "larger({0}, {1})" if node.input(1) else "{0}"
    return f"clamp({{0}}, {'{1}' if node.input(1) else low}, {'{2}' if node.input(2) else high})"


def _divide(node: Node) -> str:
    """C leaves a zero divisor undefined, and the lowest integer over -1."""
    dtype = node.output.dtype
    if dtype.is_float:
        return "{0} / {1}"
    return "{1} == 0 ? 0 : " + ("{0} / {1}" if dtype.is_unsigned else "{1} == -1 ? -{0} : {0} / {1}")


def _power(node: Node) -> str | None:
    base, exponent = node.operands
    if not base.dtype.is_float:
        return None
    known = exponent.array if exponent.shape == () else None
    if known is not None and float(known) in _POWERS:
        return _POWERS[float(known)]
    return "pow({0}, {1})" if base.dtype is exponent.dtype else "pow((double){0}, (double){1})"


def quantizing_template(node: Node) -> str | None:
    """For QuantizeLinear and DequantizeLinear of integers, once their parameters broadcast."""
    x, scale, *zero = node.operands
    to = node.output.dtype
    if to not in C_TYPES or any(value.dtype not in C_TYPES for value in node.operands) or not _is_well_typed(node):
        return None
    if node.op == "DequantizeLinear":
        return ("(float)({0} - {2})" if zero else "(float){0}") + " * {1}" if scale.dtype.is_float else None
    if scale.dtype is not DType.FLOAT or not x.dtype.is_float or node.get("precision") or not to.is_integer:
        return None
    if zero and (zero[0].dtype is not to or node.get("output_dtype") not in (None, 0, to)):
        return None
    limits = np.iinfo(to.numpy)
    return f"saturate(rint({{0}} / {{1}}){' + {2}' * len(zero)}, {limits.min}, {limits.max})"


def _per_tensor(node: Node) -> str | None:
    return quantizing_template(node) if all(value.rank == 0 for value in node.operands[1:]) else None


_SPECIAL: dict[str, Callable[[Node], str | None]] = {
    "Cast": _cast,
    "Clip": _clip,
    "DequantizeLinear": _per_tensor,
    "Div": _divide,
    "Gelu": lambda node: _GELU.get(node.get("approximate")),
    "Max": lambda node: _nested("larger", _slots(node)),
    "Mean": lambda node: f"({' + '.join(_slots(node))}) / {len(node.inputs)}",
    "Min": lambda node: _nested("smaller", _slots(node)),
    "Pow": _power,
    "QuantizeLinear": _per_tensor,
    "Sum": lambda node: " + ".join(_slots(node)),
}
