"""The mathematical functions of one operand."""

from collections.abc import Callable

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

# Each operator's name in the array library, and its first opset.
_FUNCTIONS = {
    "Abs": ("absolute", 1),
    "Acos": ("arccos", 7),
    "Acosh": ("arccosh", 9),
    "Asin": ("arcsin", 7),
    "Asinh": ("arcsinh", 9),
    "Atan": ("arctan", 7),
    "Atanh": ("arctanh", 9),
    "Ceil": ("ceil", 1),
    "Cos": ("cos", 7),
    "Cosh": ("cosh", 9),
    "Exp": ("exp", 1),
    "Expm1": ("expm1", 29),
    "Floor": ("floor", 1),
    "Log": ("log", 1),
    "Log1p": ("log1p", 29),
    "Neg": ("negative", 1),
    "Reciprocal": ("reciprocal", 1),
    "Round": ("rint", 11),
    "Sign": ("sign", 9),
    "Sin": ("sin", 7),
    "Sinh": ("sinh", 9),
    "Sqrt": ("sqrt", 1),
    "Tan": ("tan", 7),
    "Tanh": ("tanh", 1),
}


def _unary(name: str) -> Callable[[Namespace, Array], Array]:
    def apply(xp: Namespace, x: Array) -> Array:
        return xp.asarray(getattr(xp, name)(widen(x)), x.dtype)

    return apply


for _op_type, (_name, _since) in _FUNCTIONS.items():
    KERNELS.add(_op_type, since=_since)(_unary(_name))
