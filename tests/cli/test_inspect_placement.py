import json

import graphopt
from graphopt.cli import main
from tests.support import build

TEXT = "(float[N,100] x) => (int64[2,K] y) { same = Identity(x) product = MatMul(same, w) y = NonZero(product) }"


def test_placement_needs_no_gpu(tmp_path, capsys):
    graphopt.save(build(TEXT, w=(100, 100)), path := str(tmp_path / "model.onnx"))
    assert main(["inspect", path, "--providers", "cuda,cpu", "--json"]) == 0
    placement = json.loads(capsys.readouterr().out)["placement"]
    assert (placement["copies"], [node["op"] for node in placement["nodes"]]) == (1, ["MatMul", "NonZero"])

    assert main(["inspect", path, "--providers", "cuda"]) == 0
    shown = capsys.readouterr().out
    assert "no kernel for NonZero" in shown
    assert "MemcpyToHost 'product'" in shown

    assert main(["inspect", path, "--providers", "cdua"]) == 2
    assert "did you mean 'cuda'" in capsys.readouterr().err
