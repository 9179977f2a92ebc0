"""Truncated normal draws, by what holds for any seed."""

from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family


def summary(count: Any) -> Any:
    """The bounds are 2, the mean 0 and the variance 0.774. The margins are over six standard errors."""
    draws = tf.random.truncated_normal([count])
    largest = tf.reduce_max(tf.abs(draws))
    variance = tf.reduce_mean(draws * draws)
    return largest <= 2, largest > 1.95, tf.abs(tf.reduce_mean(draws)) < 0.04, tf.abs(variance - 0.774) < 0.045


def record(family: Family) -> None:
    family.case("distribution", summary, np.int32(20_000))
    family.case("nothing", lambda count: tf.random.truncated_normal([count, 2], dtype=tf.float64), np.int32(0))
