"""Branches, loops and lists, as TensorFlow 2's functions and as TensorFlow 1's frames."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family

v1 = tf.compat.v1


def nested_cond(x: Any, outer: Any, inner: Any) -> Any:
    def taken() -> Any:
        return tf.cond(inner, lambda: x * 2.0, lambda: x[:1]), tf.constant(1)

    first, second = tf.cond(outer, taken, lambda: (-x, tf.size(x)))
    return tf.cond(outer, lambda: first + 1.0, lambda: first), second


def guarded_gather(x: Any, index: Any) -> Any:
    """The branch that is not taken would fail."""
    return tf.cond(index < 2, lambda: tf.gather(x, index), lambda: tf.constant(-1.0))


def nested_loops(x: Any, count: Any) -> Any:
    def outer(i: Any, total: Any) -> Any:
        def inner(j: Any, total: Any) -> Any:
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: total + x, lambda: total * 0.5)

        return i + 1, tf.while_loop(lambda j, _: j <= i, inner, [tf.zeros_like(i), total])[1]

    return tf.while_loop(lambda i, _: i < count, outer, [tf.zeros_like(count), x])


def growing(x: Any) -> Any:
    def doubled(y: Any) -> Any:
        return [tf.concat([y, y + 1.0], 0)]

    return tf.while_loop(lambda y: tf.size(y) < 7, doubled, [x], [tf.TensorShape([None])])


def swapping(a: Any, b: Any) -> Any:
    return tf.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, b, a), [0, a, b])[1:]


def arrays(x: Any) -> Any:
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    _, rows = tf.while_loop(lambda i, _: i < 3, lambda i, rows: (i + 1, rows.write(i, x[: i + 1])), [0, rows])
    scattered = tf.TensorArray(tf.float32, 3, clear_after_read=False).scatter([2, 0, 1], x)
    split = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [2, 1])
    return rows.concat(), rows.size(), scattered.stack(), scattered.gather([1, 1]), split.read(1)


def both_forms(family: Family, name: str, function: Callable[..., Any], *feeds: Any) -> None:
    family.case(name, function, *feeds)
    v1.disable_control_flow_v2()
    family.case(f"{name}_v1", function, *feeds)
    v1.enable_control_flow_v2()


def ragged_map(values: Any, inner: Any, outer: Any) -> Any:
    rows = tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)
    return tf.map_fn(lambda row: row * 2.0, rows)


def record(family: Family) -> None:
    x = family.floats(3, 2)
    for outer, inner in ((True, True), (True, False), (False, True)):
        both_forms(family, f"cond_{outer}_{inner}", nested_cond, x, outer, inner)
    both_forms(family, "guarded", guarded_gather, [1.0, 2.0], 5)
    for index in (-1, 1):
        branches = [lambda: 1.0, lambda: 2.0, lambda: 3.0]
        family.case(f"switch_{index}", lambda i, b=branches: tf.switch_case(i, b), np.int32(index))
    for count in (0, 3):
        both_forms(family, f"loops_{count}", nested_loops, x, count)
    both_forms(family, "growing", growing, [1.0])
    both_forms(family, "swapping", swapping, 1.0, 2.0)
    both_forms(family, "scan", lambda x: tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True), x)
    both_forms(family, "map", lambda x: tf.map_fn(lambda row: tf.map_fn(tf.square, row), x), x)
    both_forms(family, "arrays", arrays, x)
    family.case("ragged_map", ragged_map, [1.0, 2.0, 3.0, 4.0], [0, 1, 1, 4], [0, 2, 2, 3])

    def checked(x: Any) -> Any:
        with tf.control_dependencies([tf.debugging.assert_positive(x, "prices are positive")]):
            return x + 1.0

    family.case("assert_holds", checked, [1.0, 2.0])
    family.case("assert_fails", checked, [1.0, -2.0], error="prices are positive", tags=("asserts",))
