from graphopt.passes.control_flow.captures import dequantize_last_before_capture
from tests.support import assert_rewrites, assert_unchanged


def model(scale, reader):
    return f"""(bool c, uint8[2,2] q) => (float[4] y) <{scale}, int64[1] flat = {{4}}> {{
        d = DequantizeLinear(q, s)  t = Transpose(d)  w = Reshape(t, flat)  y = {reader}
    }}"""


IF = "If(c) <then_branch = a () => (float[4] u) { u = Neg(w) }, else_branch = b () => (float[4] v) { v = Abs(w) }>"


def test_a_captured_value_is_dequantized_last():
    expected = ["Transpose", "Reshape", "DequantizeLinear", "If", "Neg", "Abs"]
    assert_rewrites(dequantize_last_before_capture, model("float s = {0.5}", IF), expected)


def test_also_where_that_takes_a_second_dequantization():
    text = model("float s = {0.5}", IF).replace("(float[4] y)", "(float[4] y, float[2,2] d)")
    expected = ["DequantizeLinear", "Transpose", "Reshape", "DequantizeLinear", "If", "Neg", "Abs"]
    assert_rewrites(dequantize_last_before_capture, text, expected)


def test_other_values_keep_their_order():
    assert_unchanged(dequantize_last_before_capture, model("float s = {0.5}", "Neg(w)"))
    assert_unchanged(dequantize_last_before_capture, model("float[2] s = {0.5, 2}", IF))
