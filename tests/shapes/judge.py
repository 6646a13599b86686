"""Holds inferred facts against the values of a real run."""

import numpy as np

from graphopt.ir import OptionalType, SequenceType, TensorType, dims


def assert_facts_hold(results):
    """`results` pairs each Value with what it held in one run."""
    claims = []
    for value, actual in results:
        _collect(value, value.type, actual, claims)
        if value.contents is not None:
            claims += [(value, *pair) for pair in zip(value.contents, map(int, np.ravel(actual)), strict=True)]
    symbols = {}
    for value, dim, number in claims:
        if isinstance(dim, dims.Symbol) and dims.label_of(dim) is None:
            symbols.setdefault(dim, number)
            assert dim.lower <= number <= dim.upper, f"{value}: {dim} is {number}"
    for value, dim, number in claims:
        found = dims.substitute(dim, symbols)
        assert found == number or (isinstance(found, dims.Expr) and dims.may_equal(found, number)), (
            f"{value}: {dim} is {number}, not {found}"
        )


def _collect(value, found, actual, claims):
    if isinstance(found, OptionalType):
        if actual is not None:
            _collect(value, found.element, actual, claims)
    elif isinstance(found, SequenceType):
        for element in actual:
            _collect(value, found.element, element, claims)
    elif isinstance(found, TensorType):
        actual = np.asarray(actual)
        assert not found.dtype or found.dtype is found.dtype.of(actual.dtype), f"{value} is {actual.dtype}"
        if found.shape is not None:
            assert len(found.shape) == actual.ndim, f"{value} has shape {actual.shape}"
            claims += [(value, *pair) for pair in zip(found.shape, actual.shape, strict=True)]
