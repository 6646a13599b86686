"""Where onnxruntime is known to give another result than we do, and why. The fuzzer counts each use of an excuse."""

import numpy as np

from graphopt.ir import DType
from graphopt.ir.registry import operators_with
from graphopt.ir.traits import Trait
from graphopt.runtime.kernels.support import sliding_windows
from graphopt.shapes import infer_shapes

_SINGLE_PRECISION_CONSTANTS = {"Attention"}
_SUMS = operators_with(Trait.SUMS, Trait.REDUCTION) - {"Attention", "CumSum"} | {"Mean", "Resize"}
_CANCELLING = {"Celu", "Elu", "Gelu", "LogSoftmax", "Mish", "Selu", "Sigmoid", "Softplus"}
_EXTREMES = {"GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "ReduceLogSumExp"}


def is_a_sum(node):
    return node.op in _SUMS or node.op.endswith("Normalization")


def rewrite_quirk(model):
    """An excuse for the Casts that it adds and drops even with its optimizer off, if the model invites any."""
    nodes = list(infer_shapes(model.copy()).graph.walk())
    if any(value.dtype == DType.FLOAT16 for node in nodes for value in (*node.operands, *node.outputs)):
        return "it keeps float16 results in float32 from one node to the next"
    if any(node.op == "Cast" and getattr(node.inputs[0].producer, "op", "") == "Cast" for node in nodes):
        return "it drops the first of two Casts, and so prints an integer where the model prints a float"
    return None


def aliasing_quirk(node):
    """An excuse for what follows from a node, which shows only in the whole model."""
    if node.op == "BatchNormalization" and len(node.outputs) > 1 and len(set(node.inputs)) < len(node.inputs):
        return "in training it updates the statistics in place, though another input is the same tensor"
    if node.op == "BatchNormalization" and len(node.outputs) > 1 and any(value.constant for value in node.operands[3:]):
        return "in training it updates constant statistics in place, so each run starts from those of the last"
    return None


def node_quirk(node, inputs, ours, theirs):
    """An excuse for a node that differs from our kernel on these inputs. `ours` and `theirs` are its first results."""
    floats = [item for item in inputs if isinstance(item, np.ndarray) and item.dtype.kind == "f"]
    finite = all(np.isfinite(item).all() for item in floats)
    if node.op in _EXTREMES and not finite:
        return "its maxima skip NaN, and start from the lowest finite number"
    if node.op in ("LogSoftmax", "Softmax") and not finite and inputs[0].dtype == np.float64:
        return "its double softmax spreads NaN over less of a row that holds infinity"
    if node.op == "Where" and any(((item == 0) & np.signbit(item)).any() for item in floats):
        return "its Where turns -0 into 0"
    if node.op.endswith("Normalization") and not all(np.isfinite(item).all() for item in floats[1:]):
        return "it folds a normalization into one scale and shift, which an infinite weight turns into NaN"
    if node.op == "LayerNormalization" and len(node.outputs) > 1 and np.isinf(inputs[0]).any():
        return "it keeps a running mean, which turns an infinite one into NaN"
    if node.op == "Clip" and inputs[0].dtype == np.float16 and len(floats) < 3 and np.isinf(inputs[0]).any():
        return "it clips float16 as float32, whose default bounds round back to infinity"
    if node.op == "ReduceProd" and floats and _product_may_leave_the_range(floats[0]):
        return "whether a product overflows or underflows on the way depends on the order of its factors"
    if node.op == "Sign" and inputs[0].dtype == np.float16 and np.isnan(inputs[0]).any():
        return "its float16 Sign turns NaN into 0, though its float32 one keeps it"
    if node.op == "DynamicQuantizeLinear" and not finite:
        return "an infinite range has no defined quantization"
    if node.op == "Resize" and node.get("mode") != "nearest" and inputs[0].dtype.kind in "iu":
        return "an interpolated integer is truncated, so rounding may cost it 1"
    if node.op == "Attention" and not finite:
        return "its Attention skips hidden keys, where adding the mask to an infinite score gives NaN"
    if node.op in ("GRU", "LSTM") and any((np.abs(item) >= 20).any() for item in floats):
        return "its gates saturate at exactly 0"
    if node.op == "ReduceLogSumExp" and inputs[0].dtype.kind in "iu":
        return "it truncates an integer's logarithm before adding the maximum back, and we truncate once"
    if node.op == "GridSample" and not np.isfinite(inputs[1]).all():
        return "a position that is not finite has no defined sample"
    if node.op in ("GridSample", "Resize", "Upsample") and not finite:
        return "an infinite neighbour with a weight of 0 may or may not spoil an interpolation"
    if node.op in ("DFT", "STFT") and not finite:
        return "where infinity turns into NaN depends on the algorithm of a transform"
    if node.op in ("DFT", "STFT") and np.allclose(ours, theirs, 0, 1e-5 * np.abs(ours).max(initial=0)):
        return "its transform of a length that is no power of two is accurate only against the largest result"
    if Trait.REDUCTION in node.traits and inputs[0].dtype.kind in "iu" and _overflows(node, inputs[0]):
        return "it reduces integers in double precision, and saturates where we wrap"
    if node.op == "AveragePool" and node.get("count_include_pad") and not _window_fits(node, inputs[0]):
        return "a window wider than its padded input has no defined average"
    if node.op in _CANCELLING and np.allclose(ours, theirs, 1e-5, 4 * np.finfo(ours.dtype).eps, equal_nan=True):
        return "it adds and takes away 1 on the way, so a tiny result is accurate only in absolute terms"
    if node.op == "GroupNormalization" and inputs[0].dtype == np.float64 and node.get("stash_type") != DType.DOUBLE:
        return "it takes a double's statistics in float32, as stash_type allows, and we keep the wider type"
    overflows = floats and is_a_sum(node) and not (np.isfinite(ours).all() and np.isfinite(theirs).all())
    if overflows and any(map(_is_near_overflow, floats)):
        return "whether a sum or a variance overflows depends on the order of its terms"
    if node.op == "InstanceNormalization" and _is_nearly_constant(inputs[0]):
        return "it folds a normalization into one scale and shift, which cancel where a channel is nearly constant"
    if node.op == "HardSwish" and np.allclose(ours, theirs, 1e-7, 1e-7, equal_nan=True):
        return "it takes 1/6 as a float32, as HardSigmoid's attribute has it, even for a double"
    if node.op in _SINGLE_PRECISION_CONSTANTS and inputs[0].dtype == np.float64:
        return "its double kernels use float32 constants"
    return None


def _overflows(node, integers):
    power = {"ReduceProd": integers.size, "ReduceL2": 2, "ReduceSumSquare": 2}.get(node.op, 1)
    return np.abs(integers.astype(np.float64)).sum() ** power >= min(2**53, np.iinfo(integers.dtype).max)


def _product_may_leave_the_range(factors):
    exponents = np.frexp(factors[np.isfinite(factors)])[1]
    limits = np.finfo(factors.dtype)
    return exponents.clip(min=0).sum() > limits.maxexp or exponents.clip(max=0).sum() < limits.minexp


def _window_fits(node, images):
    geometry = [node.get(name) for name in ("kernel_shape", "strides", "dilations", "pads", "auto_pad")]
    return sliding_windows(images.shape[2:], *geometry).fits


def _is_near_overflow(floats):
    return (np.abs(floats[np.isfinite(floats)]) > np.sqrt(np.finfo(np.result_type(floats, np.float32)).max)).any()


def _is_nearly_constant(images):
    axes = tuple(range(2, images.ndim))
    return (np.abs(images.mean(axes)) > 30 * images.std(axes)).any()
