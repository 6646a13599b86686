from graphopt.optimizer import optimize_in_place
from tests.passes.tables import model_text, table_test
from tests.support import assert_same_results, build

END = 2**63 - 1
X, XN = "float[2,3,4] x", "float[N,3,4] x"


def ints(*numbers):
    return f"int64[{len(numbers)}]{{{', '.join(map(str, numbers))}}}"


def cut(source, starts, ends, axes, steps=None):
    return f"Slice({source}, {ints(*starts)}, {ints(*ends)}, {ints(*axes)}{f', {ints(*steps)}' if steps else ''})"


def chain(first, second):
    return f"a = {first}; y = {second}"


# fmt: off
test_casts = table_test([
    ("remove_idle_cast", X, "a = Cast<to=1>(x); y = Neg(a)", "y = Neg(x)"),
    ("remove_idle_cast", X, "y = Cast<to=11>(x)", None),
    ("merge_casts", X, "a = Cast<to=11>(x); y = Cast<to=10>(a)", "y = Cast<to=10>(x)"),
    ("merge_casts", "int32[3] x", "a = Cast<to=7>(x); b = Cast<to=6>(a); y = Neg(b)", "y = Neg(x)"),
    ("merge_casts", "bool[3] x", "a = Cast<to=1>(x); y = Cast<to=7>(a)", "y = Cast<to=7>(x)"),
    ("merge_casts", X, "a = Cast<to=10>(x); y = Cast<to=1>(a)", None),
    ("merge_casts", "int32[3] x", "a = Cast<to=1>(x); y = Cast<to=7>(a)", None),
    ("merge_casts", "int8[3] x", "a = Cast<to=12>(x); y = Cast<to=7>(a)", None),
    ("merge_casts", "int32[3] x", "a = Cast<to=11>(x); y = Cast<to=3>(a)", None),
    ("merge_casts", "int32[3] x", "a = Cast<to=11>(x); y = Cast<to=8>(a)", None),
    ("resolve_cast_like", f"{X}, int32[2] w", "y = CastLike(x, w)", "y = Cast<to=6>(x)"),
])

test_transposes = table_test([
    ("merge_transposes", X, chain("Transpose<perm=[1,0,2]>(x)", "Transpose<perm=[0,2,1]>(a)"), "y = Transpose<perm=[1,2,0]>(x)"),
    ("merge_transposes", X, chain("Transpose(x)", "Transpose<perm=[0,2,1]>(a)"), "y = Transpose<perm=[2,0,1]>(x)"),
    ("remove_idle_transpose", X, chain("Transpose<perm=[0,1,2]>(x)", "Neg(a)"), "y = Neg(x)"),
    ("remove_idle_transpose", "float[3,3] x", "y = Transpose(x)", None),
])

