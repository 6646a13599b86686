"""Union describes a value that is one of two things; merge combines two descriptions of one value."""

import pytest

from graphopt.errors import GraphError, UsageError
from graphopt.ir import DType, MapType, OpaqueType, OptionalType, SequenceType, TensorType, dims, merge, union

FLOAT, INT = TensorType(DType.FLOAT), TensorType(DType.INT64)
CONFLICT = "conflict"
KINDS = {
    "tensor": lambda shape: TensorType(DType.FLOAT, shape),
    "sparse": lambda shape: TensorType(DType.FLOAT, shape, sparse=True),
    "sequence": lambda shape: SequenceType(TensorType(DType.FLOAT, shape)),
    "optional": lambda shape: OptionalType(SequenceType(TensorType(DType.FLOAT, shape))),
    "map": lambda shape: MapType(DType.INT64, TensorType(DType.FLOAT, shape, sparse=True)),
}


def shape(sizes):
    def dim(size):
        return size if isinstance(size, int) else dims.unknown() if size == "?" else dims.named(size)

    return None if sizes is None else tuple(map(dim, sizes))


def sizes(type):
    while not isinstance(type, TensorType):
        type = type.element
    return None if type.shape is None else [d if isinstance(d, int) else dims.label_of(d) or "?" for d in type.shape]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("inferred", "declared", "united", "merged"),
    [
        ([3, "n"], [3, "n"], [3, "n"], [3, "n"]),
        ([3], [4], ["?"], CONFLICT),
        ([3, "n"], ["n", 3], ["?", "?"], [3, 3]),
        (["n"], ["m"], ["?"], ["m"]),
        ([3, "?", "n", "?"], ["?", 3, "?", "n"], ["?"] * 4, [3, 3, "n", "n"]),
        ([3], [-1], ["?"], [3]),
        ([], [1], None, CONFLICT),
        (None, [2], None, [2]),
        ([], None, None, []),
    ],
)
def test_shapes(kind, inferred, declared, united, merged):
    a, b = KINDS[kind](shape(inferred)), KINDS[kind](shape(declared))
    assert sizes(union(a, b)) == sizes(union(b, a)) == united and type(union(a, b)) is type(a)
    if merged is CONFLICT:
        with pytest.raises(GraphError, match=CONFLICT):
            merge(a, b)
    else:
        assert sizes(merge(a, b)) == merged


@pytest.mark.parametrize("combine", [union, merge])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (FLOAT, INT),
        (FLOAT, TensorType(DType.FLOAT, sparse=True)),
        (FLOAT, OptionalType(FLOAT)),
        (SequenceType(FLOAT), OptionalType(FLOAT)),
        (SequenceType(FLOAT), SequenceType(INT)),
        (SequenceType(FLOAT), SequenceType(None)),
        (MapType(DType.INT64, FLOAT), MapType(DType.STRING, FLOAT)),
        (OpaqueType("a", "A"), OpaqueType("a", "B")),
    ],
    ids=str,
)
def test_different_kinds_and_elements_do_not_combine(combine, a, b):
    for pair in ((a, b), (b, a)):
        with pytest.raises(GraphError):
            combine(*pair)


def test_a_union_does_not_claim_that_two_unknown_sizes_are_equal():
    first, second = union(TensorType(DType.FLOAT, (1, 1)), TensorType(DType.FLOAT, (2, 3))).shape
    assert first != second


@pytest.mark.parametrize(
    ("dtype", "largest"),
    [(DType.FLOAT16, 65504), (DType.BFLOAT16, 2.0**128 - 2.0**120), (DType.FLOAT8E4M3FN, 448)],
)
def test_the_largest_number_of_a_float_type(dtype, largest):
    assert dtype.largest == largest


def test_only_a_float_type_has_a_largest_number():
    with pytest.raises(UsageError, match="int8 is not a float type"):
        _ = DType.INT8.largest
