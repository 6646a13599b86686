import random

from graphopt.testing.generation.feeds import random_feeds
from tests.support import build


def test_a_narrow_index_into_a_long_table_stays_within_its_type():
    model = build("(int8[5] x) => (float[5] y) { i = Cast<to = 7>(x) y = Gather(w, i) }", w=(300,))
    ordinary = random_feeds(random.Random(0), model)[0]["x"]
    assert ordinary.dtype == "int8" and ordinary.min() >= 0
