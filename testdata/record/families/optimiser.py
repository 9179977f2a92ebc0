"""Answers that TensorFlow's graph optimiser changes, and their neighbours that it leaves alone."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family

NAN, INF = float("nan"), float("inf")
YEARS = np.arange(101, dtype=np.float32)


def buckets(x: Any) -> Any:
    return tf.raw_ops.Bucketize(input=x, boundaries=[step / 20 for step in range(1, 20)])


def shared_comparison(x: Any) -> Any:
    negative = x < 0
    return ~negative, negative


def shared_sum(x: Any) -> Any:
    large = x + 1e10
    return large - 1e10, large


def record(family: Family) -> None:
    case = partial(family.case, optimised=True)
    case("divide_by_constant", lambda age: buckets(age / 100), YEARS)
    case("divide_by_folded_constant", lambda age: buckets(age / tf.sqrt(10000.0)), YEARS)
    case("divide_by_input", lambda age, span: buckets(age / span), YEARS, [100.0])
    case("divide_and_scale", lambda age: tf.floor(age / 100 * 20), YEARS)
    case("xdivy_by_constant", lambda age: buckets(tf.math.xdivy(age, 100.0)), YEARS)
    case("constants_meet", lambda x: (x + 1e10) - 1e10, [1.0, 2.5])
    case("constants_meet_through_identity", lambda x: 1e10 - tf.identity(1e10 - x), [1.0, 2.5])
    case("constants_stay_apart", shared_sum, [1.0, 2.5])
    case("constant_meets_operand", lambda now, then: (now - then) + 1, [1e9, 3.0], [1e9, 1.0])
    case("constant_meets_factor", lambda a, b: a * b * 1e-30, [1e30], [1e30])
    case("log_softmax", lambda x: tf.math.log(tf.nn.softmax(x)), [[0.0, -200.0, -20.0]])
    case("negated_comparison", lambda x: ~(x < 0), [NAN, 1.0, -1.0])
    case("negated_shared_comparison", shared_comparison, [NAN, 1.0, -1.0])
    case("root_as_power", lambda x: x**0.5, [-INF, 4.0])
    case("maximum_of_logarithm", lambda x: tf.reduce_max(tf.math.log(x), 1), [[-1.0, 2.0]])
    case("maximum_of_nothing", lambda x: tf.reduce_max(tf.exp(x), 0), family.floats(0, 2))
    case("argmax_of_root", lambda x: tf.argmax(tf.sqrt(x), 1), [[-2.0, -1.0]])
    case("argmax_of_sigmoid", lambda x: tf.argmax(tf.sigmoid(x), 1), [[30.0, 40.0]])
