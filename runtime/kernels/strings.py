"""Operators on strings, and n-gram counting."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.ir.tensor import encode_text
from graphopt.runtime.kernels.lookup import ABSENT, Lookup
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()


@KERNELS.add("StringConcat", since=20)
def string_concat(x: Array, y: Array) -> Array:
    return np.asarray(x + y, object)


@KERNELS.add("StringSplit", since=20)
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    def split(text: str) -> list[str]:
        if delimiter:
            return text.split(delimiter, maxsplit) if text else []
        return text.strip().split(None, maxsplit)

    pieces = [split(text) for text in x.flat]
    counts = np.array([len(row) for row in pieces], np.int64)
    width = int(counts.max(initial=0))
    result = np.array([row + [""] * (width - len(row)) for row in pieces], object)
    return result.reshape(*x.shape, width), counts.reshape(x.shape)


@KERNELS.add("RegexFullMatch", since=20)
class RegexFullMatch:
    def __init__(self, *, pattern: str) -> None:
        import re2  # ONNX asks for its syntax, and unlike `re` it takes linear time on any pattern

        options = re2.Options()
        options.log_errors = False
        try:
            self._pattern = re2.compile(encode_text(pattern), options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ValueError(f"the pattern {pattern!r} is not valid: {cause}") from None

    def __call__(self, x: Array) -> Array:
        matches = map(self._pattern.fullmatch, map(encode_text, x.flat))
        return np.fromiter(map(bool, matches), bool, x.size).reshape(x.shape)


def _by_character(change: Callable[[str], str]) -> Callable[[str], str]:
    """Change case one character for one, as C's locales do: `ß` does not become `SS`."""

    def apply(text: str) -> str:
        if text.isascii():
            return change(text)
        return "".join(changed if len(changed := change(character)) == 1 else character for character in text)

    return apply


_CASE_CHANGES = {"NONE": _by_character(str), "LOWER": _by_character(str.lower), "UPPER": _by_character(str.upper)}


@KERNELS.add("StringNormalizer", since=10)
class StringNormalizer:
    def __init__(self, *, stopwords: Sequence[str] = (), case_change_action: str, is_case_sensitive: int) -> None:
        if case_change_action not in _CASE_CHANGES:
            raise ValueError(f"unknown case_change_action {case_change_action!r}")
        self._change = _CASE_CHANGES[case_change_action]
        self._comparable = _CASE_CHANGES["NONE" if is_case_sensitive else "LOWER"]
        self._stopwords = frozenset(map(self._comparable, stopwords))

    def __call__(self, x: Array) -> Array:
        if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
            raise ValueError(f"the input must have the shape [C] or [1, C], not {list(x.shape)}")
        kept = [self._change(word) for word in x.flat if self._comparable(word) not in self._stopwords]
        return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


class _Grams:
    """The n-grams of one length, as a trie with one lookup for each level."""

    def __init__(self, grams: Array, columns: Array, vocabulary_size: int) -> None:
        self.length = grams.shape[1]
        self._radix = vocabulary_size + 1  # one more, so that a key with an absent token equals no other
        self._levels = []
        prefixes = np.zeros(len(grams), np.int64)
        for tokens in grams.T:
            keys = prefixes * self._radix + tokens
            self._levels.append(Lookup(keys))
            prefixes = self._levels[-1].positions(keys)
        self._columns = columns

    def count(self, tokens: Array, stride: int, counts: Array) -> None:
        """Add the n-grams whose tokens lie `stride` apart."""
        starts = tokens.shape[1] - (self.length - 1) * stride
        found = np.zeros((len(tokens), starts), np.int64)
        for depth, level in enumerate(self._levels):
            found = level.positions(found * self._radix + tokens[:, depth * stride : depth * stride + starts])
        rows, places = np.nonzero(found != ABSENT)
        np.add.at(counts, (rows, self._columns[found[rows, places]]), 1)


@KERNELS.add("TfIdfVectorizer", since=9)
class TfIdfVectorizer:
    def __init__(
        self,
        *,
        mode: str,
        min_gram_length: int,
        max_gram_length: int,
        max_skip_count: int,
        ngram_counts: Sequence[int],
        ngram_indexes: Sequence[int],
        pool_int64s: Sequence[int] = (),
        pool_strings: Sequence[str] = (),
        weights: Sequence[float] = (),
    ) -> None:
        if mode not in ("TF", "IDF", "TFIDF"):
            raise ValueError(f"unknown mode {mode!r}")
        if min(ngram_indexes) < 0:
            raise ValueError("an entry of ngram_indexes is negative")
        pool = np.array(pool_strings, object) if pool_strings else np.array(pool_int64s, np.int64)
        self._vocabulary = Lookup(pool)
        self._grams = []
        columns = np.array(ngram_indexes)
        for length, tokens in enumerate(np.split(self._vocabulary.positions(pool), ngram_counts)[1:], 1):
            grams = tokens.reshape(-1, length)
            if min_gram_length <= length <= max_gram_length:
                self._grams.append(_Grams(grams, columns[: len(grams)], len(pool)))
            columns = columns[len(grams) :]
        self._max_stride = max_skip_count + 1
        self._is_binary = mode == "IDF"
        self._weights = np.ones(max(ngram_indexes) + 1, np.float32)
        if weights and mode != "TF":
            self._weights[list(ngram_indexes)] = weights

    def __call__(self, x: Array) -> Array:
        if x.ndim > 2:
            raise ValueError(f"the input must have rank 1 or 2, not {x.ndim}")
        tokens = np.atleast_2d(self._vocabulary.positions(x))
        counts = np.zeros((len(tokens), len(self._weights)), np.float32)
        for grams in self._grams:
            widest = (tokens.shape[1] - 1) // (grams.length - 1) if grams.length > 1 else 1
            for stride in range(1, min(self._max_stride, widest) + 1):
                grams.count(tokens, stride, counts)
        result: Array = (np.minimum(counts, 1) if self._is_binary else counts) * self._weights
        return result.reshape(*x.shape[:-1], len(self._weights))