test_views = table_test([
    ("remove_idle_view", XN, chain(f"Reshape(x, {ints(0, 3, 4)})", "Neg(a)"), "y = Neg(x)"),
    ("remove_idle_view", X, chain(f"Expand(x, {ints(1, 4)})", "Neg(a)"), "y = Neg(x)"),
    ("remove_idle_view", X, chain(cut("x", [0], [9], [1]), "Neg(a)"), "y = Neg(x)"),
    ("remove_idle_view", X, chain(f"Gather<axis=1>(x, {ints(0, 1, -1)})", "Neg(a)"), "y = Neg(x)"),
    ("remove_idle_view", X, f"y = Gather<axis=1>(x, {ints(0, 2, 1)})", None),
    ("remove_idle_view", X, f"y = {cut('x', [-1], [-9], [1], [-1])}", None),
    ("remove_idle_view", XN, f"y = {cut('x', [0], [9], [0])}", None),
    ("remove_idle_view", "float[3,3] x", "y = Transpose(x)", None),
    ("merge_views", X, chain("Flatten(x)", f"Reshape(a, {ints(6, 4)})"), f"y = Reshape(x, {ints(6, 4)})"),
    ("merge_views", XN, chain(f"Unsqueeze(x, {ints(1)})", f"Reshape(a, {ints(0, 12)})"), f"y = Reshape(x, {ints(0, 12)})"),
    ("merge_views", "float[N,M] x", chain(f"Unsqueeze(x, {ints(0)})", "Transpose<perm=[1,2,0]>(a)"), f"y = Unsqueeze(x, {ints(2)})"),
    ("merge_views", "float[N,M,K] x", chain(f"Unsqueeze(x, {ints(0)})", "Flatten<axis=2>(a)"), "y = Flatten<axis=1>(x)"),
    ("merge_views", X, chain("Transpose<perm=[1,0,2]>(x)", "Flatten(a)"), None),
    ("merge_views", "float[N,M,K] x", chain("Flatten(x)", f"Unsqueeze(a, {ints(0)})"), None),
    ("skip_view_before_reshape", f"{X}, float[N,2] w",
     f"s = Shape(w); t = Concat<axis=0>(s, {ints(-1)}); a = Flatten<axis=1>(x); y = Reshape(a, t)",
     f"s = Shape(w); t = Concat<axis=0>(s, {ints(-1)}); y = Reshape(x, t)"),
    ("skip_view_before_reshape", XN, chain(f"Unsqueeze(x, {ints(0)})", f"Reshape(a, {ints(0, 0, 12)})"), None),
    ("cancel_unsqueeze", X, f"a = Unsqueeze(x, {ints(1)}); b = Squeeze(a, {ints(1)}); y = Neg(b)", "y = Neg(x)"),
    ("cancel_unsqueeze", "float[1,3] x", chain(f"Unsqueeze(x, {ints(2)})", f"Squeeze(a, {ints(0)})"), None),
    ("merge_unsqueezes", X, chain(f"Unsqueeze(x, {ints(-1)})", f"Unsqueeze(a, {ints(1)})"), f"y = Unsqueeze(x, {ints(1, 4)})"),
    ("merge_unsqueezes", X, chain("Unsqueeze<axes=[0]>(x)", "Unsqueeze<axes=[0]>(a)"), "y = Unsqueeze<axes=[0,1]>(x)", 11),
])

test_slices = table_test([
    ("remove_whole_slice", XN, chain(cut("x", [0], [END], [0]), "Neg(a)"), "y = Neg(x)"),
    ("remove_whole_slice", XN, f"y = {cut('x', [0], [END], [0], [2])}", None),
    ("merge_slices", XN, chain(cut("x", [1], [3], [2]), cut("a", [-1], [-9], [0], [-1])), f"y = {cut('x', [-1, 1], [-9, 3], [0, 2], [-1, 1])}"),
    ("merge_slices", XN, chain(cut("x", [1], [END], [0]), cut("a", [1], [5], [0])), f"y = {cut('x', [2], [6], [0])}"),
    ("merge_slices", X, chain(cut("x", [0], [-1], [2]), cut("a", [-2], [END], [2])), f"y = {cut('x', [1], [3], [2])}"),
    ("merge_slices", XN, chain(cut("x", [1], [END], [0]), cut("a", [0], [-1], [0])), f"y = {cut('x', [1], [-1], [0])}"),
    ("merge_slices", XN, chain(cut("x", [0], [-1], [0]), cut("a", [-1], [END], [0])), None),
    ("merge_slices", X, chain(cut("x", [-1], [-9], [2], [-1]), cut("a", [1], [3], [2])), None),
    ("slice_from_concat", f"{X}, float[2,5,4] w", chain("Concat<axis=1>(x, w)", cut("a", [4], [6], [1])), f"y = {cut('w', [1], [3], [1])}"),
    ("slice_from_concat", f"{X}, float[2,5,4] w", chain("Concat<axis=1>(x, w)", cut("a", [2], [6], [1])), None),
    ("slice_from_concat", f"{X}, float[2,5,4] w", chain("Concat<axis=1>(x, w)", cut("a", [0], [1], [2])), None),
    ("slices_to_split", XN, f"y2 = {cut('x', [1], [END], [-1])}; y = {cut('x', [0], [1], [2])}", f"y, y2 = Split<axis=2>(x, {ints(1, 3)})"),
    ("slices_to_split", XN, f"y2 = {cut('x', [2], [END], [2])}; y = {cut('x', [0], [1], [2])}", None),
    ("slices_to_split", XN, f"y2 = {cut('x', [1], [END], [0])}; y = {cut('x', [0], [1], [0])}", None),
    ("squeezed_slice_to_gather", XN, chain(cut("x", [-1], [END], [1]), f"Squeeze(a, {ints(1)})"), "y = Gather<axis=1>(x, int64{2})"),
    ("squeezed_slice_to_gather", XN, chain(cut("x", [0], [1], [2]), f"Squeeze(a, {ints(2)})"), None),
    ("squeezed_slice_to_gather", "float[1,3,4] x", chain(cut("x", [0], [1], [1]), f"Squeeze(a, {ints(0)})"), None),
])

