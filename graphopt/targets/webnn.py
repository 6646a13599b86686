"""A model for WebNN, by the table of onnxruntime's WebNN provider. It has never been run there."""

from graphopt.ir import DType, Node, Value
from graphopt.ir.registry import operators_with
from graphopt.ir.traits import Trait
from graphopt.rewrite import Match, Ops, P, known, require, rule
from graphopt.targets import portable
from graphopt.targets.limits import attribute_values, constant_inputs, data_types
from graphopt.targets.widening import widening_rule

_REDUCTIONS = operators_with(Trait.REDUCTION)
_OPERATORS = (
    "Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Conv ConvTranspose Cos CumSum "
    "DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gelu "
    "Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GRU HardSigmoid HardSwish Identity "
    "InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual Log LpPool LRN LSTM MatMul Max MaxPool Min "
    "Mul Neg Not Or Pad Pow PRelu QuantizeLinear Reciprocal Relu Reshape Resize ScatterElements ScatterND Shape "
    "Sigmoid Sign Sin Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Tan Tanh Tile Transpose Trilu Unsqueeze "
    "Where Xor"
)
_TYPES = "float float16 int32 int64 uint32 uint64 int8 uint8 int4 uint4 bool"

# What every implementation takes, by the table of web-platform-tests. onnxruntime narrows int64, and a bool is a uint8.
_FLOATS = {DType.FLOAT, DType.FLOAT16, DType.DOUBLE}  # a double is narrowed or refused as such
_NUMBERS = {*_FLOATS, DType.INT32, DType.INT64}
_PLAIN = {*_NUMBERS, DType.INT8, DType.UINT8, DType.BOOL}
_ON_FLOATS = "Clip Erf Gemm MatMul MaxPool Pad PRelu ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd Relu"
_ON_NUMBERS = (
    "Abs Add ArgMax ArgMin Concat CumSum Div Equal Expand Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mul "
    "Neg Pow ReduceL1 ReduceMax ReduceMin ReduceSum ReduceSumSquare ScatterElements ScatterND Split Sub Tile Transpose "
    "Trilu Where"
)
_ON_PLAIN = "Cast Flatten Gather GatherElements GatherND Reshape Slice Squeeze Unsqueeze"
_DATA = {
    **dict.fromkeys([*_ON_FLOATS.split(), "Resize"], _FLOATS),
    **dict.fromkeys(_ON_NUMBERS.split(), _NUMBERS),
    **dict.fromkeys(_ON_PLAIN.split(), _PLAIN),
}
_CONSTANT = {
    **dict.fromkeys([*_REDUCTIONS, "Squeeze", "Unsqueeze"], ("axes",)),
    **dict.fromkeys(["Expand", "Reshape"], ("shape",)),
    **dict.fromkeys(["GRU", "LSTM"], ("sequence_lens",)),
    "CumSum": ("axis",),
    "Resize": ("scales", "sizes"),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Split": ("split",),
    "Tile": ("repeats",),
    "Trilu": ("k",),
}
_RECURRENT: dict[str, list[object]] = {"layout": [0], "clip": [], "activations": ["Relu", "Sigmoid", "Tanh"]}
_ATTRIBUTES: dict[str, dict[str, list[object]]] = {
    "AveragePool": {"count_include_pad": [0]},
    "BatchNormalization": {"training_mode": [0]},
    "GatherND": {"batch_dims": [0]},
    "GlobalLpPool": {"p": [2]},
    "GRU": _RECURRENT,
    "LpPool": {"p": [2]},
    "LSTM": {**_RECURRENT, "input_forget": [0]},
    "MaxPool": {"storage_order": [0]},
    "Pad": {"mode": ["constant", "edge", "reflect"]},
    "Resize": {
        "mode": ["linear", "nearest"],
        "antialias": [0],
        "exclude_outside": [0],
        "keep_aspect_ratio_policy": ["stretch"],
    },
    "ScatterElements": {"reduction": ["none"]},
    "ScatterND": {"reduction": ["none"]},
}
_RANKS = {
    **dict.fromkeys(
        ["AveragePool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "LpPool", "MaxPool", "Resize"], (4,)
    ),
    **dict.fromkeys(["Conv", "ConvTranspose"], (3, 4)),
}


def _shapes(node: Node) -> str | None:
    if node.op in _RANKS and node.operands[0].rank not in (*_RANKS[node.op], None):
        return f"{node.op} on {node.operands[0].rank} axes is not supported"
    if node.op == "Reshape" and 0 in (node.operands[-1].ints or ()):
        return "a 0 in the shape of a Reshape is not supported"
    if node.op == "Gemm" and any(bias.rank != 1 for bias in node.operands[2:]):
        return "Gemm with a bias that is not a vector is not supported"
    if node.op in ("BatchNormalization", "MaxPool") and any(value.is_wanted for value in node.outputs[1:]):
        return f"a second output of {node.op} is not supported"
    return None


data, sizes = P.var("data"), P.const("sizes")


@rule(P.Reshape(data, sizes))
def spell_out_reshape(m: Match, op: Ops) -> Value:
    """Replace a 0 in a Reshape's shape input with the explicit size."""
    shape = known(m.root.output.shape, "the shape")
    numbers = [size for size in shape if isinstance(size, int) and size]
    require(0 in m.array(sizes) and len(numbers) == len(shape), "there is no such size")
    return op.Reshape(m[data], numbers)


TARGET = portable.TARGET.extend(
    "webnn",
    doc=__doc__,
    operators=[*_OPERATORS.split(), *_REDUCTIONS],
    dynamic_sizes=False,
    types=_TYPES.split(),
    limits=[data_types(_DATA), constant_inputs(_CONSTANT), attribute_values(_ATTRIBUTES), _shapes],
    rules=[spell_out_reshape, widening_rule(data_types(_DATA))],
)
