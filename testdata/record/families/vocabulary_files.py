"""The corners of how TensorFlow reads a vocabulary file."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from recorder import Family

FILES = {"returns.txt": b"red\rhat\ncap\r\r\nboot\r\nsock\n\r", "numbered.txt": b"tea\t0\nmilk\t2147483647\n"}


def look_up(file: str, columns: tuple[int, int], dtype: Any, keys: Any) -> Any:
    table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=dtype)
    filled = tf.raw_ops.InitializeTableFromTextFileV2(
        table_handle=table, filename=file, key_index=columns[0], value_index=columns[1], offset=5
    )
    with tf.control_dependencies([filled]):
        return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=tf.constant(-1, dtype))


def record(family: Family) -> None:
    # The files lie beside the graph, where tfport looks for them.
    with contextlib.chdir(Path(__file__).parents[2] / "ops"):
        for name, content in FILES.items():
            Path(name).write_bytes(content)
        words = ["red\rhat", "redhat", "cap", "cap\r", "boot", "sock", ""]
        family.case("carriage_returns", partial(look_up, "returns.txt", (-2, -1), tf.int64), words)
        for dtype in [tf.int32, tf.int64]:
            family.case(f"offset_{dtype.name}", partial(look_up, "numbered.txt", (0, 1), dtype), ["tea", "milk", "rum"])
