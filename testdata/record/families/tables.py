"""Lookup tables and variables, filled and written within one run."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family

raw = tf.raw_ops
WRITES = ("writes",)
KEYS = {
    "string": np.array([b"a", b"", "é".encode(), b"x"], object),
    "int32": np.array([-1, 0, 7, 8], np.int32),
    "int64": np.array([-(1 << 63), (1 << 53) + 1, 1 << 53, 8]),
}
VALUES = {
    "string": np.array([b"p", b"q", b"", b"none"], object),
    "int32": np.array([3, -4, 5, -1], np.int32),
    "int64": np.array([(1 << 62) + 1, -4, 5, -1]),
    "float32": np.array([0.5, -1.5, 2.0, 9.0], np.float32),
    "float64": np.array([0.1, -1.5, 2.0, 9.0]),
}


def static(known: Any, values: Any, keys: Any) -> Any:
    """The last of `values` is the default."""
    values = tf.constant(values)
    table = raw.HashTableV2(key_dtype=keys.dtype, value_dtype=values.dtype, use_node_name_sharing=True)
    with tf.control_dependencies([raw.LookupTableImportV2(table_handle=table, keys=known, values=values[:-1])]):
        found = raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=values[-1])
        return found, raw.LookupTableSizeV2(table_handle=table)


def written(kind: str, keys: Any, values: Any, removed: Any, wanted: Any) -> Any:
    if kind == "dense":
        empty = np.zeros(keys.shape[1:], np.int64)
        table = raw.MutableDenseHashTableV2(
            empty_key=empty, deleted_key=empty - 1, value_dtype=values.dtype, value_shape=values.shape[1:]
        )
    elif values.shape.rank == 1:
        table = raw.MutableHashTableV2(key_dtype=keys.dtype, value_dtype=values.dtype)
    else:
        table = raw.MutableHashTableOfTensorsV2(key_dtype=keys.dtype, value_dtype=values.dtype, value_shape=[2])
    with tf.control_dependencies([raw.LookupTableInsertV2(table_handle=table, keys=keys, values=values)]):
        remove = raw.LookupTableRemoveV2(table_handle=table, keys=removed)
    with tf.control_dependencies([remove]):
        default = tf.fill(values.shape[1:], tf.constant(-1, values.dtype))
        found = raw.LookupTableFindV2(table_handle=table, keys=wanted, default_value=default)
        return found, raw.LookupTableSizeV2(table_handle=table)


def variable(x: Any, rows: Any, flag: Any) -> Any:
    handle = raw.VarHandleOp(dtype=tf.float32, shape=[3, 2], shared_name=x.op.name)

    def double() -> Any:
        with tf.control_dependencies([raw.AssignAddVariableOp(resource=handle, value=x)]):
            return tf.constant(1)

    steps = [
        lambda: raw.AssignVariableOp(resource=handle, value=x),
        lambda: raw.ResourceScatterAdd(resource=handle, indices=rows, updates=1.0),
        lambda: raw.ResourceScatterNdUpdate(ref=handle, indices=[[0, 1]], updates=[7.0]),
        lambda: tf.cond(flag, double, lambda: tf.constant(0)),
        lambda: raw.ReadVariableOp(resource=handle, dtype=tf.float32),
    ]
    done: list[Any] = []
    for step in steps:
        with tf.control_dependencies(done):
            done = [step()]
    return done


def record(family: Family) -> None:
    for key, keys in KEYS.items():
        for value, values in VALUES.items():
            if (key, value) != ("int32", "int64"):
                family.case(f"static_{key}_{value}", partial(static, keys[:-1], values), keys[::-1].reshape(2, 2))
    repeated = partial(static, KEYS["string"][[0, 1, 0]], VALUES["int64"])
    family.case("repeated_key", repeated, KEYS["string"], error="two different values")

    keys, pairs = [5, 6, 5, 9], family.floats(4, 2)
    family.case("mutable", partial(written, "mutable"), keys, [1, 2, 3, 4], [6, 1], [5, 6, 9], tags=WRITES)
    words = (["a", "b", "a", "c"], pairs, ["b"], [["a", "b"], ["c", "d"]])
    family.case("mutable_vectors", partial(written, "mutable"), *words, tags=WRITES)
    family.case("dense", partial(written, "dense"), keys, pairs, [6], [5, 6, 9], tags=WRITES)
    vectors = ([[1, 2], [0, 2], [1, 2], [2, 1]], pairs, [[2, 1]], [[1, 2], [2, 1], [0, 2]])
    family.case("dense_vector_keys", partial(written, "dense"), *vectors, tags=WRITES)
    family.case("dense_empty_key", partial(written, "dense"), keys, pairs, [6], [5, 0], error="empty", tags=WRITES)
    for flag in (False, True):
        family.case(f"variable_{flag}", variable, family.floats(3, 2), [2, 0, 2], flag)
