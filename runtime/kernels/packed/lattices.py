"""The GGUF formats of three bits or fewer, whose codes each pick four or eight values from a fixed codebook.

The codebooks are part of the formats, which come from ggml (see `codebooks.LICENSE`). `codebooks.jsonl` has a line for
each: its name, the few values that occur in it, and its entries, each a string of indices into those values.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.packed.fields import fields, half, numbers, scaled


@functools.cache
def _codebooks() -> dict[str, Array]:
    lines = Path(__file__).with_name("codebooks.jsonl").read_text("ascii").splitlines()
    return {
        name: np.array([[values[int(digit)] for digit in entry] for entry in entries.split()], np.float32)
        for name, values, entries in map(json.loads, lines)
    }


def _signed(codebook: str, indices: Array, sign_bytes: Array) -> Array:
    magnitudes = _codebooks()[codebook][indices].reshape(len(indices), -1)
    return np.where(fields(sign_bytes, 1), -magnitudes, magnitudes)


def _with_parity(signs: Array) -> Array:
    """Seven signs are stored. The eighth makes the number of negative ones even."""
    completed: Array = signs | (np.bitwise_count(signs) & 1) << 7
    return completed


def iq2_xxs(b: Array) -> Array:
    groups = b[:, 2:].reshape(-1, 8, 8)
    words = numbers(groups[..., 4:], "u4")[..., 0]
    return scaled(
        half(b), ((words >> 28) + 0.5) / 4, _signed("iq2xxs", groups[..., :4], _with_parity(fields(words, 7, 4)))
    )


def iq2_xs(b: Array) -> Array:
    words = numbers(b[:, 2:66], "u2")
    return scaled(half(b), (fields(b[:, 66:], 4) + 0.5) / 4, _signed("iq2xs", words & 511, _with_parity(words >> 9)))


def iq2_s(b: Array) -> Array:
    indices = b[:, 2:34] | fields(b[:, 66:74], 2) << 8
    return scaled(half(b), (fields(b[:, 74:], 4) + 0.5) / 4, _signed("iq2s", indices, b[:, 34:66]))


def iq3_xxs(b: Array) -> Array:
    words = numbers(b[:, 66:], "u4")
    return scaled(half(b), ((words >> 28) + 0.5) / 2, _signed("iq3xxs", b[:, 2:66], _with_parity(fields(words, 7, 4))))


def iq3_s(b: Array) -> Array:
    indices = b[:, 2:66] | fields(b[:, 66:74], 1) << 8
    return scaled(half(b), 2 * fields(b[:, 106:], 4) + 1, _signed("iq3s", indices, b[:, 74:106]))


def _shifted(indices: Array, is_lowered: Array) -> Array:
    """The one-bit formats have no signs. Instead each entry is moved up or down by an eighth."""
    entries: Array = _codebooks()["iq1s"][indices] + np.where(is_lowered, -0.125, 0.125)[..., None]
    return entries


def iq1_s(b: Array) -> Array:
    words = numbers(b[:, 34:], "u2")
    entries = _shifted(b[:, 2:34] | fields(words, 3, 4) << 8, np.repeat(words >> 15, 4, axis=1))
    return scaled(half(b), 2 * (words >> 12 & 7) + 1, entries)


def iq1_m(b: Array) -> Array:
    """The block's scale is spread over the top four bits of the four words that hold its factors."""
    words, high = numbers(b[:, 48:], "u2"), fields(b[:, 32:48], 4)
    scale = (words >> 12 << np.arange(0, 16, 4)).sum(axis=1, keepdims=True).astype(np.uint16).view(np.float16)
    entries = _shifted(b[:, :32] | (high & 7) << 8, high & 8)
    return scaled(scale.astype(np.float32), 2 * fields(words, 3, 4) + 1, entries)
