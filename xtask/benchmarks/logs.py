"""Scores Parquet to Parquet with tfport and with `tf.data`, on one model and the same cores. It needs Linux."""

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from pyarrow import parquet

from timing import BUILT, print_table, tfport_bench

BATCH = 8192
GENRES = [f"genre{number}" for number in range(100)]
SPECS = {
    "item": tf.TensorSpec([None], tf.int64),
    "genre": tf.TensorSpec([None], tf.string),
    "price": tf.TensorSpec([None], tf.float32),
}


def save_ranker(path: Path) -> None:
    """Two embeddings and a price, under layers of 64 and 32 units."""
    tf.random.set_seed(0)
    model = tf.Module()
    ids = tf.range(1, len(GENRES) + 1, dtype=tf.int64)
    model.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(GENRES, ids), 0)
    shapes = [(100_000, 16), (len(GENRES) + 1, 16), (33, 64), (64, 32), (32, 1)]
    model.weights = [tf.Variable(tf.random.normal(shape, stddev=0.3)) for shape in shapes]

    @tf.function
    def serve(item: Any, genre: Any, price: Any) -> dict[str, Any]:
        items, genres, first, second, last = model.weights
        x = tf.concat([tf.gather(items, item), tf.gather(genres, model.table.lookup(genre)), price[:, None]], 1)
        return {"score": tf.sigmoid(tf.nn.relu(tf.nn.relu(x @ first) @ second) @ last)}

    tf.saved_model.save(model, path, serve.get_concrete_function(**SPECS))


def traffic(rows: int) -> Any:
    random = np.random.default_rng(0)
    genres = pa.array(GENRES).take(random.integers(0, len(GENRES), rows))
    columns = {"query": np.arange(rows) // 20, "item": random.integers(0, 100_000, rows), "genre": genres}
    return pa.table(columns | {"price": random.random(rows, "f4"), "click": random.integers(0, 2, rows)})


def with_tfport(folder: Path) -> tuple[float, float]:
    """Seconds from start to exit, and peak MiB. `wait4` would count this process's memory too."""
    start = time.perf_counter()
    arguments = ["run", "model", "--feed", "log.parquet", "--keep", "query", "-o", "tfport.parquet"]
    child = subprocess.Popen([BUILT / "tfport", *arguments], cwd=folder)
    peak = 0
    while child.poll() is None:
        peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()))])
        time.sleep(0.01)
    assert child.returncode == 0
    return time.perf_counter() - start, peak / 1024


def with_tf_data(folder: Path) -> float:
    """Seconds, without importing TensorFlow and loading the model. It reads no Parquet itself, so pyarrow does."""
    model = tf.saved_model.load(folder / "model")

    def batches() -> Iterator[tuple[Any, dict[str, Any]]]:
        for batch in parquet.ParquetFile(folder / "log.parquet").iter_batches(BATCH, columns=["query", *SPECS]):
            yield batch["query"].to_numpy(), {name: batch[name].to_numpy(zero_copy_only=False) for name in SPECS}

    start = time.perf_counter()
    rows = tf.data.Dataset.from_generator(batches, output_signature=(tf.TensorSpec([None], tf.int64), SPECS))
    serve = model.signatures["serving_default"]
    scored = rows.map(lambda query, inputs: (query, serve(**inputs)["score"]), num_parallel_calls=tf.data.AUTOTUNE)
    schema = pa.schema({"query": pa.int64(), "score": pa.float32()})
    with parquet.ParquetWriter(folder / "tensorflow.parquet", schema) as writer:
        for query, score in scored.prefetch(tf.data.AUTOTUNE).as_numpy_iterator():
            writer.write_batch(pa.record_batch([query, score.ravel()], schema))
    return time.perf_counter() - start


def model_alone(folder: Path) -> float:
    """Rows a second, on one batch that is in memory."""
    parquet.write_table(traffic(BATCH), folder / "batch.parquet")
    return float(BATCH / tfport_bench(folder / "model", "--feed", folder / "batch.parquet")["median_ms"] * 1000)


def main(folder: Path, rows: int) -> None:
    save_ranker(folder / "model")
    parquet.write_table(traffic(rows), folder / "log.parquet")
    runs = [with_tfport(folder) for _ in range(3)]
    seconds = min(seconds for seconds, _ in runs)
    peak = max(peak for _, peak in runs)
    rates = {
        "tfport, Parquet to Parquet": rows / seconds,
        "tfport, the model alone": model_alone(folder),
        "`tf.data`, Parquet to Parquet": rows / min(with_tf_data(folder) for _ in range(2)),
    }
    ours, theirs = (parquet.read_table(folder / f"{name}.parquet")["score"] for name in ("tfport", "tensorflow"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    print(f"{rows:,} rows on {len(os.sched_getaffinity(0))} cores; tfport's peak memory is {peak:.0f} MiB.\n")
    heading = ["", "Million rows a second", "tfport's rate over this"]
    print_table(heading, ([title, rate / 1e6, rows / seconds / rate] for title, rate in rates.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=10_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), arguments.rows)
