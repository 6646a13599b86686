import collections
import dataclasses
import pickle
import types

import numpy as np
import pytest

from graphopt import InferenceSession
from graphopt.errors import UsageError
from graphopt.session import FeedError, flatten
from graphopt.session.calling import natural_structure
from tests.session.models import decoder, floats, parse

Pair = collections.namedtuple("Pair", "key value")
A, B = floats(1), floats(2, 3)


@dataclasses.dataclass(frozen=True, slots=True)
class Step:
    scores: object
    cache: object = None


def test_a_structure_is_rebuilt_around_the_same_leaves():
    counts = collections.defaultdict(list, {(1, 2): A, "z": None})
    structure = {"b": [Pair(A, B), (), b"raw"], 0: Step(A, counts), "a": types.MappingProxyType({"k": "text"})}
    leaves, schema = flatten(structure)
    assert [id(leaf) for leaf in leaves] == [id(A), id(B), id(A), id(A)]
    first, second = schema.unflatten(leaves), schema.unflatten(leaves)
    assert list(first) == ["b", 0, "a"] and first["b"][1:] == [(), b"raw"] and first["a"] == {"k": "text"}
    assert first["b"][0].value is B and first[0].cache[1, 2] is A and first[0].cache.default_factory is list
    first["b"].clear()
    first[0].cache["new"].append(1)
    assert flatten(second)[1] == flatten(schema.unflatten(leaves))[1] == schema
    assert list(counts) == [(1, 2), "z"]


def test_schemas_compare_types_ranks_and_constants_but_not_sizes():
    schema = flatten([A, "x"])[1]
    assert hash(schema) == hash(flatten([B, "x"])[1]) and schema == flatten([B, "x"])[1]
    for other in ([A, "y"], (A, "x"), [A[None], "x"], [A.astype(int), "x"]):
        assert schema != flatten(other)[1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        schema.paths = ()


def test_numbers_become_scalars_and_names_follow_paths():
    leaves, schema = flatten([1, {"k": True}])
    assert [(leaf.ndim, leaf.dtype.kind) for leaf in leaves] == [(0, "i"), (0, "b")]
    assert schema.names("x") == ["x_0", "x_1_k"]


def test_what_cannot_be_flattened_is_named():
    cycle = [A]
    cycle.append(cycle)
    with pytest.raises(UsageError, match="contains itself"):
        flatten(cycle)
    with pytest.raises(UsageError, match="the set at"):
        flatten([{1}])
    with pytest.raises(UsageError, match="both be named 'a_0'"):
        flatten({"a_0": A, "a": [B]})[1].names()
    with pytest.raises(UsageError, match="1 leaves, but 2"):
        flatten([A])[1].unflatten([A, B])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["y_0"], "y_0"),
        (["out_1", "out_0"], ["out_0", "out_1"]),
        (["id_1", "id_2"], ("id_1", "id_2")),
        (["y", "c.0.k", "c.0.v"], ("y", [("c.0.k", "c.0.v")])),
        (["/a.0/x", "/a.1/x"], ("/a.0/x", "/a.1/x")),
        (["y", "y.0", "z_0"], ("y", "y.0", "z_0")),
    ],
)
def test_output_names_suggest_a_structure(names, expected):
    assert natural_structure(names) == expected


@pytest.fixture(scope="module")
def step():
    return InferenceSession(decoder())


def test_a_cache_goes_in_and_out_in_many_forms(step):
    rng = np.random.default_rng(0)
    past = [tuple(rng.random((2, 1, 1, 2, 4), np.float32)) for _ in range(2)]
    named = {f"past.{n}.{kind}": array for n in range(2) for kind, array in zip(Pair._fields, past[n], strict=True)}
    tokens = {"input_ids": [[3]], "attention_mask": [[1, 1, 1]]}
    expected = step.run(None, tokens | named)
    for result in (
        step(**tokens, past=past),
        step(**tokens, past=[Pair(*pair) for pair in past], token_type_ids=[[0]]),
        step(**tokens, past=[{"value": value, "key": key} for key, value in past]),
        step(*tokens.values(), past),
        step(tokens | {"past": past}),
        step(tokens, past),
        pickle.loads(pickle.dumps(step.as_function()))(tokens, past),
        step(**tokens, **named),
    ):
        logits, present = pickle.loads(pickle.dumps(result))
        assert isinstance(present, list) and result.present[1].key is result["present"][1][0]
        for got, want in zip([logits, *present[0], *present[1]], expected, strict=True):
            np.testing.assert_array_equal(got, want)
    shaped = step.as_function(Step("logits", {"last": Pair("present.1.key", "present.1.value")}))(tokens, past)
    np.testing.assert_array_equal(shaped.cache["last"].value, expected[-1])


def test_underscores_nest_too_and_a_container_input_takes_the_whole_container():
    text = """g (float[1] x_0, float[1] x_1_k, seq(float[1]) rest, string word) => (float[1] y, int64 n) {
        y = Sub(x_0, x_1_k)  n = SequenceLength(rest) }"""
    session = InferenceSession(parse(text))
    assert session(x=[floats(5), {"k": floats(2)}], rest=[A, A], word="hi") == (3, 2)
    assert session([floats(5), {"k": floats(2)}], [A], "hi") == (3, 1)


def test_numbered_inputs_can_be_given_one_by_one():
    session = InferenceSession(parse("g (float[1] in_1, float[1] in_2) => (float[1] y) { y = Sub(in_1, in_2) }"))
    assert session(floats(5), floats(2)) == session([5], [2]) == session(floats(2), in_1=floats(5)) == 3


def test_mistakes_in_a_call(step):
    empty, tokens = np.zeros((1, 1, 0, 4), np.float32), {"input_ids": [[3]], "attention_mask": [[1]]}
    with pytest.raises(FeedError, match=r"missing inputs 'past\.1\.key', 'past\.1\.value'"):
        step(**tokens, past=[(empty, empty)])
    with pytest.raises(FeedError, match="3 arrays were given"):
        step(**tokens, past=[(empty, empty, empty)] * 2)
    with pytest.raises(FeedError, match="given twice"):
        step(tokens, **tokens)
    with pytest.raises(FeedError, match="too many arguments"):
        step(tokens, [(empty, empty)] * 2, empty)
    with pytest.raises(FeedError, match="unknown output 'logit'"):
        step.as_function(["logit"])
