import graphopt
from graphopt.optimizer import optimize_in_place
from graphopt.passes.pipelines import DEFAULT
from graphopt.passes.shapes.declarations import forget_stale_body_shapes
from tests.support import assert_rewrites, assert_unchanged, build

LOOP = """(float[2, 3] x, int64 n) => (float[?, ?] y, float[?, ?] z) {
    y, z = Loop(n, "", x, x) <body = b(int64 i, bool c, float[] v, float[] u) => (bool d, float[SHAPE] w, float[] t) {
        d = Identity(c) t = Identity(u) w = Neg(u)
    }>
}"""


def test_a_wrong_rank_does_not_fail_the_checker_once_it_shows():
    result = assert_rewrites(DEFAULT, LOOP.replace("SHAPE", "6"), ["Loop", "Neg", "Identity"])
    assert not optimize_in_place(graphopt.load(result.to_proto())).changed


def test_a_true_shape_stays():
    text = LOOP.replace("SHAPE", "2, m")
    assert_unchanged(forget_stale_body_shapes, text)
    assert len(graphopt.optimize(build(text)).graph.nodes[0].bodies[0].outputs[1].declared.shape) == 2
