"""Models built in code, with random weights. Each function returns a model and its feeds."""

import math

import numpy as np

from graphopt.ir import DType, Graph, Model, TensorType, Value, dims


class Builder:
    """`builder.Relu(x)` adds a node. Operands that are not values become constants."""

    def __init__(self, dtype=np.float32):
        self.graph, self.dtype = Graph("built", opsets={"": 22}), np.dtype(dtype)
        self.feeds, self.rng = {}, np.random.default_rng(0)

    def input(self, name, array, dynamic=(0,)):
        self.feeds[name] = array
        shape = tuple(dims.named(f"{name}{axis}") if axis in dynamic else n for axis, n in enumerate(array.shape))
        return self.graph.add_input(name, TensorType(DType.of(array.dtype), shape))

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape, np.float32) * scale).astype(self.dtype)

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            values = [x if x is None or isinstance(x, Value) else Value.of(self._array(x)) for x in operands]
            node = self.graph.add_node(op, values, attributes, outputs=outputs)
            return node.output if outputs == 1 else node.outputs

        return add

    def _array(self, operand):
        return np.asarray(operand, self.dtype if isinstance(operand, float) else None)

    def linear(self, x, width, features):
        return self.Add(
            self.MatMul(x, self.random(width, features, scale=width**-0.5)), self.random(features, scale=0.1)
        )

    def norm(self, x, width):
        return self.LayerNormalization(
            x, self.dtype.type(1) + self.random(width, scale=0.1), self.random(width, scale=0.1)
        )

    def conv(self, x, channels, filters, size, stride=1, group=1):
        depth = channels // group
        weights = self.random(filters, depth, size, size, scale=(depth * size * size) ** -0.5)
        pads = [size // 2] * 4
        return self.Conv(x, weights, self.random(filters, scale=0.1), strides=[stride] * 2, pads=pads, group=group)

    def done(self, **outputs):
        for name, value in outputs.items():
            value.name = name
        self.graph.set_outputs(outputs.values())
        return Model(self.graph), self.feeds


def _heads(b, x, heads):
    return b.Transpose(b.Reshape(x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def _attend(b, q, k, v, head_width):
    scores = b.Mul(b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2])), 1 / math.sqrt(head_width))
    return b.Reshape(b.Transpose(b.MatMul(b.Softmax(scores), v), perm=[0, 2, 1, 3]), [0, 0, -1])


def encoder(dtype=np.float32, *, batch=2, length=9, width=32, heads=4, layers=2, vocabulary=50):
    """BERT's architecture."""
    b = Builder(dtype)
    tokens = b.input("tokens", b.rng.integers(0, vocabulary, (batch, length)), dynamic=(0, 1))
    positions = b.Range(0, b.Squeeze(b.Shape(tokens, start=1)), 1)
    x = b.norm(b.Add(b.Gather(b.random(vocabulary, width), tokens), b.Gather(b.random(512, width), positions)), width)
    for _ in range(layers):
        q, k, v = (_heads(b, b.linear(x, width, width), heads) for _ in range(3))
        x = b.norm(b.Add(x, b.linear(_attend(b, q, k, v, width // heads), width, width)), width)
        x = b.norm(b.Add(x, b.linear(b.Gelu(b.linear(x, width, 4 * width)), 4 * width, width)), width)
    return b.done(pooled=b.ReduceMean(x, [1], keepdims=0))


def decoder_step(dtype=np.float32, *, past=3, width=32, heads=4, vocabulary=50):
    """One layer that takes a token and a cache, and gives logits and the longer cache."""
    b = Builder(dtype)
    x = b.Gather(b.random(vocabulary, width), b.input("token", np.array([[7]]), dynamic=()))
    cache = [b.input(name, b.random(1, heads, past, width // heads), dynamic=(2,)) for name in ("past_k", "past_v")]
    q, k, v = (_heads(b, b.linear(x, width, width), heads) for _ in range(3))
    k, v = (b.Concat(old, new, axis=2) for old, new in zip(cache, (k, v), strict=True))
    x = b.norm(b.Add(x, _attend(b, q, k, v, width // heads)), width)
    return b.done(logits=b.linear(x, width, vocabulary), k=k, v=v)


def resnet(dtype=np.float32, *, batch=2, size=32, width=4, blocks=(1, 2), classes=10):
    """With a width of 64 and the blocks (3, 4, 6, 3), ResNet-50 with its batch normalization folded."""
    b = Builder(dtype)
    x = b.Relu(b.conv(b.input("images", b.random(batch, 3, size, size)), 3, width, 7, 2))
    x, channels = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), width
    for stage, count in enumerate(blocks):
        narrow = width << stage
        for block in range(count):
            stride = 2 if stage and not block else 1
            y = b.Relu(b.conv(b.Relu(b.conv(x, channels, narrow, 1)), narrow, narrow, 3, stride))
            shortcut = x if block else b.conv(x, channels, 4 * narrow, 1, stride)
            x, channels = b.Relu(b.Add(b.conv(y, narrow, 4 * narrow, 1), shortcut)), 4 * narrow
    weights = b.random(classes, channels, scale=channels**-0.5)
    return b.done(logits=b.Gemm(b.Flatten(b.GlobalAveragePool(x)), weights, b.random(classes), transB=1))


def segmenter(dtype=np.float32):
    """Depthwise and grouped convolutions, squeeze and excitation, and two ways of upsampling."""
    b = Builder(dtype)
    x = b.HardSwish(b.conv(b.input("images", b.random(2, 3, 18, 14), dynamic=(0, 2, 3)), 3, 16, 3, 2))
    x = b.conv(b.Clip(b.conv(x, 16, 16, 5, group=16), 0.0, 6.0), 16, 32, 3, group=2)
    x = b.Mul(x, b.HardSigmoid(b.conv(b.GlobalAveragePool(x), 32, 32, 1)))
    x = b.GroupNormalization(x, b.random(32), b.random(32), num_groups=4)
    learned = b.ConvTranspose(x, b.random(32, 8, 4, 4, scale=0.1), b.random(8), strides=[2, 2], pads=[1] * 4)
    resized = b.Resize(x, None, np.array([1, 1, 2, 2], np.float32), mode="linear")
    x = b.AveragePool(b.Concat(learned, resized, axis=1), kernel_shape=[3, 3], pads=[1] * 4)
    return b.done(mask=b.Softmax(b.conv(x, 40, 3, 1), axis=1))


def lstm(dtype=np.float32, *, batch=2, length=7, width=12, hidden=40):
    """One bidirectional layer, and the mean over time."""
    b = Builder(dtype)
    weights = [
        b.random(2, *shape, scale=hidden**-0.5) for shape in ((4 * hidden, width), (4 * hidden, hidden), (8 * hidden,))
    ]
    x = b.input("x", b.random(length, batch, width), dynamic=(0, 1))
    return b.done(y=b.ReduceMean(b.LSTM(x, *weights, hidden_size=hidden, direction="bidirectional"), [0]))


def quantized_layer(*, rows=18, width=300, features=70):
    """A linear layer as onnxruntime's dynamic quantizer writes it."""
    b = Builder()
    x, scale, zero = b.DynamicQuantizeLinear(b.input("x", b.random(2, rows, width)), outputs=3)
    weights, zeros = (b.rng.integers(-128, 128, shape).astype(np.int8) for shape in ((width, features), features))
    sums = b.MatMulInteger(x, weights, zero, zeros)
    return b.done(sums=sums, y=b.Add(b.Mul(b.Cast(sums, to=DType.FLOAT), b.Mul(scale, 0.01)), b.random(features)))
