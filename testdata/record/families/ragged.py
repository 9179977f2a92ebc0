"""Ragged tensors, as their components."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, loose

raw = tf.raw_ops
SPLITS = [0, 3, 3, 7, 9]
OUTER = [0, 1, 1, 4]


def gather(indices: Any, values: Any, *splits: Any) -> Any:
    rank = len(splits) + indices.shape.rank - 1
    return raw.RaggedGather(
        params_nested_splits=splits, params_dense_values=values, indices=indices, OUTPUT_RAGGED_RANK=rank
    )


def rows(values: Any, *splits: Any) -> Any:
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def gathers(family: Family) -> None:
    words = np.array([f"w{n}" * (n % 3) for n in range(18)]).reshape(9, 2)
    for rank, shape in enumerate([(), (5,), (2, 3), (2, 3, 2)]):
        ids = family.ints(4, *shape)
        family.case(f"gather_rank{rank}", gather, ids, family.floats(9), SPLITS)
        family.case(f"gather_rank{rank}_strings", gather, loose(ids.astype(np.int32)), words, np.int32(SPLITS))
        family.case(f"gather_rank{rank}_nested", gather, family.ints(3, *shape), family.ints(9, 9, 2), OUTER, SPLITS)
    for shape in [(0,), (0, 2), (2, 0), (2, 0, 3)]:
        name = "x".join(map(str, shape))
        family.case(f"gather_no_indices_{name}", gather, loose(family.ints(4, *shape)), family.floats(9), SPLITS)
    family.case("gather_no_values", gather, [[1, 0], [0, 0]], family.floats(0, 2), [0, 0, 0])
    family.case("gather_offset_splits", gather, [1, 0], family.floats(9), [2, 4, 7])
    values = family.floats(9)
    family.case("gather_past_end", gather, [[0], [7]], values, SPLITS, error="indices[1,0] = 7 is not in [0, 4)")
    family.case("gather_negative", gather, [-1], values, SPLITS, error="indices[0] = -1 is not in [0, 4)")
    family.case("gather_unsorted", gather, [0], values, [0, 5, 3, 9], error="sorted")
    family.case("gather_long_splits", gather, [0], values, [0, 5, 10], error="points past")


def to_dense(family: Family) -> None:
    values = family.floats(9)
    family.case("to_tensor", lambda v, s: rows(v, s).to_tensor(), values, SPLITS)
    family.case("to_tensor_empty", lambda v, s: rows(v, s).to_tensor(), family.floats(0), [0])
    family.case("to_tensor_strings", lambda v, s: rows(v, s).to_tensor("-"), list("abcdefghi"), np.int32(SPLITS))
    family.case("to_tensor_inner", lambda v, s: rows(v, s).to_tensor([7.0, 8.0]), family.floats(9, 2), SPLITS)
    for index, shape in enumerate([[2, 2], [6, 5], [None, 1], [3, None]]):
        family.case(
            f"to_tensor_shape{index}", lambda v, s, to=shape: rows(v, s).to_tensor(-1.0, shape=to), values, SPLITS
        )
    for index, deep in enumerate([None, [2, 2, 2], [4, 4, 5]]):
        nested = partial(lambda to, *parts: rows(*parts).to_tensor(9.0, shape=to), deep)
        family.case(f"to_tensor_nested{index}", nested, values, OUTER, SPLITS)
    family.case("to_tensor_fed_shape", lambda v, s, to: rows(v, s).to_tensor(shape=to), values, SPLITS, fixed([5, -1]))
    by_ids = tf.RaggedTensor.from_value_rowids
    family.case("to_tensor_row_ids", lambda v, r: by_ids(v, r, 5, validate=False).to_tensor(), [1, 2, 3], [0, 2, 2])
    family.case("to_sparse", lambda v, s: rows(v, s).to_sparse(), values, SPLITS)
    family.case("to_sparse_nested", lambda *parts: rows(*parts).to_sparse(), family.floats(9, 2), OUTER, SPLITS)
    family.case("to_sparse_empty", lambda v, s: rows(v, s).to_sparse(), family.floats(0), np.int32([0, 0]))


def others(family: Family) -> None:
    family.case("range", tf.ragged.range, [0, 5, 8, 3], [3, 3, 12, -4], [1, 1, 3, -2])
    family.case("range_scalars", tf.ragged.range, 1.0, [2.5, 0.0], 0.25)
    family.case("range_int32", lambda n: tf.ragged.range(n, row_splits_dtype=tf.int32), np.int32([2, 0, 3]))
    family.case("range_no_delta", tf.ragged.range, [0], [3], [0], error="delta")
    for name in ["sum", "mean", "max", "prod"]:
        reduce = partial(lambda function, v, s: function(rows(v, s), axis=1), getattr(tf, f"reduce_{name}"))
        family.case(f"reduce_{name}", reduce, family.floats(9, 2), SPLITS)
    family.case("from_padded", lambda x: tf.RaggedTensor.from_tensor(x, padding=0), [[1, 2, 0], [0, 0, 0], [3, 0, 4]])
    for binary in [False, True]:
        count = partial(lambda b, v, s: tf.math.bincount(rows(v, s), axis=-1, maxlength=4, binary_output=b), binary)
        family.case(f"bincount_{binary}", count, family.ints(6, 9), SPLITS)

    def weighted(values: Any, splits: Any, weights: Any) -> Any:
        return raw.RaggedBincount(splits=splits, values=values, size=tf.constant(5, tf.int64), weights=weights)

    family.case("bincount_weights", weighted, family.ints(6, 9), SPLITS, family.floats(9))
    family.case("bincount_negative", weighted, [-1], [0, 1], [1.0], error="negative")

    def fill(ids: Any, values: Any) -> Any:
        return raw.RaggedFillEmptyRows(value_rowids=ids, values=values, nrows=5, default_value=-1.0)

    family.case("fill_empty_rows", fill, [1, 1, 3], family.floats(3))

    def columns(words: Any, splits: Any, dense: Any, ids: Any) -> list[Any]:
        return [dense, rows(words, splits), tf.SparseTensor([[0, 0], [2, 0], [2, 1]], ids, [4, 2])]

    feeds = list("abcdefghi"), SPLITS, family.ints(9, 4, 2), [5, -6, 7]
    family.case("cross", lambda *parts: tf.ragged.cross(columns(*parts)), *feeds)
    family.case("cross_hashed", lambda *parts: tf.ragged.cross_hashed(columns(*parts)), *feeds)
    family.case("cross_buckets", lambda *parts: tf.ragged.cross_hashed(columns(*parts), 100, 7), *feeds)


def record(family: Family) -> None:
    gathers(family)
    to_dense(family)
    others(family)
