"""The ops that only move elements, on numbers and on strings, for which engines have other kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family

raw = tf.raw_ops
ENDS = [[0, 0], [1, 2], [2, 0]]
OF_ANY_TYPE: dict[str, Callable[[Any], Any]] = {
    "sizes": lambda x: [tf.shape(x), tf.shape_n([x, x]), tf.size(x), raw.Rank(input=x)],
    "reshape": lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2]),
    "squeeze": lambda x: tf.squeeze(tf.expand_dims(x, -2), 2),
    "transpose": lambda x: tf.transpose(x, [0, 2, 1]),
    "stack": lambda x: tf.stack(tf.unstack(x, axis=1)[::-1], -1),
    "concat": lambda x: [tf.concat([x, x[:, :1]], 1), raw.Concat(concat_dim=2, values=[x, x])],
    "split": lambda x: [tf.split(x, 2, -1), tf.split(x, [1, -1], 1)],
    "tile": lambda x: tf.tile(x, [1, 2, 1]),
    "broadcast": lambda x: tf.broadcast_to(x[:, :1], tf.shape(x)),
    "slice": lambda x: [tf.slice(x, [0, 1, 1], [-1, 2, -1]), x[..., None, ::-2], x[:, -9::-1], x[:, 1]],
    "reverse": lambda x: [tf.reverse(x, [1, 2]), tf.roll(x, -1, 2)],
    "pad": lambda x: tf.pad(x, ENDS, constant_values=x[0, 0, 1]),
    "gather": lambda x: [tf.gather(x, [[2], [0]], axis=1), raw.Gather(params=x, indices=[1])],
    "gather_batched": lambda x: tf.gather(x, [[3, 0], [1, 1]], axis=2, batch_dims=1),
    "gather_nd": lambda x: tf.gather_nd(x, [[1, 2], [0, 0]]),
    "zeros": lambda x: [raw.ZerosLike(x=x), tf.fill([2], x[0, 0, 1])],
    "identity": lambda x: [tf.identity_n([x, x]), tf.stop_gradient(x), tf.ensure_shape(x, [None, 3, 4])],
}


def record(family: Family) -> None:
    x = family.floats(2, 3, 4)
    for name, function in OF_ANY_TYPE.items():
        family.case(name, function, x)
        family.case(f"{name}_strings", function, np.arange(24).astype(str).reshape(x.shape))
