"""What tf.Transform's graphs and their callers use: quantile buckets, tables filled from datasets, and CSV."""

import contextlib
import gzip
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, call, fixed

WORDS = ["tea", "oat milk", "two\nlines", "", "rum", "7"]
BOUNDARIES = np.float32([-1.5, 0.0, 0.0, 2.0, 7.0])


def quantiles(family: Family) -> None:
    def bucketize(x: Any, boundaries: Any) -> Any:
        return call("BoostedTreesBucketize", [x], [boundaries])

    def search(x: Any, boundaries: Any) -> Any:
        """TensorFlow no longer has the op's kernel, which was this search, held to the last bucket."""
        return tf.minimum(tf.searchsorted(boundaries, tf.reshape(x, [-1])), tf.size(boundaries) - 1)

    values = np.float32([-9.0, -1.5, -1.0, 0.0, 0.5, 2.0, 7.0, 8.0])
    for name, x, boundaries in [
        ("quantiles", values, BOUNDARIES),
        ("quantiles_one_boundary", values, BOUNDARIES[:1]),
    ]:
        function, successor = (partial(way, boundaries=boundaries) for way in (bucketize, search))
        family.case(name, function, x, successor=successor)
    family.case("quantiles_fed", bucketize, values, fixed(BOUNDARIES), successor=search)


def framed(records: list[str]) -> bytes:
    """The content of a TFRecord file."""
    with tempfile.TemporaryDirectory() as folder:
        with tf.io.TFRecordWriter(f"{folder}/records") as writer:
            for text in records:
                writer.write(text.encode())
        return Path(folder, "records").read_bytes()


def look_up(make_pairs: Callable[[], Any], keys: Any) -> Any:
    pairs = make_pairs()
    key_type, value_type = (spec.dtype for spec in pairs.element_spec)
    table = tf.raw_ops.HashTableV2(key_dtype=key_type, value_dtype=value_type)
    filled = call("InitializeTableFromDataset", table, tf.data.experimental.to_variant(pairs))
    with tf.control_dependencies([filled]):
        return call("LookupTableFindV2", table, keys, tf.constant(-1, value_type))


def numbered(words: Any) -> Any:
    return words.enumerate().map(lambda number, word: (word, number))


def with_counts() -> Any:
    """A vocabulary with `store_frequency`, in which each word follows its count and a space."""

    def divide(entry: Any) -> Any:
        parts = tf.strings.split(entry, " ", maxsplit=1)
        return parts[1], parts[0]

    entries = tf.data.TFRecordDataset("counts.tfrecord.gz", "GZIP").map(divide, num_parallel_calls=tf.data.AUTOTUNE)
    return entries.map(lambda word, count: (word, tf.strings.to_number(count)))


def raw(op: str, *operands: Any, **attributes: Any) -> Any:
    """A dataset of strings, from an op that today's Python does not write."""
    return tf.data.experimental.from_variant(call(op, *operands, **attributes), tf.TensorSpec([], tf.string))


def in_the_first_parallel_map() -> Any:
    words = tf.data.experimental.to_variant(tf.data.Dataset.from_tensor_slices(["TEA", "Rum"]))
    lower = tf.function(lambda word: tf.strings.lower(word)).get_concrete_function(tf.TensorSpec([], tf.string))
    return numbered(raw("ParallelMapDataset", words, [], 2, lower, [tf.string], [[]]))


def with_captures() -> Any:
    offset = tf.constant(100, tf.int64)
    words = tf.data.Dataset.from_tensor_slices(WORDS).prefetch(2).with_options(tf.data.Options())
    pairs = tf.data.Dataset.zip(words, tf.data.Dataset.range(20, 5, -3)).take(4)
    return pairs.map(lambda word, number: (word, number + offset))


