"""A model for TensorRT 10.15, by the table that onnx-tensorrt publishes. It has never been run there."""

from graphopt.ir import DType, Node
from graphopt.ir.registry import operators_with
from graphopt.ir.schema import operators
from graphopt.ir.traits import Trait
from graphopt.manager.target import IntegerForms
from graphopt.targets import portable
from graphopt.targets.limits import attribute_values, constant_inputs, data_types
from graphopt.targets.widening import widening_rule

_MISSING = (
    "AffineGrid Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress "
    "ConcatFromSequence ConvInteger CumProd Det DFT DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool "
    "MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement "
    "QLinearConv QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert "
    "SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit "
    "Swish TfIdfVectorizer Unique"
)
_TYPES = "double float float16 bfloat16 float8e4m3fn float4e2m1 int32 int64 int8 int4 uint8 bool"

_SINGLE = {DType.FLOAT, DType.DOUBLE}  # it casts a double down
_FLOATS = {*_SINGLE, DType.FLOAT16, DType.BFLOAT16}
_NUMBERS = {*_FLOATS, DType.INT32, DType.INT64}
_PLAIN = {*_NUMBERS, DType.BOOL}
_ON_FLOATS = "Clip CumSum Einsum Erf Gemm MatMul MaxPool PRelu Resize Upsample"
_ON_NUMBERS = "DepthToSpace Equal Pad ReduceMax ReduceMin Scatter ScatterElements ScatterND SpaceToDepth"
_DATA: dict[str, set[DType]] = {
    **{op: _PLAIN for op in operators() if "::" not in op and op not in ("If", "Loop", "Scan")},
    **dict.fromkeys(_ON_FLOATS.split(), _FLOATS),
    **dict.fromkeys(_ON_NUMBERS.split(), _NUMBERS),
    **dict.fromkeys(["DeformConv", "GridSample", "Mish", "NonZero", "RoiAlign"], _FLOATS - {DType.BFLOAT16}),
    **dict.fromkeys(["Cast", "CastLike"], _PLAIN | {DType.UINT8}),
    "DequantizeLinear": {DType.INT8, DType.INT4, DType.FLOAT8E4M3FN, DType.FLOAT4E2M1},
    "QuantizeLinear": _FLOATS,
    "STFT": _SINGLE,
    "TensorScatter": _FLOATS | {DType.INT32},
}
_CONSTANT = {
    **dict.fromkeys([*operators_with(Trait.REDUCTION), "Squeeze", "Unsqueeze"], ("axes",)),
    "CumSum": ("axis",),
    "Dropout": ("training_mode",),
    "OneHot": ("depth",),
    "STFT": ("frame_step", "window"),
}
_ATTRIBUTES: dict[str, dict[str, list[object]]] = {
    **{op: {"dilations": [1]} for op in ("AveragePool", "LpPool", "MaxPool")},
    "Attention": {"softcap": [0], "qk_matmul_output_mode": [0]},
    "LSTM": {"input_forget": [0], "layout": [0]},
    "ScatterND": {"reduction": ["none"]},
    "TopK": {"sorted": [1]},
    "Resize": {
        "mode": ["nearest", "linear"],
        "coordinate_transformation_mode": [
            "half_pixel",
            "pytorch_half_pixel",
            "tf_half_pixel_for_nn",
            "asymmetric",
            "align_corners",
        ],
        "keep_aspect_ratio_policy": ["stretch"],
        "antialias": [0],
    },
}
_RANKS = {"AveragePool": (4, 5), "MaxPool": (4, 5), "GridSample": (4,), "TensorScatter": (4,)}


def _shapes(node: Node) -> str | None:
    if node.op in _RANKS and node.operands[0].rank not in (*_RANKS[node.op], None):
        return f"{node.op} on {node.operands[0].rank} axes is not supported"
    if node.op == "Attention" and (len(node.inputs) > 4 or any(value.rank != 4 for value in node.operands)):
        return "Attention with a cache, or on other than 4 axes, is not supported"
    if node.op in ("Attention", "LayerNormalization", "MaxPool") and any(v.is_wanted for v in node.outputs[1:]):
        return f"a second output of {node.op} is not supported"
    pairs = zip(*(body.outputs for body in node.bodies), strict=True) if node.op == "If" else ()
    if any(a.rank != b.rank and None not in (a.rank, b.rank) for a, b in pairs):
        return "If with branches of different rank is not supported"
    return None


def _quantization(node: Node) -> str | None:
    zero_point = node.input(2) if node.op in ("QuantizeLinear", "DequantizeLinear") else None
    if zero_point is not None and (zero_point.array is None or zero_point.array.any()):
        return "a zero point other than 0 is not supported"
    inner = [value for value in (*node.operands, *node.outputs) if not (value.is_input or value.is_output)]
    if any(value.dtype is DType.UINT8 for value in inner):
        return "uint8 inside the graph is not supported"
    return None


TARGET = portable.TARGET.extend(
    "tensorrt",
    doc=__doc__,
    without_operators=_MISSING.split(),
    domains=(),
    types=_TYPES.split(),
    max_opset=24,
    limits=[
        data_types(_DATA),
        constant_inputs(_CONSTANT),
        attribute_values(_ATTRIBUTES),
        _shapes,
        _quantization,
    ],
    rules=[widening_rule(data_types(_DATA))],
    integer_forms=IntegerForms(
        convolution_outputs=False,
        symmetric=True,
        saturates=False,
        dynamic=None,
        block_size=64,
        whole_blocks=True,
        private_weights=False,
        forms_gemm=False,
        gathers_integers=False,
    ),
)
