"""Small models for the tests of sessions and of the executor."""

import numpy as np
import onnx.parser


def parse(text, opset=21):
    imports = f'"": {opset}, "ai.onnx.ml": 3, "custom": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def floats(*values):
    return np.array(values, np.float32)


def decoder(layers=2, vocabulary=11, width=4):
    """One step of a tiny attention model with a key/value cache, named as exporters name theirs."""
    cache = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    past = ", ".join(f'float[batch, 1, past, {width}] "past.{name}"' for name in cache)
    present = ", ".join(f'float[batch, 1, total, {width}] "present.{name}"' for name in cache)
    blocks = "".join(
        f"""
        k{n} = MatMul(h{n}, wk{n})
        v{n} = MatMul(h{n}, wv{n})
        "present.{n}.key" = Concat<axis = 2>("past.{n}.key", k{n})
        "present.{n}.value" = Concat<axis = 2>("past.{n}.value", v{n})
        t{n} = Transpose<perm = [0, 1, 3, 2]>("present.{n}.key")
        s{n} = MatMul(h{n}, t{n})
        m{n} = Mul(s{n}, mask)
        p{n} = Softmax(m{n})
        a{n} = MatMul(p{n}, "present.{n}.value")
        r{n} = Add(h{n}, a{n})
        h{n + 1} = Sin(r{n})"""
        for n in range(layers)
    )
    model = parse(f"""
        decoder (int64[batch, length] input_ids, int64[batch, total] attention_mask, {past})
            => (float[batch, length, {vocabulary}] logits, {present})
            <int64[1] one = {{1}}, int64[2] middle = {{1, 2}}> {{
        embedded = Gather(table, input_ids)
        h0 = Unsqueeze(embedded, one)
        seen = Cast<to = 1>(attention_mask)
        mask = Unsqueeze(seen, middle)
        {blocks}
        last = Squeeze(h{layers}, one)
        logits = MatMul(last, head)
        }}""")
    shapes = {"table": (vocabulary, width), "head": (width, vocabulary)}
    shapes.update({f"w{kind}{n}": (width, width) for n in range(layers) for kind in "kv"})
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    return model
