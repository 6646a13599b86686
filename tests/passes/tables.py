"""Rule tests as tables: for each rule, models that it rewrites and near misses that it must leave alone.

A row is `(rule, inputs, before, after)`, where `after` is None for a near miss. Bodies are ONNX text with two
shorthands: `;` ends a statement, and an operand may be a tensor literal such as `float{2}` or `int64[2]{0, 1}`.
The outputs are the values named `y`, `y2` and so on. A fifth item is the opset.
"""

import itertools
import re

import onnx
import pytest

from graphopt.manager.pipeline import find_pass
from tests.old_onnx import IS_OLD
from tests.support import assert_rewrites, assert_unchanged, parse

_LITERAL = re.compile(r"(?<!= )\b(u?int\d+|float\d*|double|bool)(\[[\d, ]*\])?\{([^}]*)\}")


def model_text(inputs, body, opset=18):
    constants, numbers = [], itertools.count()

    def hoist(literal):
        name = f"k{next(numbers)}"
        constants.append(f"{literal[1]}{literal[2] or ''} {name} = {{{literal[3]}}}")
        return name

    body = _LITERAL.sub(hoist, body).replace(";", "\n")
    header = f"<{', '.join(constants)}>" if constants else ""
    names = sorted(set(re.findall(r"\b(y\d?)\b(?=[\w, ]* =)", body)))
    untyped = parse(f"({inputs}) => ({', '.join(names)}) {header} {{ {body} }}", opset)
    outputs = [_declaration(value) for value in onnx.shape_inference.infer_shapes(untyped, data_prop=True).graph.output]
    return f"({inputs}) => ({', '.join(outputs)}) {header} {{ {body} }}"


def _declaration(value):
    tensor = value.type.tensor_type
    if IS_OLD and not tensor.elem_type:
        pytest.skip("the installed onnx infers no type for this operator")
    dims = f"[{', '.join('?' * len(tensor.shape.dim))}]" if tensor.shape.dim else ""
    return f"{onnx.TensorProto.DataType.Name(tensor.elem_type).lower()}{dims} {value.name}"


def table_test(rows):
    """A test function over the rows."""

    @pytest.mark.parametrize("row", rows, ids=[f"{row[0]}{'-miss' * (row[3] is None)}" for row in rows])
    def test(row):
        name, inputs, before, after, opset = (*row, 18)[:5]
        if after is None:
            assert_unchanged(find_pass(name), model_text(inputs, before, opset), opset=opset)
        else:
            texts = model_text(inputs, before, opset), model_text(inputs, after, opset)
            assert_rewrites(find_pass(name), *texts, opset=opset)

    return test
