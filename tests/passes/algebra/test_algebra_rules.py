from tests.passes.tables import table_test

X, I, B = "float[N,3] x", "int32[N,3] x", "bool[N,3] c"  # noqa: E741
XW = f"{X}, float[N,3] w"


def then_neg(expression):
    return f"a = {expression}; y = Neg(a)"


def chain(first, second):
    return f"a = {first}; y = {second}"


# fmt: off
test_neutral = table_test([
    *(("remove_neutral_operand", X, then_neg(idle), "y = Neg(x)") for idle in (
        "Mul(float{1}, x)", "Div(x, float[3]{1, 1, 1})", "Pow(x, int64{1})", "Sub(x, float{0})", "Add(x, float{-0.0})")),
    ("remove_neutral_operand", I, then_neg("Add(int32{0}, x)"), "y = Neg(x)"),
    ("remove_neutral_operand", B, chain("And(c, bool{1})", "Not(a)"), "y = Not(c)"),
    *(("remove_neutral_operand", X, f"y = {active}", None) for active in (
        "Div(float{1}, x)", "Sub(float{0}, x)", "Add(x, float{0})", "Sub(x, float{-0.0})", "Mul(x, float[1,1,1]{1})",
        "Mul(x, float[2,1]{1, 1})", "Mul(x, float[3]{1, 1, 2})", "Mul(x, float{1.0000001})")),
    ("remove_added_zero", X, chain("Add(x, float{0})", "Softmax(a)"), "y = Softmax(x)"),
    ("remove_added_zero", X, f"e = Exp(x); {then_neg('Add(e, float{0})')}", chain("Exp(x)", "Neg(a)")),
    ("remove_added_zero", X, chain("Add(x, float{0})", "Reciprocal(a)"), None),
    ("remove_added_zero", X, then_neg("Add(x, float{0})"), None),
    ("remove_infinite_bound", X, then_neg("Max(float{-inf}, x)"), "y = Neg(x)"),
    ("remove_infinite_bound", X, "y = Max(x, float{inf})", None),
    ("remove_single_operand", X, then_neg("Sum(x)"), "y = Neg(x)"),
    ("remove_single_operand", X, then_neg("Min(x, x)"), "y = Neg(x)"),
    ("remove_single_operand", X, "y = Sum(x, x)", None),
    ("remove_single_operand", XW, "y = Max(x, x, w)", None),
    ("cancel_involution", X, "a = Neg(x); b = Neg(a); y = Exp(b)", "y = Exp(x)"),
    ("remove_repeated_operator", X, chain("Floor(x)", "Ceil(a)"), "y = Floor(x)"),
    ("remove_repeated_operator", X, chain("Relu(x)", "Sign(a)"), None),
    ("remove_rounding_of_integers", I, chain("Cast<to=1>(x)", "Floor(a)"), "y = Cast<to=1>(x)"),
    ("remove_rounding_of_integers", X, chain("Cast<to=11>(x)", "Floor(a)"), None),
    ("remove_idle_rectifier", X, chain("Mul(x, x)", "Abs(a)"), "y = Mul(x, x)"),
    ("remove_idle_rectifier", I, chain("Mul(x, x)", "Abs(a)"), None),
    ("remove_idle_rectifier", X, chain("Sqrt(x)", "Abs(a)"), None),
])

