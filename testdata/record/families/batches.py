"""Models that treat each example on its own, though their graphs go by way of the whole batch.

Those tagged `mixed` look alike, but an example's answer does depend on the others. Those tagged `cut` start with
preprocessing that Vespa cannot express. The first inputs of those tagged `ragged` or `sparse` are the parts of
such features, as a signature would state.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, Feed, array

v1 = tf.compat.v1
raw = tf.raw_ops
MIXED = ("mixed",)
CUT = ("cut",)
RAGGED = ("ragged",)
SPARSE = ("sparse",)
IDS = [3, 1, 4, 1, 5, 7, 2, 6]
SPLITS = [0, 3, 3, 4, 8]
FILLED = [0, 3, 4, 6, 8]
INDICES = [[0, 0], [0, 1], [0, 2], [2, 0], [3, 0], [3, 1], [3, 2], [3, 3]]
PADDED = [[3, 1, 4, 0], [0, 0, 0, 0], [1, 0, 0, 0], [5, 7, 2, 6]]
TEXTS = ["a b c", "", "b", "c x a a"]


def rows(values: Any, splits: Any) -> Any:
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def shape_of_sparse(*sizes: int) -> Feed:
    return Feed(array(sizes), [len(sizes)])


def lists(value: Any) -> Feed:
    return Feed(array(value), [None, None])


def padding(family: Family) -> None:
    table, weights, bias, places = family.floats(8, 3), family.floats(3, 3), family.floats(3), family.floats(6, 3)
    target = family.floats(4, 3)

    def padded(values: Any, splits: Any) -> tuple[Any, Any]:
        history = rows(values, splits)
        return tf.gather(table, history.to_tensor()), tf.sequence_mask(history.row_lengths())

    def as_floats(mask: Any) -> Any:
        return tf.cast(mask, tf.float32)[..., None]

    def by_zeros(ids: Any) -> Any:
        mask = as_floats(tf.not_equal(ids, 0))
        return tf.math.divide_no_nan(tf.reduce_sum(tf.gather(table, ids) * mask, 1), tf.reduce_sum(mask, 1))

    def summed(values: Any, splits: Any) -> Any:
        x, mask = padded(values, splits)
        return tf.reduce_sum(tf.tanh(tf.tensordot(x, weights, 1) + bias) * as_floats(mask), 1)

    def largest(values: Any, splits: Any) -> Any:
        x, mask = padded(values, splits)
        return tf.reduce_max(tf.where(mask[..., None], x, -np.inf), 1)

    def largest_by_penalty(values: Any, splits: Any) -> Any:
        x, mask = padded(values, splits)
        return tf.reduce_max(x - (1 - as_floats(mask)) * 1e9, 1)

    def attention(values: Any, splits: Any, query: Any) -> Any:
        x, mask = padded(values, splits)
        scores = tf.where(mask, tf.reduce_sum(x * query[:, None], 2), -1e9)
        return tf.reduce_sum(x * (tf.nn.softmax(scores)[..., None] * as_floats(mask)), 1)

    def attention_by_products(values: Any, splits: Any, query: Any) -> Any:
        x, mask = padded(values, splits)
        scores = tf.matmul(query[:, None], x, transpose_b=True) + (1 - tf.cast(mask, tf.float32))[:, None] * -1e9
        return tf.matmul(tf.nn.softmax(scores), x)[:, 0]

    def self_attention(values: Any, splits: Any) -> Any:
        x, mask = padded(values, splits)
        scores = tf.where(mask[:, None], tf.matmul(x, x, transpose_b=True), -1e9)
        return tf.reduce_sum(tf.matmul(tf.nn.softmax(scores), x) * as_floats(mask), 1)

    def with_places(values: Any, splits: Any) -> Any:
        x, mask = padded(values, splits)
        return tf.reduce_sum((x + tf.gather(places, tf.range(tf.shape(x)[1]))) * as_floats(mask), 1)

    def tiled_query(values: Any, splits: Any, query: Any) -> Any:
        x, mask = padded(values, splits)
        pairs = tf.concat([x, tf.tile(query[:, None], [1, tf.shape(x)[1], 1])], 2)
        return tf.reduce_sum(tf.nn.relu(pairs) * as_floats(mask), 1)

    def of_sparse(indices: Any, values: Any, shape: Any) -> Any:
        return by_zeros(tf.sparse.to_dense(tf.SparseTensor(indices, values, shape)))

    def by_lengths(ids: Any, lengths: Any) -> Any:
        mask = tf.sequence_mask(lengths)
        return tf.reduce_sum(tf.gather(table, ids[:, : tf.shape(mask)[1]]) * as_floats(mask), 1)

    def by_mask(ids: Any, lengths: Any) -> Any:
        return tf.reduce_sum(tf.gather(table, ids) * as_floats(tf.sequence_mask(lengths)), 1)

    def unmasked(reduce: Any) -> Any:
        return lambda values, splits: reduce(padded(values, splits)[0], 1)

    def zero_rows(values: Any, splits: Any) -> Any:
        return tf.reduce_sum(rows(tf.gather(table, values), splits).to_tensor(), 1)

    def words(texts: Any) -> Any:
        return by_zeros(
            tf.ragged.map_flat_values(tf.strings.to_hash_bucket_fast, tf.strings.split(texts), 7).to_tensor()
        )

    def words_then_lookup(texts: Any) -> Any:
        split = tf.strings.split(texts).to_tensor()
        mask = as_floats(tf.not_equal(split, ""))
        return tf.reduce_sum(tf.gather(table, tf.strings.to_hash_bucket_fast(split, 8)) * mask, 1)

    family.case("padded_zero_mask", lambda v, s: by_zeros(rows(v, s).to_tensor()), IDS, SPLITS)
    family.case("padded_sum", summed, IDS, SPLITS)
    family.case("padded_max", largest, IDS, SPLITS)
    family.case("padded_max_by_penalty", largest_by_penalty, IDS, FILLED)
    family.case("padded_attention", attention, IDS, SPLITS, target)
    family.case("padded_attention_by_products", attention_by_products, IDS, FILLED, target)
    family.case("padded_self_attention", self_attention, IDS, SPLITS)
    family.case("padded_places", with_places, IDS, SPLITS)
    family.case("padded_tiled_query", tiled_query, IDS, SPLITS, target)
    family.case("padded_sparse", of_sparse, INDICES, IDS, shape_of_sparse(4, 4))
    family.case("padded_by_lengths", by_lengths, PADDED, [3, 0, 1, 2])
    family.case("padded_by_caller", by_mask, lists(PADDED), [3, 0, 1, 4])
    family.case("padded_by_caller_to_fixed", by_mask, PADDED, [3, 0, 1, 4])
    family.case("padded_zero_rows", zero_rows, IDS, SPLITS)
    family.case("padded_words", words, TEXTS, tags=CUT)
    family.case("padded_words_then_lookup", words_then_lookup, TEXTS, tags=CUT)
    family.case("padded_and_cut", lambda v, s: by_zeros(rows(v, s).to_tensor()[:, :2]), IDS, SPLITS)
    family.case("padded_to_fixed", lambda v, s: by_zeros(rows(v, s).to_tensor(shape=[None, 3])), IDS, SPLITS)
    family.case("padded_count", lambda v, s: tf.math.count_nonzero(rows(v, s).to_tensor(), 1), IDS, SPLITS)
    family.case("padded_any", lambda v, s: tf.reduce_any(tf.equal(rows(v, s).to_tensor(-1), 1), 1), IDS, SPLITS)
    family.case(
        "unpadded",
        lambda x: tf.reduce_mean(tf.gather(table, tf.RaggedTensor.from_tensor(x, padding=0)), 1),
        lists([[3, 0, 4, 0], [1, 0, 0, 0]]),
    )
    family.case(
        "unpadded_by_lengths",
        lambda x, n: tf.reduce_sum(tf.gather(table, tf.RaggedTensor.from_tensor(x, n)), 1),
        PADDED,
        [3, 0, 1, 2],
    )
    family.case(
        "unpadded_by_mask", lambda x: tf.reduce_sum(tf.gather(table, tf.ragged.boolean_mask(x, x > 1)), 1), PADDED
    )
    family.case("unmasked_sum", unmasked(tf.reduce_sum), IDS, SPLITS, tags=MIXED)
    family.case("unmasked_max", unmasked(tf.reduce_max), IDS, SPLITS, tags=MIXED)
    family.case(
        "masked_then_mean",
        lambda v, s: tf.reduce_mean(rows(tf.gather(table, v), s).to_tensor(), 1),
        IDS,
        SPLITS,
        tags=MIXED,
    )
    family.case("last_of_padded", lambda v, s: padded(v, s)[0][:, -1], IDS, SPLITS, tags=MIXED)


def loops(family: Family) -> None:
    table, weights, x = family.floats(8, 3), family.floats(3, 2), family.floats(4, 3)

    def layer(row: Any) -> Any:
        return tf.nn.softmax(tf.linalg.matvec(weights, row, transpose_a=True))

    def pooled(ids: Any) -> Any:
        return tf.reduce_sum(tf.gather(table, tf.boolean_mask(ids, ids > 0)), 0)

    def counted(x: Any, ids: Any) -> Any:
        def step(i: Any, results: Any) -> Any:
            return i + 1, results.write(i, tf.reduce_sum(x[i] * tf.gather(table, ids[i])))

        count = tf.shape(x)[0]
        return tf.while_loop(lambda i, _: i < count, step, [0, tf.TensorArray(tf.float32, count)])[1].stack()

    def of_ragged(values: Any, splits: Any) -> Any:
        return tf.map_fn(
            lambda ids: tf.reduce_sum(tf.gather(table, ids), 0),
            rows(values, splits),
            fn_output_signature=tf.TensorSpec([3]),
        )

    def of_slices(values: Any, splits: Any) -> Any:
        def one(i: Any) -> Any:
            return tf.reduce_sum(tf.gather(table, values[splits[i] : splits[i + 1]]), 0)

        return tf.map_fn(one, tf.range(tf.size(splits) - 1), fn_output_signature=tf.float32)

    def branching(row: Any) -> Any:
        return tf.cond(row[0] > 0, lambda: row * 2, lambda: tf.tanh(row))

    def steps(x: Any) -> Any:
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h + x)), [0, x])[1]

    floats = {"fn_output_signature": tf.float32}
    family.case("map", lambda x: tf.map_fn(layer, x), x)
    family.case(
        "map_pairs", lambda x, i: tf.map_fn(lambda p: p[0] * tf.gather(table, p[1]), (x, i), **floats), x, IDS[:4]
    )
    family.case(
        "map_two_results",
        lambda x: tf.map_fn(lambda r: (layer(r), tf.reduce_max(r)), x, fn_output_signature=(tf.float32, tf.float32)),
        x,
    )
    family.case("map_filter", lambda ids: tf.map_fn(pooled, ids, **floats), PADDED)
    family.case("map_lists", lambda ids: tf.map_fn(pooled, ids, **floats), lists(PADDED))
    family.case("map_then_layer", lambda x: tf.matmul(tf.map_fn(tf.tanh, x) + x, weights), x)
    family.case("map_in_map", lambda x: tf.map_fn(lambda r: tf.map_fn(tf.tanh, r), x), x)
    family.case("map_branch", lambda x: tf.map_fn(branching, x), x)
    family.case("map_numbers", lambda x: tf.map_fn(lambda i: layer(x[i]), tf.range(tf.shape(x)[0]), **floats), x)
    family.case("map_slices", of_slices, IDS, SPLITS, tags=RAGGED)
    family.case("loop_over_examples", counted, x, IDS[:4])
    family.case("loop_of_fixed_steps", steps, x)
    family.case(
        "vectorized_map", lambda x: tf.vectorized_map(lambda row: tf.nn.softmax(tf.tensordot(row, weights, 1)), x), x
    )
    family.case("scan", lambda x: tf.scan(lambda total, row: total + row, x), x, tags=MIXED)
    family.case(
        "map_with_number",
        lambda x: tf.map_fn(lambda i: x[i] * tf.cast(i, tf.float32), tf.range(tf.shape(x)[0]), **floats),
        x,
        tags=MIXED,
    )
    family.case(
        "map_of_neighbour", lambda x: tf.map_fn(lambda i: x[i - 1], tf.range(tf.shape(x)[0]), **floats), x, tags=MIXED
    )
    family.case("map_over_whole", lambda x: tf.map_fn(lambda r: r - tf.reduce_mean(x, 0), x), x, tags=MIXED)
    family.case("map_ragged", of_ragged, IDS, SPLITS, tags=RAGGED)


def layouts(family: Family) -> None:
    x, cube, vector, weights = family.floats(4, 3), family.floats(4, 2, 4), family.floats(3), family.floats(3, 1)

    def heads(x: Any) -> Any:
        split = tf.concat(tf.split(x, 2, axis=2), axis=0)
        mask = tf.tile(tf.cast(x[:, :, :1] > 0, tf.float32), [2, 1, 1])
        mixed = tf.matmul(tf.nn.softmax(tf.matmul(split, split, transpose_b=True)), split * mask)
        return tf.concat(tf.split(mixed, 2, axis=0), axis=2)

    def towers(x: Any) -> Any:
        both = tf.matmul(tf.concat([x, x * x], 0), weights)
        count = tf.shape(x)[0]
        return both[:count] - both[count:]

    def steps_first(x: Any) -> Any:
        flat = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 4])
        return tf.reduce_sum(tf.reshape(tf.nn.softmax(flat), [2, -1, 4]), 0)

    def by_coordinates(x: Any, places: Any) -> Any:
        return tf.gather_nd(x, tf.stack([tf.range(tf.shape(x, tf.int64)[0]), places], 1))

    def flat_copies(x: Any) -> Any:
        return x + tf.reshape(tf.tile(vector, [tf.shape(x)[0]]), [-1, 3])

    def by_filter(x: Any) -> Any:
        kept = tf.where(x[:, 0] > 0)
        return tf.scatter_nd(kept, tf.tanh(tf.gather_nd(x, kept)), tf.shape(x, tf.int64))

    family.case("squeeze_all", lambda x: tf.reshape(tf.sigmoid(tf.squeeze(tf.matmul(x, weights))), [-1, 1]), x)
    family.case("squeeze_rows", lambda x: tf.matmul(tf.reshape(tf.squeeze(x[:, None]), [-1, 3]), weights), x)
    family.case("squeeze_last", lambda x: tf.squeeze(tf.matmul(x, weights)), x)
    family.case("heads_on_the_batch", heads, cube)
    family.case("towers_on_the_batch", towers, x)
    family.case("steps_first", steps_first, cube)
    family.case("tile_constant", lambda x: tf.concat([x, tf.tile(vector[None], [tf.shape(x)[0], 1])], 1), x)
    family.case("tile_flat", flat_copies, x)
    family.case("repeat_constant", lambda x: x * tf.repeat(vector[None], tf.shape(x)[0], 0), x)
    family.case(
        "repeat_rows", lambda x, c: tf.reshape(tf.repeat(x, 2, 0) * tf.reshape(c, [-1, 4])[:, :3], [-1, 6]), x, cube
    )
    family.case("by_coordinates", by_coordinates, x, [2, 0, 1, 1])
    family.case("by_batch_dims", lambda x, p: tf.gather(x, p, batch_dims=1), x, [2, 0, 1, 1])
    family.case("by_filter", by_filter, x)
    family.case("tile_then_rows", lambda x: tf.reshape(tf.tile(x, [2, 1]), [-1, 6]), x, tags=MIXED)
    family.case(
        "heads_of_others", lambda x: tf.reshape(tf.concat(tf.split(x, 2, axis=2), 0), [-1, 2, 4]), cube, tags=MIXED
    )


def sparse(family: Family) -> None:
    table, weights, entries = family.floats(8, 3), family.floats(8), (INDICES, IDS, shape_of_sparse(4, 4))
    shuffled = [5, 0, 3, 7, 1, 4, 2, 6]

    def pooled(ids: Any, weights: Any = None, combiner: str = "mean") -> Any:
        return tf.nn.safe_embedding_lookup_sparse(tf.constant(table), ids, weights, combiner)

    def case(name: str, function: Any, *more: Any, tags: tuple[str, ...] = ()) -> None:
        family.case(
            name, lambda i, v, s, *rest: function(tf.SparseTensor(i, v, s), *rest), *entries, *more, tags=tags + SPARSE
        )

    def indicator(ids: Any, weights: Any) -> Any:
        merged = v1.sparse_merge(ids, ids.with_values(weights), 8)
        merged = tf.sparse.slice(merged, [0, 0], merged.dense_shape)
        return tf.scatter_nd(merged.indices, merged.values, merged.dense_shape)

    def dense_indicator(ids: Any, weights: Any) -> Any:
        kept = tf.sparse.from_dense(ids)
        return indicator(kept, tf.gather_nd(weights, kept.indices))

    def multi_hot(ids: Any, weights: Any) -> Any:
        return tf.reduce_sum(
            tf.one_hot(tf.sparse.to_dense(ids, -1), 8) * tf.sparse.to_dense(ids.with_values(weights))[..., None], 1
        )

    def by_matmul(ids: Any, weights: Any) -> Any:
        places = tf.stack([ids.indices[:, 0], ids.values], 1)
        return tf.sparse.sparse_dense_matmul(tf.SparseTensor(places, weights, [ids.dense_shape[0], 8]), table)

    def reordered(indices: Any, values: Any, shape: Any) -> Any:
        return pooled(tf.sparse.reorder(tf.SparseTensor(indices, values, shape)))

    def two_features(*parts: Any) -> Any:
        return pooled(tf.sparse.reorder(tf.SparseTensor(*parts[:3])), tf.sparse.reorder(tf.SparseTensor(*parts[3:])))

    unsorted = (array(INDICES)[shuffled], array(IDS)[shuffled], entries[2])
    family.case("reordered_features", two_features, *unsorted, INDICES, np.abs(weights) + 1, entries[2], tags=SPARSE)
    family.case("reordered_unsorted", reordered, *unsorted)
    case("reordered", lambda ids: pooled(tf.sparse.reorder(ids)))
    case(
        "reordered_weights",
        lambda ids, w: pooled(tf.sparse.reorder(ids), tf.sparse.reorder(ids.with_values(tf.abs(w) + 1))),
        weights,
    )
    case(
        "reordered_dense",
        lambda ids, w: tf.sparse.to_dense(
            tf.sparse.reorder(tf.sparse.reset_shape(ids.with_values(w), [ids.dense_shape[0], 5]))
        ),
        weights,
    )
    case("reordered_sum", lambda ids, w: tf.sparse.reduce_sum(tf.sparse.reorder(ids.with_values(w)), 1), weights)
    case("weighted_indicator", indicator, weights)
    case("weighted_multi_hot", multi_hot, weights)
    case("weighted_bincount", lambda ids, w: tf.math.bincount(ids, ids.with_values(w), 8, 8, axis=-1), weights)
    case("to_indicator", lambda ids: tf.sparse.to_indicator(ids, 8))
    case("by_matmul", by_matmul, weights)
    case("retained", lambda ids: pooled(tf.sparse.retain(ids, ids.values > 1), combiner="sqrtn"))
    case("sliced", lambda ids: pooled(tf.sparse.slice(ids, [0, 0], [ids.dense_shape[0], 2])))
    case("as_ragged", lambda ids: tf.reduce_sum(tf.gather(table, tf.RaggedTensor.from_sparse(ids)), 1))
    family.case("from_dense", lambda ids: pooled(tf.sparse.from_dense(ids)), PADDED)
    family.case("from_lists", lambda ids: pooled(tf.sparse.from_dense(ids)), lists(PADDED))
    family.case("from_ragged", lambda v, s: pooled(rows(v, s).to_sparse()), IDS, SPLITS)
    family.case("dense_weighted_indicator", dense_indicator, PADDED, family.floats(4, 4))
    case("sum_over_examples", lambda ids, w: tf.sparse.reduce_sum(ids.with_values(w), 0), weights, tags=MIXED)


def stored_rows(family: Family) -> None:
    table, ids = family.floats(8, 3), [2, 0, 1, 3]

    def tags(ids: Any) -> Any:
        return tf.gather(rows(IDS, SPLITS), ids)

    def words(ids: Any) -> Any:
        return tf.gather(rows([1, 2, 3, 4, 5, 6, 7, 0, 1, 2], [0, 1, 3, 3, 4, 6, 7, 9, 10]), ids)

    def embedded(ids: Any) -> Any:
        return tf.gather(table, ids)

    def nested(ids: Any) -> Any:
        return tf.gather(rows(rows(IDS, SPLITS), [0, 1, 1, 3, 4]), ids)

    family.case("rows_of_rows_sum", lambda i: tf.reduce_sum(embedded(words(tags(i))), [1, 2]), ids)
    family.case(
        "rows_of_rows_merged", lambda i: tf.reduce_mean(embedded(words(tags(i)).merge_dims(1, 2)), 1), [2, 0, 3]
    )
    family.case("rows_of_rows_max", lambda i: tf.reduce_max(tf.reduce_sum(embedded(words(tags(i))), 2), 1), ids)
    family.case(
        "rows_of_history", lambda v, s: tf.reduce_sum(tf.reduce_sum(embedded(words(rows(v, s))), 2), 1), IDS, SPLITS
    )
    family.case(
        "rows_of_history_mean",
        lambda v, s: tf.reduce_mean(embedded(words(rows(v, s)).merge_dims(1, 2)), 1),
        IDS,
        FILLED,
    )
    family.case("rows_of_list", lambda i: tf.reduce_sum(tf.reduce_sum(embedded(words(i)), 2), 1), lists(PADDED))
    family.case("rows_of_fixed_list", lambda i: tf.reduce_sum(tf.reduce_sum(embedded(words(i)), 2), 1), PADDED)
    family.case("rows_of_two_levels", lambda i: tf.reduce_sum(embedded(nested(i)), [1, 2]), ids)
    family.case("rows_padded", lambda i: tf.reduce_sum(embedded(tags(i)).to_tensor(), 1), ids)
    family.case("rows_mean", lambda i: tf.reduce_mean(embedded(tags(i)), 1), [2, 0, 3])
    family.case("rows_lengths", lambda i: tags(i).row_lengths(), ids)
    family.case("history_start", lambda v, s: tf.reduce_sum(embedded(rows(v, s)[:, :2]), 1), IDS, SPLITS)
    family.case("history_end", lambda v, s: tf.reduce_sum(embedded(rows(v, s)[:, -2:]), 1), IDS, SPLITS)


def ragged_rows(family: Family) -> None:
    table, places = family.floats(8, 3), family.floats(4, 3)

    def in_place(ids: Any) -> Any:
        return tf.reduce_sum(tf.gather(table, ids) * places, 1)

    def pooled(ids: Any) -> Any:
        return tf.reduce_sum(tf.gather(table, ids), 1)

    def decayed(history: Any) -> Any:
        ages = tf.cast(tf.ragged.range(history.row_lengths()), tf.float32)
        return tf.reduce_sum(tf.gather(table, history) * tf.expand_dims(tf.exp(-ages), -1), 1)

    def cut_then_padded(history: Any) -> Any:
        ids = history.to_tensor()[:, :4]
        return in_place(tf.pad(ids, [[0, 0], [0, 4 - tf.shape(ids)[1]]]))

    def between_marks(texts: Any) -> Any:
        words = tf.strings.to_hash_bucket_fast(tf.strings.split(texts), 6)[:, :2] + 2
        mark = tf.ones([words.nrows(), 1], tf.int64)
        return in_place(tf.concat([mark, words, mark], 1).to_tensor(shape=[None, 4]))

    def case(name: str, function: Any, tags: tuple[str, ...] = ()) -> None:
        family.case(name, lambda v, s: function(rows(v, s)), IDS, [0, 2, 2, 3, 8], tags=tags + RAGGED)

    case("ragged_filtered", lambda history: pooled(tf.ragged.boolean_mask(history, history > 2)))
    case("ragged_decayed", decayed)
    case("ragged_joined", lambda history: pooled(tf.concat([history, 7 - history], 1)), CUT)
    case("ragged_cut_then_padded", cut_then_padded)
    case("ragged_padded_then_cut", lambda history: in_place(tf.pad(history.to_tensor(), [[0, 0], [0, 4]])[:, :4]))
    case("ragged_padded_otherwise", lambda h: in_place(tf.pad(h.to_tensor(1), [[0, 0], [0, 4]])[:, :4]), MIXED)
    family.case("words_between_marks", between_marks, TEXTS, tags=CUT)


def choices(family: Family) -> None:
    """Vespa's Java evaluator takes the first output for a decision tree."""

    def chosen(x: Any, y: Any, z: Any) -> Any:
        factor = tf.where(z < 0.5, 2.0, 3.0)
        return factor, x * factor + y

    family.case("choice_of_numbers", chosen, np.float32([0, 1, 0]), np.float32([0, 1, 0]), np.float32([1, 0, 0]))


