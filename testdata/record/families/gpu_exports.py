"""The cuDNN nodes that Keras writes on a machine with a GPU, with the answers of the same layers on the CPU."""

from itertools import product
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

from recorder import Family, Feed

MASK = np.array([[1, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0]], bool)
CUDA = {"is_cuda_build": True, "is_rocm_build": False}


def case(family: Family, kind: str, op: str, masked: bool, backwards: bool) -> None:
    """The ops before the third take no lengths, and only input whose first axis is time."""
    is_old = op != "CudnnRNNV3"
    x = family.floats(3, 4, 2)
    states = [family.floats(3, 5) for _ in range(1 + (kind == "LSTM"))]
    settings = {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
    layer = getattr(keras.layers, kind)(5, go_backwards=backwards, **settings)
    layer.build(x.shape)
    weights = [family.floats(*weight.shape) / 2 for weight in layer.get_weights()]
    layer.set_weights(weights)
    initial = [tf.constant(state) for state in states]
    answers = [answer.numpy() for answer in layer(x, mask=tf.constant(MASK) if masked else None, initial_state=initial)]
    cudnn = getattr(tf.raw_ops, op)

    def node(sequence_lengths: Any, time_major: bool, **operands: Any) -> Any:
        if is_old:
            return *cudnn(**operands)[:3], None, None
        return cudnn(sequence_lengths=sequence_lengths, time_major=time_major, **operands)

    def turned(sequences: Any) -> Any:
        return tf.transpose(sequences, [1, 0, 2]) if is_old else sequences

    def exported(x: Any, mask: Any, *states: Any) -> Any:
        export = rnn._cudnn_lstm if kind == "LSTM" else rnn._cudnn_gru
        with (
            mock.patch.object(tf.sysconfig, "get_build_info", lambda: CUDA),
            mock.patch.object(tf.raw_ops, "CudnnRNNV3", node),
        ):
            _, sequences, last = export(turned(x), *states, *weights, mask if masked else None, is_old, backwards, True)
        return turned(sequences), *last

    name = f"{kind}_{op}" + "_masked" * masked + "_backwards" * backwards
    feeds = Feed(x, [None, None, 2]), Feed(MASK, [None, None]), *states
    family.case(name, exported, *feeds, successor=lambda *_: [tf.constant(answer) for answer in answers])


def record(family: Family) -> None:
    for kind in ["LSTM", "GRU"]:
        for masked, backwards in product([False, True], repeat=2):
            case(family, kind, "CudnnRNNV3", masked, backwards)
        for op in ["CudnnRNN", "CudnnRNNV2"]:
            case(family, kind, op, masked=False, backwards=False)