test_arithmetic = table_test([
    ("merge_constant_factors", X, chain("Mul(float{2}, x)", "Mul(a, float[3]{1, 2, 3})"), "y = Mul(x, float[3]{2, 4, 6})"),
    ("merge_constant_factors", X, chain("Div(x, float{4})", "Div(a, float{2})"), "y = Mul(x, float{0.125})"),
    ("merge_constant_factors", I, chain("Mul(x, int32{2})", "Mul(a, int32{3})"), "y = Mul(x, int32{6})"),
    ("merge_constant_factors", I, chain("Div(x, int32{4})", "Mul(a, int32{4})"), None),
    ("merge_constant_factors", X, chain("Mul(x, float{1e30})", "Mul(a, float{1e30})"), None),
    ("merge_constant_factors", X, chain("Mul(x, float{4})", "Mul(a, float{0.5})"), None),
    ("merge_constant_factors", X, chain("Mul(x, float{1e-30})", "Mul(a, float{1e30})"), None),
    ("merge_constant_factors", "float[2,2] x", chain("Mul(x, float[2]{2, 3})", "Mul(a, float[2,1]{2, 3})"), None),
    ("merge_constant_terms", X, chain("Add(x, float{5})", "Sub(a, float{1})"), "y = Add(x, float{4})"),
    ("merge_constant_terms", "float16[3] x", chain("Add(x, float16{31488})", "Sub(a, float16{30720})"), None),  # 57344, 32768
    ("merge_constant_terms", I, chain("Sub(x, int32{5})", "Add(a, int32{4})"), "y = Add(x, int32{-1})"),
    ("merge_constant_terms", X, chain("Add(x, float{8388608})", "Sub(a, float{8388608})"), None),
    ("merge_constant_terms", X, chain("Add(x, float{3e38})", "Add(a, float{3e38})"), None),
    ("distribute_constant_factor", X, "a = Mul(x, float{2}); b = Add(a, float{1}); y = Mul(b, float{3})", chain("Mul(x, float{6})", "Add(a, float{3})")),
    ("distribute_constant_factor", X, "a = Mul(x, float{2}); b = Add(a, float{1}); y = Mul(b, float{-3})", None),
    ("absorb_negated_term", XW, chain("Neg(w)", "Add(a, x)"), "y = Sub(x, w)"),
    ("absorb_negated_term", XW, chain("Mul(w, float{-1})", "Sub(x, a)"), "y = Add(x, w)"),
    ("absorb_negated_term", XW, chain("Neg(w)", "Sub(a, x)"), None),
    ("absorb_negated_factor", X, chain("Neg(x)", "Div(a, float{2})"), "y = Div(x, float{-2})"),
    ("absorb_negated_factor", I, chain("Neg(x)", "Div(a, int32{2})"), None),
    ("divide_directly", XW, chain("Reciprocal(w)", "Mul(a, x)"), "y = Div(x, w)"),
    ("divide_directly", XW, chain("Pow(w, float{-1})", "Mul(x, a)"), "y = Div(x, w)"),
    ("divide_directly", I, chain("Div(int32{1}, x)", "Mul(a, x)"), None),
    ("divide_directly", XW, "y2 = Reciprocal(w); y = Mul(y2, x)", None),
    ("invert_quotient", XW, chain("Div(x, w)", "Reciprocal(a)"), "y = Div(w, x)"),
    ("invert_quotient", "float16[3] x, float16[3] w", chain("Div(x, w)", "Reciprocal(a)"), None),
    ("square_ignores_sign", X, chain("Abs(x)", "Pow(a, float{2})"), "y = Pow(x, float{2})"),
    ("square_ignores_sign", X, chain("Abs(x)", "Pow(a, float{3})"), None),
])

test_clamps = table_test([
    ("merge_clamps", X, chain("Relu(x)", "Min(a, float{6})"), "y = Clip(x, float{0}, float{6})"),
    ("merge_clamps", X, chain("Clip(x, float{-1}, float{0})", "Clip(a, float{1}, float{2})"), "y = Clip(x, float{1}, float{1})"),
    ("merge_clamps", X, chain("Max(float{-1}, x)", "Min(a, float{1})"), "y = Clip<min=-1.0, max=1.0>(x)", 9),
    ("merge_clamps", I, chain("Max(x, int32{0})", "Min(a, int32{1})"), "y = Clip(x, int32{0}, int32{1})"),
    ("merge_clamps", X, chain("Relu(x)", "Min(a, float[1,1,1]{6})"), None),
    ("merge_clamps", X, chain("Relu(x)", "Min(a, float{nan})"), None),
    ("merge_clamps", X, chain("Clip(x, float{1}, float{0})", "Relu(a)"), None),
    ("merge_clamps", f"{X}, float w", chain("Clip(x, w)", "Relu(a)"), None),
])

test_logic = table_test([
    ("swap_negated_where", f"{B}, {XW}", chain("Not(c)", "Where(a, x, w)"), "y = Where(c, w, x)"),
    ("remove_settled_where", "float[3] x, float[3] w", then_neg("Where(bool{0}, x, w)"), "y = Neg(w)"),
    ("remove_settled_where", "bool[3] c, float[3] x", then_neg("Where(c, x, x)"), "y = Neg(x)"),
    ("remove_settled_where", "float[1] x, float[3] w", "y = Where(bool{1}, x, w)", None),
    ("merge_wheres", "bool[3] c, float[3] x, float[3] w", chain("Where(c, x, float{1})", "Where(c, a, w)"), "y = Where(c, x, w)"),
    ("merge_wheres", "bool[3] c, bool[3] d, float[3] x", chain("Where(d, x, float{1})", "Where(c, a, x)"), None),
    ("where_to_cast", B, "y = Where(c, float{1}, float{0})", "y = Cast<to=1>(c)"),
    ("where_to_cast", B, "y = Where(c, float{1}, float{-0.0})", None),
    ("negate_comparison", I, chain("Less(x, int32{1})", "Not(a)"), "y = GreaterOrEqual(x, int32{1})"),
    ("negate_comparison", I, chain("Less(x, int32{1})", "Not(a)"), None, 11),
    ("negate_comparison", X, chain("Less(x, float{1})", "Not(a)"), None),
    ("merge_comparison_with_equal", XW, "a = Less(x, w); b = Equal(w, x); y = Or(b, a)", "y = LessOrEqual(x, w)"),
    ("merge_comparison_with_equal", XW, "a = Less(x, w); b = Equal(x, x); y = Or(b, a)", None),
    ("join_negations", f"{B}, bool[N,3] d", "a = Not(c); b = Not(d); y = And(a, b)", chain("Or(c, d)", "Not(a)")),
    ("use_flag_directly", B, chain("Cast<to=1>(c)", "Equal(a, float{0})"), "y = Not(c)"),
    ("use_flag_directly", B, chain("Cast<to=1>(c)", "Equal(a, float{2})"), None),
    ("nonzero_to_cast", X, chain("Equal(x, float{0})", "Not(a)"), "y = Cast<to=9>(x)"),
    ("nonzero_to_cast", X, chain("Equal(x, float{1})", "Not(a)"), None),
])

