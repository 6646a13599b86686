"""The target `onnxruntime`, judged by onnxruntime on the inputs where fused kernels tend to differ."""

from collections import Counter

import numpy as np
import onnx
import pytest

import graphopt
from tests.support import assert_same_results, build, run_onnxruntime, structure

LOWEST = float(np.finfo(np.float32).min)
RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def optimized(model, *options, **keywords):
    settings = {"onnxruntime": dict.fromkeys(options, True)}
    result = graphopt.optimize(model, target="onnxruntime", pass_options=settings, **keywords)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    again = graphopt.optimize(result, target="onnxruntime", pass_options=settings, **keywords)
    assert structure(again) == structure(result), f"a second run gave\n{again}\nfrom\n{result}"
    return result


def kinds(model):
    return Counter(node.op.replace("com.microsoft::", "ms.") for node in model.graph.walk())


def weights(text, **given):
    """Those of the usual constants that the text names."""
    usual = {
        **{name: floats(16, 16) / 4 for name in ("wq", "wk", "wv")},
        **{name: floats(16) for name in ("bq", "bk", "bv", "gamma", "beta")},
        "split": ints(0, 0, 2, 8),
        "merge": ints(0, 0, 16),
        "spread": ints(0, 1, 1, -1),
        "one": np.float32(1),
        "two": np.float32(2),
        "half": np.float32(0.5),
        "lowest": np.float32(LOWEST),
    }
    words = set("".join(letter if letter.isalnum() or letter == "_" else " " for letter in text).split())
    return {name: data for name, data in (usual | given).items() if name in words}


def model_of(text, opset=13, **given):
    return build(text, opset, **weights(text, **given))


def attention(inputs="", *, keys="x", masking="t = Identity(s)", before="", axis=3, opset=13, outputs="", **given):
    return model_of(
        f"""(float[B, L, 16] x{inputs}) => (float[?, ?, 16] y{outputs}) {{
            {before}
            q0 = MatMul(x, wq) q1 = Add(q0, bq) q2 = Reshape(q1, split) q = Transpose<perm=[0, 2, 1, 3]>(q2)
            k0 = MatMul({keys}, wk) k2 = Reshape(k0, split) k = Transpose<perm=[0, 2, 3, 1]>(k2)
            v0 = MatMul({keys}, wv) v1 = Add(bv, v0) v2 = Reshape(v1, split) v = Transpose<perm=[0, 2, 1, 3]>(v2)
            s0 = MatMul(q, k) s = Div(s0, two)
            {masking}
            p = Softmax<axis={axis}>(t) o = MatMul(p, v) o1 = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(o1, merge)
        }}""",
        opset,
        **given,
    )


def padded_attention(opset=11):
    flags = "f0 = Unsqueeze<axes=[1, 2]>(mask)" if opset < 13 else "f0 = Unsqueeze(mask, axes)"
    masking = f"{flags} f1 = Cast<to=1>(f0) f2 = Sub(one, f1) f3 = Mul(f2, lowest) t = Add(s, f3)"
    return attention(", int64[M, T] mask", masking=masking, opset=opset, axes=ints(1, 2))


MASKS = {
    "holes, left padding and a row of no keys": ((3, 4), [[1, 0, 1, 0], [0, 0, 1, 1], [0, 0, 0, 0]]),
    "one mask for the batch": ((3, 4), [[1, 1, 0, 1]]),
    "one input for all masks": ((1, 2), [[1, 0], [0, 1], [1, 1]]),
    "one flag for all keys": ((2, 4), [[1], [0]]),
    "no batch": ((0, 4), np.zeros((0, 4))),
    "no token": ((2, 0), np.zeros((2, 0))),
    "flags other than 0 and 1": ((1, 3), [[1, 2, 0]]),
}


@pytest.mark.parametrize("opset", [11, 18, 23])
def test_masked_self_attention_is_exact_wherever_the_formula_runs(opset):
    model = padded_attention(opset)
    result = optimized(model)
    assert kinds(result)["ms.Attention"] == 1
    assert not kinds(result).keys() & {"MatMul", "Softmax", "Transpose"}
    for shape, mask in MASKS.values():
        assert_same_results(model, result, {"x": floats(*shape, 16), "mask": np.array(mask, np.int64)})


