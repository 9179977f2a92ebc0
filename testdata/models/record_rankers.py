"""Saves the small models in this folder, each with a feed and TensorFlow's answers to it.

python testdata/models/record_rankers.py
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

HERE = Path(__file__).resolve().parent
GENRES = ["drama", "comedy", "thriller", "documentary", "sci-fi", "film noir"]
USERS = 50
RANKER_FEED = {"user": [7, 7, 41], "genre": ["drama", "polka", "sci-fi"], "price": [[9.5], [3.0], [20.0]]}


def weights(rng: np.random.Generator, *shape: int) -> Any:
    return tf.Variable(np.round(rng.standard_normal(shape) * 0.5, 3).astype(np.float32))


def save(name: str, module: Any, signatures: Any, feed: dict[str, Any]) -> None:
    folder = HERE / name
    shutil.rmtree(folder / "model", ignore_errors=True)
    tf.saved_model.save(module, str(folder / "model"), signatures)
    (folder / "model" / "fingerprint.pb").unlink(missing_ok=True)
    loaded = tf.saved_model.load(str(folder / "model"))
    serve = loaded.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    answers = serve(**{key: tf.constant(value, specs[key].dtype) for key, value in feed.items()})
    (folder / "feed.json").write_text(json.dumps(feed) + "\n")
    (folder / "answers.json").write_text(json.dumps({k: v.numpy().tolist() for k, v in sorted(answers.items())}) + "\n")


def ranker(name: str, user_port: str = "user", change: Callable[[Any], None] | None = None, rows: int = 7) -> None:
    """A vocabulary file, two embeddings and a perceptron. `change` edits the weights, as a retraining would."""
    rng, module = np.random.default_rng(1), tf.Module()
    # The graph records this path, so it is relative.
    vocabulary = Path("genres.txt")
    vocabulary.write_text("".join(f"{genre}\n" for genre in GENRES))
    lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
    module.genres = tf.lookup.StaticHashTable(lines, len(GENRES))
    module.users, module.hidden, module.top = weights(rng, USERS, 4), weights(rng, 9, 8), weights(rng, 8, 1)
    module.hidden_bias, module.genre_vectors = weights(rng, 8), weights(rng, rows, 4)
    if change:
        change(module)

    def serve(user: Any, genre: Any, price: Any) -> dict[str, Any]:
        with tf.name_scope("user_embedding"):
            users = tf.gather(module.users, user)
        with tf.name_scope("genre_embedding"):
            genres = tf.gather(module.genre_vectors, module.genres.lookup(genre))
        with tf.name_scope("features"):
            features = tf.concat([users, genres, tf.math.log1p(price)], axis=1)
        with tf.name_scope("hidden"):
            hidden = tf.nn.relu(tf.nn.bias_add(features @ module.hidden, module.hidden_bias))
        with tf.name_scope("top"):
            return {"score": tf.sigmoid(hidden @ module.top)}

    specs = [
        tf.TensorSpec([None], tf.int64, user_port),
        tf.TensorSpec([None], tf.string, "genre"),
        tf.TensorSpec([None, 1], tf.float32, "price"),
    ]
    feed = {user_port if key == "user" else key: value for key, value in RANKER_FEED.items()}
    if rows <= len(GENRES):
        feed["genre"] = GENRES[:3]
    save(name, module, tf.function(serve, input_signature=specs), feed)
    vocabulary.unlink()


def nudge(module: Any) -> None:
    module.hidden.assign(module.hidden * 1.01)


def shuffle(module: Any) -> None:
    module.users.assign(np.random.default_rng(2).permutation(module.users.numpy()))


def diverge(module: Any) -> None:
    module.users[3, 1].assign(np.nan)


def hashed() -> None:
    """Preprocessing that no target has, with a table and a branch before it, and an embedding after it."""
    rng, module = np.random.default_rng(3), tf.Module()
    module.aliases = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["nyc"], ["new york"]), "")
    module.vectors, module.scale = weights(rng, 20, 3), tf.Variable(2, dtype=tf.int64)

    def serve(city: Any, visits: Any, boost: Any) -> dict[str, Any]:
        alias = module.aliases.lookup(city)
        name = tf.where(tf.equal(alias, ""), city, alias)
        name = tf.cond(tf.size(name) > 0, lambda: tf.strings.strip(name), lambda: name)
        key = tf.strings.join([name, tf.as_string(visits * module.scale)], "/")
        vectors = tf.gather(module.vectors, tf.strings.to_hash_bucket_fast(key, 20))
        return {"score": tf.reduce_sum(vectors, axis=1) * boost}

    dtypes = {"city": tf.string, "visits": tf.int64, "boost": tf.float32}
    specs = [tf.TensorSpec([None], dtype, key) for key, dtype in dtypes.items()]
    feed = {"city": ["nyc", " oslo ", "new york"], "visits": [1, 2, 1], "boost": [1.0, 2.0, 0.5]}
    save("hashed", module, tf.function(serve, input_signature=specs), feed)


def counter() -> None:
    """Each run counts its keys in a dense table whose empty key is 0, and adds to a variable in a loop."""
    module = tf.Module()
    module.counts = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, 0, -1, initial_num_buckets=8)
    module.counts.insert(tf.constant([5], tf.int64), tf.constant([100], tf.int64))
    module.total = tf.Variable(10, dtype=tf.int64)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "keys")])
    def count(keys: Any) -> dict[str, Any]:
        for key in keys:
            module.total.assign_add(key)
        module.counts.insert(keys, module.counts.lookup(keys) + 1)
        return {"counts": module.counts.lookup(keys), "total": module.total.read_value()}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "keys")])
    def peek(keys: Any) -> dict[str, Any]:
        return {"counts": module.counts.lookup(keys)}

    save("counter", module, {"serving_default": count, "peek": peek}, {"keys": [5, 6]})


def sharded() -> None:
    """Three dense table shards behind a padded batch, and an embedding partitioned in both of TensorFlow's ways."""
    rng, module = np.random.default_rng(4), tf.Module()
    keys = np.array([10, 11, 12, -13, 1 << 53, (1 << 53) + 1, -(1 << 63)])
    module.shards = []
    for shard in range(3):
        own = keys[np.abs(keys) % 3 == shard]
        table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, [0.5, -1.0], 0, -1, initial_num_buckets=8)
        table.insert(own, weights(rng, len(own), 2))
        module.shards.append(table)
    module.parts = [weights(rng, rows, 2) for rows in (4, 4, 3)]

    def serve(keys: Any, ids: Any) -> dict[str, Any]:
        count = tf.size(keys)
        padded = tf.reshape(tf.pad(keys, [[0, 16 - count]], constant_values=1), [16])
        owner = tf.cast(tf.abs(padded) % 3, tf.int32)
        found = [t.lookup(part) for t, part in zip(module.shards, tf.dynamic_partition(padded, owner, 3), strict=True)]
        lookup = tf.compat.v1.nn.embedding_lookup
        return {
            "vectors": tf.dynamic_stitch(tf.dynamic_partition(tf.range(16), owner, 3), found)[:count],
            "by_remainder": lookup(module.parts, ids, "mod"),
            "by_range": lookup(module.parts, ids, "div"),
        }

    specs = [tf.TensorSpec([None], tf.int64, key) for key in ("keys", "ids")]
    feed = {"keys": [*keys.tolist(), 14, 13], "ids": [0, 3, 4, 5, 7, 8, 9, 10, 10]}
    save("sharded", module, tf.function(serve, input_signature=specs), feed)


