"""Small models with the faults of real ones, and samples for them."""

import tempfile

import numpy as np
import onnx
import onnxruntime

from tests.support import build

WIDTH, WORDS = 64, 96
SCHEMES = ["int8-dynamic", "int8", "int4"]


def normal(seed, *shape, gain=None):
    gain = 1 / np.sqrt(shape[0]) if gain is None else gain
    return (np.random.default_rng(seed).standard_normal(shape) * gain).astype(np.float32)


def with_outliers(size, factor=30):
    return np.where(np.arange(size) % 29 == 3, factor, 1).astype(np.float32)


def vectors(count=12, shape=(16, WIDTH), name="x", seed=100):
    """Their channels are correlated, as real activations' are."""
    mixing = normal(0, 8, shape[-1])
    return [
        {name: normal(seed + n, *shape[:-1], 8, gain=1) @ mixing + normal(seed - n - 1, *shape, gain=0.1)}
        for n in range(count)
    ]


def images(count=12, seed=100):
    return [{"x": normal(seed + n, 1, 4, 8 + n % 3, 8, gain=1) + 0.5} for n in range(count)]


def sentences(count=12, seed=100, padding=0):
    for n in range(count):
        ids = np.random.default_rng(seed + n).integers(1, WORDS, (2, 12 + n))
        yield {"ids": np.pad(ids, [(0, 0), (0, padding)]), "mask": np.pad(np.ones_like(ids), [(0, 0), (0, padding)])}


def mlp(shape="N,64", opset=13):
    return build(
        f"""(float[{shape}] x) => (float[{shape}] y) {{
            [first] a = MatMul(x, w1) b = Add(a, b1) c = Relu(b) [second] d = MatMul(c, w2) e = Add(d, b2)
            t = Tanh(e) [third] f = MatMul(t, w3) y = Add(f, x) }}""",
        opset,
        w1=normal(1, WIDTH, 128),
        b1=normal(2, 128),
        w2=normal(3, 128, WIDTH),
        b2=normal(4, WIDTH),
        w3=normal(5, WIDTH, WIDTH),
    )


def convnet():
    """A residual block whose channels differ in size, a depthwise layer behind a Relu6, and a Gemm."""
    sizes = with_outliers(16)
    return build(
        """(float[N,4,H,W] x) => (float[N,10] y) <float zero = {0}, float six = {6}> {
            a = Conv<pads=[1,1,1,1]>(x, w1, b1) b = Relu(a) p = MaxPool<kernel_shape=[2,2]>(b)
            c = Conv<pads=[1,1,1,1]>(p, w2) d = Relu(c) e = Conv(d, w3, b3) f = Add(e, p) g = Relu(f)
            h = Conv<strides=[2,2]>(g, w4, b4) i = Clip(h, zero, six) j = Conv<group=16, auto_pad="SAME_UPPER">(i, w5)
            k = GlobalAveragePool(j) l = Flatten(k) y = Gemm<transB=1, alpha=0.5>(l, w6, b6) }""",
        13,
        w1=normal(1, 16, 4, 3, 3, gain=0.2) * sizes[:, None, None, None],
        b1=normal(2, 16),
        w2=normal(3, 16, 16, 3, 3, gain=0.1) / sizes[:, None, None],
        w3=normal(4, 16, 16, 1, 1) * sizes[:, None, None, None],
        b3=normal(5, 16),
        w4=normal(6, 16, 16, 1, 1, gain=1) / sizes[:, None, None],
        b4=normal(7, 16),
        w5=normal(8, 16, 1, 3, 3),
        w6=normal(9, 10, 16),
        b6=normal(10, 10),
    )


