import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, i64, normal, text

X = normal(2, 5)
SEQUENCE = [normal(2, 3, seed=seed) for seed in range(3)]


@pytest.mark.parametrize(
    "case",
    [
        OneNode("SequenceEmpty"),
        OneNode("SequenceConstruct", X, normal(3)),
        OneNode("SequenceLength", SEQUENCE),
        *(OneNode(op, SEQUENCE, i64(at)) for op in ("SequenceAt", "SequenceErase") for at in (-3, -1, 0, 2)),
        *(OneNode("SequenceInsert", SEQUENCE, X, i64(at)) for at in (-3, -1, 0, 3)),
        OneNode("SequenceInsert", SEQUENCE, X),
        OneNode("SequenceErase", SEQUENCE),
        OneNode("SplitToSequence", X, axis=-1),
        OneNode("SplitToSequence", normal(3), keepdims=0),
        OneNode("SplitToSequence", text(["a", "b"]), keepdims=0),
        OneNode("SplitToSequence", X, i64(2), axis=1),
        OneNode("SplitToSequence", X, i64([1, 0, 4]), axis=1, keepdims=0),
        OneNode("SplitToSequence", normal(0, 2), i64(2)),
        OneNode("SplitToSequence", X, i64(1), axis=-1, keepdims=0),  # PyTorch's unbind
        OneNode("SplitToSequence", normal(3), i64(1), keepdims=0),
        *(OneNode("ConcatFromSequence", SEQUENCE, axis=axis, new_axis=new) for axis in (0, -1) for new in (0, 1)),
        OneNode("Optional", X),
        OneNode("OptionalHasElement", SEQUENCE),
        OneNode("OptionalGetElement", SEQUENCE),
    ],
    ids=str,
)
def test_results_equal_onnxruntime(case):
    case.assert_matches_onnxruntime(0)
    assert len(SEQUENCE) == 3


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (OneNode("SequenceAt", SEQUENCE, i64(3)), "position 3 is out of range"),
        (OneNode("SequenceInsert", SEQUENCE, X, i64(-4)), "position -4 is out of range"),
        (OneNode("SequenceInsert", SEQUENCE, i64([1])), "cannot join"),
        (OneNode("SplitToSequence", X, i64([1, 2])), "cannot be split"),
        (OneNode("SplitToSequence", X, i64(0)), "not positive"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()
