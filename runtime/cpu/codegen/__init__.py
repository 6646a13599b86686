"""A small typed language for vectorised kernels, and the compiler and cache behind it."""

from graphopt.runtime.cpu.codegen.builder import Builder, Callee, Variable
from graphopt.runtime.cpu.codegen.native import Deferred, KernelCall, Memory, Native, native
from graphopt.runtime.cpu.codegen.target import CPUTarget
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
    "CPUTarget",
    "Callee",
    "Deferred",
    "ElementType",
    "KernelCall",
    "Memory",
    "Native",
    "Operand",
    "Pointer",
    "Val",
    "Vals",
    "Variable",
    "native",
]