T, ONE, TWO = "float[N,3,4] x", "int64[1]{1}", "int64[1]{2}"
test_reductions = table_test([
    ("absorb_view_into_keepdims", T, chain(f"ReduceSum<keepdims=0>(x, {ONE})", f"Unsqueeze(a, {ONE})"), f"y = ReduceSum(x, {ONE})"),
    ("absorb_view_into_keepdims", T, chain(f"ReduceSum<keepdims=0>(x, {ONE})", f"Unsqueeze(a, {TWO})"), None),
    ("remove_trivial_reduction", "float[N,1] x", f"y = ReduceMax<keepdims=0>(x, {ONE})", f"y = Squeeze(x, {ONE})"),
    ("remove_trivial_reduction", "float[N,M] x", f"y = ReduceMax(x, {ONE})", None),
    ("merge_reductions", T, chain(f"ReduceMean<keepdims=0>(x, {ONE})", f"ReduceMean<keepdims=0>(a, {ONE})"), "y = ReduceMean<keepdims=0>(x, int64[2]{1, 2})"),
    ("merge_reductions", T, chain(f"ReduceMean(x, {ONE})", f"ReduceMax(a, {TWO})"), None),
    ("merge_reductions", "int32[2,3,4] x", chain(f"ReduceMean(x, {ONE})", f"ReduceMean(a, {TWO})"), None),
    ("merge_reductions", "int64[2,3,4] x", chain(f"ReduceSum(x, {ONE})", f"ReduceSum(a, {TWO})"), None),
    ("sum_to_mean", T, chain(f"ReduceSum(x, {TWO})", "Mul(a, float{0.25})"), f"y = ReduceMean(x, {TWO})"),
    ("sum_to_mean", T, chain(f"ReduceSum(x, {ONE})", "Div(a, float{3})"), "y = ReduceMean<axes=[1]>(x)", 13),
    ("sum_to_mean", T, chain(f"ReduceSum(x, {TWO})", "Div(a, float{3})"), None),
    ("fuse_norm_sum", T, chain("Mul(x, x)", f"ReduceSum(a, {TWO})"), f"y = ReduceSumSquare(x, {TWO})"),
    ("fuse_norm_sum", T, chain("Abs(x)", f"ReduceSum(a, {TWO})"), f"y = ReduceL1(x, {TWO})"),
    ("fuse_norm_sum", T, chain("Mul(x, x)", f"ReduceSum(a, {ONE})"), None),
    ("fuse_l2_norm", T, chain(f"ReduceSumSquare(x, {TWO})", "Sqrt(a)"), f"y = ReduceL2(x, {TWO})"),
    ("fuse_l2_norm", "float16[2,3,4] x", chain(f"ReduceSumSquare(x, {TWO})", "Sqrt(a)"), None),
])

TABLE = "float[2,2]{1, 2, 3, 4}"
PICK = "e = Equal(x, int64[2]{%s}); a = Cast<to=1>(e); y = MatMul(a, %s)"
test_one_hot = table_test([
    ("compared_one_hot_to_gather", "int64[N,1] x", PICK % ("0, 1", TABLE), f"s = Squeeze(x, {ONE}); a = Clip(s, int64{{-1}}, int64{{2}}); y = Gather(float[3,2]{{1, 2, 3, 4, 0, 0}}, a)"),
    ("compared_one_hot_to_gather", "int64[N,1] x", PICK % ("1, 0", TABLE), None),
    ("compared_one_hot_to_gather", "int64[N,2] x", PICK % ("0, 1", TABLE), None),
    ("compared_one_hot_to_gather", "int64[N,1] x", PICK % ("0, 1", "float[2,1]{1, inf}"), None),
    ("one_hot_to_gather", "int64[N] x", chain("OneHot(x, int64{2}, float[2]{0, 1})", f"MatMul(a, {TABLE})"), chain("Clip(x, int64{-3}, int64{2})", "Gather(float[5,2]{1, 2, 3, 4, 0, 0, 1, 2, 3, 4}, a)")),
    ("compared_one_hot_to_gather", "int64[N,1] x", "a = Equal(x, int64[0]{}); b = Cast<to=1>(a); y = MatMul(b, float[0,2]{})", None),
    ("one_hot_to_gather", "int64[N] x", chain("OneHot(x, int64{2}, float[2]{1, 0})", f"MatMul(a, {TABLE})"), None),
    ("one_hot_to_gather", "int64[2] x", chain("OneHot<axis=0>(x, int64{2}, float[2]{0, 1})", f"MatMul(a, {TABLE})"), None),
])
# fmt: on
