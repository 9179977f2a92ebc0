"""Lists of ids on their way to a table, and layers over a query's and a document's features side by side.

The last input of each case is the document's, where a test counts what ranking costs.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, Feed, array

ROWS = 40


def lists(value: Any, dtype: Any = np.int32) -> Feed:
    return Feed(array(value).astype(dtype), [None, None])


def masked_mean(rows: Any, mask: Any) -> Any:
    weights = tf.cast(mask, tf.float32)[..., None]
    return tf.math.divide_no_nan(tf.reduce_sum(rows * weights, 1), tf.reduce_sum(weights, 1))


def pooling(family: Family) -> None:
    table, tags, weights = family.floats(ROWS, 8), family.ints(ROWS, 50, 3), family.floats(8, 4)
    ids = np.concatenate([family.ints(ROWS - 1, 2, 10), [[0, 0], [7, 7]]], 1).astype(np.int32)
    wild = ids * 3 - 30

    def mean(ids: Any) -> Any:
        return tf.reduce_mean(tf.gather(table, ids), 1)

    def from_end(ids: Any) -> Any:
        return masked_mean(tf.gather(table, tf.where(ids < 0, ids + ROWS, ids)), tf.not_equal(ids, 0))

    def shared(target: Any, ids: Any) -> Any:
        rows = tf.constant(table)
        return masked_mean(tf.gather(rows, ids), tf.not_equal(ids, 0)) * tf.gather(rows, target)

    def buckets(x: Any) -> Any:
        return mean(tf.raw_ops.Bucketize(input=x, boundaries=np.linspace(-2, 2, ROWS - 1).tolist()))

    cases: dict[str, tuple[Any, Any]] = {
        "mean": (mean, ids),
        "masked": (lambda i: masked_mean(tf.gather(table, i), tf.not_equal(i, 0)), ids),
        "positive": (lambda i: masked_mean(tf.gather(table, i), i > 0), ids),
        "padded_with_minus_one": (lambda i: masked_mean(tf.gather(table, tf.maximum(i, 0)), i >= 0), ids - 1),
        "shifted": (lambda i: mean(i + 1), ids - 1),
        "clipped": (lambda i: mean(tf.clip_by_value(i, 0, ROWS - 1)), wild),
        "clipped_above": (lambda i: mean(tf.minimum(i, ROWS - 1)), ids * 3),
        "unknown_is_zero": (lambda i: mean(tf.where((i >= 0) & (i < ROWS), i, 0)), wild),
        "halved": (lambda i: mean(i // 2), ids * 2 + 1),
        "remainder": (lambda i: mean(i % ROWS), wild),
        "from_end": (from_end, np.concatenate([ids - 20, [[-ROWS], [0]]], 1)),
        "side_info": (lambda i: tf.reduce_mean(tf.gather(table, tf.gather(tags, i)), [1, 2]), ids),
        "layer_then_sum": (lambda i: tf.reduce_sum(tf.nn.relu(tf.tensordot(tf.gather(table, i), weights, 1)), 1), ids),
        "largest": (lambda i: tf.reduce_max(tf.gather(table, i + 1), 1), ids),
        "largest_of_clipped": (lambda i: tf.reduce_max(tf.gather(table, tf.clip_by_value(i, 0, 9)), 1), wild),
    }
    for name, (function, feed) in cases.items():
        family.case(name, function, lists(feed))
        family.case(f"{name}_fixed", function, feed.astype(np.int32))
    family.case("buckets", buckets, lists(family.floats(2, 12), np.float32))
    family.case("buckets_fixed", buckets, family.floats(2, 12))
    family.case("floats_as_ids", lambda x: mean(tf.cast(x, tf.int32)), lists(ids + 0.5, np.float32))
    family.case("shared_table", shared, [3, 0], lists(ids))
    family.case(
        "weighted", lambda w, i: tf.reduce_sum(tf.gather(table, i) * w[..., None], 1), family.floats(2, 12), ids
    )
    family.case("offsets", lambda i: tf.reshape(tf.gather(table, i + [0, 10, 20]), [-1, 24]), ids[:, :3] % 10)
    family.case("shifted_too_far", lambda i: mean(i + 1), lists([[1, ROWS - 1]]), error="40")
    family.case("below_the_clip", cases["clipped_above"][0], lists([[1, -1]]), error="-1")


def keys(family: Family) -> None:
    words = [f"w{n}" for n in range(ROWS)]
    table = family.floats(ROWS + 1, 8)
    history = np.array(words + ["other"])[family.ints(ROWS + 1, 2, 12)]

    def looked_up(keys: Any, known: Any) -> Any:
        handle = tf.raw_ops.HashTableV2(key_dtype=keys.dtype, value_dtype=tf.int64, use_node_name_sharing=True)
        filled = tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=known, values=np.arange(1, ROWS + 1))
        with tf.control_dependencies([filled]):
            ids = tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=keys, default_value=array(0))
        return tf.gather(table, ids)

    def computed(x: Any) -> Any:
        return looked_up(tf.cast(x * 3, tf.int64), np.arange(ROWS) * 3 - 30)

    family.case("words_mean", lambda k: tf.reduce_mean(looked_up(k, words), 1), history)
    family.case("words_largest", lambda k: tf.reduce_max(looked_up(k, words), 1), history)
    family.case("word_in_history", lambda a, h: tf.cast(tf.equal(a[:, None], h), tf.float32), history[:, 3], history)
    family.case("computed_key", computed, np.int32([-10, 4, 99, -50]))


def layers(family: Family) -> None:
    first, projection = family.floats(24, 16), family.floats(8, 2, 4)
    pairs = np.flatnonzero(np.tril(np.ones((6, 6)), -1))

    def attention(x: Any) -> Any:
        heads = tf.einsum("bsd,dhe->bshe", x, projection)
        return tf.einsum("bhst,bthe->bshe", tf.nn.softmax(tf.einsum("bshe,bthe->bhst", heads, heads)), heads)

    def interaction(x: Any) -> Any:
        return tf.gather(tf.reshape(tf.matmul(x, x, transpose_b=True), [-1, 36]), pairs, axis=1)

    user, item, steps = family.floats(2, 10), family.floats(2, 4), family.floats(2, 6, 8)
    family.case("side_by_side", lambda u, i: tf.matmul(tf.concat([u, i, tf.tanh(u)], 1), first), user, item)
    family.case("attention", attention, steps)
    family.case("interaction", interaction, steps)
    family.case("stack_times_matrix", lambda x: tf.matmul(tf.reshape(x, [-1, 2, 3, 8]), first[:8]), steps)


def record(family: Family) -> None:
    for cases in [pooling, keys, layers]:
        cases(family)
