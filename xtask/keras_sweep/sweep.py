"""Holds `tfport run`, and `tfport convert` with onnxruntime, to TensorFlow on every case: `cargo xtask keras-sweep`."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from cases import BATCHES, Case, lines, read_cases

Arrays = dict[str, Any]
Engine = Callable[[Path], Arrays]


class Refused(Exception):
    pass


def tfport(binary: Path, *arguments: str | Path) -> None:
    done = subprocess.run([binary, *arguments], capture_output=True, text=True, check=False)
    if done.returncode == 1:
        raise Refused(" ".join(done.stderr.split())[:300])
    done.check_returncode()


def runtime(binary: Path, model: Path, scratch: Path, _: Case) -> Engine:
    def run(feed: Path) -> Arrays:
        tfport(binary, "run", model, "--feed", feed, "-o", scratch / "results.npz")
        return dict(np.load(scratch / "results.npz"))

    return run


def onnx(binary: Path, model: Path, scratch: Path, case: Case) -> Engine:
    # Anything could be cut off, so only strings may be. Keras hashes a number by way of its digits.
    cut = ["--cut"] if re.search("words|Hash|num_oov", case.expression) else []
    tfport(binary, "convert", model, *cut, "-o", scratch / "m.onnx")
    session = onnxruntime.InferenceSession(scratch / "m.onnx")
    names = [output.name for output in session.get_outputs()]

    def run(feed: Path) -> Arrays:
        tfport(binary, "encode", scratch / "m.manifest.json", "--feed", feed, "-o", scratch / "encoded.npz")
        return dict(zip(names, session.run(names, dict(np.load(scratch / "encoded.npz"))), strict=True))

    return run


def compare(engine: Engine, folder: Path) -> None:
    for batch in BATCHES:
        results = engine(folder / f"feed_{batch}.npz")
        for name, want in np.load(folder / f"want_{batch}.npz").items():
            np.testing.assert_allclose(results[name], want, rtol=1e-4, atol=1e-5, strict=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--exports", type=Path, required=True, help="keeps the exported models between runs")
    parser.add_argument("names", nargs="*", help="the cases to try; all by default")
    arguments = parser.parse_args()
    cases = [case for case in read_cases() if case.name in arguments.names or not arguments.names]
    rows = [line.split(": ")[0].split() for line in lines("refused.txt")]
    listed = {(name, engine) for engines, *names in rows for engine in engines.split(",") for name in names}

    counts = {"agreed": 0, "refused": 0, "failed": 0}
    for case in cases:
        folder = case.folder(arguments.exports)
        if not (folder / f"want_{BATCHES[-1]}.npz").exists():
            # TensorFlow is slow to start, and not needed if every export is at hand.
            from export import export

            try:
                export(case, folder)
            except Exception as error:  # noqa: BLE001
                counts["failed"] += 1
                print(f"{case.name}: Keras cannot export it: {' '.join(str(error).split())[-200:]}", flush=True)
                continue
        for start in (runtime, onnx):
            is_listed = (case.name, start.__name__) in listed
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    compare(start(arguments.bin, folder / "model", Path(scratch), case), folder)
                outcome, problem = ("failed", "refused.txt lists it, but it agrees") if is_listed else ("agreed", "")
            except Refused as refusal:
                outcome, problem = ("refused", "") if is_listed else ("failed", str(refusal))
            except Exception as error:  # noqa: BLE001
                outcome, problem = "failed", " ".join(str(error).split())[:300]
            counts[outcome] += 1
            if problem:
                print(f"{case.name} in {start.__name__}: {problem}", flush=True)
    print(f"{len(cases)} cases in two engines: {counts}")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
