"""Arrow batches, files that pyarrow writes, pickling and Ctrl-C."""

import importlib.metadata
import json
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from test_models import graph, node

import tfport

MODELS = Path(__file__).parents[3] / "testdata/models"
ROWS = {"user": [7, 7, 41], "genre": ["drama", "polka", "sci-fi"], "price": [9.5, 3.0, 20.0]}
SCORES = np.ravel(json.loads((MODELS / "ranker/answers.json").read_text())["score"])


def command(*arguments, **options):
    line = [sys.executable, "-m", "tfport", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, check=False, **options)


def test_a_batch_gives_a_batch_and_a_table_a_table():
    model = tfport.load(MODELS / "ranker/model")
    batch = pa.record_batch(ROWS | {"query": ["a", "b", None]})
    answers = model.run(batch, keep=["query"])
    assert isinstance(answers, pa.RecordBatch)
    assert answers["query"] == batch["query"]
    np.testing.assert_allclose(answers["score"], SCORES, atol=1e-6)
    table = model.run(pa.Table.from_batches([batch.slice(1), batch.slice(0, 1)]))
    np.testing.assert_allclose(table["score"], np.roll(SCORES, -1), atol=1e-6)
    assert model.run(pa.Table.from_batches([], batch.schema)).num_rows == 0
    with pytest.raises(tfport.Error, match="index 1: column `price`: it is null"):
        model.run(pa.record_batch(ROWS | {"price": [1.0, None, 2.0]}))


def test_numbers_are_not_copied(tmp_path):
    path = graph(tmp_path, node("x", "Placeholder", dtype="DT_FLOAT", shape=[-1]), node("y", "Identity", "x"))
    batch = pa.record_batch({"x": np.arange(1000, dtype="f4")})
    assert tfport.load(path).run(batch).column(0).buffers()[1].address == batch["x"].buffers()[1].address


def test_uneven_lists_feed_parsed_features_from_a_dict_and_from_arrow():
    model = tfport.load(MODELS / "examples/model", parsed=True)
    rows = {"city": ["oslo", "x"], "price": [[0.5], [1.0]], "seen": [[0, 7], []], "words": [["red", "a\0z"], []]}
    recorded = json.loads((MODELS / "examples/requests.jsonl").read_text().splitlines()[0])["outputs"]["score"]["data"]
    scores = model.run(rows)["score"].ravel()
    assert scores[0] == pytest.approx(recorded[0])
    np.testing.assert_array_equal(model.run(pa.table(rows))["score"], scores)
    # This is how pandas holds lists.
    columns = {name: np.fromiter(values, object) for name, values in rows.items()}
    np.testing.assert_array_equal(model.run(columns)["score"].ravel(), scores)
    with pytest.raises(tfport.Error, match="input `seen`.*NoneType"):
        model.run(rows | {"seen": [[0, None], []]})


@pytest.mark.parametrize("codec", ["snappy", "gzip", "zstd", "lz4"])
def test_the_command_reads_what_pyarrow_writes(codec, tmp_path):
    table = pa.table(ROWS | {"at": pa.array([0, 1, None], pa.timestamp("ms", "UTC")), "more": [{"a": 1}] * 3})
    table = table.set_column(1, "genre", table["genre"].dictionary_encode())
    path = tmp_path / "log"
    files = []
    parquet.write_table(table, path, compression=codec, row_group_size=2)
    files.append(path.read_bytes())
    if codec in {"zstd", "lz4"}:
        feather.write_feather(table, path, compression=codec)
        files.append(path.read_bytes())
    if codec in {"zstd", "gzip"}:
        with pa.output_stream(path, compression=codec) as packed, pa.ipc.new_stream(packed, table.schema) as writer:
            writer.write_table(table)
        files.append(path.read_bytes())
    for content in files:
        out = tmp_path / "out.parquet"
        result = command("run", MODELS / "ranker/model", "--feed", "-", "--keep", "at,more", "-o", out, input=content)
        assert result.returncode == 0, result.stderr
        assert parquet.read_table(out).select(["at", "more"]) == table.select(["at", "more"])
        np.testing.assert_allclose(parquet.read_table(out)["score"], SCORES, atol=1e-6)


def test_a_pickled_model_keeps_its_options_and_notices_other_files(tmp_path, monkeypatch):
    shutil.copytree(MODELS / "ranker/model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(tfport.load("model", set={"price": [[9.5]]}))
    monkeypatch.chdir(MODELS)
    again = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert again.run({"user": [7], "genre": ["drama"]})["score"].item() == pytest.approx(SCORES[0])
    shutil.rmtree(tmp_path / "model")
    shutil.copytree(MODELS / "ranker_retrained/model", tmp_path / "model")
    with pytest.raises(tfport.Error, match="not the model that was pickled"):
        pickle.loads(pickled)


def test_ctrl_c_stops_an_endless_run(tmp_path):
    frame = ' attr { key: "frame_name" value { s: "loop" } } }'
    path = graph(
        tmp_path,
        node("x", "Placeholder", dtype="DT_BOOL"),
        node("enter", "Enter", "x").removesuffix("}") + frame,
        node("merge", "Merge", "enter", "next"),
        node("condition", "LoopCond", "merge"),
        node("switch", "Switch", "merge", "condition"),
        node("body", "Identity", "switch:1"),
        node("next", "NextIteration", "body"),
        node("y", "Exit", "switch"),
    )
    model = tfport.load(path, outputs=["y"], shape={"x": []}, max_iterations=2**62)
    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.run({"x": True})
    assert not model.run({"x": False})["y"]


def test_numpy_is_the_only_dependency():
    assert [need for need in importlib.metadata.requires("tfport") if "extra" not in need] == ["numpy>=1.23"]
    program = f"""
import sys, tfport
tfport.load({str(MODELS / "ranker/model")!r}).run({str(MODELS / "ranker/feed.json")!r})
assert not {{"pyarrow", "pyspark", "pandas"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
