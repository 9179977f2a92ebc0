"""The models that the benchmarks time. Each is written once, into a folder called WORKLOAD-SCALE under target/bench.

The scale multiplies both what a model holds and the work of one run.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from timing import BUILT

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


def tower(owner: Any, width: int, *widths: int) -> Callable[[Any], Any]:
    """Dense layers with a ReLU between each two."""
    layers = [(variable(owner, a, b), variable(owner, b)) for a, b in itertools.pairwise([width, *widths])]

    def function(x: Any) -> Any:
        for weights, bias in layers[:-1]:
            x = tf.nn.relu(x @ weights + bias)
        return x @ layers[-1][0] + layers[-1][1]

    return function


def interactions(owner: Any, rows: int, examples: int) -> Workload:
    """A ranker in the manner of DLRM: every product of two of its 24 embeddings goes into a tower."""
    tables = [variable(owner, rows, 32) for _ in range(23)]
    numbers_tower, top = tower(owner, 16, 128, 32), tower(owner, 24 * 24 + 32, 512, 256, 1)

    def function(numbers: Any, ids: Any) -> Any:
        summary = numbers_tower(numbers)
        vectors = tf.stack([tf.gather(table, ids[:, at]) for at, table in enumerate(tables)] + [summary], 1)
        products = tf.reshape(tf.matmul(vectors, vectors, transpose_b=True), [-1, 24 * 24])
        return tf.sigmoid(top(tf.concat([products, summary], 1)))

    return function, {
        "numbers": random.random((examples, 16), np.float32),
        "ids": random.integers(rows, size=(examples, 23)),
    }


def ranker(owner: Any, scale: int) -> Workload:
    return interactions(owner, 10_000 * scale, 25 * scale)


def one_example(owner: Any, scale: int) -> Workload:
    return interactions(owner, 1_000 * scale, 1)


def examples(owner: Any, scale: int) -> Workload:
    """Serialised Examples with 40 lists of terms and 40 numbers, of which the model reads half."""
    tables = {f"terms{at}": variable(owner, 2_000 * scale, 16) for at in range(0, 40, 2)}
    numbers = [f"number{at}" for at in range(0, 40, 2)]
    features = dict.fromkeys(tables, tf.io.VarLenFeature(tf.string))
    features |= dict.fromkeys(numbers, tf.io.FixedLenFeature([1], tf.float32, 0.0))
    top = tower(owner, 17 * len(tables), 128, 1)

    def function(serialised: Any) -> Any:
        parsed = tf.io.parse_example(serialised, features)
        columns = [parsed[name] for name in numbers]
        for name, table in tables.items():
            ids = tf.sparse.map_values(tf.strings.to_hash_bucket_fast, parsed[name], table.shape[0])
            columns.append(tf.nn.safe_embedding_lookup_sparse(table, ids))
        return top(tf.concat(columns, 1))

    def example() -> bytes:
        message = tf.train.Example()
        for at in range(40):
            terms = random.integers(100_000, size=random.integers(6)).astype("S")
            message.features.feature[f"terms{at}"].bytes_list.value.extend(terms.tolist())
            message.features.feature[f"number{at}"].float_list.value.append(random.uniform(1, 2))
        # NumPy drops a zero byte at the end of a string, so a feature that has none comes last.
        last = tf.train.Example(features={"feature": {"end": {"bytes_list": {"value": [b"."]}}}})
        return bytes(message.SerializeToString() + last.SerializeToString())

    return function, {"serialised": np.array([example() for _ in range(50 * scale)])}


def features(owner: Any, scale: int) -> Workload:
    """120 named inputs: terms and ids that are looked up, and numbers that are put in buckets."""
    known = {"term": np.char.add(b"t", np.arange(400 * scale).astype("S")), "id": random.permutation(400 * scale) << 24}
    feed = {f"{kind}{at}": random.choice(known[kind], 10 * scale) for kind in known for at in range(40)}
    feed |= {f"number{at}": random.random(10 * scale, np.float32) for at in range(40)}
    owner.vocabularies = {
        name: tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, np.arange(len(keys))), 0)
        for kind, keys in known.items()
        for name in [f"{kind}{at}" for at in range(40)]
    }
    tables, top = [variable(owner, 400 * scale, 8) for _ in feed], tower(owner, 8 * len(feed), 128, 64, 1)

    def row(name: str, x: Any) -> Any:
        if name in owner.vocabularies:
            return owner.vocabularies[name].lookup(x)
        return tf.raw_ops.Bucketize(input=x, boundaries=[at / 40 for at in range(40)])

    def function(*columns: Any) -> Any:
        rows = [row(name, x) for name, x in zip(feed, columns, strict=True)]
        return top(tf.concat([tf.gather(table, at) for table, at in zip(tables, rows, strict=True)], 1))

    return function, feed


def attention(owner: Any, scale: int) -> Workload:
    """Each candidate weighs the 64 items of a history, as in the Deep Interest Network."""
    items, judge, top = variable(owner, 40_000 * scale, 32), tower(owner, 128, 64, 32, 1), tower(owner, 64, 128, 1)

    def function(history: Any, candidate: Any) -> Any:
        keys, query = tf.gather(items, history), tf.gather(items, candidate)
        queries = tf.tile(tf.expand_dims(query, 1), [1, 64, 1])
        logits = tf.squeeze(judge(tf.concat([queries, keys, queries - keys, queries * keys], -1)), -1)
        weights = tf.nn.softmax(tf.where(tf.equal(history, 0), -1e9, logits))
        return top(tf.concat([query, tf.reduce_sum(tf.expand_dims(weights, -1) * keys, 1)], -1))

    ids = random.integers(items.shape[0], size=(20 * scale, 65))
    return function, {"history": ids[:, 1:], "candidate": ids[:, 0]}


def retrieval(owner: Any, scale: int) -> Workload:
    items = variable(owner, 100_000 * scale, 64)
    queries = random.standard_normal((8, 64), np.float32)
    return lambda queries: tf.math.top_k(tf.matmul(queries, items, transpose_b=True), 50).values, {"queries": queries}


def slate(owner: Any, scale: int) -> Workload:
    """Scores lists of 1,000 items, and sorts each."""
    score = tower(owner, 8, 1)
    return lambda lists: tf.sort(score(lists)[..., 0]), {"lists": random.random((6 * scale, 1000, 8), np.float32)}


def of_keras(owner: Any, model: Any, x: Any) -> Workload:
    owner.model = model
    return lambda x: model(x, training=False), {"x": x}


def recurrent(owner: Any, scale: int) -> Workload:
    layers = [
        keras.layers.Embedding(5_000 * scale, 64),
        keras.layers.GRU(64, return_sequences=True),
        keras.layers.LSTM(64),
    ]
    model = keras.Sequential([keras.Input([50], dtype="int32"), *layers, keras.layers.Dense(1)])
    return of_keras(owner, model, np.int32(random.integers(5_000 * scale, size=(3 * scale, 50))))


def transformer(is_masked: bool) -> Any:
    """Six layers of MiniLM's sizes, on 128 tokens."""
    tokens = keras.Input([128], dtype="int32")
    mask = keras.ops.expand_dims(tokens > 0, 1) if is_masked else None
    x = keras.layers.Embedding(30_000, 384)(tokens)
    for _ in range(6):
        x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(12, 32)(x, x, attention_mask=mask))
        x = keras.layers.LayerNormalization()(x + keras.layers.Dense(384)(keras.layers.Dense(1536, "gelu")(x)))
    return keras.Model(tokens, keras.layers.Dense(1)(x[:, 0]))


