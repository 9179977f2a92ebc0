"""Files with tfport's operator, in onnxruntime from Python and from Java."""

import base64
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from kit import BUILT, MODELS, Request, Tensors, assert_same, requests, status, tfport

LIBRARY = BUILT / "libtfport_ops.so"


def convert(model: str, folder: Path) -> Path:
    tfport("convert", MODELS / model / "model", "--ops-library", "--outputs=score", "-o", folder / "m.onnx")
    return folder / "m.onnx"


def load(model: Path | bytes, threads: int = 2) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.register_custom_ops_library(str(LIBRARY))
    return onnxruntime.InferenceSession(model, options)


def answer(path: Path, request: Request) -> Tensors | None:
    """Python passes only text, so the strings go into the model as constants."""
    model = onnx.load(path)
    numbers = {name: array for name, array in request.inputs.items() if array.dtype != object}
    for port in [port for port in model.graph.input if port.name not in numbers]:
        model.graph.input.remove(port)
        strings = request.inputs[port.name]
        model.graph.initializer.add(
            name=port.name, data_type=onnx.TensorProto.STRING, dims=strings.shape, string_data=list(strings)
        )
    try:
        return {"score": load(model.SerializeToString()).run(None, numbers)[0]}
    except (
        onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument,
        onnxruntime.capi.onnxruntime_pybind11_state.Fail,
    ):
        return None


@pytest.mark.parametrize("model", ["shop", "examples"])
def test_each_request_gets_the_answer_of_tensorflow(tmp_path: Path, model: str) -> None:
    path = convert(model, tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.manifest.json", "m.onnx"]
    onnx.checker.check_model(path, full_check=True)
    assert [node.domain for node in onnx.load(path).graph.node if node.domain] == ["ai.tfport"]
    for request in requests(model).values():
        assert_same(answer(path, request), request)
    tfport("verify", MODELS / model / "model", path, "--outputs=score")


def test_a_model_that_converts_whole_gets_no_such_node(tmp_path: Path) -> None:
    assert "ai.tfport" not in {opset.domain for opset in onnx.load(convert("ranker", tmp_path)).opset_import}


@pytest.mark.parametrize("attribute", ["graph_def", "inputs", "outputs"])
def test_a_damaged_node_is_an_error(tmp_path: Path, attribute: str) -> None:
    model = onnx.load(convert("examples", tmp_path))
    node = next(node for node in model.graph.node if node.domain)
    damaged = next(found for found in node.attribute if found.name == attribute)
    damaged.t.CopyFrom(onnx.numpy_helper.from_array(np.uint8([255, 1, 2])))
    with pytest.raises(Exception, match=r"GraphDef|string"):
        load(model.SerializeToString())


def test_threads_are_the_hosts_and_nothing_leaks(tmp_path: Path) -> None:
    request = requests("examples")["text"]
    text = request.inputs["examples"][0].decode()
    threads = status("Threads")
    session = load(convert("examples", tmp_path), threads=1)
    session.run(None, {"examples": np.array([text] * 5000, object)})
    assert status("Threads") == threads

    def run(count: int) -> None:
        feed = {"examples": np.array([text], object)}
        for _ in range(count):
            scores = session.run(None, feed)[0]
        assert_same({"score": scores}, request)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, [2000] * 2))
        warm = status("RssAnon")
        list(pool.map(run, [50_000] * 2))
        assert status("RssAnon") - warm < 1536


def test_java_gets_the_same_answer(tmp_path: Path) -> None:
    request = requests("examples")["text"]
    example = base64.b64encode(request.inputs["examples"][0]).decode()
    program = Path(__file__).with_name("Score.java")
    command = [
        "java",
        "-cp",
        os.environ["ONNXRUNTIME_CLASSPATH"],
        program,
        LIBRARY,
        convert("examples", tmp_path),
        example,
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert_same({"score": np.float32([[lines[0]]])}, request)
    assert 'feature "city"' in lines[1]