def test_a_regular_padding_mask_is_passed_as_it_is():
    model = padded_attention()
    result = optimized(model, "assume_regular")
    assert kinds(result) == {"Cast": 1, "ms.Attention": 1}
    shape, mask = MASKS["holes, left padding and a row of no keys"]
    assert_same_results(model, result, {"x": floats(*shape, 16), "mask": np.array(mask)})


@pytest.mark.parametrize("shape", ["B, 2, L, L", "1, 1, L, L", "L, L", "L", "2, 1, L"])
def test_a_bias_of_any_rank_and_with_infinities(shape):
    sizes = {"L": 5, "B": 3}
    model = attention(f", float[{shape}] bias".replace("L", "5"), masking="t = Add(bias, s)")
    model = graphopt.optimize(model, passes=[], dims={"L": 5})
    result = optimized(model)
    assert kinds(result)["ms.Attention"] == 1
    bias = floats(*(int(sizes.get(size, size)) for size in shape.split(", ")))
    bias.reshape(-1, 5)[0] = -np.inf
    for case in (bias, np.where(bias < 0, 0, bias)):
        assert_same_results(model, result, {"x": floats(3, 5, 16), "bias": case})


def test_attention_without_a_mask_takes_in_only_the_biases():
    model = attention()
    result = optimized(model)
    assert kinds(result) == {"MatMul": 3, "ms.MultiHeadAttention": 1}
    assert_same_results(model, result)


def test_cross_attention():
    model = attention(", float[B, T, 16] z", keys="z")
    model = graphopt.optimize(model, passes=[], dims={"B": 2})
    result = optimized(model)
    assert kinds(result)["ms.MultiHeadAttention"] == 1
    for length in (4, 1, 0):
        assert_same_results(model, result, {"x": floats(2, 3, 16), "z": floats(2, length, 16)})


def test_a_projection_that_is_read_elsewhere_stays():
    model = attention(", float[1] bias", masking="t = Add(s, bias)", outputs=", float[?, ?, 16] q1")
    result = optimized(model)
    assert kinds(result)["ms.MultiHeadAttention"] == 1
    assert_same_results(model, result)


def test_one_projection_for_all_three():
    model = model_of(
        """(float[B, L, 16] x, float[T] bias) => (float[?, ?, 16] y) {
            a = MatMul(x, w) b = Add(a, c) v1, q1, k1 = Split<axis=2>(b)
            q2 = Reshape(q1, split) k2 = Reshape(k1, split) v2 = Reshape(v1, split)
            q = Transpose<perm=[0, 2, 1, 3]>(q2) k = Transpose<perm=[0, 2, 3, 1]>(k2)
            v = Transpose<perm=[0, 2, 1, 3]>(v2)
            s = MatMul(q, k) t = Add(s, bias) p = Softmax(t) o = MatMul(p, v)
            o1 = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(o1, merge)
        }""",
        w=floats(16, 48) / 4,
        c=floats(48),
    )
    result = optimized(model)
    assert kinds(result)["ms.Attention"] == 1
    assert_same_results(model, result)


def test_heads_that_are_part_of_the_batch():
    model = model_of(
        """(float[6, 5, 8] q, float[6, 8, 7] k, float[6, 7, 4] v, float[6, 1, 7] bias) => (float[6, 5, 4] y) {
            s = MatMul(q, k) t = Add(s, bias) p = Softmax(t) y = MatMul(p, v)
        }"""
    )
    result = optimized(model)
    assert kinds(result)["ms.MultiHeadAttention"] == 1
    assert_same_results(model, result)


