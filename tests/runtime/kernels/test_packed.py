import re

import numpy as np
import onnx
import pytest

from graphopt.errors import GraphoptError
from tests.old_onnx import ONNX_OPSET
from tests.runtime.kernels.one_node import OneNode, assert_same, i64, uniform_integers

if ONNX_OPSET < 29:
    pytest.skip("the formats and the reference results are onnx's", allow_module_level=True)

FORMATS = re.findall(r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc)


def test_the_table_of_formats_was_read():
    assert len(FORMATS) >= 27


@pytest.mark.parametrize(("name", "elements", "size"), FORMATS)
def test_every_block_format(name, elements, size):
    payload = uniform_integers(np.uint8, 24 * int(size))
    OneNode("DequantizePacked", payload, opset=29, format=name, shape=[12, 2 * int(elements)]).assert_matches_reference(
        0
    )


@pytest.mark.parametrize("word", [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32])
@pytest.mark.parametrize("shape", [(13, 2), (1, 3), (0, 2), (4, 0)], ids=str)
@pytest.mark.parametrize(
    "grouping",
    [{"bits": 1}, {"bits": 5}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 11, "group_size": 18}],
    ids=str,
)
def test_unpack_undoes_pack(word, shape, grouping):
    codes = (uniform_integers(np.uint32, *shape) % grouping.get("radix", 1 << grouping.get("bits", 0))).astype(np.uint8)
    packing = OneNode("Pack", codes, opset=29, axis=0, output_type=word, **grouping)
    packing.assert_matches_reference()
    assert_same(OneNode("Unpack", *packing.run(), i64(shape[0]), opset=29, axis=-2, **grouping).run(), [codes])


BYTES = np.full(18, 9, np.uint8)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (OneNode("DequantizePacked", BYTES, opset=29, format="q4_0", shape=[32]), "unknown format"),
        (OneNode("DequantizePacked", BYTES, opset=29, format="gguf:q4_0", shape=[64]), "36 bytes"),
        (OneNode("Pack", BYTES, opset=29, bits=3), "not below 8"),
        (OneNode("Pack", BYTES, opset=29, bits=4, radix=16), "either bits"),
        (OneNode("Unpack", BYTES, i64(5), opset=29, bits=4), "do not hold exactly"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()
