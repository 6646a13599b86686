"""Version adapters: convert a node to its operator's next version, where the form or the meaning changes.

Every other step only adds types, or settings whose defaults keep the meaning.
"""

from collections.abc import Callable

import numpy as np

from graphopt.ir import DType, Value, dims
from graphopt.ops import Trait, operators_with
from graphopt.passes.opset.experimental import EXPERIMENTAL
from graphopt.passes.opset.scan import unbatch_scan
from graphopt.passes.opset.site import Adapter, Site

ADAPTERS: dict[int, dict[str, Adapter]] = {9: {"Scan": unbatch_scan}, 10: dict(EXPERIMENTAL)}
"""By the opset that brought the change, and the operator."""

NEED_FACTS: set[Adapter] = set(EXPERIMENTAL.values())
"""Those that read inferred types or shapes."""


def _adapter(opset: int, *ops: str, facts: bool = False) -> Callable[[Adapter], Adapter]:
    def register(function: Adapter) -> Adapter:
        ADAPTERS.setdefault(opset, {}).update(dict.fromkeys(ops, function))
        if facts:
            NEED_FACTS.add(function)
        return function

    return register


# Attributes that became inputs


@_adapter(13, "ReduceSum", "Squeeze", "Unsqueeze")
@_adapter(18, *sorted(operators_with(Trait.REDUCTION) - {"ReduceSum"}))
def _axes(site: Site) -> None:
    if site.node.attributes.get("axes") == () and site.node.op != "Unsqueeze":  # none listed meant all
        site.set(axes=None)
    site.move_to_input("axes", 1)


@_adapter(10, "Slice")
def _slice(site: Site) -> None:
    for slot, name in enumerate(("starts", "ends", "axes"), 1):
        site.move_to_input(name, slot)


@_adapter(10, "TopK")
def _top_k(site: Site) -> None:
    site.node.graph.set_input(site.node, 1, site.constant([site.attribute("k")]))
    site.set(k=None)


@_adapter(11, "Clip", facts=True)
def _clip(site: Site) -> None:
    dtype = site.element_type()
    # The old defaults were the limits of float, whatever the type.
    limit = None if dtype is DType.FLOAT else float(np.finfo(np.float32).max)
    with np.errstate(over="ignore"):
        site.move_to_input("min", 1, dtype, default=limit and -limit)
        site.move_to_input("max", 2, dtype, default=limit)


@_adapter(11, "Pad", facts=True)
def _pad(site: Site) -> None:
    site.move_to_input("pads", 1)
    if repr(site.node.attributes.get("value", 0.0)) == "0.0":  # and not -0.0
        site.set(value=None)
    else:
        site.move_to_input("value", 2, site.element_type())


@_adapter(13, "Split")
def _split_sizes(site: Site) -> None:
    if site.node.attributes.get("split") == ():
        site.set(split=None)
    site.move_to_input("split", 1)


@_adapter(18, "Split")
def _split_count(site: Site) -> None:
    if site.node.input(1) is None:
        site.set(num_outputs=len(site.node.outputs))


@_adapter(20, "DFT")
def _dft(site: Site) -> None:
    site.move_to_input("axis", 2, default=1)


# Defaults and names


@_adapter(16, "RoiAlign")
def _roi_align(site: Site) -> None:
    site.set(coordinate_transformation_mode="output_half_pixel")


@_adapter(20, "GridSample")
def _grid_sample(site: Site) -> None:
    site.set(mode=site.attribute("mode", "bilinear").removeprefix("bi"))


@_adapter(13, "MeanVarianceNormalization")
def _mean_variance_normalization(site: Site) -> None:
    """From here on, onnx's check fails unless the axes are spelled out."""
    site.set(axes=site.node.get("axes"))


@_adapter(29, "HammingWindow")
def _hamming_window(site: Site) -> None:
    site.set(alpha=25 / 46, beta=21 / 46)


@_adapter(11, "Scatter")
def _scatter(site: Site) -> None:
    site.replace(site.add("ScatterElements", *site.node.inputs, **site.node.attributes))


@_adapter(13, "Erf", facts=True)
@_adapter(28, "ReduceLogSum", "ReduceLogSumExp", facts=True)
def _floats_only(site: Site) -> None:
    if site.node.operands[0].dtype.is_integer:
        raise site.refusal(f"it takes no integers from opset {site.node.opset} on")


# Resizing


@_adapter(9, "Upsample")
def _upsample_scales(site: Site) -> None:
    site.move_to_input("scales", 1, DType.FLOAT)


@_adapter(10, "Upsample")
def _upsample(site: Site) -> None:
    site.replace(site.add("Resize", *site.node.inputs, **site.node.attributes))


@_adapter(11, "Resize")
def _resize(site: Site) -> None:
    data, scales = site.node.operands
    mode = site.attribute("mode", "nearest")
    region = None if site.target >= 13 else site.constant([], DType.FLOAT)

    def resize(source: Value, factors: Value, rounding: str | None) -> Value:
        settings = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return site.add("Resize", source, region, factors, **settings)

    # The old operator rounds down on an axis that grows, and up on one that shrinks.
    factors = scales.array
    if mode != "nearest":
        site.replace(resize(data, scales, None))
    elif factors is not None and ((factors >= 1).all() or (factors <= 1).all()):
        site.replace(resize(data, scales, "floor" if (factors >= 1).all() else "ceil"))
    else:
        one = site.constant(1, DType.FLOAT)
        shrunk = resize(data, site.add("Min", scales, one), "ceil")
        site.replace(resize(shrunk, site.add("Max", scales, one), "floor"))


