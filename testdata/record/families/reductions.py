"""Reductions, running totals and matrix products."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, call, loose


def each_op(family: Family) -> None:
    x = family.floats(2, 3, 4)
    for op in ["Sum", "Mean", "Prod", "Min", "Max", "EuclideanNorm"]:
        family.case(op, lambda x, op=op: [call(op, x, [1]), call(op, x, [-1, 1], keep_dims=True)], x)
    for op in ["Sum", "Mean", "Prod", "Min", "Max"]:
        family.case(f"{op}_of_nothing", lambda x, op=op: call(op, x, 1), loose(family.floats(2, 0)))
        family.case(f"{op}_of_nan", lambda x, op=op: call(op, x, 1), [[1.0, np.nan, 2.0]])
        family.case(f"{op}_wide_fed_axis", partial(call, op), [[2**60 + 1, 3], [-5, 2]], np.int32(1))
    for dtype in (np.int8, np.int32):
        largest = np.full([2, 3, 2], np.iinfo(dtype).max, dtype)
        family.case(
            f"mean_past_{dtype.__name__}", lambda x: [tf.reduce_mean(x, axes) for axes in (1, [0, 2], None)], largest
        )
    family.case("mean_past_fed_axis", tf.reduce_mean, largest, 1)
    family.case("booleans", lambda x: [tf.reduce_all(x, 1), tf.reduce_any(x, 2)], x > -0.5)
    family.case("positions", lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)], np.round(x))
    family.case("running", lambda x: [tf.cumsum(x, 1, reverse=True), tf.math.cumprod(x, -1, exclusive=True)], x)
    family.case("softmax", lambda x: [tf.nn.softmax(x), tf.nn.log_softmax(x)], x)
    family.case("l2_loss", tf.nn.l2_loss, x)
    weights = family.floats(5, 4)
    family.case("matmul", lambda x: tf.matmul(x, weights, transpose_b=True), x[0])
    for op in ["BatchMatMul", "BatchMatMulV2"]:
        family.case(op, lambda x, op=op: call(op, x, x, adj_x=True), x)
    family.case("BatchMatMulV3", lambda x: call("BatchMatMulV3", x, x, adj_y=True, Tout=tf.int32), np.int8(x * 40))
    spread = [[-200.0, -199.0, 3.0, -np.inf, 90.0], [-np.inf, -np.inf, 0.0, 0.5, 1.0]]
    for name, options in {"plain": {}, "backwards": {"exclusive": True, "reverse": True}}.items():
        family.case(f"log_sum_exp_{name}", partial(tf.math.cumulative_logsumexp, axis=1, **options), loose(spread))
    family.case("SparseMatMul", lambda x: call("SparseMatMul", x, weights, transpose_b=True, a_is_sparse=True), x[0])


def axes_and_ranks(family: Family) -> None:
    reducers = [tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_min, tf.reduce_max]
    x = family.floats(2, 3, 4)
    for name, axes in {"all": None, "none": [], "last": -1, "outer": [2, 0]}.items():
        for keep in (False, True):
            family.case(f"reduce_{name}_{keep}", lambda x, a=axes, k=keep: [f(x, a, k) for f in reducers], x)
    family.case("reduce_fed_axes", lambda x, axes: [f(x, axes) for f in reducers], x, [0, -1])
    family.case("mean_fed_axes", tf.reduce_mean, family.ints(9, 3, 2, 3) - 4, [0, 2])

    def hidden_rank(x: Any, shape: Any) -> Any:
        x = tf.reshape(x, shape)
        return tf.reduce_sum(x), tf.reduce_max(x, -1), tf.reduce_min(x, 1, True), call("Softmax", x)

    family.case("reduce_hidden_rank", hidden_rank, x, [4, 2, 3])
    family.case("arg_ties", lambda x: (tf.argmax(x, 1), tf.argmin(x, 0, tf.int32)), [[1.0, 3.0, 3.0], [1.0, 0.0, 3.0]])
    family.case("arg_fed_axis", tf.argmax, x, -2)
    family.case("softmax_of_large", lambda x: (tf.nn.softmax(x), tf.nn.log_softmax(x)), [[100.0, 101.0, -50.0]])
    family.case(
        "matmul_transposed", partial(tf.matmul, transpose_a=True, transpose_b=True), loose(x[0]), loose(x[1, :, :3])
    )
    family.case("matmul_broadcast", partial(tf.matmul, adjoint_b=True), x[:, None], family.floats(3, 2, 4))


def record(family: Family) -> None:
    each_op(family)
    axes_and_ranks(family)
