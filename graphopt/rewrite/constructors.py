"""`P`, which makes patterns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from graphopt.builder.settings import setting_names
from graphopt.errors import unknown_name
from graphopt.ir.operator import Operator
from graphopt.ir.registry import OperatorLike, name_of, operators_with
from graphopt.ir.schema import is_operator, operators, versions
from graphopt.ir.traits import Trait
from graphopt.rewrite.pattern import Among, Const, Literal, Maybe, Operand, OpPattern, Pattern, Var, as_pattern
from graphopt.rewrite.view import NodeView

if TYPE_CHECKING:
    from graphopt.builder.signatures import OperatorPatterns
else:
    OperatorPatterns = object


class Patterns(OperatorPatterns):
    """`P.Relu(x)` and the like exist for every standard operator; keywords are settings that the node must have.

    Inputs that a pattern leaves out are free if they are required or hold settings. Other optional ones, such as a
    bias, must then be absent: see `maybe`.
    """

    def var(self, name: str = "") -> Var:
        """Any value. The name appears in explanations."""
        return Var(name)

    def const(self, name: str = "") -> Const:
        """A dense constant. An initializer that a caller may override does not count."""
        return Const(name)

    def scalar(self, name: str = "") -> Const:
        """A constant whose elements are all one number, and which does not enlarge what it is combined with."""
        return Const(name, scalar=True)

    def near(self, number: float, tolerance: float = 1e-6) -> Literal:
        """A scalar within a relative tolerance of a number, for constants that exporters write with few digits."""
        return Literal(number, tolerance)

    def maybe(self, inner: Pattern) -> Maybe:
        """An optional input. `m.get(inner)` is None where it is absent."""
        return Maybe(inner)

    def among(self, inner: Pattern) -> Among:
        """Given as a node's only operand: any one of its inputs, as in `P.Concat(P.among(P.const()))`."""
        return Among(inner)

    def op(
        self, ops: OperatorLike | Iterable[OperatorLike], /, *operands: Operand | None, **settings: Any
    ) -> OpPattern[NodeView]:
        """A node of any of several operators: names such as `domain::Name`, definitions, or traits of standard ones."""
        listed = [ops] if isinstance(ops, str | Operator) else list(ops)
        given = [each for item in listed for each in (operators_with(item) if isinstance(item, Trait) else [item])]
        for item in given if settings else ():
            allowed = _attribute_names(item)
            for keyword in () if allowed is None else sorted(settings.keys() - allowed):
                raise unknown_name(f"attribute of {name_of(item)}", keyword, allowed or ())
        wanted = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
        parts = tuple(None if item is None else as_pattern(item) for item in operands)
        domains = tuple(item.domain for item in given if isinstance(item, Operator) and item.domain)
        return OpPattern(frozenset(map(name_of, given)), parts, wanted, domains=domains)

    if not TYPE_CHECKING:

        def __getattr__(self, op: str) -> Callable[..., OpPattern[NodeView]]:
            if not is_operator(op):
                raise AttributeError(str(unknown_name("operator", op, operators())))
            return lambda *operands, **settings: self.op(op, *operands, **settings)


def _attribute_names(item: OperatorLike) -> frozenset[str] | None:
    """None if the operator may have any."""
    if isinstance(item, Operator) and (schema := item.schema):
        return None if schema.takes_any_attribute else frozenset(schema.attributes)
    return setting_names(name) if versions(name := name_of(item)) else None


P = Patterns()
