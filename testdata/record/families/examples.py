"""Parsing `tf.Example` and `tf.SequenceExample`."""

from functools import partial
from typing import Any

import tensorflow as tf

from recorder import Family

io = tf.io
raw = tf.raw_ops
train = tf.train


def feature(values: list[Any]) -> Any:
    if not values:
        return train.Feature()
    if isinstance(values[0], bytes):
        return train.Feature(bytes_list=train.BytesList(value=values))
    if isinstance(values[0], float):
        return train.Feature(float_list=train.FloatList(value=values))
    return train.Feature(int64_list=train.Int64List(value=values))


def features(**lists: list[Any]) -> Any:
    return train.Features(feature={key: feature(values) for key, values in lists.items()})


def example(**lists: list[Any]) -> bytes:
    return bytes(train.Example(features=features(**lists)).SerializeToString(deterministic=True))


def sequence(context: Any, **lists: list[list[Any]]) -> bytes:
    steps = {key: train.FeatureList(feature=map(feature, rows)) for key, rows in lists.items()}
    message = train.SequenceExample(context=context, feature_lists=train.FeatureLists(feature_list=steps))
    return bytes(message.SerializeToString(deterministic=True))


BATCH = [
    example(age=[30], point=[0.5, 1.5], tags=[b"a", b"", b"c"], clicks=[1, 2, 3, -(2**63)]),
    example(age=[7], point=[], other=[1]),
    example(age=[1], tags=[b"z"]) + example(age=[2], clicks=[5, 6], point=[2.0, 3.0]),
]


def plain(family: Family) -> None:
    dense = {
        "age": io.FixedLenFeature([], tf.int64),
        "point": io.FixedLenFeature([2, 1], tf.float32, [[8.0], [9.0]]),
        "name": io.FixedLenFeature([1], tf.string, ["nobody"]),
    }
    varying = {
        "tags": io.VarLenFeature(tf.string),
        "absent": io.VarLenFeature(tf.float32),
        "clicks": io.FixedLenSequenceFeature([2], tf.int64, True, -1),
    }
    ragged = {"tags": io.RaggedFeature(tf.string), "clicks": io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)}
    for name, spec in [("dense", dense), ("varying", varying), ("ragged", ragged | dense)]:
        family.case(name, partial(io.parse_example, features=spec), BATCH)
        family.case(f"{name}_single", partial(io.parse_single_example, features=spec), BATCH[0])
    parse = partial(io.parse_example, features=dense | varying)
    family.case("required", parse, [example(point=[1.0, 2.0])], error="required")
    family.case("wrong_type", parse, [example(age=[1.0])], error="holds floats")
    family.case("wrong_count", parse, [example(age=[1, 2])], error="2 values")
    family.case("wrong_stride", parse, [example(age=[1], clicks=[1])], error="multiple of 2")
    family.case("malformed", parse, [example(age=[1], tags=[b"long"])[:-3]], error="not a serialised")
    keys = {"sparse_keys": ["tags"], "dense_keys": ["age"], "sparse_types": [tf.string], "dense_shapes": [[1]]}
    family.case(
        "v1",
        lambda x: raw.ParseExample(serialized=x, names=[], dense_defaults=[tf.constant([], tf.int64)], **keys),
        BATCH,
    )
    single = partial(raw.ParseSingleExample, num_sparse=1, **keys)
    family.case("v1_single", lambda x: single(serialized=x, dense_defaults=[tf.constant([4], tf.int64)]), BATCH[0])


def sequences(family: Family) -> None:
    batch = [
        sequence(features(age=[3], tags=[b"t"]), ids=[[1, 2], [3, 4], [5, 6]], words=[[b"a"], [], [b"b", b"c"]]),
        sequence(features(), ids=[[7, 8]]),
    ]
    context = {"age": io.FixedLenFeature([], tf.int64, 0), "tags": io.VarLenFeature(tf.string)}
    lists = {
        "ids": io.FixedLenSequenceFeature([2], tf.int64),
        "maybe": io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
        "words": io.VarLenFeature(tf.string),
    }
    ragged = {"words": io.RaggedFeature(tf.string)}
    for name, specs in [("sequence", (context, lists)), ("sequence_ragged", ({"tags": ragged["words"]}, ragged))]:
        family.case(name, partial(lambda s, x: io.parse_sequence_example(x, *s), specs), batch)
        family.case(f"{name}_single", partial(lambda s, x: io.parse_single_sequence_example(x, *s), specs), batch[0])
    parse = partial(io.parse_sequence_example, sequence_features=lists)
    family.case("sequence_required", parse, [sequence(features())], error="required")
    family.case("sequence_wrong_count", parse, [sequence(features(), ids=[[1], [2, 3, 4]])], error="2 values")
    old = {
        "context_sparse_types": [tf.string],
        "context_sparse_keys": ["tags"],
        "context_dense_keys": [],
        "context_dense_defaults": [],
        "feature_list_dense_keys": ["ids", "maybe"],
        "feature_list_dense_types": [tf.int64, tf.float32],
        "feature_list_dense_shapes": [[2], []],
        "feature_list_sparse_keys": ["words"],
        "feature_list_sparse_types": [tf.string],
        "feature_list_dense_missing_assumed_empty": ["maybe"],
    }
    counts = {"Ncontext_sparse": 1, "Nfeature_list_dense": 2, "Nfeature_list_sparse": 1}
    family.case("sequence_v1", lambda x: raw.ParseSequenceExample(serialized=x, debug_name=[], **counts, **old), batch)
    family.case(
        "sequence_v1_single", lambda x: raw.ParseSingleSequenceExample(serialized=x, debug_name="", **old), batch[0]
    )


def record(family: Family) -> None:
    plain(family)
    sequences(family)
