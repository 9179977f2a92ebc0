import numpy as np
import pytest

import tfport


def test_a_sharded_table_round_trips():
    table = tfport.ShardedTable(empty_key=-2, default=-1, shards=2, name="users")
    table.insert([10, 11, 12], np.int32([2, 3, 4]))
    assert (len(table), table.lookup([11, 14]).tolist()) == (3, [3, -1])
    shards = table.export_sharded()
    assert [(shard.name, set(shard.keys.flat)) for shard in shards] == [
        ("users-1-of-2", {-2, 10, 12}),
        ("users-2-of-2", {-2, 11}),
    ]
    copy = tfport.ShardedTable(-2, -1, shards=2)
    copy.import_sharded(shards)
    assert copy.lookup([12]).tolist() == [4]
    for keys in [[-2], [1.5], ["a"]]:
        with pytest.raises(tfport.Error):
            table.lookup(keys)


def test_tables_take_vectors_and_strings():
    vectors = tfport.ShardedTable([0, 1], np.float32([-0.5, 0.25]), shards=3)
    vectors.insert([[11, 12]], [[1.5, 2.5]])
    assert vectors.lookup([[11, 12], [11, 14]]).tolist() == [[1.5, 2.5], [-0.5, 0.25]]
    words = tfport.ShardedTable("", "?")
    words.insert(["one"], ["eins"])
    assert (words.lookup(["one", b"two"]).tolist(), words.lookup([]).tolist()) == ([b"eins", b"?"], [])


def test_ragged_gather():
    splits, values = tfport.ragged_gather([[0, 3, 3, 7, 9]], np.arange(1, 10), [2, 1, 0, 3])
    assert ([level.tolist() for level in splits], values.tolist()) == ([[0, 4, 4, 7, 9]], [4, 5, 6, 7, 1, 2, 3, 8, 9])
    with pytest.raises(tfport.Error, match=r"indices\[1,0\] = 7 is not in \[0, 1\)"):
        tfport.ragged_gather([[0, 1]], ["a"], [[0], [7]])


def test_fixed_embeddings():
    channels = [tfport.Channel("words", 2, vocabulary_size=3, embedding_dim=2), tfport.Channel("labels", 1)]
    matrix = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    tagger = tfport.FixedEmbeddings("tagger", channels, {"tagger/fixed_embedding_matrix_0/trimmed": matrix})
    with pytest.raises(tfport.Error, match="has no matrix"):
        tagger.reconfigure("parser", channels, {})
    results = tagger.embed({"words": ([1, 1], [0, 2], [0.5, 1]), "labels": ([0], [7], [1])})
    assert (results["words"].tolist(), results["labels"].tolist()) == ([[0, 0], [5.5, 7]], [7])
    with pytest.raises(tfport.Error, match="channel `labels` of component `tagger`: slot 0 has no id"):
        tagger.embed({})


def test_keys_that_a_float_has_rounded_are_refused():
    table = tfport.ShardedTable(empty_key=0, default=-1)
    assert table.lookup(np.float32([7])).tolist() == [-1]
    with pytest.raises(tfport.Error, match="rounds integers"):
        table.lookup(np.float32([123456789]))
