"""Saves the checkpoint beside this file: two shards, a tensor sliced on both axes, and strings."""

from pathlib import Path

import numpy as np
import tensorflow as tf


def main() -> None:
    grid = np.arange(300, dtype=np.int32).reshape(100, 3)
    shards: list[list[tuple[str, str, object]]] = [
        [("words", "", ["a", "", "été"]), ("scale", "", 0.5), ("grid", "100 3 0,70:-", grid[:70])],
        [("grid", "100 3 70,30:0,1", grid[70:, :1]), ("grid", "100 3 70,30:1,2", grid[70:, 1:])],
    ]
    prefix = Path(__file__).parent / "sliced"
    parts = [f"{prefix}_parts/{number}" for number in range(len(shards))]
    for part, entries in zip(parts, shards):
        names, specs, values = zip(*entries)
        tf.raw_ops.SaveV2(prefix=part, tensor_names=names, shape_and_slices=specs, tensors=values)
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(prefix))


if __name__ == "__main__":
    main()