def transformer(head="t = Transpose(table) y = MatMul(n2, t)", table=None):
    """One block, whose normalization makes outliers, with its last layer tied to the embedding."""
    table = normal(1, WORDS, WIDTH, gain=1) if table is None else table
    outliers = with_outliers(WIDTH)
    return build(
        f"""(int64[B,S] ids, int64[B,S] mask) => (float[B,S,{WORDS}] y)
            <float one = {{1}}, float masked = {{-10000}}, int64[1] second = {{1}}> {{
            x = Gather(table, ids) n1 = LayerNormalization(x, gamma, beta)
            [query] q = MatMul(n1, wq) [key] k = MatMul(n1, wk) [value] v = MatMul(n1, wv)
            kt = Transpose<perm=[0,2,1]>(k) s = MatMul(q, kt)
            m = Cast<to=1>(mask) m1 = Sub(one, m) m2 = Mul(m1, masked) m3 = Unsqueeze(m2, second)
            sm = Add(s, m3) p = Softmax(sm) a = MatMul(p, v) o = MatMul(a, wo) r = Add(x, o)
            g = MatMul(r, wg) gs = Sigmoid(g) u = MatMul(r, wu) h = Mul(gs, u) d = MatMul(h, wd) n2 = Add(r, d)
            {head} }}""",
        17,
        table=table,
        untied=normal(11, WIDTH, WORDS),
        copy=np.ascontiguousarray(table.T),
        gamma=outliers,
        beta=normal(2, WIDTH),
        wq=normal(3, WIDTH, WIDTH, gain=0.03) / outliers[:, None],
        wk=normal(4, WIDTH, WIDTH) / outliers[:, None],
        wv=normal(5, WIDTH, WIDTH) / outliers[:, None],
        wo=normal(6, WIDTH, WIDTH),
        wg=normal(7, WIDTH, 128),
        wu=normal(8, WIDTH, 128) * with_outliers(128),
        wd=normal(9, 128, WIDTH) / with_outliers(128)[:, None],
    )


def looping():
    """One layer in a Loop, and one in each branch of an If."""
    return build(
        """(float[N,64] x, int64 trips, bool flag) => (float[N,64] y) {
            z = Loop(trips, , x) <body = step (int64 i, bool go, float[N,64] h) => (bool more, float[N,64] next) {
                more = Identity(go) a = MatMul(h, w1) b = Add(a, b1) next = Tanh(b) }>
            y = If(flag) <then_branch = yes () => (float[N,64] p) { p = MatMul(z, w2) },
                          else_branch = no () => (float[N,64] r) { s = Sin(z) q = MatMul(s, w3) r = Relu(q) }> }""",
        13,
        w1=normal(1, WIDTH, WIDTH),
        b1=normal(2, WIDTH),
        w2=normal(3, WIDTH, WIDTH),
        w3=normal(4, WIDTH, WIDTH),
    )


def loop_feeds(count=12, seed=100):
    extras = ({"trips": np.array(1 + n % 3), "flag": np.array(n % 2 == 0)} for n in range(count))
    return [feeds | extra for feeds, extra in zip(vectors(count, seed=seed), extras, strict=True)]


CASES = {
    "mlp": (mlp, vectors),
    "fixed": (lambda: mlp("2,16,64"), lambda count=12, seed=100: vectors(count, (2, 16, WIDTH), seed=seed)),
    "convnet": (convnet, images),
    "tied": (transformer, sentences),
    "untied": (lambda: transformer("y = MatMul(n2, untied)"), sentences),
    "bodies": (looping, loop_feeds),
}


def session(model, path=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    if path:
        options.optimized_model_filepath = path
    return onnxruntime.InferenceSession(model.to_proto().SerializeToString(), options)


def as_onnxruntime_runs_it(model):
    """The nodes at every depth, after onnxruntime's own rewrites, and the names of the constants."""
    with tempfile.TemporaryDirectory() as folder:
        session(model, f"{folder}/model.onnx")
        graphs = [onnx.load(f"{folder}/model.onnx").graph]
    for graph in graphs:
        graphs += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return [node for graph in graphs for node in graph.node], {t.name for graph in graphs for t in graph.initializer}


def error(original, quantized, samples):
    """In onnxruntime, of the first output."""
    first, second = session(original), session(quantized)
    pairs = [(first.run(None, feeds)[0].astype(float), second.run(None, feeds)[0].astype(float)) for feeds in samples]
    return np.sqrt(sum(np.square(a - b).sum() for a, b in pairs) / sum(np.square(a).sum() for a, _ in pairs))
