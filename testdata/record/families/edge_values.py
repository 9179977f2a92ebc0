"""Valid feeds at the edges: NaN, infinities, tiny scores, empty histories, overflow and malformed text."""

from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, loose

NAN, INF = float("nan"), float("inf")


def example(**features: Any) -> bytes:
    serialised: bytes = tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()
    return serialised


def numbers(family: Family) -> None:
    case = family.case
    scores = [[NAN, 1.0, 2.0], [1.0, NAN, 0.0], [NAN, NAN, NAN], [-INF, NAN, -INF]]
    case("argmax_nan", lambda x: (tf.argmax(x, 1), tf.argmin(x, 1)), scores)
    case("small_scores", lambda a, b: tf.math.log(tf.sigmoid(a) * tf.sigmoid(b)), [-9.0, -18.0], [-8.5, -1.0])
    case("segment_infinite", tf.math.segment_max, [1.0, -INF, -INF, -INF, NAN, 2.0], [0, 0, 1, 1, 3, 3])
    case("segment_infinite_least", tf.math.segment_min, [INF, 1.0, INF], [0, 0, 2])
    angles = np.float64([0.3, -0.999, 1e-12, 1.0, -1.0])
    case(
        "float64_angles",
        lambda x: (tf.atan(x * 7), tf.asin(x), tf.acos(x), tf.atan2(x, 0.2 - x)),
        angles,
        tolerance=1e-14,
    )

    case(
        "float64_errors",
        lambda x: (tf.math.erf(x), tf.math.erfc(x)),
        np.float64([1e-9, -0.7, 1.79, 1.81, -3, 9, 30]),
        tolerance=1e-14,
    )

    def fits(a: Any, b: Any) -> Any:
        return tf.equal(tf.cast(a * b, tf.int64), tf.cast(a, tf.int64) * tf.cast(b, tf.int64))

    case("scalar_overflow", fits, np.int32(70000), np.int32(70000))


def features(family: Family) -> None:
    case, table, kernel = family.case, family.floats(4, 2), family.floats(3, 2, 2)

    def bag(ids: Any, weights: Any, rows: Any) -> Any:
        return tf.math.unsorted_segment_sum(tf.gather(table, ids) * weights[:, None], rows, 2)

    case("one_weight_for_all", bag, [0, 1, 3], [0.5], [0, 0, 1])
    case("one_id_for_all", bag, [2], [0.5, 1.0, 2.0], [0, 0, 1])
    case("repeat_differences", lambda x, times: tf.repeat(x, times[1:] - times[:-1], 0), [1.0, 2.0], [5, 7, 8])

    def summary(history: Any) -> Any:
        convolved = tf.nn.conv1d(tf.ensure_shape(history, [None, None, 2]), kernel, 1, "SAME") + 1
        return tf.reduce_sum(tf.nn.max_pool1d(convolved, 2, 2, "SAME"), 1)

    case("empty_history", summary, loose(family.floats(2, 0, 2)))
    case("short_history", summary, loose(family.floats(2, 1, 2)))


def text(family: Family) -> None:
    case = family.case
    words = ["", "a", "", "b", "", "c"]
    case("join_empty", lambda x: tf.strings.unsorted_segment_join(x, [0, 0, 0, 0, 0, 2], 3, "-"), words)
    malformed = [b"a\xed\xa0\xbd\xed\xb8\x80b", b"\xe0\x80\x80", b"\xf4\x90\x80\x80", b"\xc0\x80", b"\xff"]
    for name, pattern in [("any", "."), ("negated", "[^a-z]+"), ("no_letter", r"\P{L}"), ("letter", r"\pL")]:
        case(f"surrogates_{name}", lambda x, pattern=pattern: tf.strings.regex_replace(x, pattern, "_"), malformed)

    def parse(serialised: Any) -> Any:
        dense = tf.io.parse_example(serialised, {"price": tf.io.FixedLenFeature([], tf.float32, -1.0)})
        return dense, tf.io.parse_example(serialised, {"price": tf.io.RaggedFeature(tf.float32)})

    priced = example(price=tf.train.Feature(float_list=tf.train.FloatList(value=[9.5])))
    case("merged_examples", parse, [priced + example(price=tf.train.Feature()), priced])


def record(family: Family) -> None:
    numbers(family)
    features(family)
    text(family)
