"""Type constraints that the quantized operators share."""

from typing import Annotated

from graphopt.ir import DType, Value
from graphopt.ops import TypeConstraint

BYTE_TYPES = (DType.UINT8, DType.INT8)

Real = Annotated[Value, TypeConstraint("Real", DType.FLOAT, DType.FLOAT16, DType.BFLOAT16)]
SingleOrHalf = Annotated[Value, TypeConstraint("SingleOrHalf", DType.FLOAT, DType.FLOAT16)]
Float32 = Annotated[Value, TypeConstraint("Float32", DType.FLOAT)]
Int32 = Annotated[Value, TypeConstraint("Int32", DType.INT32)]
Bytes = Annotated[Value, TypeConstraint("Bytes", DType.UINT8)]
Quantized = Annotated[Value, TypeConstraint("Quantized", *BYTE_TYPES)]
QuantizedWeight = Annotated[Value, TypeConstraint("QuantizedWeight", *BYTE_TYPES)]
