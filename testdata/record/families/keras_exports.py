"""What Keras 3 writes that models made otherwise do not, and the kinds of map that read a vocabulary."""

import contextlib
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from families.transform import look_up
from recorder import Family, loose

ZEROS = np.float32([[-0.0, 0.0, -1.0], [0.0, -0.0, 1.0], [-0.0, -2.0, -0.0], [3.0, np.inf, -np.inf]])
ENTRIES = ["9 tea", "4 oat milk", "3  two spaces", "1 "]


def picking(pick: Any, **options: Any) -> Any:
    """Looks keys up in a table whose pairs `pick` takes from the tokens of each entry."""

    def pairs() -> Any:
        entries = tf.data.Dataset.from_tensor_slices(ENTRIES)
        picked = entries.map(lambda entry: pick(tf.strings.split(entry, **options)))
        return picked.map(lambda word, count: (word, tf.strings.to_number(count)))

    return lambda keys: look_up(pairs, keys)


def from_file(keys: Any) -> Any:
    def divide(entry: Any) -> Any:
        tokens = tf.strings.split(entry, " ", maxsplit=1)
        return tokens[1], tokens[0]

    def pairs() -> Any:
        entries = tf.data.TextLineDataset("counted_words.txt").map(divide)
        return entries.map(lambda word, count: (word, tf.strings.to_number(count)))

    return look_up(pairs, keys)


def scores_of_lines(lines: Any) -> Any:
    item, word, price = tf.io.decode_csv(lines, [tf.zeros([0], tf.int64), "", 1.0], ";", select_cols=[1, 2, 4])
    return tf.gather([1.0, 2.0, 4.0], item) * price + tf.cast(tf.strings.length(word), tf.float32)


def record(family: Family) -> None:
    for dtype in (np.float16, np.float32, np.float64):
        for name in ("argmax", "argmin"):
            function = getattr(keras.ops, name)
            family.case(f"{name}_{dtype.__name__}", lambda x, f=function: f(x, axis=1), ZEROS.astype(dtype))
    family.case("signbit", keras.ops.signbit, ZEROS)

    x, update = family.floats(3, 5), family.floats(2, 3)
    for name, start in [("inside", [1, 1]), ("clamped", [-1, 4])]:
        family.case(f"update_slice_{name}", xla.dynamic_update_slice, x, update, np.int32(start))
    family.case("update_slice_of_none", xla.dynamic_update_slice, x, update[:0], np.int32([1, 1]))
    too_large = (loose(update), loose(x), np.int32([0, 0]))
    family.case("update_slice_too_large", xla.dynamic_update_slice, *too_large, error="larger than")

    keys = ["tea", "oat milk", "milk", "spaces", "", "TEA"]
    family.case("last_token", picking(lambda tokens: (tokens[-1], tokens[0]), sep=" "), keys)
    family.case("tokens_of_whitespace", picking(lambda tokens: (tokens[-1], tokens[0])), keys)
    family.case("changed_token", picking(lambda tokens: (tf.strings.upper(tokens[-1]), tokens[0]), sep=" "), keys)
    folder = Path(__file__).parents[2] / "ops"
    (folder / "counted_words.txt").write_text("".join(f"{entry}\n" for entry in ENTRIES))
    with contextlib.chdir(folder):
        family.case("counted_words", from_file, keys)
    family.case("csv_scores", scores_of_lines, ["x;2;tea;x;0.5", ";0;;;"])
