"""What a notebook shows."""

from html.parser import HTMLParser

import pytest

import graphopt
from graphopt import surgery
from graphopt.rewrite import P, rule
from graphopt.testing import NotEquivalent, check_pass

HOSTILE = '"><script>alert(1)</script>'


class Page(HTMLParser):
    def __init__(self, item):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(item._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes).get("class")))

    def handle_data(self, text):
        self.text.append(text)


def chain(length):
    model = surgery.new_model(name=HOSTILE)
    op, value = model.builder(), model.graph.add_input(HOSTILE, "float32[N]")
    for _ in range(length):
        value = op.Neg(value)
        value.producer.name = value.name = HOSTILE + "1"
    model.graph.add_output(value)
    return model


def test_a_small_model_is_drawn_whole_and_a_large_one_by_its_ends():
    assert Page(chain(30)).tags.count(("g", "node")) == 30
    large = Page(chain(500))
    assert large.tags.count(("g", "node")) == 14 and "486 more nodes" in large.text


def test_a_node_is_drawn_among_its_neighbours():
    tags = Page(chain(9).graph.nodes[4]).tags
    assert (tags.count(("g", "node")), tags.count(("g", "node marked"))) == (4, 1)


def test_names_stay_text():
    model = chain(4)
    for item in (model, model.graph, model.graph.nodes[0], graphopt.PassManager(["default"]).run(model.copy())):
        assert "script" not in dict(Page(item).tags)


def test_a_failed_check_draws_both_models():
    x = P.var()
    with pytest.raises(NotEquivalent) as failure:
        check_pass(rule(P.Relu(x))(lambda m, op: op.Abs(m[x])))
    assert {("svg", "drawing before"), ("svg", "drawing after")} <= set(Page(failure.value).tags)
    assert "Relu" in Page(failure.value.case).text
