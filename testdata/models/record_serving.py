"""Saves the models that the serving tests use, each with many requests and TensorFlow's answers to them.

python testdata/models/record_serving.py
"""

import base64
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from record_rankers import weights

HERE = Path(__file__).resolve().parent
ITEMS = 30
WORDS = [b"red", b"green", b"a\0z", b"a", b"\xff\xfe", b""]


def stored(tensor: Any) -> dict[str, Any]:
    """Strings may be any bytes, so they are in base64."""
    cells = np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None).ravel().tolist()
    data = [base64.b64encode(cell).decode() for cell in cells] if tensor.dtype == tf.string else cells
    return {"dtype": tensor.dtype.name, "shape": tensor.shape.as_list(), "data": data}


def save(name: str, module: Any, serve: Any, requests: dict[str, dict[str, Any]]) -> None:
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    tf.saved_model.save(module, str(folder / "model"), serve)
    (folder / "model" / "fingerprint.pb").unlink(missing_ok=True)
    loaded = tf.saved_model.load(str(folder / "model"))
    signature = loaded.signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    with open(folder / "requests.jsonl", "w") as file:
        for title, request in requests.items():
            inputs = {key: tf.constant(value, specs[key].dtype) for key, value in request.items()}
            try:
                outputs = {key: stored(value) for key, value in sorted(signature(**inputs).items())}
            except tf.errors.InvalidArgumentError:
                outputs = None
            line = {"name": title, "inputs": {key: stored(value) for key, value in inputs.items()}, "outputs": outputs}
            print(json.dumps(line), file=file)


def hashed_rows(table: Any, strings: Any) -> Any:
    return tf.gather(table, tf.strings.to_hash_bucket_fast(strings, table.shape[0]))


def shop() -> None:
    """A user with a ragged history and sparse tags, who may be one for many items."""
    rng = np.random.default_rng(11)
    module = tf.Module()
    module.users, module.items, module.tags = (weights(rng, rows, 4) for rows in (17, ITEMS, 13))

    def serve(user: Any, history: Any, tags: Any, item: Any, scale: Any) -> dict[str, Any]:
        seen = tf.reduce_sum(tf.gather(module.items, history), axis=1)
        tagged = tf.math.unsorted_segment_sum(
            hashed_rows(module.tags, tags.values), tags.indices[:, 0], tags.dense_shape[0]
        )
        taste = hashed_rows(module.users, user) + seen + tagged
        return {"score": tf.reduce_sum(taste * tf.gather(module.items, item), axis=1) * scale, "label": user + "!"}

    def request(users: int, items: int, **changes: Any) -> dict[str, Any]:
        def words(count: int) -> Any:
            return np.array([WORDS[at] for at in rng.integers(len(WORDS), size=count)], object)

        lengths = rng.integers(4, size=users)
        places = np.argwhere(rng.random((users, 3)) < 0.5)
        return {
            "user": words(users),
            "history": rng.integers(ITEMS, size=lengths.sum()),
            "history_1": np.cumsum([0, *lengths]),
            "tags": places,
            "tags_1": words(len(places)),
            "tags_2": [users, 3],
            "item": rng.integers(ITEMS, size=items),
            "scale": 0.5,
        } | changes

    requests = {f"ordinary {number}": request(1 + number % 3, 1 + number % 3) for number in range(12)}
    requests["other scale"] = request(2, 2, scale=3.0)
    requests["one user"] = request(1, 5)
    requests["empty"] = request(0, 0)
    requests["bad item"] = request(2, 2, item=[1, ITEMS])
    # Among other requests, these would point into the next one's rows.
    requests["bad tag"] = request(1, 1, tags=[[1, 0]], tags_1=[b"red"])
    requests["bad splits"] = request(2, 2, history=[1, 2], history_1=[0, 1, 3])
    specs = [
        tf.TensorSpec([None], tf.string, "user"),
        tf.RaggedTensorSpec([None, None], tf.int64),
        tf.SparseTensorSpec([None, None], tf.string),
        tf.TensorSpec([None], tf.int64, "item"),
        tf.TensorSpec([], tf.float32, "scale"),
    ]
    save("shop", module, tf.function(serve, input_signature=specs), requests)


def example(**features: list[Any]) -> bytes:
    message = tf.train.Example()
    for key, values in features.items():
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        getattr(message.features.feature[key], kind).value.extend(values)
    return bytes(message.SerializeToString(deterministic=True))


def examples() -> None:
    """Serialised Examples with a feature of each kind, and a label that nothing reads."""
    rng = np.random.default_rng(12)
    module = tf.Module()
    module.cities, module.words, module.items = (weights(rng, rows, 4) for rows in (17, 13, ITEMS))
    module.top = weights(rng, 13, 1)
    features = {
        "city": tf.io.FixedLenFeature([], tf.string),
        "price": tf.io.FixedLenFeature([1], tf.float32, [1.0]),
        "words": tf.io.VarLenFeature(tf.string),
        "seen": tf.io.RaggedFeature(tf.int64),
        "label": tf.io.FixedLenFeature([], tf.int64, 0),
    }

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples: Any) -> dict[str, Any]:
        parsed = tf.io.parse_example(examples, features)
        words = parsed["words"]
        rows = hashed_rows(module.words, words.values)
        parts = [
            hashed_rows(module.cities, parsed["city"]),
            tf.math.unsorted_segment_sum(rows, words.indices[:, 0], words.dense_shape[0]),
            tf.reduce_sum(tf.gather(module.items, parsed["seen"]), axis=1),
            parsed["price"],
        ]
        return {"score": tf.sigmoid(tf.concat(parts, 1) @ module.top)}

    first = example(city=[b"oslo"], price=[0.5], words=[b"red", b"a\0z"], seen=[0, 7], label=[1])
    second = example(city=[b"\xff"])
    batches = {
        "two": [first, second],
        "one": [first],
        "no entries": [second],
        "text": [example(city=[b"oslo"], words=[b"red"], seen=[7])],
        "empty": [],
        "bad item": [example(city=[b"oslo"], seen=[ITEMS])],
        "no city": [example(price=[2.0])],
        "not an example": [b"\x0a\x7f"],
    }
    save("examples", module, serve, {name: {"examples": np.array(batch, object)} for name, batch in batches.items()})


if __name__ == "__main__":
    shop()
    examples()