test_concats = table_test([
    ("drop_empty_concat_operands", f"{X}, float[2,0,4] w", "y = Concat<axis=1>(x, w, x)", "y = Concat<axis=1>(x, x)"),
    ("drop_empty_concat_operands", X, chain("Concat<axis=1>(x)", "Neg(a)"), "y = Neg(x)"),
    ("drop_empty_concat_operands", "float[0,2] x, float[0,3] w", "y = Concat<axis=1>(x, w)", None),
    ("flatten_concats", f"{X}, float[2,3,4] w", chain("Concat<axis=-1>(x, w)", "Concat<axis=2>(w, a)"), "y = Concat<axis=2>(w, x, w)"),
    ("flatten_concats", X, chain("Concat<axis=0>(x, x)", "Concat<axis=1>(a, a)"), None),
    ("join_concat_constants", "float[N] x", "y = Concat<axis=0>(x, float[1]{1}, float[1]{2})", "y = Concat<axis=0>(x, float[2]{1, 2})"),
    ("join_concat_constants", "float[N] x", "y = Concat<axis=0>(float[1]{1}, x, float[1]{2})", None),
    ("rejoin_pieces", X, "a, b = Split<axis=2, num_outputs=2>(x); c = Concat<axis=-1>(a, b); y = Neg(c)", "y = Neg(x)"),
    ("rejoin_pieces", X, "a, b = Split<axis=2, num_outputs=2>(x); y = Concat<axis=2>(b, a)", None),
    ("rejoin_pieces", X, "a, b = Split<axis=2, num_outputs=2>(x); y = Concat<axis=1>(a, b)", None),
    ("rejoin_pieces", X, f"a = {cut('x', [0], [1], [2])}; b = {cut('x', [1], [3], [2])}; y = Concat<axis=2>(a, b)", f"y = {cut('x', [0], [3], [2])}"),
    ("rejoin_pieces", X, f"a = {cut('x', [0], [1], [2])}; b = {cut('x', [2], [3], [2])}; y = Concat<axis=2>(a, b)", None),
    ("remove_single_split", X, chain("Split<num_outputs=1>(x)", "Neg(a)"), "y = Neg(x)"),
    ("remove_single_split", X, "y, y2 = Split<num_outputs=2>(x)", None),
    ("cancel_concat", "float[2] x, float[3] w", f"c = Concat<axis=0>(x, w); a, b = Split(c, {ints(2, 3)}); y = Neg(a); y2 = Neg(b)", "y = Neg(x); y2 = Neg(w)"),
    ("cancel_concat", "float[2] x, float[3] w", f"c = Concat<axis=0>(x, w); y, y2 = Split(c, {ints(3, 2)})", None),
])

