import runpy
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from graphopt.ir.schema import newest_opsets

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("script", ["generate_signatures", "generate_schemas", "generate_pass_list"])
def test_generated_files_are_current(script):
    if script == "generate_schemas" and onnx.defs.onnx_opset_version() != newest_opsets()[""]:
        pytest.skip("the table comes from another release of onnx")
    generator = runpy.run_path(str(ROOT / "scripts" / f"{script}.py"))
    assert generator["TARGET"].read_text("utf-8") == generator["render"](), f"run python scripts/{script}.py"


def test_protobuf_classes_are_onnxs_own_whichever_loads_first():
    program = "from graphopt.ir import protos; import onnx; assert protos.ModelProto is onnx.ModelProto"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
