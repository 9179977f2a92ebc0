"""Saves the models that stand for a search team's jobs, each with a feed and TensorFlow's answers to it.

python testdata/models/record_search.py
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from record_rankers import save, weights

TOPICS = ["news", "sport", "café", 'a "b": {c}', 'it\'s "both"', "two\nlines"]
ITEMS = [5, -7, (1 << 53) + 1, (1 << 62) + 3, 1 << 53]


def save_function(name: str, module: Any, serve: Any, specs: dict[str, Any], feed: dict[str, Any]) -> None:
    signature = [tf.TensorSpec(shape, dtype, key) for key, (dtype, shape) in specs.items()]
    save(name, module, tf.function(serve, input_signature=signature), feed)


def two_tower() -> None:
    """A Keras ranker on raw keys, with a history of any length on the user's side."""
    tf_keras.utils.set_random_seed(1)
    layers = tf_keras.layers

    def embedded(key: Any, lookup: Any, masked: bool = False) -> Any:
        table = layers.Embedding(lookup.vocabulary_size(), 4, "glorot_normal", mask_zero=masked)
        return (layers.GlobalAveragePooling1D() if masked else layers.Flatten())(table(lookup(key)))

    def tower(name: str, *features: Any) -> Any:
        return layers.Dense(6, name=name)(layers.Dense(8, "relu", name=f"{name}_hidden")(layers.concatenate(features)))

    specs: dict[str, tuple[Any, list[int | None]]] = {
        "user_id": (tf.string, [None, 1]),
        "user_topics": (tf.string, [None, None]),
        "item_id": (tf.int64, [None, 1]),
        "item_topic": (tf.string, [None, 1]),
        "item_price": (tf.float32, [None, 1]),
    }
    x = {key: layers.Input(shape[1:], name=key, dtype=dtype) for key, (dtype, shape) in specs.items()}
    user = tower(
        "user",
        embedded(x["user_id"], layers.StringLookup(vocabulary=["ann", "bob"])),
        embedded(x["user_topics"], layers.StringLookup(vocabulary=TOPICS, mask_token=""), masked=True),
    )
    item = tower(
        "item",
        embedded(x["item_id"], layers.IntegerLookup(vocabulary=ITEMS)),
        embedded(x["item_topic"], layers.StringLookup(vocabulary=TOPICS)),
        tf.math.log1p(x["item_price"]),
    )
    model = tf_keras.Model(x, layers.Dense(1, "sigmoid", name="click")(layers.concatenate([user, item, user * item])))
    module = tf.Module()
    module.state = [*model.variables, *(layer.lookup_table for layer in model.layers if "lookup" in layer.name)]
    feed = {
        "user_id": [["ann"], ["bob"], ["nobody"], ["ann"]],
        "user_topics": [TOPICS[:3], TOPICS[3:], ["other", "news", ""], ["sport", "", ""]],
        "item_id": [[ITEMS[2]], [ITEMS[4]], [ITEMS[1]], [99]],
        "item_topic": [[TOPICS[3]], [TOPICS[4]], ["other"], ["news"]],
        "item_price": [[9.5], [0.1], [20.0], [3.0]],
    }
    save_function(
        "two_tower", module, lambda *ports: {"click": model(dict(zip(specs, ports, strict=True)))}, specs, feed
    )


def cross_encoder() -> None:
    """One transformer block over tokens of any length."""
    rng, module = np.random.default_rng(6), tf.Module()
    module.tokens, module.positions, module.top = weights(rng, 120, 8), weights(rng, 16, 8), weights(rng, 8, 1)
    module.projections = [weights(rng, 8, 8) for _ in range(4)]

    def serve(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        batch, length = tf.unstack(tf.shape(input_ids))
        x = tf.gather(module.tokens, input_ids) + module.positions[:length]
        split = (tf.reshape(tf.tensordot(x, w, 1), [batch, length, 2, 4]) for w in module.projections[:3])
        query, key, value = (tf.transpose(heads, [0, 2, 1, 3]) for heads in split)
        penalty = (1.0 - tf.cast(attention_mask, tf.float32))[:, None, None, :] * -1e4
        mixed = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 2.0 + penalty) @ value
        x += tf.nn.gelu(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [batch, length, 8]) @ module.projections[3])
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return {"logits": ((x - mean) * tf.math.rsqrt(variance + 1e-6))[:, 0] @ module.top}

    specs = dict.fromkeys(["input_ids", "attention_mask"], (tf.int32, [None, None]))
    ids = [[101, 7, 102, 9, 30, 102], [101, 4, 102, 102, 0, 0], [101, 55, 102, 8, 102, 0]]
    feed = {"input_ids": ids, "attention_mask": [[int(token > 0) for token in row] for row in ids]}
    save_function("cross_encoder", module, serve, specs, feed)