HALVES = "a, b = Split<axis=2, num_outputs=2>(x)"
test_splits = table_test([
    ("flatten_splits", XN, f"a, y3 = Split<axis=2>(x, {ints(3, 1)}); y, y2 = Split<axis=-1>(a, {ints(1, 2)})", f"y, y2, y3 = Split<axis=2>(x, {ints(1, 2, 1)})"),
    ("flatten_splits", XN, f"a, y3 = Split<axis=2>(x, {ints(3, 1)}); y, y2 = Split<axis=1>(a, {ints(1, 2)})", None),
    ("hoist_unary_before_split", XN, f"{HALVES}; y = Elu(a); y2 = Elu(b)", "a = Elu(x); y, y2 = Split<axis=2, num_outputs=2>(a)"),
    ("hoist_unary_before_split", XN, f"{HALVES}; y = Elu(a); y2 = Elu<alpha=2.0>(b)", None),
    ("hoist_unary_before_split", XN, f"{HALVES}; y = Elu(a); y2 = Elu(b); y3 = Neg(b)", None),
    ("hoist_reshape_before_split", "float[N,6] x", f"a, b = Split<axis=1>(x, {ints(2, 4)}); y = Reshape(a, {ints(0, 1, 2)}); y2 = Reshape(b, {ints(0, 2, 2)})", f"a = Reshape(x, {ints(0, 3, 2)}); y, y2 = Split<axis=1>(a, {ints(1, 2)})"),
    ("hoist_reshape_before_split", "float[N,6] x", f"a, b = Split<axis=1>(x, {ints(2, 4)}); y = Reshape(a, {ints(0, 2, 1)}); y2 = Reshape(b, {ints(0, 2, 2)})", None),
    ("hoist_transpose_before_split", XN, "a, b, c = Split<axis=1, num_outputs=3>(x); y = Transpose<perm=[1,0,2]>(a); y2 = Transpose<perm=[1,2,0]>(b); y3 = Transpose<perm=[1,0,2]>(c)", f"t = Transpose<perm=[1,0,2]>(x); y, b, y3 = Split<axis=0>(t, {ints(1, 1, 1)}); y2 = Transpose<perm=[0,2,1]>(b)"),
    ("hoist_transpose_before_split", XN, f"{HALVES}; y = Transpose<perm=[1,0,2]>(a); y2 = Transpose(b)", None),
    ("hoist_transpose_before_split", X, "a, b = Split<num_outputs=2>(x); y = Transpose(a); y2 = Transpose(b)", None),
])

test_gathers = table_test([
    ("merge_gathers", X, chain(f"Gather<axis=2>(x, {ints(3, 1)})", "Gather<axis=-1>(a, int64{-1})"), "y = Gather<axis=2>(x, int64{1})"),
    ("merge_gathers", X, chain(f"Gather<axis=2>(x, {ints(3, 1)})", "Gather<axis=1>(a, int64{1})"), None),
    ("merge_gathers", X, chain("Gather(x, int64{1})", "Gather(a, int64{1})"), None),
    ("reshape_gather_indices", XN, chain("Gather<axis=1>(x, int64{2})", f"Unsqueeze(a, {ints(1)})"), f"y = Gather<axis=1>(x, {ints(2)})"),
    ("reshape_gather_indices", XN, chain("Gather<axis=1>(x, int64{2})", f"Unsqueeze(a, {ints(2)})"), None),
    ("gather_from_concat", f"{X}, float[1,3,4] w", chain("Concat<axis=0>(x, w)", "Gather(a, int64{-1})"), f"y = Squeeze(w, {ints(0)})"),
    ("gather_from_concat", f"{X}, float[1,3,4] w", chain("Concat<axis=0>(w, x)", "Gather(a, int64{2})"), "y = Gather(x, int64{1})"),
    ("gather_from_concat", f"{XN}, float[1,3,4] w", chain("Concat<axis=0>(x, w)", "Gather(a, int64{1})"), None),
])

