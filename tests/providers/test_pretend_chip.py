"""The example, and what is said to a provider that is slightly off."""

import runpy
import types
from pathlib import Path

import numpy as np
import pytest

import graphopt
from graphopt.runtime.provider import Provider
from graphopt.testing import NotEquivalent, check_provider
from tests.providers.chips import NodeChip, model
from tests.runtime.devices.harness import assert_matches_cpu

EXAMPLE = Path(__file__).parents[2] / "examples" / "pretend_chip.py"
X = {"x": np.ones(3, np.float32)}
TANH = model("(float[N] x) => (float[N] y)", "y = Tanh(x)")


@pytest.fixture
def chip():
    return types.SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def test_the_example_is_short_and_runs(chip, capsys):
    chip.main()
    on_chip, on_cpu, summary = capsys.readouterr().out.splitlines()
    assert (on_chip, on_cpu) == ("PretendExecutionProvider: pretend::Dense, pretend::Dense, Tanh, Sub", "CPU: Softmax")
    assert summary.startswith("2 copies") and float(summary.split()[4]) < 1e-6
    assert len(EXAMPLE.read_text().splitlines()) <= 150


def test_it_conforms(chip):
    check_provider(chip.PretendProvider(), cases=40)


def test_a_result_stays_on_a_device_whose_arrays_have_no_flags(chip):
    session = graphopt.InferenceSession(TANH, providers=[chip.PretendProvider()])
    binding = session.io_binding()
    binding.bind_cpu_input("x", X["x"])
    binding.bind_output("y", "pretend")
    session.run_with_iobinding(binding)
    (result,) = binding.get_outputs()
    assert result.device_name() == "pretend" and np.allclose(result.numpy(), np.tanh(1))
    with pytest.raises(graphopt.GraphoptError, match=r"lacks `data\.ptr`"):
        result.data_ptr()


def test_what_an_array_lacks_is_named(chip):
    def run():
        graphopt.InferenceSession(TANH, providers=[chip.PretendProvider()]).run(None, X)

    chip.Bus.locate = lambda self, array: None
    with pytest.raises(graphopt.GraphoptError, match="a Buffer cannot be an array on pretend:0: it is unknown to `loc"):
        run()
    chip.Buffer.__init__ = lambda self, cells: vars(self).update(shape=cells.shape, dtype="float32", nbytes=12)
    with pytest.raises(graphopt.GraphoptError, match="has a str as its `dtype`"):
        run()
    chip.Buffer.__init__ = lambda self, cells: vars(self).update(shape=cells.shape)
    with pytest.raises(graphopt.GraphoptError, match="lacks `dtype` and `nbytes`"):
        run()


def reusing_its_result(node):
    kept = {}
    return lambda x: np.negative(x, out=kept.setdefault(x.shape, np.empty_like(x, order="C")))


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        (lambda node: np.abs, "differs from the CPU"),
        (lambda node: lambda x: np.negative(x, out=x), "fails where the CPU runs.*read-only"),
        (reusing_its_result, "overwrites the results of an earlier run"),
    ],
)
def test_the_conformance_check_names_a_fault(bind, message):
    faulty = NodeChip("Neg")
    faulty.bind = bind
    with pytest.raises(NotEquivalent, match=message) as raised:
        check_provider(faulty, operators=["Neg"], cases=20)
    assert [node.op for node in raised.value.case.model.graph] == ["Neg"]


def test_a_tolerance_admits_an_approximation():
    rough = NodeChip("Neg")
    rough.bind = lambda node: lambda x: np.asarray(x * np.float32(-1.001))
    settings = {"operators": ["Neg"], "types": ["float"], "without": ["extreme"], "cases": 4}
    check_provider(rough, tolerance=0.05, **settings)
    with pytest.raises(NotEquivalent, match="differs"):
        check_provider(rough, **settings)


def test_a_provider_that_takes_nothing_does_not_pass():
    with pytest.raises(NotEquivalent, match="ran no node"):
        check_provider(NodeChip(""), operators=["Neg"])


def test_control_flow_needs_nothing_more_of_an_array(chip):
    class Looping(Provider):
        name, device, transfer = "Looping", chip.CHIP, chip.PretendProvider.transfer
        place_constant = chip.PretendProvider.place_constant

        def refusal(self, node):
            return None if node.op in ("Loop", "Scan", "Tanh") else "lacks it"

        def bind(self, node):
            return lambda x: chip.Buffer(np.tanh(x.cells))

    loop = "b (int64 i, bool c, float[N] s) => (bool d, float[N] t) { d = Identity(c) t = Tanh(s) }"
    scan = "e (float v) => (float w) { w = Tanh(v) }"
    body = f"a = Loop(n, go, x) <body = {loop}> y = Scan(a) <num_scan_inputs = 1, body = {scan}>"
    subject = model("(float[N] x, int64 n, bool go) => (float[N] y)", body)
    session = assert_matches_cpu(Looping(), subject, X | {"n": np.array(2), "go": np.array(True)})
    assert {node.op for node in session._executor.model.graph if node.provider} >= {"Loop", "Scan"}