@pytest.mark.parametrize(
    "changes",
    [
        {"axis": 2},
        {"masking": "t = Tanh(s)"},
        {"inputs": ", float[Q, 1] bias", "masking": "t = Add(s, bias)"},  # it may stretch a single query
        {"inputs": ", float[C, L, 16] z", "keys": "z"},  # either batch may be broadcast
        {"inputs": ", bool[L] shown", "masking": "t = Where(shown, s, lowest)"},  # it hides a NaN
        {"outputs": ", float[?, 2, ?, ?] p"},
    ],
)
def test_near_misses_of_attention(changes):
    model = attention(**changes)
    result = optimized(model)
    assert kinds(result)["Softmax"] == 1
    assert_same_results(model, result)


def test_half_precision():
    model = padded_attention()
    result = graphopt.optimize(model, target="onnxruntime", fp16=True)
    feeds = {"x": floats(2, 3, 16), "mask": ints([1, 1, 0], [1, 1, 1])}
    np.testing.assert_allclose(run_onnxruntime(result, feeds), run_onnxruntime(model, feeds), atol=2e-2)


def test_quantizing_comes_before_attention_takes_in_the_weights():
    model = padded_attention()
    result = graphopt.quantize(model, target="onnxruntime")
    assert kinds(result)["ms.MultiHeadAttention"] == 1
    assert kinds(result)["MatMulInteger"] and not kinds(result)["MatMul"]
    feeds = {"x": floats(2, 3, 16), "mask": ints([1, 1, 0], [1, 1, 1])}
    np.testing.assert_allclose(run_onnxruntime(result, feeds), run_onnxruntime(model, feeds), atol=0.3)


def decoder(heads):
    """One layer with rotation and a cache. Four heads of queries share `heads` of keys."""

    def rotated(x):
        return f"""{x}a, {x}b = Split<axis=3>({x}) {x}n = Neg({x}b) {x}t = Concat<axis=3>({x}n, {x}a)
            {x}c = Mul({x}, cos) {x}s = Mul({x}t, sin) {x}r = Add({x}c, {x}s)"""

    def split(x, shape):
        return f"{x}0 = MatMul(x, w{x}) {x}1 = Reshape({x}0, {shape}) {x} = Transpose<perm=[0, 2, 1, 3]>({x}1)"

    def repeated(x, cache):
        if heads == 4:
            return f"{x}h = Identity({cache})"
        return f"{x}u = Unsqueeze({cache}, axis2) {x}e = Expand({x}u, copies) {x}h = Reshape({x}e, all_heads)"

    cache = f"float[B, {heads}, ?, 16]"
    return model_of(
        f"""(float[B, L, 16] x, float[1, 1, L, 8] angles, float[B, 1, L, T] mask, {cache} past_k, {cache} past_v)
            => (float[?, ?, 64] y, {cache} keys, {cache} values) {{
            both = Concat<axis=3>(angles, angles) cos = Cos(both) sin = Sin(both)
            {split("q", "by_query")} {split("k", "by_key")} {split("v", "by_key")} {rotated("q")} {rotated("k")}
            keys = Concat<axis=2>(past_k, kr) values = Concat<axis=2>(past_v, v)
            {repeated("k", "keys")} {repeated("v", "values")}
            columns = Transpose<perm=[0, 1, 3, 2]>(kh) s = MatMul(qr, columns) t = Add(s, mask) p = Softmax(t)
            o = MatMul(p, vh) o1 = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(o1, merge)
        }}""",
        wq=floats(16, 64) / 4,
        wk=floats(16, 16 * heads) / 4,
        wv=floats(16, 16 * heads) / 4,
        by_query=ints(0, 0, 4, 16),
        by_key=ints(0, 0, heads, 16),
        axis2=ints(2),
        copies=ints(1, 1, 4 // heads, 1, 1),
        all_heads=ints(0, 4, -1, 16),
        merge=ints(0, 0, 64),
    )


@pytest.mark.parametrize("heads", [2, 4])
@pytest.mark.parametrize(
    ("options", "fused"),
    [((), "Softmax"), (("assume_regular",), "Attention"), (("group_query",), "ms.GroupQueryAttention")],
)
def test_a_decoder(heads, options, fused):
    model = decoder(heads)
    result = optimized(model, *options)
    assert kinds(result)[fused] == 1
    assert ("RotaryEmbedding" in kinds(result)) == (options == ("assume_regular",))
    steps = [(2, 3, 0), (2, 1, 4), (1, 3, 2), (1, 1, 0)] + [(2, 3, 2)] * ("group_query" not in options)
    for batch, length, cached in steps:
        mask = np.where(floats(batch, 1, length, cached + length) < 0, np.float32(LOWEST), np.float32(0))
        mask[0, 0, 0] = LOWEST
        past_k, past_v = floats(2, batch, heads, cached, 16)
        feeds = {"x": floats(batch, length, 16), "angles": floats(1, 1, length, 8), "mask": mask}
        assert_same_results(model, result, feeds | {"past_k": past_k, "past_v": past_v})


ERF = "a = Div(h, root) e = Erf(a)"
TANH = "c = Pow(h, three) d = Mul(c, cubic) f = Add(h, d) a = Mul(f, slope) e = Tanh(a)"


def gelu(curve, source="m = MatMul(x, wq) h = Add(m, bq)", opset=11, root=2**0.5, **given):
    numbers = {"root": root, "three": 3, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
    text = f"""(float[B, L, 16] x) => (float[B, L, 16] y) {{
        {source} {curve} g = Add(e, one) i = Mul(h, g) y = Mul(i, half)
    }}"""
    return model_of(text, opset, **{name: np.float32(number) for name, number in numbers.items()}, **given)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (gelu(ERF), ["MatMul", "ms.BiasGelu"]),
        (gelu(ERF, opset=20), ["MatMul", "ms.BiasGelu"]),
        (gelu(TANH), ["MatMul", "ms.FastGelu"]),
        (gelu(TANH, opset=20), ["MatMul", "ms.FastGelu"]),
        (gelu(TANH, "h = Sin(x)"), ["Sin", "ms.FastGelu"]),
        (gelu(ERF, bq=floats(1, 1, 16)), ["MatMul", "ms.BiasGelu"]),
        (gelu(ERF, bq=floats(1)), ["MatMul", "Add", "ms.Gelu"]),
    ],
)
def test_gelus(model, wanted):
    result = optimized(model)
    assert list(kinds(result)) == wanted
    assert_same_results(model, result)


