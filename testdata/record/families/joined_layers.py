"""Layers that tfport runs or converts as one, and their neighbours that it must not."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from families.examples import example
from recorder import Family, loose


def attend(queries: Any, keys: Any, values: Any, mask: Any = None) -> Any:
    scores = tf.matmul(queries, keys, transpose_b=True) / 1.5
    return tf.nn.softmax(scores if mask is None else mask + scores) @ values


def attention(family: Family) -> None:
    floats = family.floats
    case = partial(family.case, tolerance=2e-5)
    heads = [floats(2, 3, 5, 4), floats(2, 3, 19, 4), floats(2, 3, 19, 2)]
    padding = np.where(floats(2, 1, 1, 19) > 0, -1e9, 0).astype(np.float32)
    case("attention", attend, *heads)
    case("attention_padded", attend, *heads, padding)
    case("attention_causal", attend, *heads, np.triu(np.full((5, 19), -np.inf, np.float32), 1))
    case("attention_term_per_key", attend, *heads, floats(19))
    case("attention_term_per_query", attend, *heads, floats(3, 5, 1))
    case("attention_term_adds_heads", attend, *(each[:1] for each in heads), padding)
    case("attention_shared_keys", attend, heads[0], floats(2, 1, 19, 4), floats(2, 1, 19, 2))
    case("attention_to_nothing", attend, heads[0], floats(2, 3, 0, 4), floats(2, 3, 0, 2))
    case("attention_keys_as_columns", lambda q, k, v: tf.nn.softmax(0.5 * (q @ k)) @ v, *[floats(4, 3, 3)] * 3)
    case("attention_values_differ", attend, *map(loose, heads[:2]), loose(floats(2, 3, 18, 2)), error="18")
    weights, bias = floats(4, 19), floats(19)
    case("attention_learnt_term", lambda q, k, v: attend(q, k, v, tf.nn.bias_add(q @ weights, bias)), *heads)

    def long(queries: Any, keys: Any, values: Any) -> Any:
        positions = tf.range(200, dtype=tf.float32)
        nearness = -tf.abs(positions[:60, None] - positions) / 8
        return attend(tf.tile(queries, [1, 12, 1]), *(tf.tile(x, [1, 40, 1]) for x in (keys, values)), nearness)

    case("attention_long", long, floats(2, 5, 3), floats(2, 5, 3), floats(2, 5, 1))


def hidden_keys(family: Family) -> None:
    """Masks that take a score's place, as Keras 3's do, and with its reading of the scores' shape."""
    floats = family.floats
    heads = [floats(2, 3, 5, 4), floats(2, 3, 19, 4), floats(2, 3, 19, 2)]
    sees = floats(2, 1, 5, 19) > 0
    sees[1, 0, 2] = False

    def keeping(queries: Any, keys: Any, values: Any, mask: Any) -> Any:
        scores = tf.matmul(queries, keys, transpose_b=True) * 0.5
        shares = tf.nn.softmax(tf.where(tf.ones_like(scores, tf.bool) & mask, scores, -1e9))
        return shares @ values, tf.shape(shares)

    def hiding(queries: Any, keys: Any, values: Any, mask: Any) -> Any:
        return tf.nn.softmax(tf.where(mask, -2.0, tf.matmul(queries, keys, transpose_b=True))) @ values

    case = partial(family.case, tolerance=2e-5)
    case("attention_keeping", keeping, *heads, sees)
    case("attention_keeping_adds_heads", keeping, *(each[:1] for each in heads), sees)
    case("attention_keeping_per_query", keeping, *heads, sees[..., :1])
    case("attention_hiding", hiding, *heads, sees)

    def biased(queries: Any, keys: Any, values: Any, bias: Any, mask: Any) -> Any:
        scores = tf.matmul(queries, keys, transpose_b=True) / 2 + bias
        return tf.nn.softmax(scores - 1e30 * (1 - mask)) @ values

    case("attention_biased", biased, *heads, floats(3, 5, 19), np.float32(sees))
    case("attention_biased_per_query", biased, *heads, floats(5, 1), np.float32(sees))


def padded_encoders(family: Family) -> None:
    """The runtime leaves their padding out, unless that could change an answer."""
    floats = family.floats
    table, weights = floats(9, 16), floats(2, 4, 16, 16) / 4
    # Only padding has the last two ids.
    table[7], table[8] = 3e4, np.nan

    def encoded(ids: Any, real: Any, pool: Any) -> Any:
        x = tf.gather(table, ids)
        terms = (1 - real[:, None, None]) * -1e4
        for *projections, mixing in weights:
            heads = [tf.transpose(tf.reshape(x @ each, [-1, 32, 2, 8]), [0, 2, 1, 3]) for each in projections]
            x += tf.nn.gelu(tf.reshape(tf.transpose(attend(*heads, terms), [0, 2, 1, 3]), [-1, 32, 16]) @ mixing)
            mean, variance = tf.nn.moments(x, [2], keepdims=True)
            x = tf.nn.batch_normalization(x, mean, variance, None, None, 1e-6)
        return pool(x, real)

    pools = {
        "first": lambda x, _: x[:, 0],
        "third": lambda x, _: x[:, 2],
        "summed": lambda x, real: tf.reduce_sum(x * real[..., None], 1),
    }
    real = np.arange(32) < np.array([32, 1, 2, 5, 9, 17, 3, 20])[:, None]
    ids = np.arange(real.size, dtype=np.int32).reshape(real.shape) ** 2 // 5 % 7
    for name, pool, padding in [*((name, name, 0) for name in pools), ("large", "first", 7), ("nan", "first", 8)]:
        function = partial(encoded, pool=pools[pool])
        family.case(f"padded_encoder_{name}", function, np.where(real, ids, padding), np.float32(real), tolerance=2e-4)


