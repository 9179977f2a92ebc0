"""Writes the models of `cargo xtask bench`. Each argument is a folder called WORKLOAD-SCALE.

The scale multiplies both what the model holds and the work of one run.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Workload = tuple[Callable[..., Any], dict[str, Any]]
random = np.random.default_rng(0)


def variable(owner: Any, *shape: int) -> Any:
    owner.variables_made.append(tf.Variable(random.normal(0, 0.05, shape).astype(np.float32)))
    return owner.variables_made[-1]


def sharded_table(owner: Any, scale: int) -> Workload:
    ids = (random.permutation(200_000 * scale) + 1) * 7919
    owner.tables = [
        tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, np.zeros(8, "f"), 0, -1) for _ in range(4)
    ]
    for number, table in enumerate(owner.tables):
        own = ids[ids % 4 == number]
        table.insert(own, random.random((own.size, 8), np.float32))

    def function(ids: Any) -> Any:
        shard = tf.cast(tf.abs(ids) % 4, tf.int32)
        places, parts = tf.dynamic_partition(tf.range(tf.size(ids)), shard, 4), tf.dynamic_partition(ids, shard, 4)
        return tf.dynamic_stitch(places, [table.lookup(part) for table, part in zip(owner.tables, parts, strict=True)])

    return function, {"ids": ids[: 10_000 * scale]}


def vocabulary(owner: Any, scale: int) -> Workload:
    terms = np.char.add(b"query term ", random.permutation(100_000 * scale).astype("S"))
    owner.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(terms, np.arange(terms.size)), -1)
    return lambda terms: owner.table.lookup(terms), {"terms": random.choice(terms, 10_000 * scale)}


def ragged_gather(owner: Any, scale: int) -> Workload:
    lengths = random.poisson(16, 100_000 * scale)
    owner.parts = [tf.Variable(np.arange(lengths.sum())), tf.Variable(np.cumsum(np.append(0, lengths)))]

    def function(users: Any) -> Any:
        return tf.gather(tf.RaggedTensor.from_row_splits(*owner.parts, validate=False), users).values

    return function, {"users": random.choice(lengths.size, 2_000 * scale)}


def bag(owner: Any, scale: int) -> Workload:
    embeddings = variable(owner, 100_000 * scale, 48)
    feed = {"ids": random.choice(100_000 * scale, 10_000 * scale), "bags": np.arange(10_000 * scale) // 20}
    return lambda ids, bags: tf.sparse.segment_mean(embeddings, ids, bags), feed


def perceptron(owner: Any, scale: int) -> Workload:
    layers = [(variable(owner, 512, 512), variable(owner, 512)) for _ in range(3 * scale)]

    def function(x: Any) -> Any:
        for weights, bias in layers:
            x = tf.nn.relu(x @ weights + bias)
        return x

    return function, {"x": random.random((64, 512), np.float32)}


def convolution(owner: Any, scale: int) -> Workload:
    filters = [variable(owner, 3, 3, 64, 64) for _ in range(2 * scale)]

    def function(image: Any) -> Any:
        for weights in filters:
            image = tf.nn.relu6(tf.nn.conv2d(image, weights, 1, "SAME"))
        return image

    return function, {"image": random.random((1, 56, 56, 64), np.float32)}


def chain(_: Any, scale: int) -> Workload:
    """Many tiny nodes, for the cost of a node itself."""

    def function(x: Any) -> Any:
        for _ in range(1_000 * scale):
            x = tf.tanh(x) + x
        return x

    return function, {"x": random.random((1, 4), np.float32)}


def write(folder: Path) -> None:
    name, scale = folder.name.rsplit("-", 1)
    owner = tf.Module()
    owner.variables_made = []
    function, feed = globals()[name](owner, int(scale))
    types = {key: tf.string if value.dtype.kind == "S" else value.dtype for key, value in feed.items()}
    specs = [tf.TensorSpec((None, *feed[key].shape[1:]), dtype, key) for key, dtype in types.items()]
    signature = tf.function(function, autograph=False).get_concrete_function(*specs)
    tf.saved_model.save(owner, str(folder / "model"), signature)
    np.savez(folder / "feed.npz", **feed)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        write(Path(argument))
