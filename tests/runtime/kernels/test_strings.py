import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, assert_same, text

SAMPLES = text(["", "abc", "ABC", "aBC", "a.c", "123", "١٢٣", "été", "a b", "a\n", "a_1", "[&]", "Éa", "c"])
PATTERNS = [
    r"\w+",
    r"\d+",
    r"[^\W\d]+",
    r"\S*",
    r"a\s.?",
    r"\pL+",
    r"\p{Lu}\P{Lu}",
    r"[\p{Ll}_\d]+",
    r"[[:alpha:]]+",
    r"[[:^alpha:]]+",
    r"[][&]+",
    r"(?i)été|abc",
    r"a(?i)bc|C",
    r"(a(?i)b)C",
    r"(?i:A)bc\z",
    r"(?U)a.+",
    r"\Qa.c\E",
    r"\x{e9}t\xe9",
    r"(?P<first>a)\b.*",
    r"(?s)a.",
    r"\p{Latin}+",
]
TOKENS = np.random.default_rng(0).integers(0, 5, (3, 30))
GRAMS = {
    "ngram_counts": [0, 3, 9],
    "ngram_indexes": list(range(8)),
    "weights": [0.5 + i for i in range(8)],
    "max_gram_length": 3,
}
POOL = [0, 1, 3, 0, 1, 1, 0, 2, 2, 0, 1, 2, 3, 3, 1]


@pytest.mark.parametrize(
    "case",
    [
        *(OneNode("RegexFullMatch", SAMPLES, pattern=pattern) for pattern in PATTERNS),
        OneNode("RegexFullMatch", text("a"), pattern="a"),
        OneNode("RegexFullMatch", text("a" * 200), pattern="(a+)+b"),  # backtracking would never end
        OneNode("StringConcat", text("a"), text("b")),
        OneNode("StringConcat", SAMPLES[:, None], SAMPLES[:2]),
        OneNode("StringSplit", text([["a,,b,", ""], [",", "c"]]), outputs=2, delimiter=","),
        OneNode("StringSplit", text(["  a  b c ", "", "   "]), outputs=2),
        OneNode("StringSplit", text(["  a  b c ", "d "]), outputs=2, maxsplit=1),
        OneNode("StringSplit", text("a--b--c"), outputs=2, delimiter="--", maxsplit=1),
        *(
            OneNode(
                "TfIdfVectorizer", x, mode=mode, min_gram_length=least, max_skip_count=skip, pool_int64s=POOL, **GRAMS
            )
            for x, mode, least, skip in [
                (TOKENS, "TF", 1, 0),
                (TOKENS, "TFIDF", 1, 3),
                (TOKENS[0], "IDF", 2, 100),
                (TOKENS[:, :2], "TF", 1, 1),
                (TOKENS[:, :0], "TF", 1, 1),
            ]
        ),
        OneNode(
            "TfIdfVectorizer",
            text(TOKENS.astype(str)),
            mode="TF",
            min_gram_length=1,
            max_skip_count=1,
            pool_strings=list(map(str, POOL)),
            **GRAMS,
        ),
    ],
    ids=str,
)
def test_results_equal_onnxruntime(case):
    case.assert_matches_onnxruntime(0)


def test_the_normalizer_drops_stop_words_and_changes_case():
    """Not judged by onnxruntime, which needs a locale that the machine may lack."""
    case = OneNode(
        "StringNormalizer", text([["Été", "straße", "", "The"]]), stopwords=["tHE"], case_change_action="UPPER"
    )
    assert_same(case.run(), [text([["ÉTÉ", "STRAßE", ""]])])


@pytest.mark.parametrize("pattern", ["(a", r"\p{Nothing}", "[[:nothing:]]"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(GraphoptError, match="is not valid"):
        OneNode("RegexFullMatch", SAMPLES, pattern=pattern).run()
