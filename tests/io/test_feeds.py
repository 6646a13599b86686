import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import graphopt
from graphopt.errors import UsageError
from graphopt.io import load_feeds
from tests.io.models import parse, tensor, write

A, B = np.array([1, 2], np.float32), np.array([3, 4], np.float32)


def taking(inputs):
    return graphopt.load(parse(f"g ({inputs}) => () {{}}"))


def listed(feeds):
    return {name: array.tolist() for name, array in feeds.items()}


def test_arrays_go_by_name_or_else_by_position(tmp_path):
    model = taking("float[2] w = {0, 0}, float[2] a, float[2] b")
    np.savez_compressed(tmp_path / "named.npz", b=B, a=A)
    np.savez(tmp_path / "placed.npz", A, B)
    for name in ("named.npz", "placed.npz"):
        assert listed(load_feeds(tmp_path / name, model)) == {"a": [1, 2], "b": [3, 4]}


def test_one_array_feeds_the_one_input(tmp_path):
    np.save(path := tmp_path / "x.npy", A.astype(">f4"))
    feeds = load_feeds(str(path), taking("float[2] x"))
    assert feeds["x"].dtype == np.float32 and feeds["x"].tolist() == [1, 2]
    with pytest.raises(UsageError, match="save them by name"):
        load_feeds(path, taking("float[2] a, float[2] b"))


def test_strings_and_bfloat16_get_their_types_back(tmp_path):
    np.savez(path := tmp_path / "x.npz", s=np.array(["é"]), t=np.array([b"b"]), h=A.astype(ml_dtypes.bfloat16))
    feeds = load_feeds(path, taking("string[1] s, string[1] t, bfloat16[2] h"))
    assert listed(feeds) == {"s": ["é"], "t": ["b"], "h": [1, 2]} and feeds["s"].dtype == object


@pytest.mark.parametrize(("first", "second", "b"), [("", "", [3, 4]), ("b", "a", [1, 2]), ("old", "names", [3, 4])])
def test_a_test_data_set(first, second, b, tmp_path):
    for name, content in {"input_0": tensor(first, A), "input_1": tensor(second, B), "output_0": tensor("", A)}.items():
        write(tmp_path / f"{name}.pb", content)
    feeds = load_feeds(tmp_path, taking("float[2] a, float[2] b"))
    assert feeds.keys() == {"a", "b"} and feeds["b"].tolist() == b


def test_a_test_data_set_of_containers(tmp_path):
    contents = [numpy_helper.from_list([A, B]), numpy_helper.from_optional(None), numpy_helper.from_optional([A])]
    for index, content in enumerate([*contents, numpy_helper.from_dict({np.int64(7): A})]):
        write(tmp_path / f"input_{index}.pb", content)
    model = taking("seq(float[2]) s, optional(float[2]) n, optional(seq(float[2])) o, map(int64, float[2]) m")
    np.testing.assert_equal(load_feeds(tmp_path, model), {"s": [A, B], "n": None, "o": [A], "m": {7: A}})


def test_bad_feeds(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    write(tmp_path / "short.npz", (tmp_path / "objects.npz").read_bytes()[:60])
    write(tmp_path / "x.csv", b"1,2")
    write(tmp_path / "damaged/input_0.pb", b"\xff")
    write(tmp_path / "extra/input_1.pb", tensor("", A))
    causes = {
        "objects.npz": "never unpickled",
        "short.npz": "truncated",
        "x.csv": "must be a .npz",
        "no": "no such file",
    }
    for name, cause in {**causes, "": "no input_0.pb", "damaged": "damaged", "extra": "has 1 input"}.items():
        with pytest.raises(UsageError, match=cause):
            load_feeds(tmp_path / name, taking("float[2] x"))
