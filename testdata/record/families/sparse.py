"""Sparse tensors, as their components."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, array, fixed

raw = tf.raw_ops
INDICES = [[0, 1], [0, 3], [2, 0], [2, 1], [2, 4], [3, 3]]
OTHER = [[0, 0], [0, 3], [1, 2], [2, 4]]
SHUFFLED = [INDICES[at] for at in (4, 0, 5, 2, 1, 3)]
CUBE = [[0, 0, 1], [0, 2, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]]
SHAPE = [5, 6]


def case(family: Family, name: str, function: Any, *operands: Any, **options: Any) -> None:
    """A case in which each operand that is a tuple is a sparse tensor's indices, values and shape."""

    def call(*parts: Any) -> Any:
        rest = iter(parts)
        sparse = [isinstance(operand, tuple) for operand in operands]
        return function(*[tf.SparseTensor(*[next(rest) for _ in range(3)]) if s else next(rest) for s in sparse])

    groups = [(*operand[:2], fixed(operand[2])) if isinstance(operand, tuple) else (operand,) for operand in operands]
    family.case(name, call, *[feed for group in groups for feed in group], **options)


def layout(family: Family) -> None:
    add = partial(case, family)
    matrix, other = (INDICES, family.floats(6), SHAPE), (OTHER, family.floats(4), SHAPE)
    shuffled, cube = (SHUFFLED, list("abcdef"), SHAPE), (CUBE, family.floats(5), [2, 3, 2])
    nothing = (np.zeros((0, 2), np.int64), family.floats(0), SHAPE)
    add("to_dense", tf.sparse.to_dense, matrix)
    add("to_dense_unchecked", lambda x: tf.sparse.to_dense(x, "?", validate_indices=False), shuffled)
    add("to_dense_unordered", tf.sparse.to_dense, shuffled, error="out of order")
    add("to_dense_outside", tf.sparse.to_dense, ([[5, 0]], [1], SHAPE), error="outside")
    vector = partial(raw.SparseToDense, output_shape=[4], sparse_values=1.5, default_value=0.5)
    family.case("to_dense_vector", lambda at: vector(sparse_indices=at), np.int32([1, 3]))
    family.case("to_dense_scalar", lambda at: vector(sparse_indices=at), np.int32(2))
    add("reshape", lambda x: tf.sparse.reshape(x, [3, -1, 2]), matrix)
    add("reshape_wrong", tf.sparse.reshape, matrix, fixed([7, -1]), error="cannot be reshaped")
    add("reorder", tf.sparse.reorder, shuffled)
    add("reorder_nothing", tf.sparse.reorder, nothing)
    add("transpose", lambda x: tf.sparse.transpose(x, [2, 0, 1]), cube)
    add("fill", lambda x: tf.sparse.fill_empty_rows(x, 9.0), matrix)
    add("fill_unordered", lambda x: tf.sparse.fill_empty_rows(x, "z"), shuffled)
    add("fill_nothing", lambda x: tf.sparse.fill_empty_rows(x, 9.0), nothing)
    add("retain", tf.sparse.retain, matrix, [True, False, True, True, False, False])
    for axis in [0, 1, -1]:
        add(f"concat_{axis}", partial(lambda a, *parts: tf.sparse.concat(a, list(parts)), axis), matrix, other, nothing)
    narrow = (OTHER, family.floats(4), [5, 5])
    add("concat_mismatch", lambda *parts: tf.sparse.concat(0, list(parts)), matrix, narrow, error="shapes")
    for index, (start, size) in enumerate([([0, 1], [3, 3]), ([2, 3], [9, 9]), ([7, 0], [1, 2])]):
        add(f"slice{index}", tf.sparse.slice, matrix, fixed(start), fixed(size))
    add("split_rows", lambda x: tf.sparse.split(sp_input=x, num_split=3, axis=0), matrix)
    add("split_columns", lambda x: tf.sparse.split(sp_input=x, num_split=4, axis=-1), matrix)