# Layers


@_adapter(13, "Softmax", "LogSoftmax", "Hardmax", facts=True)
def _softmax(site: Site) -> None:
    """Until now it worked on `axis` and all later axes together."""
    data, axis = site.node.operands[0], site.attribute("axis", 1)
    if axis == -1:
        return
    if (shape := data.shape) is not None:
        covered = [other for other in range(len(shape))[axis:] if shape[other] != 1]
        if len(covered) <= 1:
            site.set(axis=covered[0] if covered else axis)
            return
    rows = site.add(site.node.op, site.add("Flatten", data, axis=axis), axis=-1)
    sizes = site.add("Shape", data)
    copied_right = 1 if axis == 1 else 0  # the rows still have the first axis
    if site.target < 14 and (shape is None or not all(dims.lower_bound(size) > 0 for size in shape[copied_right:])):
        # Without allowzero a 0 in the target copies a size, so an empty tensor first gets 0 for all of its sizes.
        zeros_or_ones = site.add("Min", sizes, site.add("Size", data), site.constant(1))
        rows = site.add("Expand", site.add("Reshape", rows, site.constant([-1])), zeros_or_ones)
    site.replace(site.reshape(rows, sizes))


@_adapter(10, "Dropout")
def _dropout_mask(site: Site) -> None:
    _drop_outputs(site, 1, "its mask is used, which had no defined value outside training")


@_adapter(12, "Dropout")
def _dropout(site: Site) -> None:
    _dropout_mask(site)
    site.set(ratio=None)  # read only in training mode, which the old operator could not be put in


@_adapter(9, "BatchNormalization")
def _batch_normalization_per_element(site: Site) -> None:
    if site.attribute("spatial", 1):
        site.set(spatial=None)
        return
    if _trains(site):
        raise site.refusal("it is in training mode with spatial=0")
    data, *parameters = site.node.operands
    line = site.constant([-1])
    channels = site.add("Flatten", data, axis=1)
    parameters = [site.add("Reshape", parameter, line) for parameter in parameters]
    result = site.add("BatchNormalization", channels, *parameters, **{**site.node.attributes, "spatial": None})
    site.replace(site.reshape(result, site.add("Shape", data)))


@_adapter(14, "BatchNormalization")
def _batch_normalization_mode(site: Site) -> None:
    """Until now the number of outputs told the mode."""
    training = _trains(site)
    _drop_outputs(site, 3 if training else 1, "its saved mean or variance is used, which are no longer outputs")
    if training:
        site.set(training_mode=1)
        while len(site.node.outputs) < 3:
            site.node.graph.add_output(site.node)
        for value in site.node.outputs:
            value.omitted = False


@_adapter(17, "LayerNormalization", facts=True)
def _layer_normalization(site: Site) -> None:
    """onnxruntime's earlier operator lets the input have another type than the scale, the bias and the result."""
    node = site.node
    given, wanted = (value.dtype for value in node.operands[:2])
    if not given or not wanted or given is wanted:
        return
    wide = DType.DOUBLE if DType.DOUBLE in (given, wanted) else DType.FLOAT
    inputs = [value if value.dtype is wide else site.add("Cast", value, to=wide) for value in node.operands]
    norm = node.graph.add_node(node.op, inputs, node.attributes, outputs=len(node.outputs), before=node)
    site.replace(norm.output if wanted is wide else site.add("Cast", norm.output, to=wanted), *norm.outputs[1:])


@_adapter(21, "GroupNormalization")
def _group_normalization(site: Site) -> None:
    """The scale and the bias were per group, and are now per channel."""
    data, *parameters = site.node.operands
    channels = site.add("Shape", data, start=1, end=2)
    per_group = site.add("Div", channels, site.add("Shape", parameters[0]))
    repeats = site.add("Concat", site.constant([1]), per_group, axis=0)
    columns = (site.add("Unsqueeze", parameter, site.constant([1])) for parameter in parameters)
    repeated = [site.add("Reshape", site.add("Expand", column, repeats), channels) for column in columns]
    site.node.graph.set_inputs(site.node, [data, *repeated])


@_adapter(24, "Attention", facts=True)
def _attention(site: Site) -> None:
    """A mask of one column was broadcast over the keys, and is now padded. A dynamic size may turn out to be 1."""
    node, mask = site.node, site.node.input(3)
    if mask is not None and not (mask.shape and dims.lower_bound(mask.shape[-1]) > 1):
        keys = site.add("Shape", node.operands[1], start=-2, end=-1)
        if (past := node.input(4)) is not None:
            keys = site.add("Add", keys, site.add("Shape", past, start=-2, end=-1))
        node.graph.set_input(node, 3, site.add("Expand", mask, keys))


def _trains(site: Site) -> bool:
    return any(not value.omitted for value in site.node.outputs[1:])


def _drop_outputs(site: Site, kept: int, complaint: str) -> None:
    dropped = site.node.outputs[kept:]
    if any(value.users for value in dropped):
        raise site.refusal(complaint)
    if dropped:
        site.node.graph.remove_outputs(site.node, dropped)
