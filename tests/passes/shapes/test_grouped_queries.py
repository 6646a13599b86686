import numpy as np
import pytest

from graphopt.passes.shapes.grouped_queries import stack_grouped_queries
from tests.support import apply, assert_same_results, assert_unchanged, build, ops

CONSTANTS = {"two": np.array([2]), "heads": np.array([2, 3]), "merged": np.array([6]), "width": np.array([4])}


def attention(layers=2, mask="float[1, 1, 2, t] mask", perm="0, 1, 3, 2", axis=-1):
    """Each layer has 6 query heads over 2 key and value heads, which are stretched to the length of the mask."""
    body = """n = Shape<start=-1>(mask) one = Shape<end=1>(q0) wide = Concat<axis=0>(one, heads, n, width)
        flat = Concat<axis=0>(one, merged, n, width)"""
    for i in range(layers):
        for name in (f"k{i}", f"v{i}"):
            body += (
                f" {name}u = Unsqueeze({name}, two) {name}e = Expand({name}u, wide) {name}r = Reshape({name}e, flat)"
            )
        body += f""" t{i} = Transpose<perm=[{perm}]>(k{i}r) s{i} = MatMul(q{i}, t{i}) m{i} = Add(s{i}, mask)
            p{i} = Softmax<axis={axis}>(m{i}) q{i + 1} = MatMul(p{i}, v{i}r)"""
    caches = ", ".join(f"float[1, 2, ?, 4] {kind}{i}" for i in range(layers) for kind in "kv")
    return f"(float[1, 6, 2, 4] q0, {mask}, {caches}) => (float[?, ?, ?, ?] q{layers}) {{ {body} }}"


@pytest.mark.parametrize("lengths", [(5, 5, 5, 5), (1, 5, 5, 1), (5, 1, 1, 1)])
def test_queries_are_stacked_and_short_caches_still_stretch(lengths):
    model = build(attention(), **CONSTANTS)
    result, report = apply(stack_grouped_queries, model)
    assert report.hits["stack_grouped_queries"] == 2
    assert (ops(result).count("Expand"), ops(result).count("Unsqueeze")) == (2, 0)
    shapes = {"q0": (1, 6, 2, 4), "mask": (1, 1, 2, 5)}
    shapes |= {name: (1, 2, length, 4) for name, length in zip(("k0", "v0", "k1", "v1"), lengths, strict=True)}
    rng = np.random.default_rng(0)
    assert_same_results(model, result, {name: rng.random(shape, np.float32) for name, shape in shapes.items()})


@pytest.mark.parametrize(
    "text",
    [
        attention(layers=1),
        attention(mask="float[1, 6, 1, t] mask"),
        attention(mask="float[1, 1, n, t] mask"),
        attention(axis=2),
    ],
    ids=["one layer", "a mask for each head", "a mask that may stretch", "another axis"],
)
def test_attention_that_stays(text):
    assert_unchanged(stack_grouped_queries, text, **CONSTANTS)
