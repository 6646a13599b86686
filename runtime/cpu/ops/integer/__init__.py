"""Exact products and convolutions of 8-bit integers.

Lowering writes every quantized layer as MatMulInteger or ConvInteger, followed by element-wise nodes. Those become the
product's epilogue, so the int32 sums never leave the nearest cache.

The bytes are multiplied as they are. With `a` the activations, `w` the weights, and `za`, `zw` their zero points,

    sum((a - za) * (w - zw)) = sum(a * stored) - za * sum(w - zw) - rest * sum(a),    where stored = w - zw + rest.

`rest` is zero, unless `w - zw` does not fit the type that the instruction takes (`formats`).
"""