def arithmetic(family: Family) -> None:
    add = partial(case, family)
    matrix, other = (INDICES, family.floats(6), SHAPE), (OTHER, family.floats(4), SHAPE)
    cube = (CUBE, family.floats(5), [2, 3, 2])
    for left, right in [(False, False), (True, False), (False, True)]:
        product = partial(tf.sparse.sparse_dense_matmul, adjoint_a=left, adjoint_b=right)
        depth = SHAPE[0 if left else 1]
        add(f"matmul_{left}_{right}", product, matrix, family.floats(*((3, depth) if right else (depth, 3))))
    add("matmul_ints", tf.sparse.sparse_dense_matmul, (INDICES, np.int32(range(6)), SHAPE), np.int32([[1, 2]] * 6))
    add(
        "matmul_mismatch",
        tf.sparse.sparse_dense_matmul,
        matrix,
        family.floats(7, 2),
        error="columns",
        tags=("asserts",),
    )
    for index, (axis, keep) in enumerate([(1, False), (0, True), ([0, -1], False), (None, False)]):
        for name in ["sum", "max"]:
            reduce = partial(getattr(tf.sparse, f"reduce_{name}"), axis=axis, keepdims=keep)
            add(f"reduce_{name}{index}", reduce, cube)
            add(f"reduce_{name}{index}_sparse", partial(reduce, output_is_sparse=True), cube)
    add("add", tf.sparse.add, matrix, other)
    add("add_threshold", partial(tf.sparse.add, threshold=0.6), matrix, other)
    add("add_dense", tf.sparse.add, matrix, family.floats(5, 6))
    add("maximum", tf.sparse.maximum, matrix, other)
    add("minimum", tf.sparse.minimum, matrix, other)
    add("times_dense", lambda x, y: x * y, matrix, family.floats(6))
    add("over_dense", lambda x, y: x / y, matrix, array([[1.0], [2.0], [4.0], [8.0], [3.0]]))
    add("softmax", tf.sparse.softmax, cube)
    counts = (INDICES, [1, 1, 0, 7, 2, 3], SHAPE)
    add("bincount", lambda x: tf.math.bincount(x, axis=-1, minlength=4, maxlength=4), counts)
    add("bincount_all", lambda x: tf.math.bincount(x, binary_output=True), counts)


def crosses(family: Family) -> None:
    add = partial(case, family)
    words, ids = (INDICES, list("abcdef"), SHAPE), (OTHER, [3, -1, 1 << 40, 0], SHAPE)
    dense = [["x", ""]] * 5
    add("cross", lambda *columns: tf.sparse.cross(columns), dense, words, ids)
    add("cross_separator", lambda *columns: tf.sparse.cross(columns, separator="+"), words, ids)
    add("cross_hashed", lambda *columns: tf.sparse.cross_hashed(columns), dense, words, ids)
    add("cross_buckets", lambda *columns: tf.sparse.cross_hashed(columns, 1000, 17), ids, family.ints(99, 5, 2))
    add("cross_dense", lambda *columns: tf.sparse.cross_hashed(columns, 10), family.ints(9, 3, 1), family.ints(9, 3, 2))


def sets(family: Family) -> None:
    add = partial(case, family)
    a, b = family.ints(6, 5, 4), family.ints(6, 5, 3)
    sparse, other = (INDICES, [4, 2, 5, 5, 0, 1], SHAPE), (OTHER, [2, 3, 1, 0], SHAPE)
    operations = {
        "union": tf.sets.union,
        "intersection": tf.sets.intersection,
        "difference": tf.sets.difference,
        "reverse_difference": partial(tf.sets.difference, aminusb=False),
    }
    for name, operation in operations.items():
        add(f"set_{name}", operation, a, b)
        add(f"set_{name}_mixed", operation, a, sparse)
        add(f"set_{name}_sparse", operation, sparse, other)
    add(
        "set_rank3", tf.sets.union, family.ints(9, 2, 2, 3, dtype=np.int32) - 4, family.ints(9, 2, 2, 2, dtype=np.int32)
    )
    add("set_strings", tf.sets.union, [["b", "a", "b"], ["", "z", "ab"]], [["c"], ["a"]])
    add("set_nothing", tf.sets.intersection, [[1, 2]], [[3]])
    add("set_size", tf.sets.size, sparse)


def record(family: Family) -> None:
    layout(family)
    arithmetic(family)
    crosses(family)
    sets(family)