test_sequences = table_test([
    ("sequence_to_split", XN, "s = SplitToSequence<axis=2>(x, int64{3}); y2 = SequenceAt(s, int64{-1}); y = SequenceAt(s, int64{0})", f"y, y2 = Split<axis=2>(x, {ints(3, 1)})"),
    ("sequence_to_split", XN, "s = SplitToSequence<axis=1, keepdims=0>(x); y = SequenceAt(s, int64{1})", "y = Gather<axis=1>(x, int64{1})"),
    ("sequence_to_split", XN, "s = SplitToSequence<axis=2, keepdims=0>(x, int64{1}); y = SequenceAt(s, int64{0})", None),
    ("sequence_to_split", XN, "s = SplitToSequence(x, int64{1}); y = SequenceAt(s, int64{0})", None),
    ("sequence_to_split", X, "s = SplitToSequence(x); y = SequenceAt(s, int64{0}); y2 = ConcatFromSequence<axis=1>(s)", None),
    ("read_constructed_sequence", f"{X}, float[2,3,4] w", "s = SequenceConstruct(x, w); a = SequenceAt(s, int64{-1}); y = Neg(a)", "y = Neg(w)"),
    ("read_constructed_sequence", f"{X}, int64 i", "s = SequenceConstruct(x, x); y = SequenceAt(s, i)", None),
    ("concat_constructed_sequence", X, "s = SequenceConstruct(x, x); y = ConcatFromSequence<axis=1>(s)", "y = Concat<axis=1>(x, x)"),
    ("concat_constructed_sequence", X, "s = SequenceConstruct(x, x); y = ConcatFromSequence<axis=1, new_axis=1>(s)", None),
    ("append_to_constructed_sequence", f"{X}, float[2,3,4] w", "e = SequenceConstruct(x); s = SequenceInsert(e, w); y = ConcatFromSequence<axis=0>(s)", "s = SequenceConstruct(x, w); y = ConcatFromSequence<axis=0>(s)"),
    ("append_to_constructed_sequence", X, "e = SequenceConstruct(x); s = SequenceInsert(e, x, int64{0}); y = ConcatFromSequence<axis=0>(s)", None),
])

test_broadcasts = table_test([
    ("drop_explicit_broadcast", f"{XN}, float[4] w", "s = Shape(x); a = Expand(w, s); y = Add(x, a)", "y = Add(x, w)"),
    ("drop_explicit_broadcast", XN, "s = Shape(x); a = ConstantOfShape<value = float[1] {2}>(s); y = Sub(a, x)", "y = Sub(float{2}, x)"),
    ("drop_explicit_broadcast", f"{X}, float[3,4] w", f"a = Unsqueeze(w, {ints(0)}); y = Mul(x, a)", "y = Mul(x, w)"),
    ("drop_explicit_broadcast", f"{X}, float[1,4] w", f"a = Tile(w, {ints(3, 1)}); y = Mul(x, a)", "y = Mul(x, w)"),
    ("drop_explicit_broadcast", f"{X}, float[3,2] w", f"a = Tile(w, {ints(1, 2)}); y = Mul(x, a)", None),
    ("drop_explicit_broadcast", "float[N] x, float[1] w", f"a = Expand(w, {ints(3)}); y = Add(x, a)", None),
    ("drop_explicit_broadcast", "float[3,3] x, float[3] w", f"a = Unsqueeze(w, {ints(1)}); y = Add(x, a)", None),
    ("skip_broadcast_before_expand", "float[4] x", chain(f"Expand(x, {ints(3, 4)})", f"Expand(a, {ints(2, 3, 1)})"), f"y = Expand(x, {ints(2, 3, 1)})"),
    ("skip_broadcast_before_expand", "float[4] x", chain(f"Expand(x, {ints(3, 4)})", f"Expand(a, {ints(2, 1, 1)})"), None),
    ("remove_single_tile", XN, chain(f"Tile(x, {ints(1, 1, 1)})", "Neg(a)"), "y = Neg(x)"),
    ("remove_single_tile", XN, f"y = Tile(x, {ints(1, 2, 1)})", None),
    ("remove_empty_pad", "float[N] x", chain(f"Pad(x, {ints(0, 0)})", "Neg(a)"), "y = Neg(x)"),
    ("remove_empty_pad", "float[3] x", f"y = Pad(x, {ints(1, -1)})", None),
])

