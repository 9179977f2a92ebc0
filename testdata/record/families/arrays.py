"""Ops that make, slice, gather and rearrange tensors."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, loose

raw = tf.raw_ops
SLICES = {
    "plain": np.s_[1:, :-1],
    "clamped": np.s_[-9:9, 5:],
    "backwards": np.s_[::-1, 2:0:-1, -9::-1],
    "steps": np.s_[..., 1::2],
    "far_backwards": np.s_[9:-9:-2],
    "shrink": np.s_[-1, :, 0],
    "new_axes": np.s_[None, 1, ..., None, :2],
}


def slices(family: Family) -> None:
    x = family.floats(2, 3, 4)
    for name, index in SLICES.items():
        family.case(f"strided_{name}", lambda a, b, i=index: (a[i], b[i], tf.shape(b[i])), fixed(x), loose(x))
    for step in (2, -2):
        family.case(f"strided_fed_{step}", lambda x, a, b: (x[:, a::b], x[a - 2]), x, 1, step)
    family.case("shrink_outside", lambda x: x[2], x, error="outside the axis")
    family.case(
        "slice",
        lambda x, at, size: (tf.slice(x, at, size), tf.slice(x, [1, 0, 1], [-1, 2, 2])),
        x,
        [0, 1, 1],
        [2, -1, 0],
    )
    family.case("slice_outside", lambda x: tf.slice(x, [1, 0, 0], [2, 1, 1]), x, error="leaves", tags=("asserts",))
    family.case("split", lambda x: (tf.split(x, 2), tf.split(x, [1, -1, 1], -1), tf.unstack(x, axis=1)), x)
    family.case("split_fed", lambda x, axis: tf.split(x, 2, tf.cast(axis, tf.int32)), x, -1)
    family.case("split_uneven", lambda x: tf.split(x, 2), x[0], error="add up", tags=("asserts",))
    family.case("reverse", lambda x, axes: (tf.reverse(x, [0, -1]), tf.reverse(x, axes)), x, [1])
    family.case("reverse_sequence", partial(tf.reverse_sequence, seq_axis=0, batch_axis=2), x, [0, 1, 2, 2])
    family.case("roll", lambda x, shift: (tf.roll(x, [1, -7, 1], [2, 1, -1]), tf.roll(x, shift, 0)), x, 3)

    def update(x: Any, value: Any) -> Any:
        return raw.TensorStridedSliceUpdate(input=x, begin=[0, 2], end=[2, 0], strides=[1, -1], value=value)

    family.case("strided_update", update, x, family.floats(2, 2, 4))


def layout(family: Family) -> None:
    x, words = family.floats(2, 3, 4), [["a", ""], ["ü", "dd"]]
    family.case("sizes", lambda x: (tf.shape(x), tf.size(x, tf.int64), tf.rank(x), tf.shape_n([x, x[0]])), loose(x))
    family.case("reshape_empty", lambda x: tf.reshape(x, [-1, 12]), x[:0])
    family.case("reshape_fed", tf.reshape, x, [-1, 8])
    family.case("reshape_wrong", lambda x: tf.reshape(x, [5, -1]), x, error="reshape")
    family.case("expand_fed", tf.expand_dims, x, -2)
    family.case("squeeze_open", tf.squeeze, loose(x[:1, :, :1]))
    family.case("transpose_fed", tf.transpose, x, fixed([2, 0, 1]))
    family.case("concat_fed", lambda x, axis: tf.concat([x, x[:, :1]], axis), x, 1)
    family.case(
        "strings", lambda w: (tf.stack([w, w], -1), tf.tile(w, [1, 2]), tf.transpose(w), tf.zeros_like(w)), words
    )
    family.case("pad", lambda x, p: (tf.pad(x, p), tf.pad(x, p, constant_values=2.0)), x[0], [[1, 0], [0, 2]])
    for mode in ("REFLECT", "SYMMETRIC"):
        family.case(f"pad_{mode.lower()}", partial(tf.pad, mode=mode), x[0], [[2, 1], [0, 3]])
    family.case(
        "broadcast", lambda a, b: (tf.broadcast_dynamic_shape(a, b), tf.broadcast_to(a, [2, 3])), [2, 1, 3], [4, 1]
    )
    family.case("range", lambda a, b: (tf.range(a, b, -3), tf.range(tf.cast(b, tf.float32), 1.0, 0.75)), 9, -2)
    family.case("lin_space", lambda a, n: raw.LinSpace(start=a, stop=1.0, num=n), -0.5, 4)
    family.case("one_hot", lambda i: (tf.one_hot(i, 3), tf.one_hot(i, 4, 5, -1, axis=0)), [[0, -1], [2, 7]])


def gathers(family: Family) -> None:
    x, ids = family.floats(2, 3, 4), family.ints(3, 2, 2)
    family.case("gather", lambda x, i: (tf.gather(x, i, axis=-2), tf.gather(x, i, axis=2, batch_dims=1)), x, ids)
    family.case("gather_negative", tf.gather, x, [0, -1], error="-1")
    family.case("gather_nd", tf.gather_nd, x, [[[1, 2]], [[0, 0]]])
    family.case("where", tf.where, [[0.0, 1.5], [np.nan, 0.0]])
    family.case("invert_permutation", tf.math.invert_permutation, [2, 0, 3, 1])
    family.case("repeat", lambda x, n: tf.repeat(x, n, axis=0), x[0], [2, 0, 3])


def record(family: Family) -> None:
    slices(family)
    layout(family)
    gathers(family)