def pitfalls() -> None:
    """Each output is something that Vespa's own functions, or its doubles, would get wrong."""
    rng, module = np.random.default_rng(7), tf.Module()
    module.vectors = weights(rng, 9, 3)
    rows = tf.ragged.constant([[1, 2, 2], [], [8], [0, 3, 4, 5]], tf.int64)

    def serve(x: Any, rate: Any, ids: Any, history: Any, row: Any) -> dict[str, Any]:
        top, present = tf.math.top_k(x, 3), tf.where(tf.not_equal(ids, -1))
        sparse = tf.SparseTensor(present, tf.gather_nd(ids, present), tf.shape(ids, tf.int64))
        seen, shifted = tf.gather(module.vectors, tf.where(history < 0, history + 9, history)), 5.0 + rate
        return {
            "softmax": tf.nn.softmax(x * 100.0),
            "first_largest": tf.argmax(x, 1),
            "top_values": top.values,
            "top_indices": top.indices,
            "rounded": tf.round(x) + tf.sign(x) * tf.abs(x) + tf.math.floormod(x, -2.0) + x * 0.0,
            "guarded": tf.where(x > 0.0, tf.math.log(x), -x),
            "percent": tf.cast(rate * 10.0, tf.int32),
            "moved": tf.pad(tf.transpose(tf.reshape(x, [-1, 2, 2]), [0, 2, 1])[:, ::-1], [[0, 0], [1, 0], [0, 0]]),
            "running": tf.cumsum(x, 1, exclusive=True),
            "bag": tf.nn.safe_embedding_lookup_sparse(module.vectors, sparse, combiner="sqrtn", default_id=4),
            "clipped": tf.nn.safe_embedding_lookup_sparse(module.vectors, sparse, max_norm=0.5),
            "counts": tf.reduce_sum(tf.one_hot(tf.sparse.to_dense(sparse, -1), 9), 1),
            "strongest": tf.reduce_max(seen, 1),
            "projected": tf.reduce_sum(tf.tanh(seen @ module.vectors[:3, :2]), 1),
            "latest": (seen + module.vectors[: tf.shape(history)[1]])[:, -1],
            "entries": tf.sparse.reduce_sum(tf.cast(sparse, tf.float32), 1),
            "corner": tf.reshape(x, [-1, 2, 2])[:, 1:][:, :, 1:],
            "leaky": tf.nn.leaky_relu(tf.nn.leaky_relu(tf.reduce_sum(x, 1))),
            "reused": (shifted + 1.0) * shifted,
            "stored": tf.reduce_sum(tf.gather(module.vectors, tf.gather(rows, row)), 1),
        }

    specs: dict[str, tuple[Any, list[int | None]]] = {
        "x": (tf.float32, [None, 4]),
        "rate": (tf.float32, [None]),
        "ids": (tf.int64, [None, 3]),
        "history": (tf.int64, [None, None]),
        "row": (tf.int32, [None]),
    }
    feed = {
        "x": [[2.5, 2.5, -0.5, 1.5], [0.0, -3.0, 4.0, 4.0], [-1.0, -1.0, -1.0, -1.0]],
        "rate": [0.7, 0.9, -0.35],
        "ids": [[3, 3, 8], [-1, -1, -1], [-1, 0, -1]],
        "history": [[1, -1, 4], [0, 0, 7], [-9, 5, 2]],
        "row": [3, 1, 0],
    }
    save_function("pitfalls", module, serve, specs, feed)


def histories() -> None:
    """Arithmetic on ragged features, which TensorFlow broadcasts at run time. One has row lengths for splits."""
    module = tf.Module()
    module.vectors = weights(np.random.default_rng(8), 9, 3)

    def serve(query: Any, items: Any, dwell: Any, splits: Any, tags: Any, lengths: Any, slot: Any) -> dict[str, Any]:
        ids, seconds = (tf.RaggedTensor.from_row_splits(values, splits) for values in (items, dwell))
        seen = tf.gather(module.vectors, ids)
        attention = tf.nn.softmax(tf.reduce_sum(query[:, None, :] * seen, -1))
        return {
            "attended": tf.reduce_sum(attention[..., None] * seen, 1),
            "weighted": tf.reduce_sum(seen * seconds[..., None], 1),
            "mean": tf.nn.safe_embedding_lookup_sparse(module.vectors, ids),
            "through_sparse": tf.nn.safe_embedding_lookup_sparse(module.vectors, ids.to_sparse(), default_id=2),
            "tagged": tf.reduce_sum(tf.gather(module.vectors, tf.RaggedTensor.from_row_lengths(tags, lengths)), 1),
            "picked": tf.gather_nd(query, slot[:, None], batch_dims=1),
        }

    specs: dict[str, tuple[Any, list[int | None]]] = {"query": (tf.float32, [None, 3])}
    specs |= dict.fromkeys(["items", "dwell", "splits", "tags", "lengths", "slot"], (tf.int64, [None]))
    specs["dwell"] = (tf.float32, [None])
    # There are as many items as examples, so that taking one for the other would go unnoticed but for the answers.
    feed = {
        "query": [[0.5, -1.0, 2.0], [1.0, 1.0, 0.0], [-0.3, 0.2, 0.9]],
        "items": [4, 8, 1],
        "dwell": [0.5, 2.0, 3.0],
        "splits": [0, 2, 2, 3],
        "tags": [3, 3, 0, 7],
        "lengths": [0, 3, 1],
        "slot": [2, 0, 1],
    }
    save_function("histories", module, serve, specs, feed)