SWAP = "Transpose<perm=[0,2,1]>"
test_relayout = table_test([
    ("relayout", XN, f"a = {SWAP}(x); b = Relu(a); c = Mul(b, float[3]{{1, 2, 3}}); y = {SWAP}(c)", "b = Relu(x); y = Mul(b, float[1,3,1]{1, 2, 3})"),
    ("relayout", f"{X}, float[2,3,4] w", f"a = {SWAP}(x); b = {SWAP}(w); y = Add(a, b)", f"c = Add(x, w); y = {SWAP}(c)"),
    ("relayout", X, f"a = {SWAP}(x); b = Softmax<axis=1>(a); y = {SWAP}(b)", "y = Softmax<axis=2>(x)"),
    ("relayout", X, f"a = {SWAP}(x); b = Concat<axis=2>(a, a); y = {SWAP}(b)", "y = Concat<axis=1>(x, x)"),
    ("relayout", X, f"a = {SWAP}(x); b = {cut('a', [1], [2], [2])}; y = {SWAP}(b)", f"y = {cut('x', [1], [2], [1])}"),
    ("relayout", X, f"a = {SWAP}(x); b = ReduceMax(a, {ints(1)}); y = {SWAP}(b)", f"y = ReduceMax(x, {ints(2)})"),
    ("relayout", X, f"a = {SWAP}(x); b = Softmax<axis=1>(a); y = {SWAP}(b)", None, 11),
    ("relayout", "float[5,2,3,4] x, float[2,4,3] v, float[2,4,3] w",
     f"r = ReduceSum<keepdims=0>(x, {ints(0)}); a = {SWAP}(v); b = {SWAP}(w); c = Add(r, a); d = Mul(c, b); y = {SWAP}(d)",
     f"r = ReduceSum<keepdims=0>(x, {ints(0)}); t = {SWAP}(r); c = Add(t, v); y = Mul(c, w)"),
    ("relayout", X, f"a = {SWAP}(x); b = Softmax(a); y = {SWAP}(b)", None),
    ("relayout", f"{X}, float[2,4,3] w", f"a = {SWAP}(x); y = Add(a, w)", None),
    ("relayout", X, f"a = Flatten(x); b = Relu(a); y = Reshape(b, {ints(2, 3, 4)})", "y = Relu(x)"),
    ("relayout", "float[2,1,2] x", f"a = Flatten<axis=2>(x); b = Add(a, float[2]{{1, 2}}); y = Unsqueeze(b, {ints(1)})", "y = Add(x, float[2]{1, 2})"),
    ("relayout", X, f"a = ReduceSum<keepdims=0>(x, {ints(1)}); b = Sqrt(a); y = Unsqueeze(b, {ints(1)})", f"a = ReduceSum(x, {ints(1)}); y = Sqrt(a)"),
    ("relayout", "float[6] x", f"a = Reshape(x, {ints(3, 2)}); b = Add(a, float[2]{{1, 2}}); y = Reshape(b, {ints(6)})", None),
])
# fmt: on


def test_a_long_unrolled_loop_takes_no_more_rounds_than_a_short_one():
    def rounds(count):
        steps = [
            f"q{i} = Squeeze(p{i}, {ints(0)}); u{i + 1} = Add(q{i}, u{i}); c{i} = Unsqueeze(u{i + 1}, {ints(0)})"
            for i in range(count)
        ]
        inputs, rows = (", ".join(f"{name}{i}" for i in range(count)) for name in ("float[1,2] p", "c"))
        model = build(model_text(f"{inputs}, float[2] u0", f"{'; '.join(steps)}; y = Concat<axis=0>({rows})"))
        result = model.copy()
        report = optimize_in_place(result)
        assert len(result.graph) <= count + 3
        assert_same_results(model, result)
        return sum(record.name == "rewrite" for record in report.passes)

    assert rounds(200) == rounds(60)


def test_a_path_that_leaves_a_region_and_comes_back():
    body = """t = Transpose<perm=[2,0,1]>(x); a, b = Split<axis=2, num_outputs=2>(t); y = Transpose<perm=[1,2,0]>(a)
        c = Transpose<perm=[2,0,1]>(b); d = CumSum(c, int64{1}); e = Transpose<perm=[2,0,1]>(d); y2 = Max(b, e)"""
    model = build(model_text("float[2,2,2] x", body))
    result = model.copy()
    optimize_in_place(result)
    assert_same_results(model, result)
    assert not optimize_in_place(result).changed
