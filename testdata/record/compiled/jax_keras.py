"""Keras 3 models on the JAX backend, converted as `model.export` converts them, with their weights as operands."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from from_jax import converted
from recorder import Family, loose


def ranker(ids: Any, history: Any, features: Any) -> Any:
    seen = layers.GlobalAveragePooling1D()(layers.Embedding(9, 4, mask_zero=True)(history))
    item = layers.Embedding(9, 4)(ids)
    x = layers.Concatenate()([item, seen, layers.Dot(1)([item, seen]), layers.BatchNormalization()(features)])
    return layers.Dense(1, "sigmoid")(layers.Dropout(0.5)(layers.Dense(5, "relu")(x)))


def transformer(tokens: Any) -> Any:
    x = layers.Embedding(9, 4, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    return layers.Dense(3, "softmax")(layers.Dense(4, "gelu")(x)[:, -1])


def masked_recurrence(tokens: Any) -> Any:
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(layers.Embedding(9, 3, mask_zero=True)(tokens))
    return layers.GRU(2)(x)


def image_classifier(image: Any) -> Any:
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(3, 3, padding="same")(image)))
    x = layers.SeparableConv2D(2, 2, activation="relu6")(layers.MaxPooling2D()(x))
    x = layers.AveragePooling2D(2, padding="same")(layers.Conv2DTranspose(2, 2, 2)(layers.UpSampling2D()(x)))
    return layers.Dense(2)(layers.Flatten()(x))


def record(family: Family) -> None:
    def case(name: str, build: Any, *feeds: Any, open_length: bool = False) -> None:
        shapes = [(None, *feed.shape[2:]) if open_length else feed.shape[1:] for feed in feeds]
        inputs = [keras.Input(shape, dtype=feed.dtype.name) for shape, feed in zip(shapes, feeds, strict=True)]
        model = keras.Model(inputs, build(*inputs))
        trained = [family.floats(*weight.shape) / 2 for weight in model.trainable_variables]
        others = [
            (abs(family.floats(*weight.shape)) + 0.5).astype(weight.dtype) for weight in model.non_trainable_variables
        ]

        def predict(*operands: Any) -> Any:
            state, given = operands[: -len(feeds)], list(operands[-len(feeds) :])
            return model.stateless_call(state[: len(trained)], state[len(trained) :], given, training=False)[0]

        def call(*given: Any) -> Any:
            sized = [
                tf.ensure_shape(x, (None, *shape)) if open_length else x for x, shape in zip(given, shapes, strict=True)
            ]
            return converted(predict)(*trained, *others, *sized)

        family.case(name, call, *(map(loose, feeds) if open_length else feeds))

    tokens = np.int32([[3, 8, 1, 0], [0, 5, 0, 2], [7, 7, 4, 6]])
    case("ranker", ranker, np.int32([2, 8, -1]), tokens, family.floats(3, 2))
    case("transformer", transformer, tokens)
    case("transformer_open", transformer, tokens, open_length=True)
    case("argmax", lambda x: keras.ops.argmax(x, axis=1), np.float32([[-0.0, 0.0, -1], [1, 3, 2]]))
    case("lstm", layers.LSTM(2), family.floats(2, 4, 3))
    case("gru_open", layers.GRU(2, return_sequences=True), family.floats(2, 4, 3), open_length=True)
    case("masked_recurrence", masked_recurrence, tokens)
    case("image_classifier", image_classifier, family.floats(2, 6, 6, 2))
    case(
        "text_convolution",
        lambda x: layers.GlobalMaxPooling1D()(layers.Conv1D(2, 2, padding="causal")(x)),
        family.floats(2, 4, 3),
    )