def recurrent() -> None:
    """Keras 3 layers saved by `tf.saved_model.save`, which exports each of their variables twice."""
    keras.utils.set_random_seed(2)
    layers, module = keras.layers, tf.Module()
    clicks = [layers.Embedding(9, 4, "glorot_normal", mask_zero=True), layers.Bidirectional(layers.LSTM(3))]
    module.clicks = keras.Sequential([layers.Input([4], dtype="int32"), *clicks])
    picture = [layers.Rescaling(1 / 255), layers.Conv2D(2, 2), layers.Flatten()]
    module.picture = keras.Sequential([layers.Input([2, 3, 1], dtype="uint8"), *picture])

    def serve(clicks: Any, picture: Any) -> dict[str, Any]:
        return {"state": module.clicks(clicks), "look": module.picture(picture)}

    specs: dict[str, tuple[Any, list[int | None]]] = {
        "clicks": (tf.int32, [None, 4]),
        "picture": (tf.uint8, [None, 2, 3, 1]),
    }
    feed = {"clicks": [[3, 1, 8, 2], [5, 0, 0, 0]], "picture": (np.arange(12).reshape(2, 2, 3, 1) * 23).tolist()}
    save_function("recurrent", module, serve, specs, feed)


def slate() -> None:
    """Only `own` treats each example on its own."""

    def serve(x: Any) -> dict[str, Any]:
        return {
            "own": tf.reshape(tf.transpose(tf.transpose(x) * 2.0), [-1, 1, 2]),
            "softmax": tf.nn.softmax(x, axis=0),
            "centred": x - tf.reduce_mean(x, 0),
            "scaled": x / tf.cast(tf.shape(x)[0], tf.float32),
            "ranked": x + tf.cast(tf.range(tf.shape(x)[0]), tf.float32)[:, None],
            "reversed": x[::-1],
            "running": tf.cumsum(x),
            "similar": tf.reduce_sum(tf.matmul(x, x, transpose_b=True), 1),
            "scrambled": tf.reshape(tf.transpose(x), [-1, 2]),
            "first": x * x[0],
            "scanned": tf.scan(tf.add, x),
            "until": tf.while_loop(lambda y: tf.reduce_sum(y) < 99.0, lambda y: [y * 2.0], [x])[0],
            "stepped": tf.transpose(tf.scan(lambda state, step: tf.nn.softmax(state + step), tf.transpose(x))),
            "branched": tf.cond(tf.reduce_max(x) > 4.0, lambda: x, lambda: -x),
        }

    save_function("slate", tf.Module(), serve, {"x": (tf.float32, [None, 2])}, {"x": [[1.0, 2.0], [3.0, 5.0]]})


def retriever() -> None:
    """Two towers, whose item side pools a ragged list of tags; their scores; and a brute-force index of six items."""
    rng = np.random.default_rng(5)
    module = tf.Module()
    shapes = [(5, 4), (6, 4), (7, 4), (4, 4), (6, 4)]
    module.state = [tf.Variable(rng.standard_normal(shape).astype(np.float32)) for shape in shapes]
    users, items, tags, layer, candidates = module.state

    def serve(user: Any, item: Any, tag_ids: Any, tag_splits: Any) -> dict[str, Any]:
        query = tf.tanh(tf.gather(users, user))
        pooled = tf.reduce_sum(tf.gather(tags, tf.RaggedTensor.from_row_splits(tag_ids, tag_splits, validate=False)), 1)
        document = tf.matmul(tf.gather(items, item) + pooled, layer)
        product = tf.reduce_sum(query * document, 1)
        scores, best = tf.math.top_k(tf.matmul(query, candidates, transpose_b=True), 2)
        return {
            "click": tf.sigmoid(product * 2 - 1),
            "cosine": product / (tf.norm(query, axis=1) * tf.norm(document, axis=1)),
            "unit": tf.reduce_sum(tf.nn.l2_normalize(query, 1) * tf.nn.l2_normalize(document, 1), 1),
            "distance": tf.reduce_sum(tf.abs(query - document), 1),
            "best_scores": scores,
            "best_items": tf.gather(tf.constant([10, 11, 12, 13, 14, 15]), best),
        }

    specs = {key: (tf.int64, [None]) for key in ["user", "item", "tag_ids", "tag_splits"]}
    feed = {"user": [1, 4, 0], "item": [2, 0, 5], "tag_ids": [3, 3, 6, 1], "tag_splits": [0, 3, 3, 4]}
    save_function("retriever", module, serve, specs, feed)


if __name__ == "__main__":
    two_tower()
    cross_encoder()
    pitfalls()
    histories()
    recurrent()
    slate()
    retriever()
