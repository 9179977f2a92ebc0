"""The package carries the shared libraries, and converts for them."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfport
from tfport import libraries

MODELS = Path(__file__).resolve().parents[3] / "testdata/models"


def test_the_libraries_are_where_the_package_says() -> None:
    listed = subprocess.run([sys.executable, "-m", "tfport.libraries"], capture_output=True, text=True, check=True)
    assert listed.stdout.split() == [libraries.OPS, libraries.TRITON, libraries.C, libraries.C_HEADER]
    assert all(Path(path).is_file() for path in listed.stdout.split())
    assert ctypes.CDLL(libraries.OPS).RegisterCustomOps
    assert ctypes.CDLL(libraries.C).tfport_model_input_count(None) == 0


def test_each_engine_has_its_keyword(tmp_path: Path) -> None:
    model = MODELS / "examples/model"
    with pytest.raises(tfport.Error, match="ops_library=True"):
        tfport.convert(model, output=tmp_path / "m.onnx")
    conversion = tfport.convert(model, output=tmp_path / "m.onnx", ops_library=True)
    assert list(json.loads(conversion.manifest.read_text())["inputs"]) == ["examples"]
    conversion = tfport.convert(model, to="triton", engine="ensemble", name="m", output=tmp_path)
    assert json.loads(conversion.manifest.read_text())["steps"] == ["m_features", "m_layers"]


def test_parsed_features_are_inputs() -> None:
    features = {
        "city": ["oslo"],
        "price": [[1.0]],
        "seen/values": [7],
        "seen/row_splits": [0, 1],
        "words/indices": [[0, 0]],
        "words/values": ["red"],
        "words/dense_shape": [1, 1],
    }
    lines = map(json.loads, (MODELS / "examples/requests.jsonl").read_text().splitlines())
    expected = next(line for line in lines if line["name"] == "text")["outputs"]["score"]["data"]
    np.testing.assert_allclose(
        tfport.load(MODELS / "examples/model", parsed=True).run(features)["score"], [expected], 1e-5
    )
