"""Prints a table of docs/performance.md: `tables.py TABLE [WORKLOAD ...]`."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from peers import Workload
from timing import BUILT, median_ms, print_table, tfport, tfport_bench
from triton import Call, receive, serve

Row = list[str | float | None]
LOOKUPS = ["sharded_table", "vocabulary", "ragged_gather", "bag"]
RANKERS = ["one_example", "ranker", "examples", "features", "attention", "retrieval", "slate", "recurrent"]
NETS = ["encoder", "padded_encoder", "mobilenet", "resnet"]


def running(name: str, _: Path) -> Row:
    work = Workload(name)
    peers = [
        work.time(work.tensorflow),
        # Neither compiler takes strings.
        None if work.has_strings else work.time(partial(work.tensorflow, compiled=True)),
        None if work.has_strings else work.time(work.openvino),
        work.time(lambda: work.onnxruntime(work.tf2onnx_file())),
    ]
    own = work.time_tfport()
    return [name, *peers, own, min(filter(None, peers)) / own]


def engine(name: str, scratch: Path) -> Row:
    work = Workload(name)
    tfport("convert", work.model, "-o", scratch / "m.onnx")
    theirs = work.time(lambda: work.onnxruntime(work.tf2onnx_file()))
    ours = work.time(lambda: work.onnxruntime(scratch / "m.onnx"))
    assert ours, "tfport's file must run"
    return [name, theirs, ours, theirs and theirs / ours]


def process(command: list[Any], scratch: Path, tries: int) -> tuple[float, float]:
    """The best time, and the most anonymous memory in MiB. Mapped files do not count, as the kernel can drop them."""
    times, peak = [], 0
    for _ in range(tries):
        shutil.rmtree(scratch)
        scratch.mkdir()
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None:
                lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
                peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
                time.sleep(0.001)
        assert child.returncode == 0, command
        times.append(time.perf_counter() - start)
    return min(times) * 1e3, peak / 1024


def converting(name: str, scratch: Path) -> Row:
    model = Workload(name).model
    size = sum(file.stat().st_size for file in model.rglob("*")) / 2**20
    copy = process(["sh", "-c", 'cp -r "$0" "$1" && find "$1" -exec sync {} +', model, scratch], scratch, 3)[0]
    return [name, size, copy, *process([BUILT / "tfport", "convert", model, "-o", scratch / "m.onnx"], scratch, 3)]


def converting_with_tf2onnx(name: str, scratch: Path) -> Row:
    return [name, *process(Workload(name).tf2onnx_command(scratch / "m.onnx"), scratch, 1)]


def with_operators(work: Workload, scratch: Path) -> Callable[[], Any]:
    """onnxruntime's Python binding takes only text, so other bytes are the default value of their input."""
    tfport("convert", work.model, "--ops-library", "-o", scratch / "m.onnx")
    model, feed = onnx.load(scratch / "m.onnx"), dict(work.feed)
    for name, value in work.feed.items():
        if value.dtype.kind == "S" and not all(map(bytes.isascii, value.tolist())):
            strings = feed.pop(name).tolist()
            model.graph.initializer.add(
                name=name, data_type=onnx.TensorProto.STRING, dims=value.shape, string_data=strings
            )
    return work.onnxruntime(model.SerializeToString(), feed, BUILT / "libtfport_ops.so")


def serving(name: str, scratch: Path) -> Row:
    """The backend's times are Triton's own account."""
    work = Workload(name)
    tfport("convert", work.model, "--to=triton", "--engine=tfport", "--name=m", "-o", scratch / "repository")
    inputs = {name: np.array(x.tolist(), object) if x.dtype.kind == "S" else x for name, x in work.feed.items()}
    with serve(scratch / "repository") as server:
        server.load("m")
        call, connection = Call("m", inputs), server.connect()

        def ask() -> None:
            call.send(connection)
            assert receive(connection)

        def spent() -> Any:
            counters = server.statistics("m")["inference_stats"]
            return np.array(
                [counters["compute_input"]["ns"], counters["compute_infer"]["ns"], counters["success"]["count"]]
            )

        median_ms(ask, 0)
        before = spent()
        whole = median_ms(ask)
        *nanoseconds, count = spent() - before
    reading, running = np.array(nanoseconds) / count / 1e6
    operators = work.time(partial(with_operators, work, scratch))
    return [name, work.time(work.tensorflow), operators, work.time_tfport(), reading, running, whole]


def scaling(name: str, _: Path) -> Row:
    small, large = (
        tfport_bench(work.model, "--feed", work.folder / "feed.npz") for work in (Workload(name, 1), Workload(name))
    )
    return [name, *(report[key] for key in ["load_ms", "first_run_ms", "median_ms"] for report in (small, large))]


TABLES: dict[str, tuple[Callable[[str, Path], Row], list[str], list[str]]] = {
    "run": (
        running,
        LOOKUPS + RANKERS + NETS,
        ["TensorFlow", "XLA", "OpenVINO", "tf2onnx + onnxruntime", "tfport", "Speed-up"],
    ),
    "engine": (
        engine,
        [name for name in LOOKUPS + RANKERS + NETS if name != "examples"],
        ["tf2onnx's file", "tfport's file", "Speed-up"],
    ),
    "convert": (
        converting,
        [*LOOKUPS, "one_example", "ranker", "features", "encoder"],
        ["MiB", "`cp` and `sync`", "tfport", "Memory, MiB"],
    ),
    "tf2onnx": (converting_with_tf2onnx, ["one_example"], ["tf2onnx", "Memory, MiB"]),
    "serving": (
        serving,
        ["examples", "features"],
        ["TensorFlow", "`--ops-library`", "`tfport bench`", "Reading inputs", "Running", "With Triton and HTTP"],
    ),
    "scaling": (
        scaling,
        [*LOOKUPS, "perceptron", "convolution", "chain"],
        ["Load, 1", "10", "First run, 1", "10", "Run, 1", "10"],
    ),
}

if __name__ == "__main__":
    measure, workloads, heading = TABLES[sys.argv[1]]

    def row(name: str) -> Row:
        with tempfile.TemporaryDirectory(dir=BUILT) as scratch:
            return measure(name, Path(scratch))

    print_table(["Workload", *heading], map(row, sys.argv[2:] or workloads))
