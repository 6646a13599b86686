"""Placeholders for the parts of onnxruntime's interface that graphopt lacks.

They can be imported and named in annotations. Using one raises an error that names it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from graphopt.errors import UnsupportedAttribute, UnsupportedError

NO_SPARSE_VALUES = "feeds and results are dense"
NO_NATIVE_PROVIDERS = "name the providers in `providers`"
NO_COMPILED_MODELS = "it loads and saves standard ONNX only"
NO_ADAPTERS = "merge the adapter into the model, or feed its weights as inputs"


def refused(name: str, reason: str) -> Callable[..., NoReturn]:
    """A function or a method."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedError(f"graphopt does not support onnxruntime's {name}: {reason}")

    refuse.__doc__ = f"Not supported: {reason}."
    return refuse


class _RefusedClass(type):
    _reason: str

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        refused(cls.__name__, cls._reason)()

    def __getattr__(cls, member: str) -> NoReturn:
        raise UnsupportedAttribute(f"graphopt does not support onnxruntime's {cls.__name__}.{member}: {cls._reason}")


def refused_class(name: str, reason: str) -> type:
    return _RefusedClass(name, (), {"_reason": reason, "__doc__": f"Not supported: {reason}."})