def encoder(owner: Any, scale: int) -> Workload:
    return of_keras(owner, transformer(False), np.int32(random.integers(30_000, size=(images_at(scale), 128))))


def padded_encoder(owner: Any, scale: int) -> Workload:
    """Half of the tokens are padding."""
    lengths = np.linspace(16, 112, images_at(scale))[:, None]
    tokens = random.integers(1, 30_000, size=(len(lengths), 128)) * (np.arange(128) < lengths)
    return of_keras(owner, transformer(True), np.int32(tokens))


def images_at(scale: int) -> int:
    return max(1, 4 * scale // 10)


def mobilenet(owner: Any, scale: int) -> Workload:
    model = keras.applications.MobileNetV2(weights=None)
    return of_keras(owner, model, random.random((images_at(scale), 224, 224, 3), np.float32))


def resnet(owner: Any, scale: int) -> Workload:
    model = keras.applications.ResNet50(weights=None)
    return of_keras(owner, model, random.random((images_at(scale), 224, 224, 3), np.float32))


def folder_of(name: str, scale: int = 10) -> Path:
    """Has `model` and `feed.npz`."""
    folder = BUILT.with_name("bench") / f"{name}-{scale}"
    if (folder / "feed.npz").exists():
        return folder
    owner = tf.Module()
    owner.variables_made = []
    function, feed = globals()[name](owner, scale)
    types = {key: tf.string if value.dtype.kind == "S" else value.dtype for key, value in feed.items()}
    specs = [tf.TensorSpec((None, *feed[key].shape[1:]), dtype, key) for key, dtype in types.items()]
    signature = tf.function(function, autograph=False).get_concrete_function(*specs)
    tf.saved_model.save(owner, str(folder / "model"), signature)
    np.savez(folder / "feed.npz", **feed)
    return folder
