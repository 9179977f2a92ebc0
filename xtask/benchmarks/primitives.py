"""Times each primitive beside TensorFlow's kernel, at the sizes of a request: `primitives.py [NAME ...]`.

A call from Python costs TensorFlow more than most kernels do. So its graph has many copies of the op, one after the other,
on inputs that are already in place. On both sides, the time of a call that does nothing is taken off.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from timing import assert_same, median_ms, print_table, tfport, tfport_bench

raw = tf.raw_ops
text = tf.strings
random = np.random.default_rng(0)
# Quick kernels get more copies, or the noise of a call would drown them.
QUICK_MICROSECONDS = 30
COPIES_OF_QUICK = 200
SECONDS = 0.1
ROWS = 256
ENTRIES = 4096

Case = tuple[Callable[..., Any], list[Any]]


def floats(*shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def ints(below: int, *shape: int) -> Any:
    return random.integers(below, size=shape)


def words(count: int, pattern: bytes = b"item-%d") -> Any:
    return np.array([pattern % number for number in ints(50_000, count)])


X = floats(ROWS, 128)
POSITIVE = np.abs(X) + 0.1
FRACTIONS = np.tanh(X) * 0.99
IDS = ints(10_000, ROWS, 128)
MASK = X > 0
SEGMENTS = np.sort(ints(ROWS, ENTRIES))
SPLITS = np.searchsorted(SEGMENTS, np.arange(ROWS + 1))
INDICES = np.stack([SEGMENTS, np.arange(ENTRIES) - SPLITS[SEGMENTS]], 1)
SPARSE_SHAPE = [ROWS + 8, 64]
TABLE = floats(10_000, 32)
IMAGES = floats(4, 28, 28, 64)
SENTENCES = words(ROWS, b" The Quick brown fox, number %d, jumps ")


def elementwise() -> dict[str, Case]:
    anywhere = "Abs Neg Sign Floor Ceil Round Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf Erfc Sigmoid Softplus"
    cases: dict[str, Case] = {}
    for names, x in [
        (anywhere + " Relu Relu6 Elu IsNan IsInf", X),
        ("Sqrt Rsqrt Log Log1p Reciprocal Acosh", POSITIVE + 1),
        ("Asin Acos Atanh", FRACTIONS),
        ("LogicalNot", MASK),
    ]:
        for name in names.split():
            key = "features" if name in {"Softplus", "Relu", "Relu6", "Elu"} else "x"
            cases[name] = (lambda x, name=name, key=key: getattr(raw, name)(**{key: x}), [x])
    for names, pair in [
        ("AddV2 Sub Mul RealDiv Minimum Maximum Pow Atan2 Equal Less", [POSITIVE, X]),
        ("FloorDiv FloorMod BitwiseAnd BitwiseXor LeftShift", [IDS, IDS[::-1] % 50 + 1]),
        ("LogicalAnd", [MASK, MASK[::-1]]),
    ]:
        for name in names.split():
            cases[name] = (lambda x, y, name=name: getattr(raw, name)(x=x, y=y), pair)
    return cases | {
        "Mul, by a column": (tf.multiply, [X, X[:, :1]]),
        "AddV2, of a row": (tf.add, [X, X[0]]),
        "SelectV2": (tf.where, [MASK, X, POSITIVE]),
        "Cast, int64 to float32": (lambda x: tf.cast(x, tf.float32), [IDS]),
        "Cast, float32 to int32": (lambda x: tf.cast(x, tf.int32), [X * 9]),
        "Cast, float32 to float16": (lambda x: tf.cast(x, tf.float16), [X]),
        "Bitcast": (lambda x: tf.bitcast(x, tf.int32), [X]),
    }


def layout() -> dict[str, Case]:
    return {
        "Reshape": (lambda x: tf.reshape(x, [-1, 32]), [X]),
        "Transpose": (tf.transpose, [X]),
        "Transpose, of heads": (lambda x: tf.transpose(x, [0, 2, 1, 3]), [floats(16, 50, 4, 16)]),
        "BroadcastTo": (lambda x: tf.broadcast_to(x, [ROWS, 128]), [X[0]]),
        "Tile": (lambda x: tf.tile(x, [1, 4]), [X[:, :32]]),
        "ConcatV2": (lambda *parts: tf.concat(parts, 1), [floats(ROWS, 8) for _ in range(16)]),
        "StridedSlice": (lambda x: x[:, 16:80], [X]),
        "ReverseV2": (lambda x: tf.reverse(x, [1]), [X]),
        "Pad": (lambda x: tf.pad(x, [[0, 0], [3, 5]]), [X]),
        "Range": (tf.range, [np.int64(ENTRIES)]),
    }


def indexing() -> dict[str, Case]:
    boundaries = np.linspace(-3, 3, 100).tolist()
    return {
        "GatherV2": (lambda ids: tf.gather(TABLE, ids), [ints(10_000, ENTRIES)]),
        "GatherV2, in each row": (lambda x, ids: tf.gather(x, ids, batch_dims=1), [X, ints(128, ROWS, 32)]),
        "GatherNd": (tf.gather_nd, [X, INDICES]),
        "TensorScatterAdd": (tf.tensor_scatter_nd_add, [X, INDICES, floats(ENTRIES)]),
        "Where": (tf.where, [MASK]),
        "OneHot": (lambda ids: tf.one_hot(ids, 128), [ints(128, ROWS)]),
        "DynamicPartition": (
            lambda x, at: tf.dynamic_partition(x, at, 4),
            [floats(ENTRIES, 8), np.int32(ints(4, ENTRIES))],
        ),
        "DynamicStitch": (
            lambda at, x: tf.dynamic_stitch([at], [x]),
            [np.int32(random.permutation(ENTRIES)), floats(ENTRIES, 8)],
        ),
        "Unique": (tf.unique, [ints(3000, ENTRIES)]),
        "Unique, of strings": (tf.unique, [words(ENTRIES)]),
        "LowerBound": (lambda a, b: raw.LowerBound(sorted_inputs=a, values=b), [np.sort(X), X[:, :32]]),
        "Bucketize": (lambda x: raw.Bucketize(input=x, boundaries=boundaries), [X]),
        "TopKV2": (lambda x: tf.math.top_k(x, 10), [floats(16, 2000)]),
        "TopKV2, as a sort": (lambda x: tf.math.top_k(x, 1000), [floats(16, 1000)]),
        "TopKV2, one long sort": (lambda x: tf.math.top_k(x, 50_000), [floats(50_000)]),
        "NonMaxSuppressionV3": (
            lambda a, b: tf.image.non_max_suppression(a, b, 100),
            [np.abs(floats(1000, 4)), floats(1000)],
        ),
    }


def reductions() -> dict[str, Case]:
    return {
        "Sum, of rows": (lambda x: tf.reduce_sum(x, 1), [X]),
        "Sum, of columns": (lambda x: tf.reduce_sum(x, 0), [X]),
        "Mean, of a history": (lambda x: tf.reduce_mean(x, 1), [floats(ROWS, 20, 16)]),
        "Max": (lambda x: tf.reduce_max(x, 1), [X]),
        "Prod": (lambda x: tf.reduce_prod(x, 1), [X]),
        "All": (tf.reduce_all, [POSITIVE > 0]),
        "ArgMax": (lambda x: tf.argmax(x, 1), [X]),
        "Cumsum": (lambda x: tf.cumsum(x, 1), [X]),
        "Softmax": (tf.nn.softmax, [X]),
        "RFFT": (lambda x: tf.math.real(tf.signal.rfft(x)), [X]),
    }


def layers() -> dict[str, Case]:
    weights, small, each = floats(128, 256), floats(3, 3, 64, 64) / 20, floats(3, 3, 64, 1)
    return {
        "MatMul": (lambda x: x @ weights, [X]),
        "MatMul, of one row": (lambda x: x @ weights, [X[:1]]),
        "MatMul, in float64": (lambda x: x @ np.float64(weights), [np.float64(X)]),
        "BatchMatMulV2": (lambda x: tf.matmul(x, x, transpose_b=True), [floats(ROWS, 27, 32)]),
        "BatchMatMulV2, of rows": (tf.matmul, [floats(ROWS, 1, 50), floats(ROWS, 50, 32)]),
        "Conv2D": (lambda x: tf.nn.conv2d(x, small, 1, "SAME"), [IMAGES]),
        "DepthwiseConv2dNative": (lambda x: tf.nn.depthwise_conv2d(x, each, [1] * 4, "SAME"), [IMAGES]),
        "Conv2DBackpropInput": (lambda x: tf.nn.conv2d_transpose(x, small, [4, 56, 56, 64], 2), [IMAGES]),
        "MaxPool": (lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), [IMAGES]),
        "AvgPool": (lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"), [IMAGES]),
    }


def segments() -> dict[str, Case]:
    values, ids, shape = floats(ENTRIES), ints(10_000, ENTRIES), np.array(SPARSE_SHAPE)

    def gather_rows(splits: Any, values: Any, rows: Any) -> Any:
        return raw.RaggedGather(
            params_nested_splits=[splits], params_dense_values=values, indices=rows, OUTPUT_RAGGED_RANK=1
        )

    def padded(values: Any, splits: Any) -> Any:
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False).to_tensor()

    def crossed(indices: Any, ids: Any) -> Any:
        return tf.sparse.cross_hashed([tf.SparseTensor(indices, ids, [ROWS, 64]), tf.constant(IDS[:, :1])], 1000).values

    def filled(indices: Any, values: Any) -> Any:
        return raw.SparseFillEmptyRows(indices=indices, values=values, dense_shape=shape, default_value=0.0)

    return {
        "UnsortedSegmentSum": (
            lambda x, at: tf.math.unsorted_segment_sum(x, at, ROWS),
            [floats(ENTRIES, 16), SEGMENTS],
        ),
        "SparseSegmentMean": (lambda ids, at: tf.sparse.segment_mean(TABLE, ids, at), [ids, SEGMENTS]),
        "DenseBincount": (
            lambda x: raw.DenseBincount(input=x, size=np.int64(100), weights=np.zeros(0, np.float32)),
            [IDS % 100],
        ),
        "RaggedGather": (gather_rows, [SPLITS, ids, ints(ROWS, ROWS)]),
        "RaggedRange": (
            lambda ends: raw.RaggedRange(starts=np.int64(0), limits=ends, deltas=np.int64(1)),
            [ints(32, ROWS)],
        ),
        "RaggedTensorToTensor": (padded, [ids, SPLITS]),
        "SparseToDense": (
            lambda at, x: raw.SparseToDense(sparse_indices=at, output_shape=shape, sparse_values=x, default_value=0.0),
            [INDICES, values],
        ),
        "SparseReshape": (
            lambda at: raw.SparseReshape(input_indices=at, input_shape=shape, new_shape=[-1, 8, 8]),
            [INDICES],
        ),
        "SparseFillEmptyRows": (filled, [INDICES, values]),
        "SparseCross": (crossed, [INDICES, ids]),
    }


def strings() -> dict[str, Case]:
    keys = np.unique(words(50_000))
    example = tf.train.Example()
    for number in range(20):
        example.features.feature[f"f{number}"].int64_list.value.extend(ints(10_000, 3))
    features = {f"f{number}": tf.io.FixedLenFeature([3], tf.int64) for number in range(10)}
    examples = np.array([example.SerializeToString()] * ROWS)

    @cache
    def table_in(_: Any) -> Any:
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, np.arange(len(keys))), -1)

    def looked_up(x: Any) -> Any:
        return table_in(tf.compat.v1.get_default_graph()).lookup(x)

    return {
        "StringToHashBucketFast": (lambda x: text.to_hash_bucket_fast(x, 1000), [words(ENTRIES)]),
        "StringToHashBucketStrong": (lambda x: text.to_hash_bucket_strong(x, 1000, [1, 2]), [words(ENTRIES)]),
        "AsString": (text.as_string, [ints(10**9, ENTRIES)]),
        "AsString, of floats": (text.as_string, [floats(ENTRIES)]),
        "StringToNumber": (text.to_number, [words(ENTRIES, b"%d.25")]),
        "StringJoin": (lambda a, b: text.join([a, b], "_"), [words(ENTRIES), words(ENTRIES)]),
        "ReduceJoin": (lambda x: text.reduce_join(x, 1), [words(ENTRIES).reshape(ROWS, -1)]),
        "StringSplitV2": (lambda x: raw.StringSplitV2(input=x, sep=""), [SENTENCES]),
        "StringLower": (text.lower, [SENTENCES]),
        "StringStrip": (text.strip, [SENTENCES]),
        "StringLength": (text.length, [words(ENTRIES)]),
        "Substr": (lambda x: text.substr(x, 2, 5), [words(ENTRIES)]),
        "StaticRegexReplace": (lambda x: text.regex_replace(x, "[,.]", ""), [SENTENCES]),
        "StaticRegexFullMatch": (lambda x: text.regex_full_match(x, r".*\d5,.*"), [SENTENCES]),
        "StringNGrams": (
            lambda x, at: text.ngrams(tf.RaggedTensor.from_row_splits(x, at, validate=False), 2).values,
            [words(ENTRIES), SPLITS],
        ),
        "UnicodeDecode": (lambda x: raw.UnicodeDecode(input=x, input_encoding="UTF-8"), [SENTENCES]),
        "DecodeCSV": (lambda x: tf.io.decode_csv(x, [0, "", 0.0]), [words(ROWS, b"%d,oslo,2.5")]),
        "Equal, of strings": (tf.equal, [words(ENTRIES), words(ENTRIES)]),
        "ParseExampleV2": (lambda x: tf.io.parse_example(x, features), [examples]),
        "LookupTableFindV2": (looked_up, [words(ENTRIES)]),
    }


def control() -> dict[str, Case]:
    weights = floats(64, 32) / 8

    def recurrent(steps: Any) -> Any:
        return tf.scan(lambda state, x: tf.tanh(tf.concat([state, x], 1) @ weights), steps)

    return {
        "While, with lists": (recurrent, [floats(50, 16, 32)]),
        "If": (lambda flag, x: tf.cond(flag, lambda: x + 1, lambda: x * 2), [np.bool_(True), X]),
    }


def tensorflow_microseconds(function: Callable[..., Any], inputs: list[Any], copies: int = 16) -> float:
    config = tf.compat.v1.ConfigProto()
    # The optimiser would merge the copies, and compute them only once.
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        nothing = last = tf.no_op()
        for _ in range(copies):
            with tf.control_dependencies([last]):
                last = tf.group(function(*map(tf.constant, inputs)))
        session.run(tf.compat.v1.tables_initializer())
        whole = median_ms(session.make_callable(last), SECONDS)
        each = (whole - median_ms(session.make_callable(nothing), 0)) * 1e3 / copies
    is_settled = each > QUICK_MICROSECONDS or copies == COPIES_OF_QUICK
    return each if is_settled else tensorflow_microseconds(function, inputs, COPIES_OF_QUICK)


def tfport_microseconds(function: Callable[..., Any], inputs: list[Any], folder: Path) -> float:
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        feed = {f"x{at}": np.asarray(value) for at, value in enumerate(inputs)}
        types = {name: tf.string if value.dtype.kind == "S" else value.dtype for name, value in feed.items()}
        ports = [tf.compat.v1.placeholder(types[name], value.shape, name) for name, value in feed.items()]
        outputs = {f"y{at}": tf.identity(y, f"y{at}") for at, y in enumerate(tf.nest.flatten(function(*ports)))}
        session.run(tf.compat.v1.tables_initializer())
        wanted = session.run(outputs, dict(zip(ports, inputs, strict=True)))
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    np.savez(folder / "feed.npz", allow_pickle=False, **feed)
    model = [folder / "graph.pb", "--outputs", ",".join(outputs), "--feed", folder / "feed.npz"]
    tfport("run", *model, "-o", folder / "got.npz")
    assert_same(np.load(folder / "got.npz"), wanted)
    return float(tfport_bench(*model, "--seconds", SECONDS)["median_ms"] * 1e3)


def rows(chosen: list[str], folder: Path) -> Iterator[list[str | float | None]]:
    nothing = tfport_microseconds(tf.identity, [X], folder)
    for family in [elementwise, layout, indexing, reductions, layers, segments, strings, control]:
        for name, (function, inputs) in family().items():
            if not chosen or name.split(",")[0] in chosen:
                theirs = tensorflow_microseconds(function, inputs)
                ours = tfport_microseconds(function, inputs, folder) - nothing
                yield [name, theirs, ours, theirs / ours]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Kernel", "TensorFlow, µs", "tfport, µs", "Speed-up"], rows(sys.argv[1:], Path(scratch)))
