"""Hashes of integers by way of their text, and other work on strings that ONNX can do."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from recorder import Family

text = tf.strings
# Every length of text, from both ends, with and without a sign.
EDGES = [sign * (10**digits + step) for digits in range(19) for step in (-1, 0) for sign in (1, -1)]
INTEGERS = np.int64([*EDGES, 2**63 - 1, -(2**63), 1234567890123456789, -987654321])
HASHES: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "fast": lambda x: text.to_hash_bucket_fast(text.as_string(x), 2**63 - 1),
    "strong": lambda x: text.to_hash_bucket_strong(text.as_string(x), 2**63 - 1, [133, -137]),
    "legacy": lambda x: text.to_hash_bucket(text.as_string(x), 1000003),
}


def crossed(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    columns = [tf.reshape(text.as_string(x), [-1, 1]) for x in (a, b)]
    return tf.sparse.cross_hashed(columns, 1009).values


def record(family: Family) -> None:
    for name, hashed in HASHES.items():
        family.case(name, hashed, INTEGERS.reshape(8, 10))
        family.case(f"{name}_none", hashed, np.zeros([0, 3], np.int32))
    family.case("unsigned", HASHES["fast"], np.uint64([0, 2**63, 10**19, 2**64 - 1]))
    family.case("narrow", HASHES["fast"], np.int8([-128, 0, 127]))
    family.case("scalar", HASHES["fast"], np.int32(-2147483648))
    family.case("moved", lambda x: text.to_hash_bucket_fast(tf.transpose(text.as_string(x))[1:], 97), [[1, -20, 300]])
    family.case("crossed", crossed, INTEGERS, INTEGERS[::-1].astype(np.int32))
    family.case("one_bucket", lambda x: text.to_hash_bucket_fast(x, 1), [["a", ""], ["b", "c"]])
    family.case("join_columns", lambda x: text.reduce_join(x, -1, separator="_"), [["a", "", "é"], ["b", "c", ""]])
    for name, lines in {"none": np.zeros([0], "S1"), "blank": ["", ""], "spaces": ["  ", "\n", "a\r\nb\x0cc"]}.items():
        family.case(f"split_{name}", lambda x: tf.raw_ops.StringSplitV2(input=x, sep=""), lines)
        family.case(f"split_at_comma_{name}", lambda x: tf.raw_ops.StringSplitV2(input=x, sep=","), lines)
