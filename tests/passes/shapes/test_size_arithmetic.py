import numpy as np
import pytest

from graphopt.passes.shapes.size_arithmetic import shorten_size_arithmetic as shorten
from tests.support import assert_rewrites, assert_unchanged

CONSTANTS = {"i0": np.int64(0), "i1": np.int64(1), "i2": np.int64(2), "axes": np.array([0]), "seven": np.array([7])}


def size(name, source, axis):
    return f"{name}_s = Shape({source}) {name}_g = Gather({name}_s, i{axis}) {name} = Unsqueeze({name}_g, axes)"


def filled(body, inputs="float[n, m] x"):
    return f"({inputs}) => (float[?, ?] y) {{ {body} y = ConstantOfShape(t) }}"


@pytest.mark.parametrize(
    ("parts", "opset", "ops"),
    [
        ("a, b", 13, ["Shape"]),
        ("b, a", 13, ["Shape", "Gather"]),
        ("a, seven", 13, ["Shape", "Gather", "Concat"]),
        ("a, seven", 18, ["Shape", "Concat"]),
    ],
)
def test_scalar_chains_become_one_read(parts, opset, ops):
    body = f"{size('a', 'x', 0)} {size('b', 'x', 1) * ('b' in parts)} t = Concat<axis=0>({parts})"
    assert_rewrites(shorten, filled(body), [*ops, "ConstantOfShape"], opset=opset, **CONSTANTS)


def test_arithmetic_is_done_on_vectors():
    body = f"{size('a', 'x', 0)} {size('b', 'x', 1)} c = Mul(a, seven) d = Mul(b, i2) t = Concat<axis=0>(c, d)"
    assert_rewrites(shorten, filled(body), ["Shape", "Mul", "ConstantOfShape"], **CONSTANTS)


def test_work_done_only_for_its_shape_disappears():
    body = "p = MatMul(x, w) q = Transpose(p) r = Softmax(q) t = Shape(r)"
    result = assert_rewrites(shorten, filled(body, "float[n, 4] x"), ["Shape", "Concat", "ConstantOfShape"], w=(4, 5))
    assert not any(value.name == "w" for value in result.graph.initializers)


def test_a_size_that_depends_on_the_data_is_still_measured():
    assert_unchanged(shorten, filled("z = NonZero(x) t = Shape(z)"))


def test_the_earliest_value_is_measured():
    text = "(float[n, m] x) => (float[n, m] r, int64[2] y) { r = Relu(x) y = Shape(r) }"
    assert_rewrites(shorten, text, text.replace("Shape(r)", "Shape(x)"))


def test_sizes_that_only_share_a_name_are_not_merged():
    text = "(float[n] a, float[n] b) => (int64[1] p, int64[1] q) { p = Shape(a) q = Shape(b) }"
    assert_unchanged(shorten, text)


def test_equal_sizes_are_computed_once():
    text = f"""(float[n, m] x) => (float[?] p, float[?] q, float[m, n] r) {{
        r = Transpose(x) {size("a", "x", 0)} {size("b", "r", 1)} c = Add(a, a) d = Mul(b, i2)
        p = ConstantOfShape(c) q = ConstantOfShape<value = float[1] {{1}}>(d)
    }}"""
    assert_rewrites(shorten, text, ["Transpose", "Shape", "Mul", "ConstantOfShape", "ConstantOfShape"], **CONSTANTS)


def test_int32_arithmetic_loses_its_casts():
    body = """s = Shape(x) narrow = Cast<to=6>(s) a = Gather(narrow, axes) k = Cast<to=6>(seven)
        joined = Concat<axis=0>(a, k) t = Cast<to=7>(joined)"""
    assert_rewrites(shorten, filled(body), ["Shape", "Concat", "ConstantOfShape"], **CONSTANTS)


def test_a_division_of_what_may_be_negative_keeps_truncating():
    body = f"{size('a', 'x', 0)} b = Sub(a, i2) c = Div(b, i2) d = Add(c, seven) t = Concat<axis=0>(d, d)"
    assert_rewrites(shorten, filled(body), ["Shape", "Add", "Div", "Add", "Concat", "ConstantOfShape"], **CONSTANTS)


def test_bodies_are_planned_too():
    text = f"""(bool c, float[n, m] x) => (float[?, ?] y) {{ y = If(c) <
        then_branch = g1() => (float[?, ?] p) {{
            {size("a", "x", 0)} {size("b", "x", 1)} t = Concat<axis=0>(a, b) p = ConstantOfShape(t)
        }},
        else_branch = g2() => (float[?, ?] q) {{ q = Neg(x) }}>
    }}"""
    assert_rewrites(shorten, text, ["If", "Shape", "ConstantOfShape", "Neg"], **CONSTANTS)
