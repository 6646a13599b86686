import numpy as np
import pytest

import graphopt
from graphopt.errors import UsageError
from graphopt.runtime.samples.feeds import FeedSampler
from tests.session.models import decoder, parse


def several(model, count=3, **options):
    session = graphopt.InferenceSession(model)
    return FeedSampler(graphopt.load(model), **options).several(lambda feeds: session.run(None, feeds), count)


def test_a_decoder_gets_tokens_in_range_and_a_mask_over_past_and_present():
    sets = several(decoder())
    assert len({feeds["input_ids"].shape for feeds in sets}) == 3
    for feeds in sets:
        assert 0 <= feeds["input_ids"].min() < feeds["input_ids"].max() < 11
        assert feeds["attention_mask"].shape[1] == feeds["input_ids"].shape[1] + feeds["past.0.key"].shape[2]
    assert set(np.unique(sets[1]["attention_mask"])) == {0, 1}


def test_contents_follow_use():
    text = """g (float[n] ids, int64 rate, float[n] divisor, int64[1] lengths, float[1, m] x, bool[n] on, string[n] s)
        => (float[n] y, bool known) <float[3] table = {1, 2, 3}, int64 usual = {16000}> {
        whole = Cast<to = 7>(ids)  row = Gather(table, whole)  y = Div(row, divisor)  known = Equal(rate, usual) }"""
    (feeds,) = several(parse(text), 1)
    assert set(feeds["ids"]) == {0, 1, 2} and feeds["rate"] == 16000 and feeds["divisor"].min() > 0
    assert feeds["lengths"].tolist() == [feeds["x"].shape[1]]


def test_sizes_are_searched_or_read_from_a_weight():
    text = """g (float[?, ?] x, float[?, ?] z) => (float[?, 128] y, float[?, 1] p)
        <int64[2] to = {-1, 128}, float[3, 1] w = {1, 2, 3}> { y = Reshape(x, to)  p = MatMul(z, w) }"""
    for feeds in several(parse(text)):
        assert feeds["x"].size % 128 == 0 and feeds["z"].shape[1] == 3


def test_the_user_can_fix_sizes_and_shapes():
    model = parse("g (float[n, m] x, seq(float[k]) s, map(int64, float) d) => (float[n, m] y) { y = Neg(x) }")
    (feeds,) = several(model, 1, sizes={"m": 5}, shapes={"s": (9,)})
    assert feeds["x"].shape == (1, 5) and feeds["s"][0].shape == (9,) and len(feeds["d"]) == 3
    with pytest.raises(UsageError, match="unknown dimension 'q'"):
        several(model, sizes={"q": 1})


def test_sampling_repeats_and_gives_up_clearly():
    sampler = FeedSampler(graphopt.load(decoder()))
    assert np.array_equal(sampler.sample(seed=1)["input_ids"], sampler.sample(seed=1)["input_ids"])
    with pytest.raises(UsageError, match=r"needs real ones.*Reshape"):
        several(parse("g (float[n, m] x) => (float[7, 143] y) <int64[2] to = {7, 143}> { y = Reshape(x, to) }"))
    with pytest.raises(UsageError, match="more than"):
        several(parse("g (float[100000, 100000] x) => (float[?, ?] y) { y = Neg(x) }"))


def test_a_size_that_the_graph_forces_is_used():
    model = parse("g (float[n] x) => (float[7, 143] y) <int64[2] to = {7, 143}> { y = Reshape(x, to) }")
    assert FeedSampler(graphopt.load(model)).sample()["x"].shape == (1001,)


def large(text):
    session = graphopt.InferenceSession(parse(text))
    return FeedSampler(graphopt.load(parse(text))).large(lambda feeds: session.run(None, feeds))


def test_large_feeds_are_as_long_as_is_cheap():
    assert large("g (float[n, t] x) => (float[n, t] y) { y = Neg(x) }")["x"].shape == (1, 16_384)
    square = "g (float[n, t] x) => (float[t, t] y) { u = Transpose(x) y = MatMul(u, x) }"
    assert large(square)["x"].shape == (1, 1024)
    assert large("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }") is None


def test_large_feeds_have_large_positions_at_any_size():
    feeds = large(
        "g (int64[1, 2] n, int64[1] k) => (float[1, 2] y, int64[1] z) { c = Cast<to = 1>(n) y = Sin(c) z = Neg(k) }"
    )
    assert feeds["n"].tolist() == [[8190, 8191]]
    assert feeds["k"].max() <= 2


def test_a_single_axis_is_long_where_all_would_cost_too_much():
    assert large("g (float[n, h, w] x) => (float[n, h, w] y) { y = Neg(x) }")["x"].shape == (1, 16_384, 32)
