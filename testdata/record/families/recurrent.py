"""Recurrent layers of Keras 2 and 3. Those tagged `fused` must become ONNX's own nodes."""

from functools import partial
from itertools import product
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from recorder import Family, Feed

# Padding at the end, at the start, in between, and everywhere.
MASK = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]], bool)


def frozen(family: Family, layer: Any, masked: bool, states: int) -> Any:
    """The layer with random weights, as a function of its input, its mask and its initial state."""

    def call(x: Any, mask: Any, state: Any) -> Any:
        initial = {"initial_state": [state * (1 + index) for index in range(states)]} if states else {}
        return layer(x, mask=mask if masked else None, **initial)

    call(tf.zeros([4, 4, 2]), MASK, tf.zeros([4, 3]))
    layer.set_weights([family.floats(*weight.shape) / 2 for weight in layer.get_weights()])
    specs = tf.TensorSpec([None, None, 2]), tf.TensorSpec([None, None], tf.bool), tf.TensorSpec([None, 3])
    function = tf.function(call).get_concrete_function(*specs)
    return convert_variables_to_constants_v2(function, lower_control_flow=False)


def record(family: Family) -> None:
    x, state = family.floats(4, 4, 2), family.floats(4, 3)

    def case(name: str, layer: Any, masked: bool, states: int = 0, rows: int = 4, fused: bool = True) -> None:
        feeds = Feed(x[:rows], [None, None, 2]), Feed(MASK[:rows], [None, None]), state[:rows]
        family.case(name, frozen(family, layer, masked, states), *feeds, tags=("fused",) * fused)

    for (version, layers), kind in product(
        {"keras2": tf_keras.layers, "keras3": keras.layers}.items(), ["LSTM", "GRU"]
    ):
        make, name = partial(getattr(layers, kind), 3), f"{version}_{kind}"
        case(f"{name}_last", make(use_bias=False), masked=False)
        case(f"{name}_masked", make(return_sequences=True, return_state=True), True, states=1 + (kind == "LSTM"))
        case(f"{name}_both_ways", layers.Bidirectional(make(return_sequences=True)), masked=True)
    case("gru_reset_before", keras.layers.GRU(3, reset_after=False, go_backwards=True), masked=True)
    case("lstm_no_examples", keras.layers.LSTM(3), masked=True, rows=0)
    case("gru_no_examples", keras.layers.GRU(3), masked=False, rows=0)
    case("lstm_relu", keras.layers.LSTM(3, activation="relu", return_sequences=True), masked=True, fused=False)
    case("simple", keras.layers.SimpleRNN(3), masked=True, fused=False)
    x = x.copy()
    x[0, 1, 0], x[1, 0, 1], x[2, 2, 0] = np.nan, np.nan, np.inf
    for masked in [False, True]:
        suffix = "_masked" * masked
        case(f"lstm_nan{suffix}", keras.layers.LSTM(3, return_sequences=True, return_state=True), masked)
        case(f"gru_nan{suffix}", keras.layers.GRU(3, return_sequences=True), masked)
        case(f"gru_reset_before_nan{suffix}", keras.layers.GRU(3, reset_after=False), masked)
