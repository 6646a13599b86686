"""A small typed language for vectorised kernels, and the compiler and cache behind it."""

from graphopt.runtime.cpu.codegen.builder import Builder, Callee, Var
from graphopt.runtime.cpu.codegen.native import Call, Deferred, Memory, Native, native
from graphopt.runtime.cpu.codegen.target import Target
from graphopt.runtime.cpu.codegen.values import (
    BOOL,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U32,
    ElementType,
    Operand,
    Pointer,
    Val,
    Vals,
)

__all__ = [
    "BOOL",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "U8",
    "U32",
    "Builder",
    "Call",
    "Callee",
    "Deferred",
    "ElementType",
    "Memory",
    "Native",
    "Operand",
    "Pointer",
    "Target",
    "Val",
    "Vals",
    "Var",
    "native",
]