def test_another_slope_is_no_gelu():
    assert "Erf" in kinds(optimized(gelu(ERF, root=1.5)))


def residual(norm, skip="x", outputs="", opset=23):
    return model_of(
        f"""(float[B, L, 16] x, float[C, L, 16] z) => (float[?, L, 16] y{outputs}) {{
            m = MatMul(x, wq) h = Add(m, bq) total = Add({skip}, h) y = {norm}
        }}""",
        opset,
    )


@pytest.mark.parametrize("outputs", ["", ", float[B, L, 16] total"])
@pytest.mark.parametrize(
    ("norm", "fused"),
    [
        ("LayerNormalization(total, gamma, beta)", "ms.SkipLayerNormalization"),
        ("LayerNormalization<epsilon=0.1>(total, gamma)", "ms.SkipLayerNormalization"),
        ("RMSNormalization(total, gamma)", "ms.SkipSimplifiedLayerNormalization"),
    ],
)
def test_skip_normalizations_are_formed_on_request(norm, fused, outputs):
    model = residual(norm, outputs=outputs)
    assert fused not in kinds(optimized(model))
    result = optimized(model, "skip_norms")
    assert list(kinds(result)) == ["MatMul", fused]
    assert_same_results(model, result)


def test_a_sum_that_may_broadcast_is_no_skip():
    result = optimized(residual("LayerNormalization(total, gamma, beta)", skip="z"), "skip_norms")
    assert "LayerNormalization" in kinds(result)


