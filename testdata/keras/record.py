"""Saves the models of cases.txt with Keras 2 and 3, and records their answers to one feed.

Usage: record.py [FAMILY...]
"""

import json
import os
import re
import sys
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

# As in testdata/record/record.py.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
# Parts of Keras 2 reach themselves through `tf.keras`.
os.environ["TF_USE_LEGACY_KERAS"] = "1"

import keras as keras3
import numpy as np
import tensorflow as tf
import tf_keras as keras2

sys.path.append(str(Path(__file__).parents[1] / "record"))
from recorder import encode

FOLDER = Path(__file__).parent
# The older format differs only in how it lists weights and calls, so a few families show it.
ALSO_AS_H5 = {2: {"sequences", "features", "ops", "nesting"}, 3: {"nesting", "ops"}}


def feed() -> dict[str, Any]:
    random = np.random.default_rng(0)
    shapes = {"row": (3, 4), "steps": (3, 5, 4), "image": (3, 4, 5, 2), "volume": (3, 3, 3, 3, 1)}
    floats = {name: random.standard_normal(shape).round(2).astype("float32") for name, shape in shapes.items()}
    floats["steps"][0, 3:] = floats["steps"][1, 1] = 0
    return floats | {
        "ids": np.array([[3, 1, 6, 0, 0], [0, 2, 0, 5, 5], [4, 4, 2, 1, 3]], "int32"),
        "word": np.array([["b"], ["zebra"], [""]], object),
        "words": np.array([["a", "café", ""], ["b", "b", "other"], ["", "x", "y"]], object),
        "text": np.array([["The cat, the hat!"], [""], ["a  café\tcat"]], object),
    }


class Helpers:
    """What a line of cases.txt may call."""

    def __init__(self, keras: Any, row: Any) -> None:
        self.keras = keras
        self.row = row

    def dense(self, units: int, x: Any) -> Any:
        return self.keras.layers.Dense(units)(x)

    def activations(self, names: str) -> list[Any]:
        return [self.keras.layers.Activation(name)(self.row) for name in names.split()]

    def adapted(self, layer: Any, name: str) -> Any:
        layer.adapt(tf.constant(feed()[name]))
        return layer

    def cut(self, *results: Any) -> Any:
        """Gives its name to outputs that ONNX cannot compute."""
        return results

    def twice(self, layer: Any, x: Any) -> Any:
        return layer(layer(x))

    def tower(self, trainable: bool = True, first: Any = None) -> Any:
        x = self.keras.Input((4,))
        hidden = self.keras.layers.BatchNormalization()(first(x) if first else self.dense(4, x))
        model = self.keras.Model(x, self.dense(4, hidden))
        model.trainable = trainable
        return model

    def two_towers_with_one_layer(self, x: Any) -> Any:
        shared = self.keras.layers.Dense(4)
        return shared(self.tower(first=shared)(self.tower(first=shared)(x)))

    def node(self, op: str, inputs: list[Any], constants: dict[int, Any], **attr: Any) -> Any:
        """An op as TensorFlow saved it until 2.4."""
        definition = {
            "name": op,
            "op": op,
            "input": [f"operand{at}" for at in range(len(inputs) + len(constants))],
            "attr": attr,
        }
        return keras2.src.engine.base_layer.TensorFlowOpLayer(definition, op, constants)(inputs)

    def block(self, x: Any) -> Any:
        """A transformer's."""
        layers = self.keras.layers
        attended = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)]))
        return layers.Add()([attended, self.dense(4, attended)])

    def with_named_ports(self) -> Any:
        inputs = {name: self.keras.Input((4,), name=name) for name in "ba"}
        return self.keras.Model(inputs, [self.keras.layers.Subtract()([inputs["a"], inputs["b"]]), inputs["b"] * 2])


def families(version: int) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in (FOLDER / "cases.txt").read_text().splitlines():
        if line.startswith("["):
            lines = found.setdefault(line.strip("[]"), [])
        elif line and not line.startswith(("#", f"{5 - version} ")):
            lines.append(line.removeprefix(f"{version} "))
    return found


def build(keras: Any, lines: list[str]) -> Any:
    def declare(name: str, value: Any) -> Any:
        return keras.Input(value.shape[1:], dtype="string" if value.dtype == object else value.dtype.name, name=name)

    inputs = {name: declare(name, value) for name, value in feed().items()}
    helpers = Helpers(keras, inputs["row"])
    scope = {name: getattr(helpers, name) for name in dir(helpers)} | inputs
    scope |= {"L": keras.layers, "K": keras3.ops, "tf": tf, "np": np}
    embedding = keras.layers.Embedding(7, 4, mask_zero=True)
    outputs = {}
    counts: Counter[str] = Counter()
    for line in lines:
        word = re.findall(r"[A-Za-z]\w+", line)[0]
        counts[word] += 1
        # A layer may take the mask off a tensor, so each line has its own.
        scope["masked"] = embedding(inputs["ids"])
        for index, result in enumerate(tf.nest.flatten(eval(line, scope))):
            outputs[f"{word}_{counts[word]}_{index}"] = result
    used = set(re.findall(r"\w+", " ".join(lines).replace("masked", "ids")))
    return keras.Model({name: tensor for name, tensor in inputs.items() if name in used}, outputs)


def randomise(model: Any) -> None:
    """Zeros and ones, which many weights start as, would hide a mix-up."""
    random = np.random.default_rng(1)
    for weight in model.weights:
        is_adapted = re.search(r"(^|/)(mean|variance|summary|Variable)\b", getattr(weight, "name", ""))
        if "float" in str(getattr(weight, "dtype", "")) and not is_adapted:
            values = random.uniform(-1, 1, tuple(weight.shape)).round(2)
            weight.assign(abs(values) + 0.1 if "variance" in weight.name else values)


def compress(path: Path) -> None:
    """An HDF5 file of small weights is nearly all padding."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def encoded(tensors: dict[str, Any]) -> list[dict[str, Any]]:
    return [encode(name, tensor.dtype, tensor.numpy()) for name, tensor in tensors.items()]


def record(keras: Any, version: int, family: str, lines: list[str]) -> None:
    keras.backend.clear_session()
    model = build(keras, lines)
    randomise(model)
    stem = FOLDER / f"{family}_{version}"
    model.save(stem.with_suffix(".keras"))
    compress(stem.with_suffix(".keras"))
    if family in ALSO_AS_H5[version]:
        model.save(stem.with_suffix(".h5"))
    inputs = {name: tf.constant(feed()[name]) for name in model.input}
    answers = model(inputs, training=False)
    case = {"name": "all", "inputs": encoded(inputs), "outputs": list(answers), "answers": encoded(answers)}
    stem.with_suffix(".jsonl").write_text(json.dumps(case, separators=(",", ":")) + "\n")


def main() -> None:
    for version, keras in ((2, keras2), (3, keras3)):
        for family, lines in families(version).items():
            if family in sys.argv[1:] or not sys.argv[1:]:
                record(keras, version, family, lines)


if __name__ == "__main__":
    main()
