"""Convolutions, pools, normalisation, and the ops that rearrange blocks of space."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, loose, unranked

raw = tf.raw_ops


def convolutions(family: Family) -> None:
    x, kernel = family.floats(2, 6, 5, 2), family.floats(3, 2, 2, 4)
    moves = {"plain": (1, 1), "strided": ((2, 3), 1), "dilated": (1, 2)}
    for (move, (strides, dilations)), padding in product(moves.items(), ["SAME", "VALID"]):
        name, options = f"{move}_{padding.lower()}", {"strides": strides, "padding": padding, "dilations": dilations}
        family.case(f"conv2d_{name}", partial(tf.nn.conv2d, filters=kernel, **options), x)
        family.case(f"conv2d_{name}_open", partial(tf.nn.conv2d, **options), loose(x), loose(kernel))
        y = family.floats(*tf.nn.conv2d(x, kernel, **options).shape)
        if move != "dilated":
            family.case(
                f"back_{name}", partial(tf.nn.conv2d_transpose, filters=kernel, output_shape=x.shape, **options), y
            )
            family.case(
                f"back_{name}_open",
                partial(tf.nn.conv2d_transpose, **options),
                loose(y),
                fixed(kernel),
                fixed(np.int32(x.shape)),
            )
    family.case("conv2d_explicit", lambda x: tf.nn.conv2d(x, kernel, 2, [[0, 0], [1, 2], [0, 3], [0, 0]]), x)
    family.case(
        "conv2d_unranked", lambda x: raw.Conv2D(input=x, filter=kernel, strides=[1] * 4, padding="SAME"), unranked(x)
    )
    family.case("conv2d_grouped", lambda x: tf.nn.conv2d(x, kernel, 1, "VALID"), family.floats(1, 4, 3, 4))
    family.case("conv2d_half", lambda x: tf.nn.conv2d(x, np.float16(kernel), 2, "SAME"), np.float16(x), tolerance=2e-2)
    family.case("conv2d_no_examples", lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), x[:0])
    family.case("conv1d", lambda x: tf.nn.conv1d(x, kernel[:, 0], 2, "SAME"), x[:, :, 0])
    family.case("conv1d_back", lambda y: tf.nn.conv1d_transpose(y, kernel[:, 0], [2, 6, 2], 2), family.floats(2, 3, 4))
    family.case("atrous", lambda x: tf.nn.atrous_conv2d(x, kernel, 2, "SAME"), x)
    family.case("any_rank", lambda x: raw.Conv(input=x, filter=kernel, strides=[1, 2, 1, 1], padding="SAME"), x)
    family.case("depthwise", lambda x: tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"), x)
    family.case(
        "depthwise_dilated",
        lambda x, k: tf.nn.depthwise_conv2d(x, k, [1] * 4, "SAME", dilations=[2, 2]),
        x,
        fixed(kernel),
    )
    back = partial(tf.nn.depthwise_conv2d_backprop_input, x.shape, kernel, strides=[1, 2, 2, 1], padding="SAME")
    family.case("depthwise_back", back, family.floats(2, 3, 3, 8))
    volume, cube = family.floats(1, 4, 3, 4, 2), family.floats(2, 2, 3, 2, 3)
    family.case("conv3d", lambda x: tf.nn.conv3d(x, cube, [1, 2, 1, 2, 1], "SAME"), volume)
    family.case(
        "conv3d_back", lambda y: tf.nn.conv3d_transpose(y, cube, volume.shape, 2, "SAME"), family.floats(1, 2, 2, 2, 3)
    )
    for padding in ["SAME", "VALID"]:
        window = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1], "padding": padding}
        family.case(f"patches_{padding}", partial(tf.image.extract_patches, sizes=[1, 3, 2, 1], **window), loose(x[:1]))
        family.case(f"dilation_{padding}", partial(tf.compat.v1.nn.dilation2d, filter=kernel[..., 0], **window), x)
    family.case(
        "volume_patches", lambda x: tf.extract_volume_patches(x, [1, 2, 2, 1, 1], [1, 2, 2, 3, 1], "SAME"), volume
    )


def pools(family: Family) -> None:
    x, volume = family.floats(2, 5, 6, 2), family.floats(1, 3, 4, 5, 2)
    for (name, pool), padding in product({"max": tf.nn.max_pool, "avg": tf.nn.avg_pool}.items(), ["SAME", "VALID"]):
        family.case(f"{name}_{padding}", partial(pool, ksize=[3, 2], strides=2, padding=padding), x)
        family.case(f"{name}_{padding}_open", partial(pool, ksize=[3, 2], strides=[2, 4], padding=padding), loose(x))
        family.case(f"{name}_{padding}_3d", partial(pool, ksize=2, strides=2, padding=padding), volume)
    family.case("max_integers", lambda x: tf.nn.max_pool(x, 2, 2, "SAME"), np.int32(x * 100))
    family.case("max_explicit", lambda x: tf.nn.max_pool(x, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]), x)
    family.case(
        "max_after_zeros", lambda x: tf.nn.max_pool(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID"), -abs(x)
    )
    family.case("max_channels", lambda x: tf.nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), x)
    family.case("max_v2", lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 1, 2, 1], padding="SAME"), x)
    for batch, padding in product([False, True], ["SAME", "VALID"]):
        pool = partial(tf.nn.max_pool_with_argmax, ksize=3, strides=2, padding=padding, include_batch_in_index=batch)
        family.case(f"argmax_{padding}_{batch}", pool, loose(np.round(x)))


def normalisation(family: Family) -> None:
    x, (scale, offset, mean) = family.floats(2, 3, 3, 3), family.floats(3, 3)
    norm = partial(tf.compat.v1.nn.fused_batch_norm, scale=scale, offset=offset, mean=mean, variance=abs(mean) + 0.5)
    for layout in ["NHWC", "NCHW"]:
        family.case(
            f"batch_norm_{layout}", lambda x, layout=layout: norm(x, data_format=layout, is_training=False)[0], x
        )
        family.case(f"batch_norm_{layout}_training", partial(norm, data_format=layout, exponential_avg_factor=0.25), x)
    family.case("batch_norm_half", lambda x: norm(x, is_training=False)[0], np.float16(x))
    family.case("batch_norm_3d", lambda x: norm(x, data_format="NDHWC", is_training=False)[0], x[None])
    family.case("lrn", tf.nn.local_response_normalization, family.floats(1, 2, 2, 8))
    family.case("lrn_options", lambda x: tf.nn.local_response_normalization(x, 1, 2.0, 0.5, 0.75), x)
    logits, labels = family.floats(3, 4), abs(family.floats(3, 4))
    family.case("cross_entropy", lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y), logits, labels)
    sparse: Callable[..., Any] = lambda x, y: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y)
    family.case("sparse_cross_entropy", sparse, logits, [3, 0, 1])
    family.case("sparse_cross_entropy_negative", sparse, logits, [3, -1, 1], error="-1")


def blocks(family: Family) -> None:
    x, block, ends = family.ints(99, 2, 3, 4, 2), [2, 3], [[1, 0], [0, 2]]
    family.case("space_to_batch", lambda x: tf.space_to_batch(x, block, ends), x)
    family.case("space_to_batch_open", tf.space_to_batch, loose(x), fixed(block), fixed(ends))
    y = family.ints(99, 6, 2, 2, 1, 2)
    family.case("batch_to_space", lambda y: tf.batch_to_space(y, block, ends), y)
    family.case("batch_to_space_open", tf.batch_to_space, loose(y), fixed(block), fixed(ends))
    family.case("space_to_batch_square", lambda x: raw.SpaceToBatch(input=x, paddings=ends, block_size=2), x)
    family.case("space_to_depth", lambda x: tf.nn.space_to_depth(x, 2), loose(family.floats(2, 2, 4, 3)))
    family.case("depth_to_space", lambda x: tf.nn.depth_to_space(x, 2), family.floats(1, 2, 3, 8))


def stretch(family: Family) -> None:
    """Layers that all work with their channels first."""
    wide, narrow, scale = family.floats(3, 3, 2, 4), family.floats(1, 1, 8, 2), family.floats(4)

    def network(x: Any) -> Any:
        y = tf.nn.relu6(tf.nn.conv2d(x, wide, 1, "SAME") * scale + scale)
        y = tf.nn.avg_pool(tf.pad(y, [[0, 0], [0, 1], [1, 0], [0, 0]]), 2, 1, "VALID")
        gated = y * tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True))
        return tf.reduce_mean(tf.nn.conv2d(tf.concat([y, gated], -1), narrow, 2, "SAME"), [1, 2])

    family.case("stretch", network, family.floats(2, 5, 5, 2))


def record(family: Family) -> None:
    for part in (convolutions, pools, normalisation, blocks, stretch):
        part(family)