def bags() -> None:
    """Sparse and ragged features, and serialised Examples, each pooled over one embedding."""
    module = tf.Module()
    module.vectors = weights(np.random.default_rng(5), 12, 3)

    def pooled(indices: Any, ids: Any, scales: Any, shape: Any, tokens: Any, splits: Any) -> dict[str, Any]:
        sparse = [tf.SparseTensor(indices, values, shape) for values in (ids, scales)]
        ragged = tf.RaggedTensor.from_row_splits(tf.gather(module.vectors, tokens), splits)
        return {
            "weighted": tf.nn.embedding_lookup_sparse(module.vectors, *sparse, combiner="sum"),
            "mean": tf.nn.safe_embedding_lookup_sparse(module.vectors, sparse[0], combiner="mean"),
            "ragged": tf.reduce_sum(ragged, axis=1),
        }

    def parsed(examples: Any) -> dict[str, Any]:
        spec = {"ids": tf.io.VarLenFeature(tf.int64), "age": tf.io.FixedLenFeature([1], tf.float32)}
        features = tf.io.parse_example(examples, spec)
        return {"score": tf.nn.safe_embedding_lookup_sparse(module.vectors, features["ids"]) * features["age"]}

    shapes: dict[str, Any] = {"indices": [None, 2], "ids": [None], "scales": [None], "shape": [2]}
    shapes |= {"tokens": [None], "splits": [None]}
    specs = [tf.TensorSpec(shape, tf.float32 if key == "scales" else tf.int64, key) for key, shape in shapes.items()]
    signatures = {
        "serving_default": tf.function(pooled, input_signature=specs),
        "examples": tf.function(parsed, input_signature=[tf.TensorSpec([None], tf.string, "examples")]),
    }
    feed: dict[str, Any] = {"indices": [[0, 0], [0, 1], [2, 0]], "ids": [3, 3, 11], "scales": [0.5, 2.0, -1.0]}
    save("bags", module, signatures, feed | {"shape": [3, 2], "tokens": [1, 2, 2, 9], "splits": [0, 0, 3, 4]})


def main() -> None:
    ranker("ranker")
    ranker("ranker_retrained", change=nudge)
    ranker("ranker_shuffled", change=shuffle)
    ranker("ranker_renamed", user_port="user_id")
    ranker("ranker_broken", change=diverge, rows=4)
    hashed()
    counter()
    sharded()
    bags()


if __name__ == "__main__":
    main()
