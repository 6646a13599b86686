"""Operator definitions: what a plugin needs to define its own, and those that come with graphopt."""

from graphopt.builder.expansion import Expansion, build_expansion, build_replacement, has_expansion
from graphopt.errors import DefinitionError
from graphopt.ir.conformance import type_problem
from graphopt.ir.domain import Domain
from graphopt.ir.operator import Operator
from graphopt.ir.registry import Registry, default_registry, operators_with, standard_operators
from graphopt.ir.schema import AttributeKind, OperatorSchema, Parameter, find_schema, newest_opsets
from graphopt.ir.signature import TypeConstraint
from graphopt.ir.traits import Trait, is_deterministic, is_random
from graphopt.ops.call import Call
from graphopt.ops.expanding import expansions_of
from graphopt.shapes.context import ShapeContext

__all__ = [
    "AttributeKind",
    "Call",
    "DefinitionError",
    "Domain",
    "Expansion",
    "Operator",
    "OperatorSchema",
    "Parameter",
    "Registry",
    "ShapeContext",
    "Trait",
    "TypeConstraint",
    "build_expansion",
    "build_replacement",
    "default_registry",
    "expansions_of",
    "find_schema",
    "has_expansion",
    "is_deterministic",
    "is_random",
    "newest_opsets",
    "operators_with",
    "standard_operators",
    "type_problem",
]
