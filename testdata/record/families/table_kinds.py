"""Tables behind string references or anonymous handles, and the ways to initialise a static one."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from recorder import Family, call

TYPES = {"key_dtype": tf.string, "value_dtype": tf.int64}
KEYS = ["cat", "dog", "é"]
WANTED = [["dog", "cow"], ["é", "cat"]]
OLD_DENSE = "MutableDenseHashTable"
WRITES = ("writes",)


def read(table: Any, filled: Any, keys: Any, default: Any = -1) -> Any:
    suffix = "V2" if table.dtype == tf.resource else ""
    with tf.control_dependencies([filled]):
        found = call(f"LookupTableFind{suffix}", table, keys, tf.constant(default, tf.int64))
        return found, call(f"LookupTableSize{suffix}", table)


def static(kind: str, fill: str, keys: Any) -> Any:
    table = call(kind, **TYPES)
    return read(table, call(fill, table, KEYS, tf.constant([4, 5, 6], tf.int64)), keys)


def from_file(kind: str, fill: str, columns: tuple[int, int], keys: Any) -> Any:
    table = call(kind, **TYPES)
    return read(table, call(fill, table, "animals.txt", *columns), keys)


def mutable(kind: str, keys: Any, values: Any, wanted: Any) -> Any:
    options: dict[str, Any] = dict(TYPES)
    if "Dense" in kind:
        reserved = {"empty_key": "", "deleted_key": "-"} if kind != OLD_DENSE else {"empty_key": ""}
        options = reserved | {"value_dtype": tf.int64}
    if "Tensors" in kind:
        options["value_shape"] = [2]
    table = call(kind, **options)
    filled = call("LookupTableInsertV2" if table.dtype == tf.resource else "LookupTableInsert", table, keys, values)
    return read(table, filled, wanted, [-1, -2] if "Tensors" in kind else -1)


def record(family: Family) -> None:
    family.case("initialise", partial(static, "HashTable", "InitializeTable"), WANTED)
    family.case("initialise_v2", partial(static, "AnonymousHashTable", "InitializeTableV2"), WANTED)
    family.case("import", partial(static, "HashTable", "LookupTableImport"), WANTED)
    # The vocabulary lies beside the graph, where tfport looks for it.
    with contextlib.chdir(Path(__file__).parents[2] / "ops"):
        family.case("file_lines", partial(from_file, "HashTable", "InitializeTableFromTextFile", (0, -1)), WANTED)
        family.case("file_columns", partial(from_file, "HashTableV2", "InitializeTableFromTextFileV2", (0, 1)), WANTED)
    for prefix in ("", "Anonymous"):
        for name in ("MutableHashTable", "MutableDenseHashTable", "MutableHashTableOfTensors"):
            values = family.ints(9, 3, 2) if "Tensors" in name else family.ints(9, 3)
            kind = prefix + name
            successor = partial(mutable, f"{kind}V2") if kind == OLD_DENSE else None
            family.case(kind, partial(mutable, kind), KEYS, values, ["dog", "cow"], tags=WRITES, successor=successor)
