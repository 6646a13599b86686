import pickle

import numpy as np
import pytest

import graphopt
from graphopt.errors import ModelError, UnsupportedError
from graphopt.passes.placement import explain_placement
from graphopt.runtime.executor import Executor
from graphopt.runtime.provider import Lowering
from graphopt.testing import check_provider
from tests.providers.chips import RegionChip, model
from tests.runtime.devices.harness import assert_matches_cpu
from tests.traps import STANDARD_NAMES, load_trap

X = {"x": np.array([-1, 0.5, 2], np.float32)}
UNARY = "(float[N] x) => (float[N] y)"
CHAIN = "a = Sin(x) b = Cos(a) c = Erf(b) d = Sin(c) y = Cos(d)"


def test_a_supported_model_is_one_region_that_is_compiled_once_and_holds_its_weights():
    chip, subject = RegionChip("Sin Mul"), model(f"{UNARY} <float[3] w = {{1, 2, 3}}>", "a = Sin(x) y = Mul(a, w)")
    session = assert_matches_cpu(chip, subject, X, optimize=True)
    assert chip.compiled == ["Sin Mul"] and len(chip.ran) == 3
    assert [len(node.inputs) for node in session._executor.model.graph] == [1]


def test_regions_are_convex_and_as_large_as_can_be():
    chip = RegionChip("Sin Cos Add")
    subject = model(UNARY, "a = Sin(x) b = Erf(a) c = Add(a, b) d = Cos(x) y = Add(c, d)")
    assert_matches_cpu(chip, subject, X)
    assert chip.compiled == ["Sin Cos", "Add Add"]
    report = explain_placement(subject, [chip])
    assert report.to_dict()["regions"] == {"RegionChip": 2} and report.lines()[0] == "RegionChip: 4 nodes in 2 regions"


def test_two_providers_share_a_model():
    first, second = RegionChip("Sin"), RegionChip("Sin Cos")
    second.name = "Other"
    subject = model(UNARY, "a = Sin(x) b = Cos(x) c = Cos(a) d = Sin(b) y = Add(c, d)")
    found = graphopt.InferenceSession(subject, providers=[first, second]).run(None, X)
    np.testing.assert_allclose(found, graphopt.InferenceSession(subject).run(None, X), rtol=1e-6)
    assert (first.ran, second.ran) == (["Sin Sin"], ["Cos", "Cos"])


@pytest.mark.parametrize(("operators", "regions"), [("Sin Cos Erf If", ["Sin If"]), ("Sin Cos If", ["Sin", "Cos"])])
def test_control_flow_is_compiled_only_with_all_that_is_inside(operators, regions):
    branches = "then_branch = t () => (float[N] u) { u = Cos(a) }, else_branch = e () => (float[N] v) { v = Erf(a) }"
    chip, subject = (
        RegionChip(operators),
        model("(float[N] x, bool c) => (float[N] y)", f"a = Sin(x) y = If(c) <{branches}>"),
    )
    assert_matches_cpu(chip, subject, X | {"c": np.array(True)}, X | {"c": np.array(False)})
    assert chip.compiled == regions


def test_what_does_not_compile_is_found_and_runs_on_the_cpu():
    chip = RegionChip("Sin Cos", declines="Erf")
    with pytest.warns(graphopt.GraphoptWarning, match=r"does not compile Erf node for 'c' \(no can do\)"):
        assert_matches_cpu(chip, model(UNARY, CHAIN), X)
    assert chip.ran == ["Sin Cos", "Sin Cos"] * 3
    options = graphopt.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(UnsupportedError, match=r"does not compile Erf.*forbid"):
        graphopt.InferenceSession(model(UNARY, CHAIN), options, [chip])


def test_a_fault_in_a_compiler_is_no_refusal():
    chip = RegionChip("Sin")
    chip.compile = lambda model: {}["typo"]
    with pytest.raises(ModelError, match="RegionChip fails on the region from Sin node for 'a'"):
        graphopt.InferenceSession(model(UNARY, CHAIN), providers=[chip])


def test_each_region_is_lowered_before_it_is_compiled():
    chip, seen = RegionChip("Sin Cos"), []
    chip.lowering = Lowering(after_placement=lambda part, name: seen.append((len(part.graph), len(chip.compiled))))
    graphopt.InferenceSession(model(UNARY, CHAIN), providers=[chip])
    assert seen == [(2, 0), (2, 1)]


def test_some_outputs_defaults_and_pickling():
    subject = model(
        "(float[N] x, float[1] k) => (float[N] y, float[N] z) <float[1] k = {2}>", "y = Mul(x, k) z = Sin(x)"
    )
    session = pickle.loads(pickle.dumps(graphopt.InferenceSession(subject, providers=[RegionChip("Mul Sin")])))
    assert session.run(["y"], X)[0].tolist() == [-2, 1, 4]
    assert session.run(None, X | {"k": [4]})[0].tolist() == [-4, 2, 8]


def test_an_executor_without_regions_compiles_node_by_node():
    chip, subject = RegionChip("Mul"), model(f"{UNARY} <float k = {{2}}>", "a = Mul(x, x) y = Mul(k, a)")
    for node in graphopt.infer_shapes(subject).graph:
        node.provider = chip.name
    assert Executor(subject, [chip]).run(X)[0].tolist() == [2, 0.5, 8] and chip.compiled == ["Mul", "Mul"]


class HalfChip(RegionChip):
    """Takes control flow and about half of all other operators, so that regions end everywhere."""

    def refusal(self, node):
        return None if node.bodies or len(node.op) % 2 else "even"


def test_random_graphs_survive_being_cut_into_regions():
    check_provider(HalfChip(""), cases=40)


@pytest.mark.filterwarnings("ignore::graphopt.GraphoptWarning")
def test_the_traps_survive_being_cut_into_regions():
    for trap in map(load_trap, STANDARD_NAMES[::8]):
        assert_matches_cpu(HalfChip(""), trap.model, *trap.feeds)
