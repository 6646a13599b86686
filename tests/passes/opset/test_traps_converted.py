import onnx
import pytest

import graphopt
from tests.support import run_onnxruntime
from tests.traps import NAMES, load_trap
from tests.traps.test_traps import assert_outputs


@pytest.mark.filterwarnings("ignore:.*(initializer|stopping at opset):graphopt.GraphoptWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_trap_keeps_its_meaning_at_a_higher_opset(name):
    trap = load_trap(name)
    result = graphopt.optimize(trap.model, opset=24)
    if trap.checker_valid:
        onnx.checker.check_model(result, full_check=True)
    assert_outputs(lambda feeds: run_onnxruntime(result, feeds), trap)
