"""Writes a plan into the model, in the forms that the target runs on integers."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from graphopt.ir import Array, DType, Model, Node, Tensor, Value
from graphopt.passes.quantization.emit import Emitter, set_operand
from graphopt.passes.quantization.layers import Kind, Layer, Weight
from graphopt.passes.quantization.lookups import packed_table, write_lookup
from graphopt.passes.quantization.placement import Point, place_points
from graphopt.passes.quantization.plan import Encoding, QuantizationPlan
from graphopt.passes.quantization.ranges import Interval
from graphopt.passes.quantization.recurrent import write_dynamic_lstms
from graphopt.passes.quantization.schemes import Scheme, TargetScheme

_SMALLEST_ROW = np.float32(1e-30)


def write_plan(model: Model, plan: QuantizationPlan, recipe: TargetScheme) -> None:
    """The model's shapes must be inferred."""
    _Writer(plan, recipe).run(model)


class _Writer:
    def __init__(self, plan: QuantizationPlan, recipe: TargetScheme) -> None:
        self.plan, self.recipe = plan, recipe
        self.dynamic_inputs: dict[tuple[Value, object], tuple[Node, Value | None]] = {}

    def run(self, model: Model) -> None:
        layers = [layer for weight in self.plan.encodings for layer in weight.layers]
        # A layer that no sample reached has no interval, and keeps its float input.
        self.intervals = {
            layer: interval
            for layer in layers
            if layer.kind in (Kind.PRODUCT, Kind.CONVOLUTION) and (interval := self.plan.intervals.get(layer.input))
        }
        integer_layers = {layer.node for layer in self.intervals}
        for value, point in place_points(model.graph, self.intervals, self.recipe.forms).items():
            if interval := self.plan.intervals.get(value):
                _quantize_activation(value, point, interval, integer_layers)
        lstms = [weight for weight in self.plan.encodings if self.recipe.is_dynamic_lstm(weight)]
        written = write_dynamic_lstms({weight: self.plan.encodings[weight] for weight in lstms})
        for weight, encoding in self.plan.encodings.items():
            if weight not in written:
                self._write(weight, encoding)

    def _write(self, weight: Weight, encoding: Encoding) -> None:
        name, depth, channels = weight.value.name, weight.depth, weight.channel_shape
        graphs = {layer.node.graph for layer in weight.layers}
        home = graphs.pop() if len(graphs) == 1 else weight.value.graph
        assert home is not None
        # onnxruntime fuses a weight without a quantized input only if it is private, and in the layer's own graph.
        # So a shared one is stored transposed, and the runtime folds each layer's Transpose into such a constant.
        is_direct = self._is_dynamic(weight) or any(layer in self.intervals for layer in weight.layers)
        transposed = Kind.LOOKUP in weight.kinds or (
            len(weight.layers) > 1 and not is_direct and self.recipe.forms.private_weights
        )
        arrays = zip(_arrays(weight, encoding, transposed), ("quantized", "scale", "zero_point"), strict=False)
        stored = [home.add_initializer(Tensor(array), name and f"{name}_{role}") for array, role in arrays]
        for layer in weight.layers:
            if layer.kind is Kind.LOOKUP and not self.recipe.forms.gathers_integers:
                rows = {"axis": 1, "block_size": encoding.grid.block} if encoding.grid.block else {"axis": 0}
                set_operand(layer.node, 0, Emitter(layer.node)("DequantizeLinear", *stored, **rows))
            elif layer.kind is Kind.LOOKUP:
                write_lookup(layer, stored, depth, encoding.grid)
            elif layer.kind is Kind.PRODUCT:
                self._write_product(weight, layer, stored, transposed=transposed)
            else:
                self._write_other(layer, stored, encoding, weight.axis, channels)
        for value in stored:
            if not value.users:
                home.remove_initializer(value)

    def _is_dynamic(self, weight: Weight) -> bool:
        return self.recipe.scheme_of(weight) is Scheme.DYNAMIC and self.recipe.forms.dynamic == "explicit"

    def _write_product(self, weight: Weight, layer: Layer, stored: list[Value], *, transposed: bool) -> None:
        emit, encoding, is_dynamic = Emitter(layer.node), self.plan.encodings[weight], self._is_dynamic(weight)
        _correct_bias(layer, encoding)
        if transposed and (is_dynamic or self.recipe.forms.private_weights):
            stored, transposed = [emit("Transpose", v, perm=[1, 0]) if v.rank == 2 else v for v in stored], False
        if is_dynamic:
            return self._write_dynamic(layer, stored)
        inputs, outputs = (1, 0) if transposed else (0, 1)
        block = {"axis": inputs, "block_size": encoding.grid.block} if encoding.grid.block else {"axis": outputs}
        floats = emit("DequantizeLinear", *stored, **block)
        set_operand(layer.node, 1, emit("Transpose", floats, perm=[1, 0]) if transposed else floats)
        if self.recipe.forms.forms_gemm:
            _keep_from_gemm(layer.output)

    def _write_dynamic(self, layer: Layer, stored: list[Value]) -> None:
        """Each row is first divided by its largest element, so that one token's outlier costs the others nothing."""
        emit, x = Emitter(layer.node), layer.input
        if (key := (x, layer.node.graph)) not in self.dynamic_inputs:
            peaks = None
            if x.shape is None or any(size != 1 for size in x.shape[:-1]):
                axes = {"axes": [-1]} if emit.graph.opset < 18 else {}
                peaks = emit("ReduceMax", emit("Abs", x), *([] if axes else [np.array([-1])]), **axes)
                peaks = emit("Add", peaks, _SMALLEST_ROW)
                x = emit("Div", x, peaks)
            self.dynamic_inputs[key] = emit.node("DynamicQuantizeLinear", x, outputs=3), peaks
        quantize, peaks = self.dynamic_inputs[key]
        codes, step, zero = quantize.outputs
        sums = emit.node("MatMulInteger", codes, stored[0], zero, name=layer.node.name).output
        result = emit("Mul", emit("Cast", sums, to=DType.FLOAT), emit("Mul", step, stored[1]))
        emit.replace(result if peaks is None else emit("Mul", result, peaks))

    def _write_other(
        self, layer: Layer, stored: list[Value], encoding: Encoding, axis: int, channels: tuple[int, ...]
    ) -> None:
        emit, node, interval = Emitter(layer.node), layer.node, self.intervals.get(layer)
        steps = encoding.steps.numpy().ravel()
        _correct_bias(layer, encoding)
        if interval is None and not self.recipe.forms.symmetric:
            # No kernel takes this weight as integers. A runtime folds these nodes once, but would dequantize each run.
            floats = emit("Mul", emit("Cast", stored[0], to=DType.FLOAT), steps.reshape(channels))
            return set_operand(node, layer.slot, floats)
        set_operand(node, layer.slot, emit("DequantizeLinear", *stored, axis=axis))
        bias = node.input(2)
        if interval and self.recipe.forms.convolution_outputs and bias is not None and bias.array is not None:
            scale = interval.scale * steps
            limits = np.iinfo(np.int32)
            codes = np.clip(np.rint(bias.array / scale.astype(np.float64)), limits.min, limits.max).astype(np.int32)
            set_operand(node, 2, emit("DequantizeLinear", codes, scale, axis=0))


