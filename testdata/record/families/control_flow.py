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


def record(family: Family) -> None:
    x = fixed(family.floats(3, 2))
    family.case(
        "map_ragged",
        lambda x, s: tf.map_fn(tf.square, tf.RaggedTensor.from_row_splits(x, s, validate=False)),
        x,
        [0, 2, 2, 3],
    )
    for version, choose in {"v1": v1.disable_control_flow_v2, "v2": v1.enable_control_flow_v2}.items():
        choose()
        for function in (branches, switch, growing, nested, scans, partly_written, ragged_rows, shuffled):
            for n in (0, 3):
                family.case(f"{function.__name__}_{version}_{n}", function, x, np.int32(n))
