"""Attention and the other layers of language models, and the losses."""

import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, assert_same, f32, i64, normal

Q, K, V = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)
PAST = normal(2, 2, 4, 8), normal(2, 2, 4, 6)
COS, SIN = normal(9, 2), normal(9, 2, seed=1)
POSITIONS = i64([[0, 3, 8], [1, 1, 2]])
LOGITS, LABELS = normal(3, 5, 2), i64([[0, 4], [2, 2], [1, 3]])


@pytest.mark.parametrize(
    "case",
    [
        OneNode("Attention", Q, K, V, opset=23, is_causal=1, scale=0.3),
        OneNode("Attention", Q, K, V, normal(3, 9), *PAST, opset=23, outputs=4, softcap=2.0, qk_matmul_output_mode=3),
        OneNode("Attention", Q, K, V, normal(2, 1, 3, 5) > -1, opset=24),
        OneNode("Attention", Q, K, V, None, None, None, i64([5, 3]), opset=24, is_causal=1),
        OneNode(
            "Attention", normal(2, 3, 8), normal(2, 5, 4), normal(2, 5, 6), opset=23, q_num_heads=4, kv_num_heads=2
        ),
        OneNode("RotaryEmbedding", Q, COS, SIN, POSITIONS, opset=23, rotary_embedding_dim=4, interleaved=1),
        OneNode("RotaryEmbedding", normal(2, 3, 8), COS[POSITIONS], SIN[POSITIONS], opset=23, num_heads=2),
        *(
            OneNode(op, LOGITS, LABELS, abs(normal(5)), opset=13, reduction=reduction, ignore_index=2)
            for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
            for reduction in ("none", "sum", "mean")
        ),
    ],
    ids=str,
)
def test_results_equal_onnxruntime(case):
    case.assert_matches_onnxruntime()


def test_a_query_that_sees_no_key_gives_zeros():
    zeros = np.zeros((2, 4, 3, 6), np.float32)
    assert_same(OneNode("Attention", Q, K, V, np.zeros((3, 5), bool), opset=23).run(), [zeros])
    assert_same(OneNode("Attention", Q, K[:, :, :0], V[:, :, :0], opset=23).run(), [zeros])


def test_half_precision_attention_does_not_overflow():
    large = np.full((1, 1, 2, 64), 300, np.float16)
    assert_same(OneNode("Attention", large, large, large, opset=23).run(), [large])


def test_an_ignored_label_costs_nothing_even_at_infinite_loss():
    case = OneNode("NegativeLogLikelihoodLoss", f32([[-np.inf, 0], [-2, -1]]), i64([-100, 0]), ignore_index=-100)
    assert_same(case.run(), [f32(2)])


def test_stateful_layers_give_the_same_in_two_chunks():
    x, weight = normal(2, 3, 7), normal(3, 1, 3)

    def convolve(x, state=None):
        return OneNode("CausalConvWithState", x, weight, None, state, opset=29, outputs=2, dilation=2).run()

    head, state = convolve(x[..., :2])
    tail, state = convolve(x[..., 2:], state)
    assert_same([np.concatenate([head, tail], axis=2), state], convolve(x))

    def attend(x, state=None):
        heads = {"q_num_heads": 2, "kv_num_heads": 2}
        return OneNode("LinearAttention", x, x, x, state, -abs(x), x[..., :2], opset=29, outputs=2, **heads).run()

    x = normal(2, 7, 6)
    head, state = attend(x[:, :2])
    tail, state = attend(x[:, 2:], state)
    assert_same([np.concatenate([head, tail], axis=1), state], attend(x), 1e-6)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (OneNode("Attention", Q[:, :3], K, V, opset=23), "multiple of their heads"),
        (OneNode("Attention", Q[0], K[0], V[0], opset=23), "unstated number of heads"),
        (OneNode("Attention", Q, K, V, None, PAST[0], opset=23), "given together"),
        (OneNode("RotaryEmbedding", Q, COS, SIN, POSITIONS, opset=23), "cannot rotate 8"),
        (OneNode("RotaryEmbedding", Q, COS, SIN, POSITIONS + 1, opset=23), "index 9 is out of range"),
        (OneNode("GroupedMatMul", normal(1, 2), normal(3, 2, 2), i64([[-1]]), opset=29), "outside the 3 groups"),
        (OneNode("SoftmaxCrossEntropyLoss", LOGITS, LABELS + 1), "index 5 is out of range"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()


def test_a_mask_of_one_column_is_broadcast_at_opset_23_and_padded_later():
    q, k, v, mask = normal(1, 1, 2, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 2), np.ones((2, 1), bool)
    assert_same(OneNode("Attention", q, k, v, mask, opset=23).run(), OneNode("Attention", q, k, v, opset=23).run())
    assert_same(OneNode("Attention", q, k, v, mask, opset=24).run(), [v[:, :, [0, 0]]])
