"""Scores a Spark DataFrame, and precomputes Vespa's documents from one. This module needs pyspark and pyarrow.

    scores = tfport.spark.score(spark.read.parquet("logs/"), tfport.load("ranker/"), keep=["query"])

Each executor needs the package, and the model's files at the same path.
"""

import functools
import os
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from tfport import _native
from tfport._arrays import PathLike
from tfport._error import Error
from tfport._model import Model, pads_to_native

__all__ = ["documents", "score"]

# Spark has neither unsigned integers nor half floats.
_WIDER = {
    "uint8": "int16",
    "uint16": "int32",
    "uint32": "int64",
    "uint64": "int64",
    "float16": "float32",
    "bfloat16": "float32",
}


@dataclass(frozen=True)
class _Package:
    """Where a worker finds a conversion."""

    manifest: str
    model: str | None
    assets: str | None
    job: uuid.UUID
    """A worker may outlive a job, and the model may be converted again meanwhile."""


def score(
    frame: DataFrame,
    model: Model | PathLike,
    *,
    keep: Sequence[str] | None = None,
    pad: Mapping[str, object] | None = None,
) -> DataFrame:
    """The columns to `keep`, by default all, and then one for each output. Columns find their inputs by name.

    A model whose answers depend on the other rows of a batch is refused, since Spark decides where batches end.
    """
    loaded = model if isinstance(model, Model) else Model(model)
    kept = [keep] if isinstance(keep, str) else list(frame.columns if keep is None else keep)
    outputs = [pa.field(name, _type(dtype, depth)) for name, dtype, depth in loaded._model.row_outputs()]
    if twice := [field.name for field in outputs if field.name in kept]:
        raise Error(f"the result would have two columns called `{twice[0]}`; leave it out of `keep`")
    read = loaded._model.columns_read(frame.columns, pads_to_native(pad))
    pickled = pickle.dumps(loaded)

    def score_batch(batch: Any) -> Any:
        answers = _model(pickled).run(batch, pad=pad)
        columns = [batch[name] for name in kept] + [answers[field.name].cast(field.type) for field in outputs]
        return pa.RecordBatch.from_arrays(columns, names=kept + [field.name for field in outputs])

    fields = [frame.schema[name] for name in kept]
    fields += [StructField(field.name, from_arrow_type(field.type)) for field in outputs]
    return _map_batches(frame, kept + read, score_batch, StructType(fields))


def documents(
    frame: DataFrame, manifest: PathLike, *, model: PathLike | None = None, assets: PathLike | None = None
) -> DataFrame:
    """Vespa's partial update for each row, as JSON in the column `value`: `.write.text` gives files for `vespa feed`.

    A row has an `id`, and the inputs that are bound to attributes. `model` and `assets` are as for `tfport.encode`.
    """
    package = _Package(
        manifest=os.path.abspath(manifest),
        model=None if model is None else os.path.abspath(model),
        assets=None if assets is None else os.path.abspath(assets),
        job=uuid.uuid4(),
    )
    read = _manifest(package).document_columns(frame.columns)

    def encode_batch(batch: Any) -> Any:
        updates = _manifest(package).documents(batch)
        return pa.RecordBatch.from_arrays([pa.array(updates, pa.string())], names=["value"])

    return _map_batches(frame, read, encode_batch, "value string")


@functools.lru_cache(maxsize=4)
def _model(pickled: bytes) -> Model:
    """Spark keeps a worker's process from task to task, and so this cache."""
    model: Model = pickle.loads(pickled)
    return model


@functools.lru_cache(maxsize=4)
def _manifest(package: _Package) -> _native.Manifest:
    return _native.Manifest(package.manifest, package.model, package.assets)


def _type(dtype: str, depth: int) -> Any:
    return pa.list_(_type(dtype, depth - 1)) if depth else pa.type_for_alias(_WIDER.get(dtype, dtype))


def _map_batches(
    frame: DataFrame, names: list[str], compute: Callable[[Any], Any], schema: StructType | str
) -> DataFrame:
    """Calls `compute` on each Arrow batch. Only the named columns are read and sent to Python."""
    names = list(dict.fromkeys(names))
    # Spark runs a worker for each task, so a model gets only the task's cores.
    threads = int(frame.sparkSession.conf.get("spark.task.cpus", "1") or 1)

    def compute_all(batches: Iterator[Any]) -> Iterator[Any]:
        _native.set_threads(threads)
        for batch in batches:
            yield compute(pa.RecordBatch.from_arrays(batch.columns, names=names))

    # Spark takes a dot in a name for a field of a struct, and `mapInArrow` does not quote names. So they go by number.
    chosen = frame.select(*("`" + name.replace("`", "``") + "`" for name in names))
    numbered = chosen.toDF(*(f"column{number}" for number in range(len(names))))
    return numbered.mapInArrow(compute_all, schema)
