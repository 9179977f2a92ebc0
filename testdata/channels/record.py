"""Writes the checkpoint of tagger.yaml with TensorFlow 2.22: `python testdata/channels/record.py`."""

from pathlib import Path

import numpy as np
import tensorflow as tf

# The second matrix is as training leaves it, with a spare last row.
matrices = {
    "tagger/fixed_embedding_matrix_0/trimmed": np.arange(10, dtype=np.float32).reshape(5, 2),
    "tagger/fixed_embedding_matrix_2": np.arange(12, dtype=np.float32).reshape(4, 3) / 2,
}
tf.raw_ops.SaveV2(
    prefix=str(Path(__file__).parent / "model.ckpt"),
    tensor_names=list(matrices),
    shape_and_slices=[""] * len(matrices),
    tensors=list(matrices.values()),
)
