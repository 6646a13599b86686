"""`check_pass` finds each planted bug with no hint and no example, and shrinks it."""

import re

import numpy as np
import pytest

import graphopt
from graphopt.testing import Case, NotEquivalent, check_pass
from tests.testing import planted


@pytest.mark.parametrize("item", [*planted.edited_rules(), *planted.OF_EACH_KIND], ids=planted.name_of)
def test_it_is_found_and_shrunk(item):
    failure = planted.failure_of(item)
    assert failure is not None
    assert len(list(failure.case.model.graph.walk())) <= 5
    code = re.search(r"^model = .*?^check_pass[^\n]*", str(failure), re.MULTILINE | re.DOTALL)
    scope = {"graphopt": graphopt, "np": np, "Case": Case, "check_pass": check_pass, planted.name_of(item): item}
    with pytest.raises(NotEquivalent, match=r"changes|gives|raises"):
        exec(code[0], scope)