def raw_ids(family: Family) -> None:
    big = 2**62
    ids, history = [big + 1, 5, -big], [[big, big + 1], [6, 7], [-big, -big]]
    keys, means = ["de", "fr", "us"], family.floats(3)

    def per_key(key: Any, x: Any) -> Any:
        found = tf.where(tf.equal(key[:, None], keys))
        places = tf.tensor_scatter_nd_update(tf.fill(tf.shape(key), array(0)), found[:, :1], found[:, 1])
        return x - tf.gather(means, places)

    family.case("same_id", lambda a, b: tf.cast(tf.equal(a, b), tf.float32), ids, [big, 5, -big])
    family.case("other_id", lambda a, b: tf.where(tf.not_equal(a, b), 1.0, 2.0), ids, [big, 5, -big])
    family.case("id_in_history", lambda a, h: tf.reduce_any(tf.equal(a[:, None], h), 1), ids, history)
    family.case("id_in_list", lambda a, h: tf.math.count_nonzero(tf.equal(a[:, None], h), 1), ids, lists(history))
    family.case(
        "id_in_ragged",
        lambda a, v, s: tf.reduce_sum(tf.cast(tf.equal(rows(v, s), a[:, None]), tf.float32), 1),
        ids,
        [big, big + 1, -big],
        [0, 2, 2, 3],
    )
    family.case(
        "id_in_padded",
        lambda a, v, s: tf.reduce_sum(
            tf.cast(tf.equal(rows(v, s).to_tensor(-1), a[:, None]), tf.float32)
            * tf.sequence_mask(rows(v, s).row_lengths(), dtype=tf.float32),
            1,
        ),
        ids,
        [big, big + 1, -big],
        [0, 2, 2, 3],
    )
    family.case("id_among_constants", lambda a: tf.cast(tf.equal(a[:, None], [big, big + 1, 5]), tf.float32), ids)
    family.case(
        "ids_in_common",
        lambda a, b: tf.math.count_nonzero(tf.equal(a[:, :, None], b[:, None]), [1, 2]),
        history,
        lists([[big], [7], [3]]),
    )
    family.case(
        "ids_joined",
        lambda a, b, c: tf.cast(tf.equal(tf.stack([a, b], 1), c[:, None]), tf.float32),
        ids,
        [big, 5, 4],
        [big, 5, -big],
    )
    family.case(
        "same_string", lambda a, h: tf.cast(tf.equal(a[:, None], h), tf.float32), ["a", ""], [["a", "b"], ["", "a"]]
    )
    family.case("string_among_constants", lambda a: tf.cast(tf.equal(a[:, None], keys), tf.float32), ["fr", "xx", "de"])
    family.case("mean_per_key", per_key, ["fr", "xx", "de"], family.floats(3))


