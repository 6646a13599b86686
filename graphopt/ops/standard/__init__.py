"""The definitions of ONNX's own operators."""

from typing import Any

from graphopt.ir.operator import Operator
from graphopt.ir.schema import operators

OPERATORS: list[Operator[..., Any]] = [Operator(op) for op in operators()]
