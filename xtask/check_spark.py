"""`tfport.spark` on a real Spark with two executors, each a process of its own. `cargo xtask spark-tests` runs this."""

import datetime
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyspark
import pytest

import tfport
import tfport.spark

MODELS = Path(__file__).parents[1] / "testdata/models"


@pytest.fixture(scope="module")
def spark() -> Iterator[Any]:
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}
    os.environ["SPARK_HOME"] = os.path.dirname(pyspark.__file__)
    builder = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.scheduler.minRegisteredResourcesRatio", "1")
    builder = builder.config("spark.ui.showConsoleProgress", "false")
    session = builder.config("spark.scheduler.maxRegisteredResourcesWaitingTime", "120s").getOrCreate()
    yield session
    session.stop()


def command(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "tfport", *map(str, arguments)], text=True)


def recorded(model: str, name: str) -> Any:
    return json.loads((MODELS / model / f"{name}.json").read_text())


def test_each_worker_loads_the_model_once_and_gives_tensorflows_scores(spark: Any, tmp_path: Path) -> None:
    feed = recorded("ranker", "feed")
    rows = [(row, *(feed[name][row % 3] for name in ("user", "genre", "price"))) for row in range(3000)]
    frame = spark.createDataFrame(rows, "`row.id` long, user int, genre string, price array<double>").repartition(12)
    scored = tfport.spark.score(frame, tfport.load(MODELS / "ranker/model"), keep=["row.id"])
    answers = sorted((row["row.id"], row["score"]) for row in scored.collect())
    expected = np.tile(np.ravel(recorded("ranker", "answers")["score"]), 1000)
    np.testing.assert_allclose([score for _, score in answers], expected, atol=1e-6)

    def loads(batches: Iterator[Any]) -> Iterator[Any]:
        list(batches)
        cache = tfport.spark._model.cache_info()
        yield pa.record_batch({"executor": [os.getppid()], "loads": [cache.misses], "hits": [cache.hits]})

    # Spark keeps its workers, so a second job can ask them what the first one loaded.
    workers = spark.range(8, numPartitions=8).mapInArrow(loads, "executor long, loads long, hits long").collect()
    assert len({worker.executor for worker in workers if worker.loads}) == 2
    assert max(worker.loads for worker in workers) == 1 < max(worker.hits for worker in workers)

    for kind in ("parquet", "json"):
        frame.coalesce(2).write.partitionBy("genre").format(kind).save(str(tmp_path / kind))
        read = json.loads(command("run", MODELS / "ranker/model", "--feed", tmp_path / kind, "--keep", "row.id"))
        np.testing.assert_allclose(np.ravel(read["score"])[np.argsort(read["row.id"])], expected, atol=1e-6)


def test_lists_go_in_and_out_beside_columns_of_any_type(spark: Any) -> None:
    noon = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
    rows = [([3, 3], [0.5, 2.0], [], noon), ([], None, [1, 2, 2], None), ([11], [-1.0], [9], noon)]
    frame = spark.createDataFrame(rows, "ids array<long>, scales array<double>, tokens array<int>, at timestamp")
    scored = tfport.spark.score(frame, MODELS / "bags/model")
    assert scored.select(frame.columns).collect() == frame.collect()
    answers = scored.collect()
    for name in ("mean", "ragged", "weighted"):
        np.testing.assert_allclose([row[name] for row in answers], recorded("bags", "answers")[name], atol=1e-6)


def test_what_cannot_work_is_refused_on_the_driver(spark: Any) -> None:
    frame = spark.createDataFrame([([1.0, 2.0],)], "x array<float>")
    with pytest.raises(tfport.Error, match="mixes the examples"):
        tfport.spark.score(frame, tfport.load(MODELS / "slate/model", outputs=["centred"]))
    with pytest.raises(tfport.Error, match="no column for input `user`"):
        tfport.spark.score(frame, MODELS / "ranker/model")


def test_documents_are_those_of_the_command(spark: Any, tmp_path: Path) -> None:
    bind = {name: f"attribute({name})" for name in ("item_id", "item_topic", "item_price")}
    options: Any = {"name": "m", "schema": "item", "bind": bind, "precompute": True}
    manifest = tfport.convert(MODELS / "two_tower/model", tmp_path / "app", to="vespa", **options).manifest
    items = [
        {"id": "a", "item_id": 2**53 + 1, "item_topic": 'a "b": {c}', "item_price": 9.5, "title": "not an input"},
        {"id": "id:shop:item::b", "item_id": -7, "item_topic": "news", "item_price": 0.1, "title": None},
    ]
    path = tmp_path / "items.jsonl"
    path.write_text("\n".join(map(json.dumps, items)))
    updates = tfport.spark.documents(spark.read.json(str(path)).repartition(2), manifest).collect()
    expected = command("encode", manifest, "--documents", path).splitlines()
    assert len(expected) == len(items)
    assert sorted(row.value for row in updates) == sorted(expected)