def convolutions(family: Family) -> None:
    x, image = family.floats(2, 5, 3), family.floats(2, 3, 2, 3)
    point, window, tall = family.floats(1, 3, 2), family.floats(3, 3, 2), family.floats(2, 1, 3, 2)
    family.case("width_one", lambda x: tf.nn.relu(tf.nn.conv1d(x, point, 1, "VALID")), x)
    family.case(
        "width_one_of_list", lambda x: tf.reduce_sum(tf.nn.conv1d(x, point, 1, "SAME"), 1), Feed(x, [None, None, 3])
    )
    family.case("width_one_strided", lambda x: tf.nn.conv1d(x, point, 2, "SAME"), x)
    family.case("width_one_image", lambda x: tf.nn.conv2d(x, point[None], 1, "SAME"), image)
    family.case("width_three", lambda x: tf.reduce_max(tf.nn.conv1d(x, window, 1, "SAME"), 1), x)
    family.case("width_three_dilated", lambda x: tf.nn.conv1d(x, window, 1, "VALID", dilations=2), x)
    family.case("height_two", lambda x: tf.nn.conv2d(x, tall, 1, "VALID"), image)


def record(family: Family) -> None:
    for cases in [padding, loops, layouts, sparse, stored_rows, raw_ids, convolutions, ragged_rows, choices]:
        cases(family)
