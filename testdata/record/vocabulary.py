"""The names that a program's steps may use: TensorFlow, short spellings, and marks for what it leaves undefined."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recorder import call

raw = tf.raw_ops
# Collections of a graph. Each entry builds a condition, which only those who ask about it add to the graph.
UNDEFINED = "undefined"  # Where one holds, any outcome is right.
GARBAGE = "garbage"  # Where one holds, an answer of TensorFlow's means nothing, but a rejection stands.


def mark(collection: str, condition: Callable[[], Any]) -> None:
    tf.compat.v1.add_to_collection(collection, condition)


def ordered(x: Any) -> Any:
    """`x`, for an op that sorts by comparing, which gives NaN no place."""
    x = tf.convert_to_tensor(x)
    if x.dtype.is_floating:
        mark(UNDEFINED, lambda: tf.math.is_nan(x))
    return x


def pooled(x: Any) -> Any:
    """`x`, for a maximum pool. What that makes of NaN and of minus infinity depends on whether oneDNN runs it."""
    x = ordered(x)
    mark(UNDEFINED, lambda: tf.equal(x, -math.inf))
    return x


def some(count: Any) -> Any:
    """`count`, for a kernel that contradicts its op's shape function if that is 0."""
    mark(GARBAGE, lambda: tf.equal(count, 0))
    return count


def castable(x: Any, dtype: Any) -> Any:
    """`x`, for an op that casts it to `dtype`. C++ leaves that undefined for a float outside an integer's range."""
    dtype = tf.as_dtype(dtype)
    if x.dtype.is_floating and dtype.is_integer:
        mark(UNDEFINED, lambda: ~((tf.cast(x, tf.float64) >= dtype.min) & (tf.cast(x, tf.float64) < dtype.max + 1.0)))
    return x


def cast(x: Any, dtype: Any) -> Any:
    return tf.cast(castable(x, dtype), dtype)


def divide(op: str, x: Any, y: Any) -> Any:
    """The least integer has no quotient by -1."""
    if x.dtype.is_integer and not x.dtype.is_unsigned:
        mark(UNDEFINED, lambda: tf.equal(x, x.dtype.min) & tf.equal(y, -1))
    return call(op, x, y)


def distinct(indices: Any) -> Any:
    """The rows of `indices`, for an op that writes to them in no stated order."""

    def repeats() -> Any:
        return tf.shape(raw.UniqueV2(x=indices, axis=[0]).y)[0] < tf.shape(indices)[0]

    mark(GARBAGE, repeats)
    return indices


def splits_of(values: Any, splits: Any) -> Any:
    """`splits`, for kernels that trust them to divide `values`."""

    def is_broken() -> Any:
        ends = tf.concat([[0], tf.cast(splits, tf.int64), tf.shape(values, tf.int64)[:1]], 0)
        gaps = ends[1:] - ends[:-1]
        return tf.reduce_any(gaps < 0) | tf.not_equal(gaps[0], 0) | tf.not_equal(gaps[-1], 0) | (tf.size(splits) < 1)

    mark(GARBAGE, is_broken)
    return splits


def ragged(values: Any, splits: Any, validate: bool = False) -> Any:
    return tf.RaggedTensor.from_row_splits(values, splits_of(values, splits), validate=validate)


def sparse(indices: Any, values: Any, shape: Any) -> Any:
    """Kernels trust a sparse matrix to have one value for each index, and its indices in order and in bounds."""

    def is_broken() -> Any:
        places = indices[:, 0] * shape[1] + indices[:, 1]
        is_outside = tf.reduce_any((indices < 0) | (indices >= shape)) | tf.reduce_any(shape < 0)
        return is_outside | tf.reduce_any(places[1:] <= places[:-1]) | tf.not_equal(tf.size(places), tf.size(values))

    mark(GARBAGE, is_broken)
    return tf.SparseTensor(indices, values, shape)


def after(effect: Any, result: Callable[[], Any]) -> Any:
    with tf.control_dependencies([effect]):
        return tf.identity(result())


def lookup(keys: Any, values: Any, default: Any, wanted: Any, kind: str = "HashTableV2") -> Any:
    table = call(kind, key_dtype=keys.dtype, value_dtype=values.dtype, use_node_name_sharing=True)
    filled = call("LookupTableImportV2", table, keys, values)
    return after(filled, lambda: call("LookupTableFindV2", table, wanted, default))


def variable(initial: Any, change: Callable[[Any], Any]) -> Any:
    """A variable's value after `change` is given its handle."""
    name = tf.compat.v1.get_default_graph().unique_name("variable")
    handle = raw.VarHandleOp(dtype=initial.dtype, shape=initial.shape, shared_name=name)
    with tf.control_dependencies([call("AssignVariableOp", handle, initial)]):
        changed = change(handle)
    return after(changed, lambda: call("ReadVariableOp", handle, initial.dtype))


def weights(*shape: int) -> Any:
    """Unremarkable numbers, which need not be spelt out."""
    return tf.constant(np.random.default_rng(shape).integers(-8, 9, shape) / 8, tf.float32)


def recurrent(kind: str, x: Any, mask: Any = None, **options: Any) -> Any:
    """The loop of a Keras layer of two units, with its weights as constants."""
    # A stateless scope keeps Keras from making variables.
    with keras.StatelessScope(initialize_variables=False):
        layer = getattr(keras.layers, kind)(2, **options)
        layer.build(tuple(x.shape))
    constants = [(weight, weights(*weight.shape)) for weight in layer.weights]
    with keras.StatelessScope(constants, initialize_variables=False):
        return layer(x, mask=mask)


def jax(code: str, *operands: Any) -> Any:
    """An expression of JAX's over p, q and r, as one XlaCallModule. Only the programs that use it need JAX."""
    from from_jax import expression

    # TensorFlow lets XLA lose a NaN in a minimum or a maximum, and the sign of one decides where it is sorted.
    return expression(code)(*map(ordered, operands))


NAMES: dict[str, Any] = {
    "tf": tf,
    "raw": raw,
    "c": tf.constant,
    "nan": math.nan,
    "inf": math.inf,
    **{
        function.__name__: function
        for function in (after, call, cast, castable, distinct, divide, jax, lookup, ordered, pooled)
        + (ragged, recurrent, some, sparse, splits_of, variable, weights)
    },
}
