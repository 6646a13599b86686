"""Operator definitions: what a plugin needs to define its own, and those that come with graphopt."""

from graphopt.errors import DefinitionError
from graphopt.ir.domain import Domain
from graphopt.ir.operator import Operator
from graphopt.ir.registry import Registry, default_registry
from graphopt.ir.signature import TypeConstraint
from graphopt.ir.traits import Trait
from graphopt.ops.call import Call
from graphopt.shapes.context import ShapeContext

__all__ = [
    "Call",
    "DefinitionError",
    "Domain",
    "Operator",
    "Registry",
    "ShapeContext",
    "Trait",
    "TypeConstraint",
    "default_registry",
]
