"""Feeds that TensorFlow's kernels reject, though the same arithmetic elsewhere would broadcast, clamp or wrap."""

from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, loose

raw = tf.raw_ops


def asserted(x: Any, version: Any) -> Any:
    with tf.control_dependencies([tf.debugging.assert_equal(version, 2, "the schema is old")]):
        return tf.identity(x)


def asserted_in_loop(x: Any) -> Any:
    def step(turn: Any, total: Any) -> Any:
        with tf.control_dependencies([raw.Assert(condition=total < 10, data=["the total is too large"])]):
            return turn + 1, total * 2

    return tf.while_loop(lambda turn, _: turn < 3, step, [0, tf.reduce_sum(x)])[0]


def padded_batch(x: Any) -> Any:
    rows = tf.shape(x)[0]
    return tf.exp(tf.pad(x, [[0, 4 - rows]]))[:rows]


def shapes(family: Family) -> None:
    one, three = family.floats(1, 2), family.floats(3, 2)
    case = family.case
    case("add_n", lambda a, b: tf.add_n([a, b]), one, three, error="batch")
    case("bias", tf.nn.bias_add, three, family.floats(1), error="2")
    case("select_choices", lambda c, a, b: raw.Select(condition=c, x=a, y=b), [True] * 3, three, one, error="batch")
    case("clip", lambda x, low: raw.ClipByValue(t=x, clip_value_min=low, clip_value_max=low), three, one, error="batch")
    case("concat_empty", lambda a, b: tf.concat([a, b], 1), family.floats(2, 0), three, error="batch")
    case("join", lambda a, b: tf.strings.join([a, b]), ["a"], ["b", "c"], error="batch")
    case("broadcast_to_one", tf.broadcast_to, family.floats(3), [1], error="broadcast")
    case("reshape", lambda x, y: tf.reshape(x, [tf.shape(y)[0], 2]), family.floats(4), three, error="shape")
    case("segment_ids", lambda x, ids: tf.math.unsorted_segment_sum(x, ids, 2), three, [0], error="batch")
    case(
        "segment_shape",
        lambda x, ids: tf.math.unsorted_segment_sum(x, ids, 1),
        loose(three),
        loose([[0] * 3] * 2),
        error="batch",
    )
    case("partition", lambda x, ids: tf.dynamic_partition(x, ids, 2), three, np.int32([0, 1]), error="batch")
    case("batch_gather", lambda x, ids: tf.gather(x, ids, batch_dims=1), three, [[0]], error="batch")
    case("scatter", lambda at, new: tf.scatter_nd(at, new, [4, 2]), [[0], [1], [2]], loose(three.T), error="")


def sizes(family: Family) -> None:
    table, case = family.floats(4, 2), family.case
    case("padding", lambda x: tf.pad(x, [[0, 4 - tf.shape(x)[0]]]), family.floats(6), error="negative")
    case("padded_batch", padded_batch, family.floats(5), error="negative")
    case("gather_range", lambda x: tf.gather(table, tf.range(tf.size(x, tf.int64))), family.floats(5), error="4")
    case("range_backwards", lambda end: tf.range(3, end), np.int32(1), error="never reaches")
    case("one_hot_depth", lambda depth: tf.one_hot([0], depth), np.int32(-1), error="negative")
    case("split_sizes", lambda x, sizes: tf.split(x, sizes, num=2), family.floats(4), [5, -2], error="negative")
    case("split_total", lambda x, sizes: tf.split(x, sizes, num=2), family.floats(4), [1, 2], error="add up")
    case("mirror", lambda x, by: tf.pad(x, by, "REFLECT"), family.floats(2), loose([[-1, 0]]), error="negative")
    case("reverse", lambda x, lengths: tf.reverse_sequence(x, lengths, 1, 0), table, [1, 2, -1, 0], error="negative")


def features(family: Family) -> None:
    table, case = family.floats(4, 2), family.case

    def bag(rows: Any) -> Any:
        return tf.sparse.segment_mean(table, [0, 1], rows, num_segments=3)

    def distinct(indices: Any) -> Any:
        return raw.SetSize(set_indices=indices, set_values=[1, 2], set_shape=[2, 2])

    def filled(indices: Any) -> Any:
        return tf.sparse.fill_empty_rows(tf.SparseTensor(indices, [1, 2], [2, 2]), 0)[0].values

    case("bag_negative", bag, [-1, 0], error="negative")
    case("bag_unsorted", bag, [1, 0], error="sorted")
    case("set_unordered", distinct, [[0, 1], [0, 0]], error="out of order")
    case("set_outside", distinct, [[-1, 0], [0, 0]], error="out of bounds")
    case("fill_outside", filled, [[0, 0], [2, 0]], error="row")
    case("assertion", asserted, [1.0], np.int32(1), error="the schema is old")
    case("assertion_holds", asserted, [1.0], np.int32(2))
    case("assertion_in_loop", asserted_in_loop, [3.0], error="too large")
    case("number_with_a_tail", tf.strings.to_number, ["12abc"], error="not a number")


def record(family: Family) -> None:
    shapes(family)
    sizes(family)
    features(family)
