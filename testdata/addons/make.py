"""Saves models with TensorFlow Recommenders Addons, and records its answers: `python testdata/addons/make.py`.

It needs tensorflow-recommenders-addons 0.7.2, which needs TensorFlow 2.15. Each model gets a folder, with the
SavedModel, a feed and the answers to it.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

HERE = Path(__file__).parent
KNOWN = [3, -8, 4, 0, 2**53 + 1]
FEED = [4, 7, 2**53 + 1, 2**53, -8, 4, 0, 3]
VECTORS = np.arange(10, dtype=np.float32).reshape(5, 2) / 4


def table(name: str, shards: int, saver: Any = None) -> Any:
    creator = de.CuckooHashTableCreator(saver=saver)
    devices = ["/CPU:0"] * shards
    variable = de.get_variable(name, dim=2, devices=devices, initializer=-1.0, init_size=8, kv_creator=creator)
    variable.upsert(tf.constant(KNOWN, tf.int64), VECTORS)
    return variable


def save(name: str, variable: Any, serve: Any) -> None:
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    module = tf.Module()
    module.variable = variable
    function = tf.function(serve, input_signature=[tf.TensorSpec([None], tf.int64, "ids")])
    options = tf.saved_model.SaveOptions(namespace_whitelist=["TFRA"])
    tf.saved_model.save(module, str(folder / "model"), function.get_concrete_function(), options)
    (folder / "model/fingerprint.pb").unlink()
    answers = {key: value.numpy().tolist() for key, value in function(tf.constant(FEED, tf.int64)).items()}
    (folder / "feed.json").write_text(json.dumps({"ids": FEED}) + "\n")
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


def main() -> None:
    sharded = table("sharded", 3)

    def read(ids: Any) -> Any:
        vectors, exists = sharded.lookup(ids, return_exists=True)
        return {"vectors": sharded.lookup(ids), "again": vectors, "exists": tf.cast(exists, tf.int32)}

    save("sharded", sharded, read)

    written = table("written", 1)

    def write(ids: Any) -> Any:
        written.remove(ids[:1])
        written.upsert(ids[1:2], [[5.0, 6.0]])
        results = {"vectors": written.lookup(ids), "size": written.size()}
        written.clear()
        return {**results, "when_cleared": written.lookup(ids)}

    save("written", written, write)

    in_files = table("in_files", 2, de.FileSystemSaver())
    save("in_files", in_files, lambda ids: {"vectors": in_files.lookup(ids)})

    bags = de.shadow_ops.ShadowVariable(table("bags", 2), trainable=False)

    def combine(ids: Any) -> Any:
        sparse = tf.RaggedTensor.from_row_lengths(ids, [3, 0, tf.size(ids) - 3]).to_sparse()
        return {
            "unique": de.shadow_ops.embedding_lookup_unique(bags, ids, 2),
            "sum": de.embedding_lookup_sparse(bags, sparse, None, name="sum", combiner="sum"),
            "mean": de.safe_embedding_lookup_sparse(bags, sparse, name="mean", default_id=4),
        }

    save("bags", [bags, bags.params], combine)

    layer = de.keras.layers.SquashedEmbedding(2, initializer=tf.keras.initializers.Constant(-1.0), init_capacity=8)
    layer.params.upsert(tf.constant(KNOWN, tf.int64), VECTORS)
    save("layer", layer, lambda ids: {"vectors": layer(tf.reshape(ids, [-1, 2]))})

    # Trained in two shards and served from one, which then loads every file.
    merged = table("merged", 1, de.FileSystemSaver())
    save("merged", merged, lambda ids: {"vectors": merged.lookup(ids)})
    files = "model/variables/TFRADynamicEmbedding"
    shutil.rmtree(HERE / "merged" / files)
    (HERE / "merged" / files).mkdir()
    for file in (HERE / "in_files" / files).iterdir():
        shutil.copy(file, HERE / "merged" / files / file.name.replace("in_files", "merged"))


if __name__ == "__main__":
    main()
