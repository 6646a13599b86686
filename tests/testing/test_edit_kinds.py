"""An edit that fails is passed over in silence, so only a test shows that one never works."""

import random

import numpy as np
import pytest

from graphopt.testing.generation import single_edits
from graphopt.testing.generation.feeds import with_feeds
from graphopt.testing.generation.scope import ANYTHING
from graphopt.testing.generation.single_edits.seeds import Seed
from tests.passes.tables import model_text
from tests.passes.test_rare_forms import cut, floats, ints, loop
from tests.support import build

BODY = loop("n, , x", "float[2,2] a", "d = Identity(c); r = Neg(a); s = Abs(r)", "bool d, float[2,2] s")
JOINED = "c = Concat<axis=0>(a, b); y = Softmax<axis=0>(c)"
MODELS = [
    ("float[2,2] x", f"a = Mul(x, {floats(2)}); b = Add(a, float{{2}}); c = Relu(b); y = Sub(c, b)"),
    ("float[3,3] x", f"a = {cut('x', 0, 2, 0)}; b = {cut('x', 0, 2, 0)}; {JOINED}"),
    ("float[2,2] x, int64[2] k", f"a = ReduceSum(x, {ints(0)}); s = Shape(x); z = Sub(s, s); y = Gather<axis=1>(a, z)"),
    ("float[1,2,2] x", f"y = BatchNormalization(x, {', '.join([floats(2)] * 4)})"),
    ("float[2,2] x", f"y = LayerNormalization(x, {floats(2)}, {floats(2)})"),
    ("float[1,1,4] x", "y, y2 = MaxPool<kernel_shape=[2]>(x)"),
    ("float[2] x", "s = SequenceConstruct(x, x); y = SequenceAt(s, int64{1})"),
    ("int64 n, float[2,2] x", f"y = {BODY}"),
]
KINDS = {
    *single_edits._FIRST,
    *single_edits._LATER,
    *(forms for forms, _ in single_edits._SECOND_ROUNDS),
}


def seed_of(inputs, body):
    rng = random.Random(0)
    return Seed(rng, with_feeds(rng, build(model_text(inputs, body))), ANYTHING, ["Neg"])


@pytest.mark.parametrize("kind", sorted(KINDS, key=lambda kind: kind.__name__), ids=lambda kind: kind.__name__)
def test_each_way_of_editing_gives_a_case_that_runs(kind):
    tried, worked = set(), set()
    for seed in (seed_of(*model) for model in MODELS):
        for edit in kind(seed):
            name = edit.key[0].__name__
            tried.add(name)
            if name not in worked and edit.apply(seed.case) is not None:
                worked.add(name)
    assert tried
    assert worked == tried


def test_feeds_lie_just_beside_a_threshold():
    seed = seed_of("float[4] x", "c = Greater(x, float{20}); y = Cast<to=1>(c)")
    numbers = np.concatenate([feeds["x"] for feeds in seed.case.feeds])
    assert set(np.sign(numbers[np.abs(numbers - 20) < 0.1] - 20)) == {-1, 0, 1}
