"""Models for the tests of what people get to see."""

from tests.support import build

HOSTILE = [
    "</title></svg><script>document.title='pwned'</script>",
    "\"'><img src=x onerror=\"document.title='pwned'\">",
    "[bold red]\x1b[2J\u202e{0}&amp;",
    "\u6a21\u578b" * 40,
]

LAYERS = """(float[N,2,4,4] x) => (float[N,3,4,4] y) <float one = {1}> {
    c = Conv(x, w) n = BatchNormalization(c, s, b, m, v) i = Identity(n) k = Mul(i, one) y = Relu(k) }"""


def layers():
    return build(LAYERS, w=(3, 2, 1, 1), s=(3,), b=(3,), m=(3,), v=(3,))


def hostile():
    """Every name that a report or a terminal shows tries to be something other than text."""
    model = build("""<ir_version: 10, opset_import: ["" : 18, "d" : 1]> g (float[N] x) => (float[N] y) {
        a = Neg(x) b = Neg(a) c = Identity(b) y = d.Op(c) }""")
    proto = model.to_proto()
    names = dict(zip("xabcy", [*HOSTILE, f"{HOSTILE[1]}!"], strict=True))
    for index, node in enumerate(proto.graph.node):
        node.name = HOSTILE[index % 3]
        node.input[:], node.output[:] = ([names[name] for name in side] for side in (node.input, node.output))
    for value in (*proto.graph.input, *proto.graph.output):
        value.name, value.type.tensor_type.shape.dim[0].dim_param = names[value.name], HOSTILE[1]
    proto.graph.node[-1].op_type = proto.producer_name = HOSTILE[0]
    proto.graph.node[-1].domain = proto.opset_import[1].domain = HOSTILE[2]
    return proto
