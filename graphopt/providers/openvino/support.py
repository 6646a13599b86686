"""The nodes that OpenVINO 2026.5 gets right on a CPU, as `check_provider` and onnx's node tests show."""

import numpy as np

from graphopt import DType, Node
from graphopt.ir import TensorType
from graphopt.targets import attribute_values, constant_inputs, find_target

LARGEST_INTEGER = 1 << 24
"""OpenVINO holds int64 as int32, and often computes on those as floats. A region's integers all stay within this."""

_SELECTING = """
    ArgMax ArgMin Cast Concat ConstantOfShape DepthToSpace Expand Flatten Gather Identity Max Min Pad Range Reshape
    Shape Size Slice SpaceToDepth Split Squeeze Transpose Trilu Unsqueeze Where
""".split()  # noqa: SIM905
"""Their integer results are no larger than their operands, or than a size."""
_COMPUTING = """
    Abs Add And Asinh Atan AveragePool BatchNormalization Ceil Celu Clip Conv ConvTranspose Cos Cosh CumSum Div Einsum
    Elu Equal Erf Exp Floor GRU Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish
    InstanceNormalization IsInf IsNaN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul MaxPool
    Mean Mish Mul Neg Not Or PRelu Pow Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Resize Round Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Sub Sum Tanh Xor
""".split()  # noqa: SIM905
_TYPES = (DType.FLOAT, DType.INT64, DType.INT32, DType.BOOL)
_SHORT = 64
_SEQUENCE_LENGTHS, _PEEPHOLES = 4, 7

_FORMS = attribute_values(
    {
        "AveragePool": {"ceil_mode": [0]},
        "MaxPool": {"ceil_mode": [0]},
        "Pad": {"mode": ["constant"]},
        "Resize": {
            "mode": ["nearest", "linear"],
            "antialias": [0],
            "exclude_outside": [0],
            "keep_aspect_ratio_policy": ["stretch"],
            "coordinate_transformation_mode": ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"],
        },
        "SpaceToDepth": {"mode": ["DCR"]},
    }
)


def _plain_tensors(node: Node) -> str | None:
    for value in (*node.operands, *(value for value in node.outputs if value.users or value is node.output)):
        if not isinstance(value.type, TensorType) or value.dtype not in _TYPES:
            return f"{value.dtype or 'a value that is not a tensor of a known type'} is not supported"
        if value.shape is None:
            return "a tensor of unknown rank is not supported"
        is_setting = node.op in ("Reshape", "Resize") and value in node.operands[1:]
        if 0 in value.shape and not is_setting:
            return "an empty tensor is not supported"
    return None


def _plain_constants(node: Node) -> str | None:
    for value in node.operands[:1] if node.op == "Slice" else node.operands:  # its bounds are clamped
        if value.constant is None or not value.constant.size:
            continue
        if value.dtype.is_integer and np.abs(value.constant.numpy().astype(np.float64)).max() > LARGEST_INTEGER:
            return "large integers are not exact"
        if value.dtype is DType.FLOAT and value.constant.size <= _SHORT and np.isnan(value.constant.numpy()).any():
            return "NaN is not handled as ONNX says"
    return None


def _small_results(node: Node) -> str | None:
    integers = [value for value in node.outputs if value.dtype.is_integer and (value.users or value is node.output)]
    selects = node.op in _SELECTING and not (node.op == "Cast" and node.operands[0].dtype.is_float)
    if not selects and any(value.contents is None for value in integers):
        return "integer arithmetic is not exact, but for that on sizes"
    return None


def _plain_recurrence(node: Node) -> str | None:
    if node.op not in ("GRU", "LSTM"):
        return None
    if node.input(_SEQUENCE_LENGTHS) or node.input(_PEEPHOLES):
        return "sequence lengths and peepholes are not supported"
    unusual = next((name for name in ("activations", "clip", "input_forget") if node.get(name)), None)
    return unusual and f"{node.op} with {unusual} is not supported"


TARGET = find_target("openvino").extend(
    "openvino",
    operators=[*_SELECTING, *_COMPUTING],
    limits=[
        _plain_tensors,
        _plain_constants,
        _small_results,
        _plain_recurrence,
        constant_inputs({"Pad": ["pads", "axes"], "Resize": ["scales"]}),
        _FORMS,
    ],
)