def _arrays(weight: Weight, encoding: Encoding, transposed: bool) -> list[Array]:
    """The integers, the scales and the zero points, as they are stored."""
    codes, steps, zeros = (tensor.numpy() for tensor in (encoding.codes, encoding.steps, encoding.zeros))
    grid = encoding.grid
    if weight.kinds.isdisjoint({Kind.PRODUCT, Kind.LOOKUP}):
        return [weight.from_matrix(codes), steps.ravel(), zeros.ravel()]
    if weight.kinds == {Kind.LOOKUP} and grid.dtype.bits < 8:
        return packed_table(codes[0].T, steps[0].T, zeros[0].T)
    if grid.block:
        arrays = [codes[0].astype(grid.dtype.numpy), steps[0]]
        arrays += [zeros[0].astype(grid.dtype.numpy)] * grid.has_zero_point
    else:
        arrays = [codes[0], steps.ravel(), zeros.ravel()]
    return [array.T for array in arrays] if transposed else arrays


def _correct_bias(layer: Layer, encoding: Encoding) -> None:
    if encoding.correction is not None and (layer.bias or layer.kind is Kind.CONVOLUTION):
        node, slot = layer.bias or (layer.node, 2)
        bias = node.input(slot)
        set_operand(node, slot, Value.of(encoding.correction + (np.float32(0) if bias is None else bias.array)))


def _quantize_activation(value: Value, point: Point, interval: Interval, integer_layers: Container[Node]) -> None:
    assert value.graph is not None
    parameters = Value.of(interval.scale), Value.of(interval.zero)
    readers = list(value.users) if point.readers is None else point.readers
    codes = Emitter(value.graph)("QuantizeLinear", value, *parameters)
    for reader in readers:
        emit = Emitter(reader.graph if reader.is_marker else reader)
        if reader.op in ("Conv", "ConvTranspose", "Gemm") and reader not in integer_layers:
            # Behind a DequantizeLinear, onnxruntime would quantize this float layer by itself, and coarsely.
            steps = emit("Sub", emit("Cast", codes, to=DType.FLOAT), np.float32(interval.zero))
            restored = emit("Mul", steps, parameters[0])
        else:  # each reader has one of its own, in its own graph: that pair is what a runtime fuses
            restored = emit("DequantizeLinear", codes, *parameters)
        restored.type = value.type
        reader.graph.set_inputs(reader, [restored if other is value else other for other in reader.inputs])
        if reader.is_marker:
            reader.graph.pass_name(value, restored)


def _keep_from_gemm(product: Value) -> None:
    """onnxruntime joins a MatMul and an Add of two axes or of fixed sizes into a Gemm, which it then runs in float.

    It leaves a Sum alone.
    """
    add = product.sole_user
    if add is not None and add.op == "Add" and (product.rank in (None, 2) or product.static_shape is not None):
        emit = Emitter(add)
        emit.replace(emit.node("Sum", *add.operands, name=add.name).output)
