"""Whole models with com.microsoft operators: optimizing and verifying them."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.runtime.samples import FeedSampler
from graphopt.testing import verify
from graphopt.testing.verdicts import Verdict

HEADER = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'


def load(text):
    return graphopt.load(onnx.parser.parse_model(HEADER + text))


def test_onnxruntime_judges_what_graphopt_lacks():
    def inverse(of):
        return load(f"g (float[3,3] x) => (float[3,3] y) {{ e = EyeLike(x) a = {of} y = com.microsoft.Inverse(a) }}")

    result = verify(inverse("Add(e, e)"), inverse("Sum(e, e)"))
    assert result.verdict is Verdict.SAME
    assert "judged by: onnxruntime, since" in str(result)
    assert "Inverse" in result.judged_by
    assert verify(inverse("Add(e, e)"), inverse("Mul(e, e)")).verdict is Verdict.DIFFERENT


def test_made_up_ids_cover_the_tables_of_a_fused_embedding():
    model = load("""g (int32[B,S] ids, int32[B,S] kinds, float[50,4] w, float[64,4] p, float[1,4] s, float[4] gamma)
        => (float[B,S,4] y) { y = com.microsoft.EmbedLayerNormalization(ids, kinds, w, p, s, gamma, gamma) }""")
    feeds = FeedSampler(model).sample()
    assert 25 < feeds["ids"].max() < 50
    assert not feeds["kinds"].any()


def test_a_decoder_with_a_cache_is_verified_on_made_up_feeds():
    def decoder(scale):
        return load(f"""g (float[batch,S,32] qkv, int64[batch,T] attention_mask,
            float[batch,1,P,8] k, float[batch,1,P,8] v)
            => (float[batch,S,16] y, float[batch,1,T,8] k2, float[batch,1,T,8] v2) <int64[1] one = {{1}}> {{
            count = ReduceSum<keepdims = 0>(attention_mask, one) last = Sub(count, one) lengths = Cast<to = 6>(last)
            size = Shape<start = 1>(attention_mask) total = Cast<to = 6>(size)
            y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, scale = {scale}>
                (qkv, , , k, v, lengths, total) }}""")

    for judge in ("graphopt", "onnxruntime"):
        assert verify(decoder(0.5), graphopt.optimize(decoder(0.5)), judge=judge).verdict is Verdict.SAME
    assert verify(decoder(0.5), decoder(0.6)).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize("length", [1, 3])
def test_padded_prompts_agree_with_onnxruntime(length):
    model = load("""g (float[B,S,32] qkv, int32[B] lengths, int32 total) => (float[B,S,16] y) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(qkv, , , , , lengths, total) }""")
    qkv = np.random.default_rng(0).normal(size=(2, 4, 32)).astype(np.float32)
    feeds = {"qkv": qkv, "lengths": np.array([3, length - 1], np.int32), "total": np.array(4, np.int32)}
    onnxruntime = pytest.importorskip("onnxruntime")
    (expected,) = onnxruntime.InferenceSession(model.to_proto().SerializeToString()).run(None, feeds)
    (actual,) = graphopt.InferenceSession(model).run(None, feeds)
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-5)
    np.testing.assert_allclose(actual[1, :length], expected[1, :length], atol=1e-5)


def wrapped(body):
    return load(f"""g (int32[B,S] ids, int32[1] limit) => (int32[B,L] out) {{
        out = com.microsoft.GreedySearch<eos_token_id = 0, pad_token_id = 0, decoder = {body}>(ids, limit) }}""")


def test_size_arithmetic_folds_in_the_body_of_a_search():
    model = wrapped("step (float[B,6] x) => (int64[1] y) { y = Shape<start = 1>(x) }")
    (body,) = graphopt.optimize(model).graph.nodes[0].bodies
    assert "Shape" not in [node.op for node in body]


def test_folding_in_the_body_of_a_search_reveals_no_misfit():
    model = wrapped("""step (float[6] x, float[5] w, bool c) => (float[?,?] y) <int64[2] sizes = {3, 2}> {
        target = Abs(sizes) v = Reshape(x, target)
        y = If<then_branch = a () => (float[?,?] t) { t = Add(v, w) },
            else_branch = b () => (float[?,?] e) { e = Neg(v) }>(c) }""")
    result = graphopt.optimize(model).to_proto()
    result.graph.CopyFrom(next(each.g for each in result.graph.node[0].attribute if each.name == "decoder"))
    onnx.checker.check_model(result, full_check=True)
