"""Exports a case as Keras does, with an open batch, and records the answers of TensorFlow."""

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cases import BATCHES, Case


def inputs(batch: int) -> dict[str, Any]:
    random = np.random.default_rng(batch)

    def normal(*shape: int) -> Any:
        return random.normal(size=(batch, *shape)).astype(np.float32)

    def fractions(*shape: int) -> Any:
        return random.uniform(0.05, 0.95, (batch, *shape)).astype(np.float32)

    factor = normal(3, 3)
    return {
        "x": normal(6),
        "y": normal(6),
        "p": fractions(6),
        "wild": normal(6) * np.array([1, np.nan, np.inf, 0, -np.inf, 1], np.float32),
        "ids": random.integers(0, 6, (batch, 6), np.int32),
        "words": random.choice(["a", "b", "A b!", "c a b"], (batch, 2)),
        "seq": normal(5, 4),
        "wave": normal(32),
        "square": factor @ factor.transpose(0, 2, 1) + np.eye(3, dtype=np.float32),
        "image": fractions(8, 8, 3),
        "volume": normal(4, 4, 4, 2),
    }


def weights(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


class Layers:
    """Stands for `keras.layers`. It hands out the same layers each time that the expression is evaluated."""

    def __init__(self) -> None:
        self.made: list[Any] = []
        self.used = 0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def make(*arguments: Any, **keywords: Any) -> Any:
            if self.used == len(self.made):
                self.made.append(getattr(keras.layers, name)(*arguments, **keywords))
            self.used += 1
            return self.made[self.used - 1]

        return make


def export(case: Case, folder: Path) -> None:
    keras.utils.set_random_seed(0)
    layers = Layers()

    def evaluate(given: dict[str, Any]) -> dict[str, Any]:
        layers.used = 0
        results = eval(case.expression, {"K": keras.ops, "L": layers, "np": np, "weights": weights, **given})
        return {f"out_{at}": tf.convert_to_tensor(result) for at, result in enumerate(tf.nest.flatten(results))}

    mentioned = {node.id for node in ast.walk(ast.parse(case.expression)) if isinstance(node, ast.Name)}
    example = {name: tf.constant(value) for name, value in inputs(2).items() if name in mentioned}
    archive = keras.export.ExportArchive()
    if "L" in mentioned:
        evaluate(example)
    # A layer that was only handed to another, which copied it, is never built.
    for layer in layers.made:
        if layer.built:
            archive.track(layer)
    specs = {name: tf.TensorSpec([None, *value.shape[1:]], value.dtype, name) for name, value in example.items()}
    serve = archive.add_endpoint("serve", tf.autograph.experimental.do_not_convert(evaluate), [specs])
    archive.write_out(str(folder / "model"), verbose=False)
    for batch in BATCHES:
        feed = {name: value for name, value in inputs(batch).items() if name in example}
        answers = serve({name: tf.constant(value) for name, value in feed.items()})
        np.savez(folder / f"feed_{batch}.npz", **feed)
        np.savez(folder / f"want_{batch}.npz", **{name: value.numpy() for name, value in answers.items()})