def separable(family: Family) -> None:
    floats = family.floats
    expand, project = floats(1, 1, 3, 70) / 2, floats(1, 1, 70, 3) / 8
    each, biases = floats(3, 3, 70, 1) / 3, [floats(70), floats(70), floats(3)]

    def block(x: Any, stride: int, repeats: int) -> Any:
        x = tf.tile(x, [1, repeats, repeats, 1])
        wide = tf.nn.relu6(tf.nn.conv2d(x, expand, 1, "SAME") + biases[0])
        wide = tf.nn.relu6(tf.nn.depthwise_conv2d(wide, each, [1, stride, stride, 1], "SAME") + biases[1])
        narrow = tf.nn.conv2d(wide, project, 1, "SAME") + biases[2]
        return (tf.nn.relu(narrow + x) if stride == 1 else narrow)[:, :, -1]

    for size, repeats in [("small", 1), ("large", 10)]:
        for stride in [1, 2]:
            function = partial(block, stride=stride, repeats=repeats)
            family.case(f"separable_{size}_stride_{stride}", function, floats(2, 5, 5, 3), tolerance=1e-4)


def rows_as_channels(family: Family) -> None:
    """Keras 2's `LayerNormalization`."""
    gamma = family.floats(6)

    def normalised(x: Any, scale: float = 1.0, width: int = 6) -> Any:
        image = tf.reshape(x, [1, -1, width, 1])
        ones = tf.fill(tf.shape(image)[1:2], scale)
        rows = tf.compat.v1.nn.fused_batch_norm(image, ones, tf.zeros_like(ones), epsilon=1e-3, data_format="NCHW")[0]
        return tf.reshape(rows, tf.shape(x)) * gamma

    for name, options in [("rows", {}), ("scaled_rows", {"scale": 2.0}), ("half_rows", {"width": 3})]:
        family.case(f"normalised_{name}", partial(normalised, **options), family.floats(2, 3, 6), tolerance=2e-5)


def bags(family: Family) -> None:
    tables = [family.floats(rows, 3) for rows in (7, 5, 9)]

    def pooled(pool: Any, *features: Any) -> Any:
        lookups = zip([*tables, tables[0]], features, strict=True)
        return tf.concat(
            [pool(rows, pairs[:, 0] % len(rows), pairs[:, 1], num_segments=4) for rows, pairs in lookups], 1
        )

    for name, segments in [
        ("even", [[0, 0, 1, 3, 3], [0, 1, 2, 2], [1, 1, 2, 3], [0, 0, 3]]),
        ("uneven", [[2] * 12, [], [], [0]]),
        ("empty", [[], [], [], []]),
    ]:
        for pool in ["sum", "mean", "sqrt_n"]:
            features = [np.stack([family.ints(1000, len(at)) - 500, np.array(at, np.int64)], 1) for at in segments]
            family.case(f"bags_{name}_{pool}", partial(pooled, getattr(tf.sparse, f"segment_{pool}")), *features)


def orders(family: Family) -> None:
    """Keys that differ in one byte, at every length that is compared in another way, and in another order each time."""
    keys = [
        "k" * at + mark + "k" * (length - at - 1)
        for length in (3, 4, 7, 8, 16, 17, 32, 33)
        for at, mark in [(0, "a"), (length // 2, "a"), (length // 2, "b"), (length - 1, "a")]
    ]

    def written(order: Any) -> bytes:
        return b"".join(example(**{keys[at]: [b"%d" % at * (at % 11), b"x"]}) for at in order)

    plain = np.arange(len(keys))
    batch = [written(order) for order in [plain, plain, plain ^ 1, plain ^ 3, plain[::-1], plain[5:], plain]]
    features = {key: tf.io.FixedLenFeature([2], tf.string, ["", ""]) for key in keys[1::2] + keys[::4]}
    family.case("keys_in_any_order", lambda x: tf.stack(tf.nest.flatten(tf.io.parse_example(x, features))), batch)


def record(family: Family) -> None:
    for add in [attention, separable, rows_as_channels, bags, orders, hidden_keys, padded_encoders]:
        add(family)