def embeddings(positions):
    return model_of(
        f"""(int64[B, L] ids, int64[B, L] segments) => (float[B, L, 16] y) {{
            length = Shape<start=1>(ids) {positions}
            a = Gather(words, ids) b = Gather(kinds, segments) c = Add(a, b) d = Add(c, p)
            y = LayerNormalization(d, gamma, beta)
        }}""",
        17,
        words=floats(9, 16),
        kinds=floats(2, 16),
        places=floats(6, 16),
        stacked=floats(1, 6, 16),
        at0=ints(0),
        at1=ints(1),
        zero=np.int64(0),
        step=np.int64(1),
    )


@pytest.mark.parametrize(
    ("positions", "is_fused"),
    [
        ("p = Slice(stacked, at0, length, at1)", True),
        ("n = Squeeze(length) r = Range(zero, n, step) p = Gather(places, r)", True),
        ("end = Add(length, at1) p = Slice(stacked, at1, end, at1)", False),
    ],
)
def test_embeddings(positions, is_fused):
    model = embeddings(positions)
    assert "LayerNormalization" in kinds(optimized(model))  # the kernel refuses a negative id
    result = optimized(model, "assume_regular")
    assert ("ms.EmbedLayerNormalization" in kinds(result)) == is_fused
    assert_same_results(model, result, {"ids": ints([8, 0, 3], [2, 2, 5]), "segments": ints([0, 1, 1], [1, 0, 0])})


def recurrence(index):
    return model_of(
        f"""(float[L, 2, 16] x, float[2, 16] start, int64 trips, int64 fixed) => (float[2, 16] y) {{
            y = Loop(trips, , start) <body = b (int64 i, bool go, float[2, 16] h) => (bool on, float[2, 16] next) {{
                on = Identity(go) j = {index} step = Gather(x, j)
                a = MatMul(step, wq) r = MatMul(h, wk) s = Add(a, r) next = Tanh(s)
            }}>
        }}"""
    )


@pytest.mark.parametrize(("index", "hoisted"), [("Identity(i)", 1), ("Mul(i, fixed)", 0)])
def test_the_input_product_of_a_recurrence_leaves_its_loop(index, hoisted):
    model = recurrence(index)
    result = optimized(model)
    assert sum(node.op == "MatMul" for node in result.graph) == hoisted
    for length in (3, 0):
        feeds = {"x": floats(length, 2, 16), "start": floats(2, 16), "trips": np.array(length), "fixed": np.array(1)}
        assert_same_results(model, result, feeds)


def layer_norm(extra=""):
    return model_of(
        f"""(float[B, 16] x) => (float[B, 16] y) {{
            m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) s = Pow(d, two) v = ReduceMean<axes=[-1]>(s)
            e = Add(v, half) r = Sqrt(e) n = Div(d, r) y = Mul(n, gamma) {extra}
        }}""",
        11,
    )


def test_the_opset_rises_only_as_far_as_it_is_needed_and_allowed():
    model = layer_norm()
    result = optimized(model)
    assert (result.graph.opset, list(kinds(result))) == (17, ["LayerNormalization"])
    assert_same_results(model, result)
    assert optimized(gelu(ERF)).graph.opset == 11
    assert optimized(model, opset=13).graph.opset == 13
    assert optimized(model, skip=["raise_opset_for_fusions"]).graph.opset == 11
    capped = graphopt.targets.find_target("onnxruntime").extend("old", max_opset=15)
    assert graphopt.optimize(model, target=capped).graph.opset == 11


def classifier(pick, outputs=""):
    shape = "?, 16" if "last" in pick else "?, ?, ?"
    return model_of(
        f"""(float[B, L, 16] x) => (float[{shape}] y{outputs}) {{
            mixed = Softmax<axis=1>(x) a = MatMul(mixed, wq) b = Add(a, bq) g = Gelu(b) c = MatMul(g, wk)
            s = Add(c, mixed) n = LayerNormalization(s, gamma, beta) y = {pick}
        }}""",
        20,
        last=np.int64(-1),
        first=ints(0),
        pair=ints(0, 0),
    )


