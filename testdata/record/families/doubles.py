"""What an engine that has only doubles, and cannot fail, may get wrong: NaN, integers that wrap, and bad ids."""

from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, call, fixed

NAN, INF = float("nan"), float("inf")
TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)


def ints(value: Any) -> Any:
    return np.array(value, np.int32)


def filled(x: Any) -> Any:
    """A model's own imputation, which must see every NaN of its data and none that stands for an error."""
    return tf.where(tf.math.is_nan(x), tf.constant(-7.0), x)


def clipped(x: Any, y: Any) -> Any:
    extremes = [tf.minimum(x, y), tf.maximum(x, y), tf.clip_by_value(x, -1.0, 1.0), tf.maximum(0.5, x)]
    return [filled(z) for z in [*extremes, tf.nn.relu(x), tf.nn.relu6(x), tf.math.erf(x)]]


def missing_values(family: Family) -> None:
    x, y = [NAN, 1.5, NAN, -INF, 9.0], [2.0, NAN, NAN, INF, -3.0]
    family.case("clip_numbers", clipped, x, y)
    family.case("clip_vectors", clipped, [x], [y])
    family.case("zero_factors", lambda x: [x * 0.0, 0.0 / x], [NAN, INF, 0.0, 2.0])
    family.case("powers_of_one", tf.pow, [1.0, -1.0, 1.0, 2.0], [NAN, INF, INF, NAN])
    rows = [[NAN, 1.0, 2.0], [1.0, NAN, 0.0], [3.0, 1.0, NAN], [-INF, 4.0, 4.0]]
    family.case("extremes", lambda x: [filled(tf.reduce_max(x, 1)), filled(tf.reduce_min(x, 1))], rows)
    logs = np.array([-INF, 0.5, 2.0], np.float32)
    family.case("infinite_rows", lambda ids: tf.gather(logs, ids), [[0, 1], [2, 2]])
    ties = np.maximum(family.floats(1, 600) - 2.5, 0)
    family.case("top_k_ties", lambda x: tf.math.top_k(x, 12), ties)


def wrapping(family: Family) -> None:
    x = ints([2**31 - 1, -(2**31), 2000000001, -46341, 7])
    y = ints([1, -1, 1999999999, 46341, -3])
    family.case("int32", lambda x, y: [x + y, x - y, x * y, -x, tf.abs(x), x * 1640531535 % 1000], x, y)
    family.case("int32_sums", lambda x: [tf.reduce_sum(x, 1), tf.cumsum(x, 1)], ints([[2**31 - 1, 5, 2**30]]))
    family.case("narrowing", lambda x: tf.cast(tf.cast(x, tf.int32), tf.float64), [2**32 + 5, -(2**40) - 1, 2**31])
    family.case("narrow_id", lambda x: tf.gather(TABLE, tf.cast(x, tf.int32)), [2**32 + 1, 3])
    family.case("counts", lambda x: tf.cast(x + 1, tf.float64), [2**51 + 1, -4])
    family.case("long_product", lambda x: tf.cast(x, tf.int64) * 2654435761 % 1000, x)
    family.case("past_float32", lambda x: tf.cast(x, tf.float32) == 2.0**24, ints([2**24 + 1, 2**24 + 2]))
    family.case("scalars", lambda x, y: x // y, fixed(ints(-7)), fixed(ints(2)))
    family.case("last_position", lambda x, n: tf.gather(x, n - 1, batch_dims=1), TABLE, ints([1, 2, 2, 1]))


def bad_ids(family: Family) -> None:
    family.case("one_id", lambda ids: filled(tf.gather(TABLE, ids)), [1, 4], error="4")
    family.case("listed_id", lambda ids: tf.argmax(tf.gather(TABLE, ids), 2), [[1, 2], [0, -1]], error="-1")
    family.case("own_row", lambda x, at: tf.gather(x, at, batch_dims=1) > 0, TABLE, [0, 1, 2, 0], error="2")
    family.case("divisor", lambda x, y: call("FloorMod", x, y) < 1, ints([5, 6]), ints([2, 0]), error="zero")

    def in_branch(ids: Any, flag: Any) -> Any:
        return tf.cond(flag, lambda: tf.gather(TABLE, ids), lambda: -tf.gather(TABLE, ids - 9))

    def in_loop(ids: Any) -> Any:
        def step(at: Any, total: Any) -> Any:
            return at + 1, total + tf.gather(TABLE, ids + at)

        return tf.while_loop(lambda at, _: at < 2, step, [0, tf.gather(TABLE, ids)])[1]

    family.case("branch", in_branch, fixed(ints([1, 3])), fixed(True))
    family.case("branch_outside", in_branch, fixed(ints([1, 3])), fixed(False), error="-8")
    family.case("loop", in_loop, fixed(ints([0, 2])))
    family.case("loop_outside", in_loop, fixed(ints([0, 3])), error="4")


def record(family: Family) -> None:
    missing_values(family)
    wrapping(family)
    bad_ids(family)
