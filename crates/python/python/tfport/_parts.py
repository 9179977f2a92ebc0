"""The sharded table, ragged gather and fixed embeddings: what imported models run on, for use on their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfport import _native
from tfport._arrays import Array, converted, from_native, to_native
from tfport._error import Error

_INT64 = np.dtype(np.int64)
_FLOAT32 = np.dtype(np.float32)


class Shard(NamedTuple):
    """Every bucket of one shard. An unused one has the empty key and zeros."""

    name: str
    keys: Array
    values: Array


class ShardedTable:
    """Hash tables behind one interface. A key's shard is `abs(key) % shards`; a vector key uses its first element.

    `empty_key` and `default` are scalars or vectors, and give the type and shape of all keys and values.
    """

    def __init__(
        self,
        empty_key: ArrayLike,
        default: ArrayLike,
        *,
        shards: int = 1,
        deleted_key: ArrayLike | None = None,
        buckets: int = 131_072,
        name: str = "table",
    ) -> None:
        empty, missing = np.array(empty_key), np.array(default)
        self._key, self._value = empty.dtype, missing.dtype
        deleted = None if deleted_key is None else converted(np.array(deleted_key), self._key)
        self._table = _native.Table(to_native(empty), to_native(missing), deleted, shards, buckets, name)

    def size(self) -> int:
        """The number of keys."""
        return self._table.size()

    def __len__(self) -> int:
        return self.size()

    def insert(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Sets a value for each key; the last of equal keys wins. Arguments that are refused change nothing."""
        self._table.insert(converted(keys, self._key), converted(values, self._value))

    def lookup(self, keys: ArrayLike) -> Array:
        """The value of each key, or the default."""
        return from_native(self._table.lookup(converted(keys, self._key)))

    def export_sharded(self) -> list[Shard]:
        """Every shard's buckets, as a TensorFlow checkpoint holds them."""
        shards = self._table.export_sharded()
        return [Shard(name, from_native(keys), from_native(values)) for name, keys, values in shards]

    def import_sharded(self, shards: Iterable[Shard | tuple[ArrayLike, ArrayLike]]) -> None:
        """Replaces the contents by each shard's keys and values. Empty and deleted buckets are skipped."""
        pairs = [(converted(shard[-2], self._key), converted(shard[-1], self._value)) for shard in shards]
        self._table.import_sharded(pairs)


def ragged_gather(splits: Sequence[ArrayLike], values: ArrayLike, indices: ArrayLike) -> tuple[list[Array], Array]:
    """The splits and values of the rows at `indices`. `splits` has a vector per ragged dimension, outermost first."""
    levels = [to_native(level) for level in splits]
    *gathered, flat = map(from_native, _native.ragged_gather(levels, to_native(values), converted(indices, _INT64)))
    return gathered, flat


@dataclass(frozen=True)
class Channel:
    """`size` slots that share a matrix. With a negative `embedding_dim` each passes one id through."""

    name: str
    size: int
    vocabulary_size: int = 0
    embedding_dim: int = -1


class FixedEmbeddings:
    """The channels of one component, as in SyntaxNet's DRAGNN.

    Channel `i` takes `COMPONENT/fixed_embedding_matrix_i/trimmed` from `variables`, or else a training checkpoint's
    `COMPONENT/fixed_embedding_matrix_i`, whose spare last row is dropped. A float32 matrix is not copied.
    """

    def __init__(self, component: str, channels: Sequence[Channel], variables: Mapping[str, ArrayLike]) -> None:
        self.reconfigure(component, channels, variables)

    def reconfigure(self, component: str, channels: Sequence[Channel], variables: Mapping[str, ArrayLike]) -> None:
        """Changes the channels. After a failure the old ones stay in force."""
        names = [channel.name for channel in channels]
        if len(set(names)) < len(names) or any(min(c.size, c.vocabulary_size) < 0 for c in channels):
            raise Error(f"the channels of component `{component}` need distinct names, and sizes that are not negative")
        specs = [
            (c.name, c.size, None if c.embedding_dim < 0 else (c.vocabulary_size, c.embedding_dim)) for c in channels
        ]
        prefix = f"{component}/fixed_embedding_matrix_"
        matrices = {name: converted(variables[name], _FLOAT32) for name in variables if name.startswith(prefix)}
        self._embeddings, self._names = _native.Embeddings(component, specs, matrices), names

    def embed(self, features: Mapping[str, tuple[ArrayLike, ArrayLike, ArrayLike]]) -> dict[str, Array]:
        """From each channel's slots, ids and weights to its `[size, embedding_dim]` sums or its `[size]` ids."""
        if unknown := [name for name in features if name not in self._names]:
            raise Error(f"there is no channel `{unknown[0]}`")
        given = [features.get(name, ([], [], [])) for name in self._names]
        typed = [(converted(s, _INT64), converted(i, _INT64), converted(w, _FLOAT32)) for s, i, w in given]
        return dict(zip(self._names, map(from_native, self._embeddings.embed(typed)), strict=True))