@pytest.mark.parametrize(
    ("model", "is_early"),
    [
        (classifier("Gather<axis=1>(n, last)"), True),
        (classifier("Gather<axis=1>(n, first)"), True),
        (classifier("Gather<axis=1>(n, first)", ", float[B, L, 16] s"), False),
        (classifier("Gather<axis=1>(n, pair)"), False),
        (classifier("Gather<axis=2>(n, first)"), False),
    ],
)
def test_dense_layers_compute_only_the_token_that_is_picked(model, is_early):
    result = optimized(model)
    assert {node.output.shape[1] == 1 for node in result.graph if node.op == "MatMul"} == {is_early}
    for batch in (2, 0):
        assert_same_results(model, result, {"x": floats(batch, 5, 16)})


@pytest.mark.parametrize(
    ("move", "count", "is_folded"),
    [
        ("Identity(rows)", 9, True),
        ("Transpose<perm=[1, 0, 2]>(rows)", 9, True),
        ("Slice(rows, back, far, at1, back)", 9, True),
        ("Slice(rows, back, far, back, back)", 9, False),
        ("Identity(rows)", 17, False),
    ],
)
def test_a_small_table_takes_in_the_product_of_its_rows(move, count, is_folded):
    model = model_of(
        f"(int64[B, L] ids) => (float[?, ?, 24] y) {{ rows = Gather(table, ids) moved = {move} y = MatMul(moved, w) }}",
        table=floats(count, 16),
        w=floats(16, 24),
        back=ints(-1),
        far=ints(-1000),
        at1=ints(1),
    )
    result = optimized(model)
    assert ("MatMul" not in kinds(result)) == is_folded
    assert_same_results(model, result, {"ids": ints([8, 0, -3], [2, 2, 5])})


@pytest.mark.parametrize(
    ("length", "filters", "settings", "rank"),
    [
        (12, 16, "<pads=[2, 1], dilations=[2]>", 4),
        (12, 16, '<auto_pad="SAME_LOWER", strides=[2], kernel_shape=[4]>', 4),
        ("L", 512, "", 4),
        ("L", 16, "", 3),
        (12, 8, "", 3),
    ],
)
def test_a_conv_over_a_row_works_on_an_image_where_that_pays(length, filters, settings, rank):
    text = f"(float[B, 16, {length}] x) => (float[B, {filters}, ?] y) {{ y = Conv{settings}(x, w, b) }}"
    model = model_of(text, w=floats(filters, 16, 4) / 8, b=floats(filters))
    result = optimized(model)
    assert [node.output.rank for node in result.graph if node.op == "Conv"] == [rank]
    assert_same_results(model, result, {"x": floats(2, 16, 12)})


@pytest.mark.parametrize("opset", [10, 18])
def test_channels_are_padded_to_what_the_blocked_kernel_takes(opset):
    text = "(float[B, 17, 6] x) => (float[B, 16, 6] y) { y = Conv<pads=[1, 1]>(x, w) }"
    model = model_of(text, opset, w=floats(16, 17, 3) / 8)
    result = optimized(model)
    assert [node.operands[1].shape for node in result.graph if node.op == "Conv"] == [(16, 20, 1, 3)]
    for batch in (2, 0):
        assert_same_results(model, result, {"x": floats(batch, 17, 6)})


@pytest.mark.parametrize(("steps", "rank"), [("ReduceMax<axes=[0]>(t)", 4), ("Identity(t)", 3)])
def test_a_model_that_takes_one_step_of_a_recurrence_has_short_rows(steps, rank):
    model = model_of(
        f"""(float[1, 16, L] x) => (float[?, 1, 1, 4] y) {{
            c = Conv(x, w) t = Transpose<perm=[2, 0, 1]>(c) s = {steps} y = RNN<hidden_size=4>(s, u, r)
        }}""",
        14,
        w=floats(16, 16, 4) / 8,
        u=floats(1, 4, 16),
        r=floats(1, 4, 4),
    )
    result = optimized(model)
    assert [node.output.rank for node in result.graph if node.op == "Conv"] == [rank]
    assert_same_results(model, result, {"x": floats(1, 16, 6)})
