"""Tests of `tfport.load` and `tfport.convert` on models in memory, which `cargo xtask tensorflow-tests` runs."""

import gc
import pickle
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras

import tfport

PRICES = np.array([[1.5, -2.0], [0.25, 4.0], [-1.0, 0.0]], np.float32)
GENRES = np.array([["drama"], ["news"], ["other"]], object)
both_kerases = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])


def assert_agrees(model: Any, feed: dict[str, Any], want: dict[str, Any], folder: Path, **options: Any) -> None:
    """The runtime and the ONNX file have exactly these ports, and these answers."""
    loaded = tfport.load(model, **options)
    gc.collect()
    tfport.convert(model, folder / "m.onnx", **options)
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    converted = dict(zip([port.name for port in session.get_outputs()], session.run(None, feed), strict=True))
    assert {port.name for port in loaded.inputs} == set(feed)
    for results in (loaded.run(feed), converted):
        assert set(results) == set(want)
        for name, answer in want.items():
            np.testing.assert_allclose(results[name], answer, rtol=1e-5, atol=1e-6)


@both_kerases
def test_a_functional_model_keeps_its_names_tables_and_custom_layers(library: Any, tmp_path: Path) -> None:
    class Gate(library.layers.Layer):
        def build(self, shape: Any) -> None:
            self.gain = self.add_weight(shape=shape[1:], initializer="random_normal")

        def call(self, x: Any) -> Any:
            return x * tf.sigmoid(x + self.gain)

    layers = library.layers
    price = library.Input((2,), name="price")
    genre = library.Input((1,), dtype="string", name="Genre")
    vector = layers.Flatten()(layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["news", "drama"])(genre)))
    hidden = Gate()(layers.Dropout(0.5)(layers.Concatenate()([price, vector])))
    model = library.Model([price, genre], [layers.Dense(1, name="score")(hidden), layers.Dense(2, name="aux")(hidden)])
    score, aux = model([tf.constant(PRICES), tf.constant(GENRES)])
    assert_agrees(model, {"price": PRICES, "Genre": GENRES}, {"score": score, "aux": aux}, tmp_path)


@both_kerases
def test_the_keys_of_dicts_name_the_ports(library: Any, tmp_path: Path) -> None:
    inputs = {"b": library.Input((2,), name="b"), "a": library.Input((2,), name="a")}
    model = library.Model(inputs, {"gap": library.layers.Subtract()([inputs["a"], inputs["b"]])})
    assert_agrees(model, {"a": PRICES, "b": PRICES * 3}, {"gap": PRICES * -2}, tmp_path)


@both_kerases
def test_a_sequential_model_with_dropout(library: Any, tmp_path: Path) -> None:
    model = library.Sequential([library.Input((2, 1), name="steps"), library.layers.GRU(2, dropout=0.5, name="state")])
    steps = PRICES[..., None]
    assert_agrees(model, {"steps": steps}, {"state": model(steps)}, tmp_path)


@both_kerases
def test_a_subclassed_model_needs_an_input_signature(library: Any, tmp_path: Path) -> None:
    class Scorer(library.Model):
        def __init__(self) -> None:
            super().__init__()
            self.dense = library.layers.Dense(1)

        def call(self, features: Any) -> Any:
            return {"score": self.dense(features["price"])}

    model = Scorer()
    want = model({"price": PRICES})
    with pytest.raises(tfport.Error, match="does not state its inputs"):
        tfport.load(model)
    assert_agrees(model, {"price": PRICES}, want, tmp_path, input_signature=[{"price": tf.TensorSpec([None, 2])}])


def test_functions_keep_their_arguments_and_what_they_capture(tmp_path: Path) -> None:
    scale = tf.Variable([2.0, 3.0])
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["news"], [5.0]), -1.0)

    def score(price: Any, genre: Any, double: bool = False) -> Any:
        return price * scale * (2 if double else 1) + table.lookup(genre)

    specs = [tf.TensorSpec([None, 2]), tf.TensorSpec([None, 1], tf.string)]
    feed = {"price": PRICES, "genre": GENRES}
    want = {"output_0": score(PRICES, tf.constant(GENRES))}
    assert_agrees(tf.function(score, input_signature=specs), feed, want, tmp_path)
    assert_agrees(tf.function(score), feed, want, tmp_path, input_signature=specs)
    doubling = tf.function(score).get_concrete_function(*specs, double=True)
    assert_agrees(doubling, feed, {"output_0": score(PRICES, tf.constant(GENRES), True)}, tmp_path)
    assert tfport.check(doubling, to="onnx") == []
    with pytest.raises(tfport.Error, match="does not state its inputs"):
        tfport.load(tf.function(score))


def test_a_ragged_input_is_its_parts(tmp_path: Path) -> None:
    prices = tf_keras.Input((None,), ragged=True, name="prices")
    model = tf_keras.Model(prices, tf_keras.layers.Lambda(lambda x: tf.reduce_sum(x, 1), name="total")(prices))
    feed = {"prices_0": PRICES[:, 0].copy(), "prices_1": np.array([0, 2, 3])}
    assert_agrees(model, feed, {"total": [1.75, -1.0]}, tmp_path)


def test_ports_are_renamed_and_reordered(tmp_path: Path) -> None:
    model = keras.Sequential([keras.Input((4, 5, 3), name="image"), keras.layers.Conv2D(2, 2, name="map")])
    image = np.random.default_rng(0).normal(size=(2, 4, 5, 3)).astype(np.float32)
    path = tmp_path / "m.onnx"
    tfport.convert(model, path, rename_inputs={"image": "x"}, inputs_as_nchw=["image"], outputs_as_nchw=["map"])
    (result,) = onnxruntime.InferenceSession(path).run(["map"], {"x": image.transpose(0, 3, 1, 2).copy()})
    np.testing.assert_allclose(result.transpose(0, 2, 3, 1), model(image), rtol=1e-4, atol=1e-5)


def test_anything_else_is_a_type_error() -> None:
    with pytest.raises(TypeError, match="not function"):
        tfport.load(lambda x: x)


def test_a_pickled_live_model_outlasts_the_original() -> None:
    scale = tf.Variable([2.0, 3.0])
    double = tf.function(lambda price: price * scale, input_signature=[tf.TensorSpec([None, 2], name="price")])
    pickled = pickle.dumps(tfport.load(double))
    gc.collect()
    again = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    gc.collect()
    np.testing.assert_array_equal(again.run({"price": PRICES})["output_0"], double(PRICES))
