"""Real rules, each with one guard removed or one constant changed. `check_pass` gets no hint and no example."""

import inspect
import re
import sys
import types

import numpy as np
import pytest

import graphopt
from graphopt.manager.pipeline import find_pass
from graphopt.rewrite import require
from graphopt.testing import Case, NotEquivalent, check_pass

REMOVED_GUARDS = [
    ("remove_idle_transpose", "it moves an axis"),
    ("remove_added_zero", "it clears the sign of a zero"),
    ("remove_repeated_operator", "the second one has an effect"),
    ("merge_casts", "the first Cast may lose something"),
    ("merge_constant_factors", "integer division discards the remainder"),
    ("negate_comparison", "NaN fails a comparison and its opposite"),
    ("merge_reductions", "each integer mean truncates, and runtimes saturate each integer sum"),
    ("merge_gathers", "it gathers along another axis"),
    ("merge_slices", "one runs backwards"),
    ("remove_idle_view", "the order may change"),
    ("remove_empty_pad", "it pads or crops"),
    ("pad_into_conv", "it does not pad with zeros"),
    ("pad_into_max_pool", "the padding may win"),
    ("sum_to_mean", "it is divided by another number"),
]
CHANGED_CONSTANTS = [
    ("remove_neutral_operand", "x - 0.0", "x - -0.0"),
    ("remove_infinite_bound", 'P.Max(x, float("-inf"))', 'P.Max(x, float("inf"))'),
    ("absorb_negated_term", "y * -1", "y * -2"),
    ("divide_directly", "y**-1", "y**-0.5"),
    ("square_ignores_sign", "P.Neg(x), 2)", "P.Neg(x), 3)"),
    ("merge_clamps", "return 0, math.inf", "return 0, 6"),
]


def planted(name, old="", new="", reason=None):
    """The rule, from an edited copy of its module."""
    origin = sys.modules[find_pass(name).origin]
    source = inspect.getsource(origin)
    assert (f'"{reason}"' if reason else old) in source, "the rule has changed: plant this bug anew"
    module = types.ModuleType(origin.__name__)
    exec(source.replace(old, new), vars(module))
    module.require = lambda condition, why: require(condition or why == reason, why)
    return getattr(module, name)


def nodes_in_report(rule):
    """The size of the shrunk model, or None if the bug is missed. The report's code must fail again."""
    try:
        check_pass(rule)
    except NotEquivalent as failure:
        code = re.search(r"^model = .*?^check_pass[^\n]*", str(failure), re.MULTILINE | re.DOTALL)
        assert code, failure
    else:
        return None
    scope = {"graphopt": graphopt, "np": np, "Case": Case, "check_pass": check_pass, rule.name: rule}
    with pytest.raises(NotEquivalent, match=r"changes|gives|raises"):
        exec(code[0], scope)
    return len(list(scope["model"].graph.walk()))


def test_they_are_found_and_shrunk():
    rules = [planted(name, reason=reason) for name, reason in REMOVED_GUARDS]
    rules += [planted(*change) for change in CHANGED_CONSTANTS]
    sizes = {rule.name: nodes_in_report(rule) for rule in rules}
    assert len(sizes) == 20
    assert sum(size is not None for size in sizes.values()) >= 19, sizes
    assert sum(size is not None and size <= 5 for size in sizes.values()) >= 18, sizes
