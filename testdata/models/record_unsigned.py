"""Records `unsigned`, a SavedModel with functions but no signature, and prints TensorFlow's answers for the tests."""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf


def build(vocabulary: Path) -> Any:
    """Its functions capture variables of one name, a constant, a table from a file and one from the checkpoint."""
    module = tf.Module()
    module.parts = {"a/b.c": [tf.Variable([1.0, 2.0, 3.0]), tf.Variable([10.0, 20.0, 30.0])]}
    module.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1), 2
    )
    module.boosts = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    module.boosts.insert(["red"], [0.5])
    offsets = tf.range(200.0)

    def call(features: dict[str, Any], training: bool = False) -> Any:
        small, large = module.parts["a/b.c"]
        ids = module.words.lookup(features["word"])
        score = tf.gather(large, ids) * features["weight"] - tf.gather(small, ids) + tf.gather(offsets, ids)
        return {"score": score * (0 if training else 1), "boost": module.boosts.lookup(features["word"])}

    module.__call__ = tf.function(call)
    specs = {"word": tf.TensorSpec([None], tf.string, "word"), "weight": tf.TensorSpec([None], name="weight")}
    for training in (True, False):
        module.__call__.get_concrete_function(specs, training)
    module.total = tf.function(lambda rows: tf.reduce_sum(rows, 1), input_signature=[tf.RaggedTensorSpec([None, None])])
    return module


def main() -> None:
    folder = str(Path(__file__).parent / "unsigned" / "model")
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = Path(scratch) / "words.txt"
        vocabulary.write_text("red\ngreen\n")
        tf.saved_model.save(build(vocabulary), folder, signatures={})
    loaded = tf.saved_model.load(folder)
    print(loaded.__call__({"word": tf.constant(["green", "red", "blue"]), "weight": tf.constant([1.0, 2.0, 3.0])}))
    print(loaded.total(tf.ragged.constant([[1.0, 2.0], [4.0]])))


if __name__ == "__main__":
    main()