def datasets(family: Family) -> None:
    files = {
        "words.tfrecord.gz": gzip.compress(framed(WORDS[:4]), mtime=0),
        "words.tfrecord.z": zlib.compress(framed(WORDS[:4])),
        "words.tfrecord": framed(WORDS[1:]),
        "no_words.tfrecord.gz": gzip.compress(b"", mtime=0),
        "ids.tfrecord.gz": gzip.compress(framed(["12", "-3", "9007199254740993"]), mtime=0),
        "counts.tfrecord.gz": gzip.compress(framed(["30 tea", "2.5 oat milk", "1 7"]), mtime=0),
        "lines.txt": b"tea\r\n\nr\rum\noat milk",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    records = tf.data.TFRecordDataset
    vocabularies: dict[str, Callable[[], Any]] = {
        "gzip": lambda: numbered(records("words.tfrecord.gz", "GZIP")),
        "zlib": lambda: numbered(records("words.tfrecord.z", "ZLIB")),
        "two_files": lambda: numbered(records(["no_words.tfrecord.gz", "words.tfrecord.gz"], "GZIP")),
        "uncompressed": lambda: numbered(raw("TFRecordDataset", "words.tfrecord", "", 0)),
        "lines": lambda: numbered(tf.data.TextLineDataset("lines.txt")),
        "counts": with_counts,
        "parallel": in_the_first_parallel_map,
        "captures": with_captures,
    }
    for name, pairs in vocabularies.items():
        family.case(f"dataset_{name}", partial(look_up, pairs), WORDS)

    def ids() -> Any:
        return numbered(records("ids.tfrecord.gz", "GZIP").map(lambda text: tf.strings.to_number(text, tf.int64)))

    family.case("dataset_ids", partial(look_up, ids), [-3, 5, 9007199254740993, 9007199254740992])


def csv(family: Family) -> None:
    def case(name: str, lines: Any, defaults: list[Any], error: str | None = None, **options: Any) -> None:
        family.case(f"csv_{name}", lambda x: tf.io.decode_csv(x, defaults, **options), lines, error=error)

    mixed: list[Any] = [[0.5], ["none"], np.int32([7]), np.int64([-1]), np.array([0.25])]
    two: list[Any] = [["a"], ["b"]]
    required: list[Any] = [np.zeros([0], np.float32), ["b"]]
    case("types", ['1.5,"a,""b""", 3 ,9007199254740993,1e-3', ",,,,", '"2","","4",5,6', "\r\n1,x,2,3,"], mixed)
    case("matrix", [["1,2", "3,"], [",4", '"\n",""']], two)
    case("scalar", "1,2", two)
    case("no_lines", np.array([], object), mixed)
    case("options", ['"a;NA', 'NA;b"'], two, field_delim=";", use_quote_delim=False, na_value="NA")
    case("selected", ['0,1,2,3,"never read', '"x",,y,'], two, select_cols=[1, 3])
    case("required", ["1,x", "2,"], required)
    case("required_missing", ["1,x", ",y"], required, "field 0 of a CSV line is required")
    case("too_few", ["1,2", "1"], two, "has 1 fields, where 2 are expected")
    case("too_many", ["1,2,"], two, "has 3 fields, where 2 are expected")
    case("too_few_selected", ["0,1,2"], two, "has 3 fields, where 4 are expected", select_cols=[1, 3])
    case("empty_line", [""], two[:1], "has 0 fields")
    case("line_end", ["1,2\n"], two, "is not in quotes")
    case("stray_quote", ['1,a"b'], two, "is not in quotes")
    case("single_quote", ['1,"a"b"'], two, "is not doubled")
    case("open_quote", ['1,"a""'], two, "has no closing quote")
    case("overflow", ["2147483648"], [np.int32([0])], "is not a number")
    family.case("csv_unused_column", lambda x: tf.io.decode_csv(x, [[0.0], [0.0]])[0], ["1,x"], error="is not a number")


def record(family: Family) -> None:
    quantiles(family)
    csv(family)
    # The files lie beside the graph, where tfport looks for them.
    with contextlib.chdir(Path(__file__).parents[2] / "ops"):
        datasets(family)
