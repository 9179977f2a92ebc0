"""What the serving tests share: the built files, the recorded requests, and comparing answers."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "testdata/models"
BUILT = Path(os.environ.get("TFPORT_BUILT", ROOT / "target/debug"))

Tensors = dict[str, NDArray[Any]]


@dataclass
class Request:
    name: str
    inputs: Tensors
    outputs: Tensors | None
    """TensorFlow's, unless it rejects the request."""


def tfport(*arguments: object) -> str:
    done = subprocess.run([BUILT / "tfport", *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def requests(model: str) -> dict[str, Request]:
    def array(stored: dict[str, Any]) -> NDArray[Any]:
        if stored["dtype"] == "string":
            return np.array([base64.b64decode(text) for text in stored["data"]], object).reshape(stored["shape"])
        return np.array(stored["data"], stored["dtype"]).reshape(stored["shape"])

    def tensors(stored: dict[str, Any]) -> Tensors:
        return {name: array(value) for name, value in stored.items()}

    lines = map(json.loads, (MODELS / model / "requests.jsonl").read_text().splitlines())
    return {
        line["name"]: Request(line["name"], tensors(line["inputs"]), line["outputs"] and tensors(line["outputs"]))
        for line in lines
    }


def assert_same(got: Tensors | None, request: Request) -> None:
    """`None` stands for a rejection."""
    assert (got is None) == (request.outputs is None), request.name
    for name, actual in (got or {}).items():
        expected = (request.outputs or {})[name]
        assert actual.shape == expected.shape, (request.name, name)
        if expected.dtype == object:
            assert actual.tolist() == expected.tolist(), (request.name, name)
        else:
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, err_msg=f"{request.name}: {name}")


def status(key: str, process: int | str = "self") -> int:
    """A number from the kernel's account of a process, such as `Threads`, or `RssAnon` in KiB."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))
