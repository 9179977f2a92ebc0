"""Segment reductions, counting, partitioning and searching."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, unranked

raw = tf.raw_ops
SORTED = [0, 0, 2, 2, 2, 4]


def reductions(family: Family) -> None:
    for name in ["sum", "mean", "prod", "min", "max"]:
        ordered, unordered = getattr(tf.math, f"segment_{name}"), getattr(tf.math, f"unsorted_segment_{name}")
        family.case(name, ordered, family.floats(6, 2), SORTED)
        family.case(f"{name}_ints", ordered, family.ints(9, 6, dtype=np.int32) - 4, np.int32(SORTED))
        family.case(f"unsorted_{name}", unordered, family.floats(2, 3, 2), [[3, 0, -1], [0, 3, 1]], np.int32(5))
    family.case("sum_nothing", tf.math.segment_sum, family.floats(0, 2), family.ints(1, 0))
    family.case("sum_unranked", tf.math.segment_sum, unranked(family.floats(6, 2)), SORTED)
    family.case("sum_unordered", tf.math.segment_sum, family.floats(3), [1, 0, 1], error="sorted")
    family.case("unsorted_int8", tf.math.unsorted_segment_max, np.int8([3, -9]), [0, 2], np.int32(3))
    family.case("unsorted_scalar_id", tf.math.unsorted_segment_sum, family.floats(2), np.int32(1), np.int32(3))
    family.case("unsorted_outside", tf.math.unsorted_segment_sum, [1.0], [3], np.int32(3), error="not in [0, 3)")
    for name in ["sum", "mean", "sqrt_n"]:
        bag = getattr(tf.sparse, f"segment_{name}")
        family.case(f"bag_{name}", bag, family.floats(4, 3), family.ints(4, 6), SORTED)
        family.case(
            f"bag_{name}_counted", bag, family.floats(4, dtype=np.float64), family.ints(4, 6), SORTED, np.int32(7)
        )
    family.case("bag_ints", tf.sparse.segment_sum, family.ints(9, 4, 2), family.ints(4, 6), SORTED)
    family.case("bag_outside", tf.sparse.segment_sum, family.floats(4, 3), [4], [0], error="outside a table of 4 rows")


def counts(family: Family) -> None:
    values = family.ints(7, 2, 5, dtype=np.int32)
    family.case("bincount", tf.math.bincount, values)
    family.case("bincount_weights", tf.math.bincount, values, family.floats(2, 5))
    family.case("bincount_rows", partial(tf.math.bincount, axis=-1, minlength=5, maxlength=5), values)
    family.case("bincount_binary", partial(tf.math.bincount, axis=-1, binary_output=True, dtype=tf.float32), values)
    family.case("bincount_negative", tf.math.bincount, np.int32([2, -1]), error="negative")
    for name, weights in [("no", family.floats(0)), ("some", family.floats(5))]:
        family.case(
            f"bincount_fed_{name}_weights",
            lambda x, w: raw.DenseBincount(input=x, size=6, weights=w),
            values[0],
            weights,
        )
    bucketize = partial(lambda x: raw.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.0, 2.5]))
    family.case("bucketize", bucketize, [[-2.0, -1.0, 0.0], [np.nan, 2.5, np.inf]])
    family.case("bucketize_ints", bucketize, [-5, 0, 2, 3])
    family.case("bucketize_doubles", bucketize, np.float64([2.4999999999, -1e-60]))
    family.case("histogram", lambda x: tf.histogram_fixed_width(x, [0.0, 5.0], 5), [-1.0, 0.0, 1.5, 2.0, 5.0, 15.0])


def searches(family: Family) -> None:
    family.case("unique", tf.unique, [4, 1, 4, 9, 1])
    family.case("unique_strings", partial(tf.unique, out_idx=tf.int64), ["b", "", "b", "a"])
    family.case("unique_floats", tf.unique, [0.5, 2.0, 0.5])
    family.case("unique_counts", tf.unique_with_counts, np.int32([4, 1, 4, 9, 1, 4]))
    family.case("unique_nothing", tf.unique_with_counts, family.ints(1, 0))
    for axis in [0, -1]:
        along = partial(lambda a, x: raw.UniqueWithCountsV2(x=x, axis=[a]), axis)
        family.case(f"unique_axis_{axis}", along, fixed([[1, 0, 1], [2, 0, 2], [1, 0, 1]]))
    family.case("list_diff", lambda x, y: raw.ListDiff(x=x, y=y), [1, 2, 3, 2, 6], [3, 1, 5])
    family.case("top_k", tf.math.top_k, [[1.0, 3.0, 3.0, 2.0], [0.0, -1.0, 0.0, 5.0]], np.int32(3))
    family.case("top_k_ints", partial(tf.math.top_k, k=2, index_type=tf.int64), family.ints(5, 2, 2, 6))
    family.case("top_k_none", partial(tf.math.top_k, k=0), family.floats(2, 3))
    family.case("top_k_too_many", tf.math.top_k, [1.0], np.int32(2), error="top 2")
    family.case("sort", lambda x: (tf.sort(x), tf.argsort(x, stable=True)), family.floats(2, 5))
    family.case(
        "in_top_k",
        lambda t, p: tf.math.in_top_k(t, p, 2),
        [0, 1, 2, 5],
        [[1.0, 1.0, 1.0], [3.0, 1.0, 2.0], [np.nan, 0.0, 1.0], [0.0] * 3],
    )
    family.case(
        "nth_element",
        lambda x: (raw.NthElement(input=x, n=1), raw.NthElement(input=x, n=0, reverse=True)),
        family.floats(2, 5),
    )
    for side in ["left", "right"]:
        family.case(f"searchsorted_{side}", partial(tf.searchsorted, side=side), [[0, 3, 3, 9]] * 2, [[3, 10], [-1, 4]])


def partitions(family: Family) -> None:
    def partition(x: Any, parts: Any) -> Any:
        return tf.dynamic_partition(x, parts, 3)

    family.case("partition", partition, family.floats(5, 2), np.int32([2, 0, 0, 2, 0]))
    family.case("partition_matrix", partition, [["a", "b"], ["c", "d"]], np.int32([[1, 0], [1, 2]]))
    family.case("partition_scalar", partition, family.floats(2), np.int32(1))
    family.case("partition_outside", partition, [1.0], np.int32([3]), error="not in [0, 3)", tags=("asserts",))

    def stitch(i: Any, j: Any, x: Any, y: Any) -> Any:
        return tf.dynamic_stitch([i, j], [x, y])

    family.case("stitch", stitch, np.int32([[0, 3], [4, 1]]), np.int32(2), family.floats(2, 2, 3), family.floats(3))
    family.case("stitch_later_wins", stitch, np.int32([0, 1, 2]), np.int32([1]), ["a", "b", "c"], ["d"])


def record(family: Family) -> None:
    reductions(family)
    counts(family)
    searches(family)
    partitions(family)
