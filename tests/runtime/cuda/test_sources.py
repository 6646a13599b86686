"""Every CUDA source compiles with NVRTC, which needs no GPU."""

import sys

import pytest

from graphopt.ir import DType, Graph, TensorType
from graphopt.ir.schema import newest_opsets, operators
from graphopt.runtime.cuda import source
from graphopt.runtime.cuda.elementwise import Access, ElementwiseCode, scaled_sum
from graphopt.runtime.cuda.expressions import is_expressible

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the test extra installs CuPy on Linux only")


def compile_for(text, architecture):
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(text, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*source.OPTIONS, f"--gpu-architecture={architecture}"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert nvrtc.getCUBIN(program)
    nvrtc.destroyProgram(program)


@pytest.mark.parametrize(("file", "dtype"), list(source.instances()), ids=str)
def test_the_files(file, dtype):
    compile_for(source.instantiate(file, dtype), "sm_75")


def expressible_nodes(dtype):
    """A node of every operator that has an expression for this type, and the inputs that they read."""
    graph = Graph(opsets=dict(newest_opsets()))
    x, flag = (graph.add_input("", None) for _ in range(2))
    x.type, flag.type = TensorType(dtype, ()), TensorType(DType.BOOL, ())
    attempts = [(op, inputs, {}, None) for op in operators() for inputs in ([x], [x, x], [x, x, x], [flag, x, x])]
    attempts += [("Cast", [x], {"to": to}, to) for to in source.C_TYPES]
    attempts += [("Gelu", [x], {"approximate": "tanh"}, None), ("LeakyRelu", [x], {"alpha": float("-inf")}, None)]
    nodes = []
    for op, inputs, attributes, result in attempts:
        node = graph.add_node(op, inputs, attributes)
        allowed = node.schema.outputs[0].dtypes if node.schema else ()
        node.output.type = TensorType(result or (dtype if dtype in allowed else DType.BOOL))
        nodes += [node] * is_expressible(node)
    return [x, flag], nodes


@pytest.mark.parametrize("dtype", source.C_TYPES, ids=str)
def test_every_expression(dtype):
    inputs, nodes = expressible_nodes(dtype)
    assert len({node.op for node in nodes}) > (50 if dtype.is_float else 5)
    program = ElementwiseCode.of(inputs, nodes)
    compile_for(program.source([Access.STRIDED, Access.SCALAR], 3, huge=dtype.bits == 64), "sm_90")


def test_the_bias_kernel():
    compile_for(scaled_sum(None, DType.FLOAT16, 0.5)._program.source([Access.IN_ORDER, Access.STRIDED], 1), "sm_90")
