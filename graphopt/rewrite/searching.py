"""`find`: pattern matching outside a rule."""

from graphopt.errors import UsageError
from graphopt.ir import Model
from graphopt.rewrite.match import Match
from graphopt.rewrite.matcher import Matcher
from graphopt.rewrite.pattern import Pattern
from graphopt.shapes import infer_shapes


def find(pattern: Pattern, model: Model, *, shared: bool = True) -> list[Match]:
    """The first match at each node that has one, in bodies too. Unless `shared`, inner nodes have no other user."""
    if not isinstance(pattern, Pattern) or not isinstance(model, Model):
        raise UsageError("find takes a pattern and a graphopt.Model, as in find(P.Relu(x), model)")
    matcher = Matcher(pattern, regroup=False, shared=shared)
    found = (matcher.first(node, lambda match: match) for node in infer_shapes(model).graph.walk() if node.outputs)
    return [match for match in found if match is not None]
