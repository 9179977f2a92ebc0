"""Saves a TensorFlow Ranking model for each format of list, and records its answers: `python testdata/addons/ranking.py`.

It needs tensorflow-ranking 0.5.5, which needs TensorFlow 2.15.
"""

import base64
import json
import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_ranking as tfr
from tensorflow_serving.apis import input_pb2

HERE = Path(__file__).parent
CONTEXT = {"query": tf.io.VarLenFeature(tf.string), "hour": tf.io.FixedLenFeature([1], tf.int64, [12])}
EXAMPLE = {"tags": tf.io.VarLenFeature(tf.int64), "price": tf.io.FixedLenFeature([1], tf.float32, [0.5])}

Features = dict[str, list[Any]]
# Lists of unequal length, one of them empty, with features that are missing.
LISTS: list[tuple[Features, list[Features]]] = [
    (
        {"query": [b"tea", b"pot"], "hour": [7]},
        [{"tags": [1, 3], "price": [1.5]}, {"tags": [2], "price": [0.25]}, {"price": [3.0]}],
    ),
    ({"query": [b"rum"]}, [{"tags": [0, 0, 4], "price": [-2.0]}]),
    ({"hour": [23]}, []),
]


def feature(values: list[Any]) -> Any:
    if not values:
        return tf.train.Feature()
    kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
    return tf.train.Feature(**{kind: {"value": values}})


def example(features: Features) -> Any:
    return tf.train.Example(features={"feature": {key: feature(values) for key, values in features.items()}})


def list_with_context(context: Features, items: list[Features]) -> Any:
    return input_pb2.ExampleListWithContext(context=example(context), examples=map(example, items))


def example_in_example(context: Features, items: list[Features]) -> Any:
    serialised = [example(item).SerializeToString(deterministic=True) for item in items]
    inner = example(context).SerializeToString(deterministic=True)
    return example({"serialized_context": [inner], "serialized_examples": serialised})


def sequence_example(context: Features, items: list[Features]) -> Any:
    lists = {key: tf.train.FeatureList(feature=[feature(item.get(key, [])) for item in items]) for key in EXAMPLE}
    return tf.train.SequenceExample(context=example(context).features, feature_lists={"feature_list": lists})


class Ranker(tf.Module):
    def __init__(self, data_format: str) -> None:
        self.data_format = data_format
        self.tags = tf.Variable(tf.random.stateless_normal([5, 2], [1, 2]))
        self.tower = tfr.keras.layers.create_tower([3], 1, activation=tf.nn.tanh)

    def scores(self, lists: Any, list_size: int | None) -> dict[str, Any]:
        parse = tfr.data.make_parsing_fn(
            self.data_format, list_size, CONTEXT, EXAMPLE, size_feature_name="size", mask_feature_name="mask"
        )
        parsed = parse(lists)
        words = tf.sparse.map_values(tf.strings.to_hash_bucket_fast, parsed["query"], 5)
        context = {
            "query": tf.nn.safe_embedding_lookup_sparse(self.tags, words),
            "hour": tf.cast(parsed["hour"], tf.float32) / 24,
        }
        items = {"tags": tf.nn.safe_embedding_lookup_sparse(self.tags, parsed["tags"]), "price": parsed["price"]}
        flat_context, flat_items = tfr.keras.layers.FlattenList()((context, items, parsed["mask"]))
        logits = self.tower(tf.concat([*flat_context.values(), *flat_items.values()], 1))
        return {
            "scores": tfr.keras.layers.RestoreList()((logits, parsed["mask"])),
            "size": parsed["size"],
            "price": parsed["price"],
        }

    def serve(self, lists: Any) -> dict[str, Any]:
        """As the lists come, cut to two items, and padded to four."""
        sizes = {"whole": None, "cut": 2, "padded": 4}
        return {f"{name}_{key}": value for name in sizes for key, value in self.scores(lists, sizes[name]).items()}


def save(name: str, data_format: str, message: Any) -> None:
    tf.keras.utils.set_random_seed(0)
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    ranker = Ranker(data_format)
    serve = tf.function(ranker.serve, input_signature=[tf.TensorSpec([None], tf.string, "lists")])
    lists = [message(context, items).SerializeToString(deterministic=True) for context, items in LISTS]
    answers = {key: value.numpy().tolist() for key, value in serve(tf.constant(lists)).items()}
    # Only the variables are tracked, so that Keras saves no function for each layer.
    root = tf.train.Checkpoint(weights=list(serve.get_concrete_function().variables))
    tf.saved_model.save(root, str(folder / "model"), serve.get_concrete_function())
    (folder / "model/fingerprint.pb").unlink()
    feed = {"lists": [{"b64": base64.b64encode(one).decode()} for one in lists]}
    (folder / "feed.json").write_text(json.dumps(feed) + "\n")
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    save("list_with_context", tfr.data.ELWC, list_with_context)
    save("example_in_example", tfr.data.EIE, example_in_example)
    save("sequence_example", tfr.data.SEQ, sequence_example)
