"""RMS normalization, under the name that onnxruntime gave it before the standard had one."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import Call, ShapeContext, Trait, TypeConstraint
from graphopt.ops.legacy.domain import LEGACY
from graphopt.rewrite import Ops, known

_FLOATS = DType.FLOAT, DType.FLOAT16, DType.BFLOAT16, DType.DOUBLE
T = Annotated[Value, TypeConstraint("T", *_FLOATS)]
U = Annotated[Value, TypeConstraint("U", DType.FLOAT, DType.DOUBLE)]
V = Annotated[Value, TypeConstraint("V", *_FLOATS)]


def _shapes(node: Node, _context: ShapeContext) -> list[Shape]:
    shape = known(node.operands[0].shape)
    kept = shape[: node.get("axis")]
    return [shape, kept + (1,) * (len(shape) - len(kept))]


def _dtypes(node: Node) -> list[DType]:
    return [node.operands[1].dtype, DType(node.get("stash_type"))]


def _sample(rng: np.random.Generator) -> Call:
    x, axis = rng.uniform(-1, 1, rng.integers(2, 5, 3)).astype(np.float32), int(rng.choice([-1, -1, 2, 1, -2]))
    scale = rng.uniform(-1, 1, x.shape[axis:]).astype(np.float32)
    return Call(x, scale, axis=axis, epsilon=float(rng.choice([1e-5, 0.01])), outputs=int(rng.integers(1, 3)))


@LEGACY.operator(traits=[Trait.NORMALIZATION], shapes=_shapes, dtypes=_dtypes, sample=_sample, opset=23)
def SimplifiedLayerNormalization(
    op: Ops, x: T, scale: V, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, wanted: Sequence[bool] = ()
) -> tuple[V, U | None]:
    wide = x if x.dtype == scale.dtype else op.Cast(x, to=known(scale.dtype or None, "the type of the scale"))
    y = op.RMSNormalization(wide, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if not any(wanted[1:]):
        return y, None
    axes = range(axis, 0 if axis < 0 else known(x.rank, "the rank of the input"))
    wide = op.Cast(x, to=stash_type)
    return y, op.Reciprocal(op.Sqrt(op.Add(op.ReduceMean(op.Mul(wide, wide), axes=list(axes)), epsilon)))
