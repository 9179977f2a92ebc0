"""Branches, loops, tensor lists and tensor arrays, in the forms of TensorFlow 2 and of TensorFlow 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed

v1 = tf.compat.v1


def branches(x: Any, n: Any) -> Any:
    return tf.cond(n > 1, lambda: tf.cond(n > 2, lambda: x[:1], lambda: x * 2), lambda: -x)


def switch(x: Any, n: Any) -> Any:
    return tf.switch_case(n, [lambda: x, lambda: x + 1, lambda: x * x])


def growing(x: Any, n: Any) -> Any:
    step: Callable[..., Any] = lambda i, y: (i + 1, tf.concat([y, y[-1:] + x[:1]], 0))
    return tf.while_loop(lambda i, _: i < n, step, (0, x), (tf.TensorShape([]), tf.TensorShape([None, 2])))


def nested(x: Any, n: Any) -> Any:
    def outer(i: Any, y: Any) -> Any:
        return i + 1, tf.while_loop(
            lambda j, _: j < i, lambda j, z: (j + 1, tf.cond(j > 0, lambda: z + x, lambda: z / 2)), (0, y)
        )[1]

    return tf.while_loop(lambda i, _: i < n, outer, (0, x))


def scans(x: Any, _: Any) -> Any:
    return tf.map_fn(lambda row: row[::-1], x), tf.scan(tf.add, x, reverse=True)


def partly_written(x: Any, n: Any) -> Any:
    empty = tf.TensorArray(x.dtype, 4, element_shape=[2])
    return tf.while_loop(lambda i, _: i < n, lambda i, rows: (i + 1, rows.write(i, x[i])), (0, empty))[1].stack()


def ragged_rows(x: Any, n: Any) -> Any:
    empty = tf.TensorArray(x.dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 2])
    rows = tf.while_loop(lambda i, _: i <= n, lambda i, rows: (i + 1, rows.write(i, x[:i])), (0, empty))[1]
    return rows.concat(), rows.size()


def shuffled(x: Any, n: Any) -> Any:
    rows = tf.TensorArray(x.dtype, 4, clear_after_read=False).scatter([2, 0, 3], x)
    parts = tf.TensorArray(x.dtype, 2, infer_shape=False).split(x, [1, 2])
    return rows.gather([3, 2]), rows.read(n), parts.read(1)


def batched(x: Any) -> Any:
    """A call whose requests a server joins, with a captured tensor."""
    scale = tf.constant([2.0, -1.0]) + 0.0
    return tf.nondifferentiable_batch_function(1, 8, 1000, [4, 8])(lambda rows: (rows * scale, rows[:, 0]))(x)


def nested_cond(x: Any, outer: Any, inner: Any) -> Any:
    def taken() -> Any:
        return tf.cond(inner, lambda: x * 2.0, lambda: x[:1]), tf.constant(1)

    first, second = tf.cond(outer, taken, lambda: (-x, tf.size(x)))
    return tf.cond(outer, lambda: first + 1.0, lambda: first), second


def guarded_gather(x: Any, index: Any) -> Any:
    """The branch that is not taken would fail."""
    return tf.cond(index < 2, lambda: tf.gather(x, index), lambda: tf.constant(-1.0))


def swapping(a: Any, b: Any) -> Any:
    return tf.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, b, a), [0, a, b])[1:]


def ragged_map(values: Any, inner: Any, outer: Any) -> Any:
    rows = tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)
    return tf.map_fn(lambda row: row * 2.0, rows)


def checked(x: Any) -> Any:
    with tf.control_dependencies([tf.debugging.assert_positive(x, "prices are positive")]):
        return x + 1.0


def record(family: Family) -> None:
    x = fixed(family.floats(3, 2))
    family.case("batch_function", batched, x)
    family.case(
        "map_ragged",
        lambda x, s: tf.map_fn(tf.square, tf.RaggedTensor.from_row_splits(x, s, validate=False)),
        x,
        [0, 2, 2, 3],
    )
    family.case("map_twice_ragged", ragged_map, [1.0, 2.0, 3.0, 4.0], [0, 1, 1, 4], [0, 2, 2, 3])
    family.case("assert_holds", checked, [1.0, 2.0])
    family.case("assert_fails", checked, [1.0, -2.0], error="prices are positive")
    for version, choose in {"v1": v1.disable_control_flow_v2, "v2": v1.enable_control_flow_v2}.items():
        choose()
        for function in (branches, switch, growing, nested, scans, partly_written, ragged_rows, shuffled):
            for n in (0, 3):
                family.case(f"{function.__name__}_{version}_{n}", function, x, np.int32(n))
        for outer, inner in ((True, True), (True, False), (False, True)):
            family.case(f"cond_{version}_{outer}_{inner}", nested_cond, x.value, outer, inner)
        family.case(f"guarded_{version}", guarded_gather, [1.0, 2.0], 5)
        family.case(f"swapping_{version}", swapping, 1.0, 2.0)
        family.case(f"map_{version}", lambda x: tf.map_fn(lambda row: tf.map_fn(tf.square, row), x), x.value)
