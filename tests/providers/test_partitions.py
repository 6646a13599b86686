"""Placement is read from nodes, saved, and written as one model for each region."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt import surgery
from graphopt.cli.main import main
from graphopt.ir import Notes
from graphopt.passes.placement import InsertMemcpy
from graphopt.session import place
from graphopt.testing import assert_equivalent
from tests.providers.chips import NodeChip, model

X = {"x": np.array([-1, 0, 2], np.float32)}
SUBJECT = model(
    "(float[N] x) => (float[N] y, float[N] a, float[2] k) <float[2] k = {1, 2}>",
    "a = Sin(x) b = Erf(a) c = Sin(b) y = Add(c, x)",
)


def providers(subject):
    return [node.provider for node in subject.graph]


def run_in_turn(parts, feeds):
    values = dict(feeds)
    for part in parts:
        onnx.checker.check_model(part.to_proto(), full_check=True)
        session = graphopt.InferenceSession(part)
        results = session.run(None, {value.name: values[value.name] for value in session.get_inputs()})
        values |= dict(zip([value.name for value in session.get_outputs()], results, strict=True))
    return values


def test_placement_survives_saving_beside_other_metadata(tmp_path):
    placed = place(SUBJECT, [NodeChip("Sin Add")])
    assert providers(placed) == ["NodeChip", "", "NodeChip", "NodeChip"] and not any(providers(SUBJECT))
    placed.graph.nodes[0].notes = Notes(metadata=(("author", "me"),))
    for _ in range(2):
        graphopt.save(placed, tmp_path / "placed.onnx")
        placed = graphopt.load(tmp_path / "placed.onnx")
    assert providers(placed) == ["NodeChip", "", "NodeChip", "NodeChip"]
    entries = [(entry.key, entry.value) for entry in onnx.load(tmp_path / "placed.onnx").graph.node[0].metadata_props]
    assert entries == [("author", "me"), ("graphopt.provider", "NodeChip")]


def test_a_placed_model_runs_and_optimizes_without_its_provider():
    placed = place(SUBJECT, [NodeChip("Sin Add")])
    assert_equivalent(placed, graphopt.optimize(placed))
    assert not any(providers(graphopt.InferenceSession(placed)._executor.model))


def test_the_partitions_compute_what_the_model_does():
    parts = surgery.partitions(place(SUBJECT, [NodeChip("Sin Add")]))
    assert [(name, len(part.graph)) for name, part in parts] == [("NodeChip", 1), ("", 1), ("NodeChip", 2)]
    found, expected = run_in_turn([part for _, part in parts], X), run_in_turn([SUBJECT], X)
    for name in "yak":
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6)


def test_a_partition_keeps_the_default_of_an_input():
    subject = model("(float[N] x, float[1] k) => (float[N] y) <float[1] k = {2}>", "y = Mul(x, k)")
    ((_, part),) = surgery.partitions(place(subject, [NodeChip("Mul")]))
    assert run_in_turn([part], X)["y"].tolist() == [-2, 0, 4] and len(part.graph.inputs) == 2


MIXED = model(
    "(float[N] x) => (int64[1, M] y) <float[3, 3] w = {1, 0, 0, 0, 5, 0, 1, 0, 1}>", "a = MatMul(x, w) y = NonZero(a)"
)


@pytest.mark.parametrize("is_placed", [False, True])
def test_the_command(tmp_path, capsys, is_placed):
    subject = MIXED.copy()
    if is_placed:
        graphopt.PassManager([InsertMemcpy(["cuda"])]).run(subject)
    graphopt.save(subject, tmp_path / "in.onnx")
    command = ["partition", str(tmp_path / "in.onnx"), str(tmp_path / "parts")]
    if not is_placed:
        assert main(command) == 2 and "give --providers" in capsys.readouterr().err
        command += ["--providers", "cuda"]
    assert main(command) == 0
    files = sorted((tmp_path / "parts").iterdir())
    assert [file.name for file in files] == ["0_cuda.onnx", "1_cpu.onnx"]
    assert run_in_turn(map(graphopt.load, files), X)["y"].tolist() == [[0, 2]]
    assert main(command) == 2 and "is not empty" in capsys.readouterr().err
