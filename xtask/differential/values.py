"""The values of feeds and constants: ordinary ones, edge values, and ones that TensorFlow rejects."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Array

# No subnormals, which may differ.
EDGE_FLOATS = [math.nan] * 4 + [math.inf, -math.inf] * 2 + [0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, 0.1, 1e-9, -1e-9]
EDGE_FLOATS += [1e-4, 10.0, 15.0, 20.0, -20.0, 30.0, -40.0, 100.0, -100.0, 255.0, 1e4, 16777216.0, -3e9, 1e20, -3e37]
EDGE_INTEGERS = [0, 1, -1, -7, 100, 255, 256, 65537, 2**24 + 1, 2**31 - 1, -(2**31), 2**32 + 1, 2**53 + 1, -(2**53) - 1]
WORDS = [b"a", b"b", b"ab", b"a b", b"B c,d", b"cat"]
EDGE_WORDS = [b"", b"", b" ", b" a  b ", b",a,,", b"a\tb\n", b"'\"\\", b"{a:1}", b"0", b"-1", b"x" * 70]
EDGE_WORDS += [text.encode() for text in ("é", "İß", "日本 語", "😀", "\u00a0a")] + [
    b"\xff",
    b"a\xc3",
    b"a\x00b",
    b"\x00",
]
NUMERALS = [b"0", b"1", b"-3", b"42", b"007"]
EDGE_NUMERALS = [b"", b" 5 ", b"+2", b"1.5", b"1e3", b"nan", b"-inf", b"0x1F", b"1e50", b"2147483648", b"1,0", b"--1"]
EDGE_NUMERALS += [b"9223372036854775807", b"9223372036854775808", b".5", b"5.", b"Infinity", b"1f"]


@dataclass(frozen=True)
class Sizes:
    """What one feed makes of the open sizes. Its ragged and sparse inputs all have the same rows."""

    n: int
    lengths: list[int]

    def of(self, size: int | str) -> int:
        named = {"b": len(self.lengths), "s": len(self.lengths) + 1, "e": sum(self.lengths), "n": self.n}
        return size if isinstance(size, int) else named[size]


@dataclass(frozen=True)
class Values:
    """Draws tensors, of whose elements the share `edges` are edge values."""

    random: Random
    edges: float

    def tensor(self, dtype: Any, shape: list[int], domain: str, sizes: Sizes) -> Array:
        elements = self._structure(domain, shape, sizes)
        if elements is None:
            elements = [self._element(dtype, domain, sizes) for _ in range(math.prod(shape))]
        with np.errstate(over="ignore"):
            return np.array(elements, dtype.as_numpy_dtype).reshape(shape)

    def _structure(self, domain: str, shape: list[int], sizes: Sizes) -> list[Any] | None:
        """The elements, in the domains where they depend on each other."""
        rows = [row for row, length in enumerate(sizes.lengths) for _ in range(length)]
        match domain:
            case "lengths":
                return sizes.lengths
            case "splits":
                return [sum(sizes.lengths[:end]) for end in range(len(sizes.lengths) + 1)]
            case "rows":
                return rows
            case "cells":
                return [[row, entry - rows.index(row)] for entry, row in enumerate(rows)]
            case "extent":
                return [len(sizes.lengths), max(sizes.lengths, default=0)]
            case "permutation":
                return self.random.sample(range(shape[0]), shape[0])
            case "rising":
                return sorted(self.random.randrange(4) for _ in range(math.prod(shape)))
        return None

    def _element(self, dtype: Any, domain: str, sizes: Sizes) -> Any:
        pick = self.random.choice
        is_edge = self.random.random() < self.edges
        if domain.startswith("below:"):
            end = domain.removeprefix("below:")
            return self.random.randrange(max(1, sizes.of(int(end) if end.isdigit() else end)))
        if domain == "example":
            return self._example(is_edge)
        if domain == "numeral":
            return pick(EDGE_NUMERALS if is_edge else NUMERALS)
        if dtype == tf.string:
            return pick(EDGE_WORDS if is_edge else WORDS)
        if dtype == tf.bool:
            return pick([False, True])
        if is_edge and domain not in ("mild", "positive"):
            if dtype.is_floating:
                return pick(EDGE_FLOATS)
            return pick([dtype.min, dtype.max, *(edge for edge in EDGE_INTEGERS if dtype.min <= edge <= dtype.max)])
        least = 1 if domain == "positive" else 0 if dtype.is_unsigned else -4
        whole = self.random.randint(least, 6)
        # Few distinct values make ties likely.
        return pick([whole, whole / 4, round(self.random.uniform(least, 6) / 2, 2)]) if dtype.is_floating else whole

    def _example(self, is_edge: bool) -> bytes:
        """A `tf.Example` with the features i, f and s, which at the edge may be absent, mistyped or cut short."""
        example = tf.train.Example()
        kinds = {"i": ("int64_list", tf.int64), "f": ("float_list", tf.float32), "s": ("bytes_list", tf.string)}
        for key in kinds:
            kind, dtype = kinds[self.random.choice(list(kinds)) if is_edge and self.random.random() < 0.1 else key]
            count = self.random.choice([None, 0, 1, 2, 3]) if is_edge else 1
            if count is not None:
                elements = [self._element(dtype, "", Sizes(0, [])) for _ in range(count)]
                getattr(example.features.feature[key], kind).value.extend(elements)
        serialised: bytes = example.SerializeToString(deterministic=True)
        return serialised[:-1] if is_edge and self.random.random() < 0.1 else serialised


def spoil(random: Random, value: Array, open_axes: list[int]) -> Array:
    """`value` with a size that fits no other input, or with an integer that is likely to be out of range."""
    has_ids = value.dtype.kind == "i" and value.size > 0
    if open_axes and (not has_ids or random.random() < 0.3):
        axis = random.choice(open_axes)
        size = value.shape[axis]
        return value.take(np.arange(random.choice([size - 1, size + 1, 1])) % size, axis) if size else value
    if not has_ids:
        return value
    spoilt = value.copy()
    largest = min(int(value.max()), 100)
    spoilt.flat[random.randrange(value.size)] = random.choice([-1, -1, -2, 0, largest + 1, largest + 2, 17, -100])
    return spoilt
