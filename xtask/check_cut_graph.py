"""Runs a cut-off GraphDef in TensorFlow, and compares with what `tfport encode` made of the same feed.

python check_cut_graph.py MANIFEST FEED.npz ENCODED.npz
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def main() -> None:
    manifest_path, feed_path, encoded_path = map(Path, sys.argv[1:])
    manifest, feed, encoded = json.loads(manifest_path.read_text()), np.load(feed_path), np.load(encoded_path)
    graph_def = tf.compat.v1.GraphDef.FromString((manifest_path.parent / manifest["preprocess"]).read_bytes())
    sources = manifest["source"]["inputs"].items()
    values = {port["tensor"]: feed[name] for name, port in sources if "tensor" in port}
    wanted = {name: port["tensor"] for name, port in manifest["inputs"].items() if "tensor" in port}
    if not wanted:
        sys.exit(f"{manifest_path}: nothing was cut off")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        # Twice, since each run fills the tables again.
        for _ in range(2):
            for name, answer in session.run(wanted, values).items():
                np.testing.assert_array_equal(np.asarray(answer).astype(encoded[name].dtype), encoded[name], name)
    print(f"TensorFlow agrees on {len(wanted)} tensors of {manifest['preprocess']}")


if __name__ == "__main__":
    main()
