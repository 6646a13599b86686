"""CUDA source text: the files in `sources/`, each completed for one element type."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.ir import Array, DType

_FOLDER = Path(__file__).with_name("sources")

C_TYPES = {
    DType.BOOL: "bool",
    DType.INT8: "signed char",
    DType.INT16: "short",
    DType.INT32: "int",
    DType.INT64: "i64",
    DType.UINT8: "unsigned char",
    DType.UINT16: "unsigned short",
    DType.UINT32: "unsigned",
    DType.UINT64: "unsigned long long",
    DType.FLOAT16: "half",
    DType.BFLOAT16: "bfloat16",
    DType.FLOAT: "float",
    DType.DOUBLE: "double",
}

OPTIONS = ("--std=c++17", "--fmad=false")
"""Without contraction, a fused chain rounds exactly where its separate nodes would."""


def wide_type(dtype: DType) -> str:
    """The C type that arithmetic on an element type is done in."""
    return "float" if dtype in (DType.FLOAT16, DType.BFLOAT16) else C_TYPES[dtype]


@functools.cache
def prelude() -> str:
    return (_FOLDER / "prelude.cuh").read_text("utf-8")


@functools.cache
def instantiate(file: str, dtype: DType) -> str:
    """A file's source, in which `T` is the element type and `Wide` the type of its arithmetic."""
    text = (_FOLDER / f"{file}.cu").read_text("utf-8")
    return f"{prelude()}\ntypedef {C_TYPES[dtype]} T;\ntypedef {wide_type(dtype)} Wide;\n{text}"


def instances() -> Iterator[tuple[str, DType]]:
    """Each file, with each element type that its `// types:` line names."""
    for path in sorted(_FOLDER.glob("*.cu")):
        names = path.read_text("utf-8").partition("// types:")[2].splitlines()[0].split()
        yield from ((path.stem, DType.of(name)) for name in names)


def struct_of(numbers: Sequence[int], dtype: Any = np.int32) -> Array:
    """Numbers as one argument, for a kernel that takes a struct of them by value."""
    packed = np.zeros(1, [("numbers", dtype, (len(numbers),))])
    packed["numbers"] = numbers
    return packed
