"""An operator's signature, read from a Python function."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from graphopt.errors import UsageError
from graphopt.ir.attributes import normalized
from graphopt.ir.dtype import DType
from graphopt.ir.schema import AttributeKind, OperatorSchema, Parameter
from graphopt.ir.tensor import Tensor

_ANY_TYPE = frozenset(dtype for dtype in DType if dtype)
_KINDS = {int: "INT", float: "FLOAT", str: "STRING", Tensor: "TENSOR", np.ndarray: "TENSOR"}


class TypeConstraint:
    """Element types for inputs and outputs, as in `T = Annotated[Value, TypeConstraint("T", DType.FLOAT)]`.

    All that have the same constraint have the same element type. With no types listed, that may be any.
    """

    def __init__(self, name: str, *dtypes: DType) -> None:
        self.name = name
        self.dtypes = frozenset(dtypes) or _ANY_TYPE


def schema_of(function: Callable[..., Any], domain: str, since: int, *, takes_builder: bool) -> OperatorSchema:
    """Positional parameters are inputs, and keyword-only ones attributes. What may be None may be left out."""
    name = function.__name__
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as problem:
        raise UsageError(f"the annotations of the operator {name} cannot be read: {problem}") from None
    parameters = list(inspect.signature(function).parameters.values())
    if takes_builder and not (parameters and parameters[0].kind < inspect.Parameter.VAR_POSITIONAL):
        raise UsageError(f"the operator {name} must take a builder first, as in `def {name}(op, x)`")
    if takes_builder or (parameters and parameters[0].name == "xp"):
        del parameters[0]
    inputs = [
        _parameter(each.name, hints.get(each.name), each.default is None, each.kind is each.VAR_POSITIONAL)
        for each in parameters
        if each.kind <= each.VAR_POSITIONAL
    ]
    reserved = ("wanted", "shared") if takes_builder else ("wanted", "opset")
    keywords = [each for each in parameters if each.kind is each.KEYWORD_ONLY and each.name not in reserved]
    kinds = {each.name: _attribute_kind(name, each, hints.get(each.name)) for each in keywords}
    defaults = {
        each.name: normalized(each.default, kinds[each.name])
        for each in keywords
        if each.default is not None and each.default is not each.empty
    }
    required = frozenset(each.name for each in keywords if each.default is each.empty)
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)
    outputs = _outputs(hints.get("return"))
    return OperatorSchema(domain, name, since, tuple(inputs), outputs, kinds, defaults, required, False, is_open)


def _without_none(hint: Any) -> tuple[Any, bool]:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        options = typing.get_args(hint)
        return next(option for option in options if option is not type(None)), type(None) in options
    return hint, False


def _parameter(name: str, hint: Any, optional: bool = False, variadic: bool = False) -> Parameter:
    hint, may_be_none = _without_none(hint)
    extras = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
    constraint = next((extra for extra in extras if isinstance(extra, TypeConstraint)), TypeConstraint(f"T({name})"))
    return Parameter(name, constraint.name, optional or may_be_none, variadic, constraint.dtypes)


def _outputs(hint: Any) -> tuple[Parameter, ...]:
    if typing.get_origin(hint) is not tuple:
        return (_parameter("output", hint),)
    items = typing.get_args(hint)
    if items[-1] is Ellipsis:
        return (_parameter("outputs", items[0], variadic=True),)
    return tuple(_parameter(f"output {slot}", item) for slot, item in enumerate(items))


def _attribute_kind(op: str, parameter: inspect.Parameter, hint: Any) -> AttributeKind:
    hint, default = _without_none(hint)[0], parameter.default
    if hint is None:
        hint = Sequence[type(default[0])] if isinstance(default, tuple | list) and default else type(default)  # type: ignore[misc]
    is_list = typing.get_origin(hint) in (Sequence, tuple, list)
    element = typing.get_args(hint)[0] if is_list else hint
    if typing.get_origin(element) is Literal:
        element = type(typing.get_args(element)[0])
    element = typing.get_origin(element) or element
    for python_type, kind in _KINDS.items():
        if isinstance(element, type) and issubclass(element, python_type):
            return AttributeKind[kind + "S" * is_list]
    raise UsageError(
        f"the attribute {parameter.name!r} of the operator {op} needs an annotation: "
        "int, float, str, Tensor, or a Sequence of one of these"
    )
