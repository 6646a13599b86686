import pickle

import numpy as np
import pytest

from graphopt.errors import ModelError
from graphopt.ir import DType, SparseTensor, Tensor


@pytest.mark.parametrize("size", [6, 3_000_000], ids=["in memory", "in a temporary file"])
def test_a_tensor_is_an_immutable_copy(size):
    array = np.arange(size, dtype=np.int16)
    tensor, raw = Tensor(array), array.tobytes()
    array[:] = 0
    assert b"".join(tensor.chunks()) == raw and tensor.nbytes == len(raw) and not tensor.numpy().flags.writeable
    assert tensor.reshaped((2, size // 2)).numpy()[0, 1] == 1
    twin = Tensor.from_raw(raw, DType.INT16, (size,))
    assert twin.equals(tensor) and twin.fingerprint() == tensor.fingerprint()
    assert pickle.loads(pickle.dumps(tensor)).equals(tensor)


def test_equality_is_bit_for_bit():
    assert Tensor([np.nan]).equals(Tensor([np.nan]))
    assert not Tensor([0.0]).equals(Tensor([-0.0]))
    assert not Tensor([0]).equals(Tensor([0.0])) and not Tensor([0]).equals(Tensor(0))


def test_layout_and_byte_order_are_normalized():
    assert b"".join(Tensor(np.array([[1, 2], [3, 4]], ">u2").T).chunks()) == b"\1\0\3\0\2\0\4\0"


def test_narrow_elements_are_packed_low_bits_first():
    assert b"".join(Tensor([1, -1, 2], DType.INT4).chunks()) == b"\xf1\x02"
    assert Tensor.from_raw(b"\xf1\x02", DType.INT4, (3,)).numpy().astype(int).tolist() == [1, -1, 2]


def test_a_sparse_tensor_reads_as_dense_up_to_a_limit():
    words = SparseTensor(Tensor(["a"]), Tensor([2]), (2, 2))
    assert words.numpy().tolist() == [["", ""], ["a", ""]]
    vast = SparseTensor(Tensor([1.0]), Tensor([2]), (1 << 40,))
    assert (vast.nbytes, vast.dense_nbytes) == (16, 8 << 40)
    with pytest.raises(ModelError, match="past the limit"):
        vast.numpy()
