"""tfport's backend and its ensembles, in a real Triton."""

import json
import os
import re
import shutil
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

from kit import MODELS, ROOT, assert_same, requests, status, tfport
from triton import Call, Server, serve

SHOP = requests("shop")
EXAMPLES = requests("examples")


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("triton") / "repository"
    folder.mkdir()
    return folder


@pytest.fixture(scope="module")
def server(repository: Path) -> Iterator[Server]:
    with serve(repository) as running:
        yield running


def convert(model: str, name: str, repository: Path, *flags: str, engine: str = "tfport") -> None:
    """From a copy that is then deleted, since the repository must stand alone."""
    copy = shutil.copytree(MODELS / model / "model", repository.with_name("copy"))
    tfport("convert", copy, "--to=triton", f"--engine={engine}", f"--name={name}", "-o", repository, *flags)
    shutil.rmtree(copy)


def edit_config(folder: Path, old: str, new: str) -> None:
    config = (folder / "config.pbtxt").read_text()
    assert old in config
    (folder / "config.pbtxt").write_text(config.replace(old, new))


@pytest.mark.parametrize("model", ["shop", "examples"])
def test_each_request_gets_the_answer_of_tensorflow(server: Server, repository: Path, model: str) -> None:
    convert(model, model, repository)
    server.load(model)
    for request in requests(model).values():
        assert_same(server.infer(model, request.inputs), request)


@pytest.mark.parametrize(("model", "instances"), [("shop", 1), ("shop", 3), ("examples", 1)])
def test_requests_are_joined_and_bad_ones_fail_alone(
    server: Server, repository: Path, model: str, instances: int
) -> None:
    name = f"{model}_{instances}"
    convert(model, name, repository)
    edit_config(repository / name, "count: 1", f"count: {instances}")
    server.load(name)
    everything = list(requests(model).values())
    answered = [request for request in everything if request.outputs]

    def were_joined() -> bool:
        return bool(server.statistics(name)["execution_count"] < server.statistics(name)["inference_count"])

    # Which requests meet is up to the scheduler, so this goes on until some have.
    for turn in range(1000):
        mixed = (everything if turn % 2 else answered) * 4
        for answer, request in zip(server.infer_together([Call(name, r.inputs) for r in mixed]), mixed, strict=True):
            assert_same(answer, request)
        if turn >= 10 and were_joined():
            return
    pytest.fail("no requests were joined")


def test_a_model_that_mixes_examples_is_not_batched(server: Server, repository: Path) -> None:
    convert("slate", "slate", repository, "--outputs=centred")
    edit_config(repository / "slate", 'string_value: "0"', 'string_value: "64"')
    server.load("slate")
    answers = server.infer_together([Call("slate", {"x": np.float32([[at, 1]])}) for at in range(40)])
    assert all(answer and not answer["centred"].any() for answer in answers)


def test_instances_share_the_state(server: Server, repository: Path) -> None:
    convert("counter", "counter", repository)
    edit_config(repository / "counter", "count: 1", "count: 3")
    server.load("counter")
    answers = server.infer_together([Call("counter", {"keys": np.int64([6])})] * 30)
    assert sorted(int(answer["counts"][0]) for answer in answers if answer) == list(range(1, 31))


def test_a_model_is_reloaded_and_unloaded(server: Server, repository: Path) -> None:
    threads = status("Threads", server.process.pid)
    for model in ["ranker", "ranker_retrained", "ranker"]:
        convert(model, "ranker", repository)
        server.load("ranker")
        encoded = json.loads(
            tfport("encode", repository / "ranker/1/model.manifest.json", "--feed", MODELS / model / "feed.json")
        )
        inputs = {
            "user": np.int64(encoded["user"]),
            "genre": np.array([genre.encode() for genre in encoded["genre"]], object),
            "price": np.float32(encoded["price"]),
        }
        answer = server.infer("ranker", inputs)
        assert answer
        np.testing.assert_allclose(
            answer["score"], json.loads((MODELS / model / "answers.json").read_text())["score"], 1e-5
        )
    server.ask("/v2/repository/models/ranker/unload", "POST")
    for _ in range(1000):
        if status("Threads", server.process.pid) <= threads:
            return
        time.sleep(0.02)
    pytest.fail("threads outlive the model")


def test_other_files_than_were_converted_do_not_load(server: Server, repository: Path) -> None:
    convert("ranker", "edited", repository)
    (repository / "edited/1/model/assets/genres.txt").write_text("polka\n")
    with pytest.raises(AssertionError, match="not the files of the model that was converted"):
        server.load("edited")


def stand_in_for_onnxruntime(model: str, name: str, repository: Path) -> None:
    """Has tfport's backend run the original from the cut on, so that all but the ONNX file is still tested."""
    features = json.loads((repository / f"{name}_features/1/backend.json").read_text())
    layers = repository / f"{name}_layers"
    ports = re.findall(r'input \{\n  name: "(.*)"', (layers / "config.pbtxt").read_text())
    inputs = {port: features["outputs"].get(port, port) for port in ports}
    options = {"inputs": list(inputs.values()), "outputs": ["score"]}
    recipe = features | {"model": "model", "options": options, "inputs": inputs, "outputs": {"score": "score"}}
    (layers / "1/backend.json").write_text(json.dumps(recipe))
    shutil.copytree(MODELS / model / "model", layers / "1/model")


@pytest.mark.parametrize("model", ["shop", "examples"])
def test_an_ensemble_has_the_same_ports(server: Server, repository: Path, model: str) -> None:
    name = f"{model}_ensemble"
    convert(model, name, repository, "--outputs=score", engine="ensemble")
    tfport("verify", MODELS / model / "model", repository / name / "1/model.manifest.json", "--outputs=score")
    if "TRITON_BACKENDS" not in os.environ:
        stand_in_for_onnxruntime(model, name, repository)
    server.load(name)
    mixed = list(requests(model).values()) * 3
    for answer, request in zip(server.infer_together([Call(name, r.inputs) for r in mixed]), mixed, strict=True):
        assert_same(answer, request)


def test_the_guide_has_a_real_request_and_its_answer(server: Server, repository: Path) -> None:
    blocks = re.findall(r"```json\n(.*?)```", (ROOT / "docs/leaving-tf-serving.md").read_text(), re.DOTALL)
    before, answer_before, after, answer_after = map(json.loads, blocks)
    convert("hashed", "hashed", repository)
    server.load("hashed")
    connection = server.connect()
    connection.request("POST", "/v2/models/hashed/infer", json.dumps(after))
    answer = json.load(connection.getresponse())["outputs"][0]["data"]
    recorded = json.loads((MODELS / "hashed/answers.json").read_text())["score"]
    assert before["inputs"] == json.loads((MODELS / "hashed/feed.json").read_text())
    for scores in [answer, answer_before["outputs"], answer_after["outputs"][0]["data"]]:
        np.testing.assert_allclose(scores, recorded, 1e-3)


def test_nothing_leaks_over_100000_requests(server: Server, repository: Path) -> None:
    convert("examples", "busy", repository)
    server.load("busy")
    calls = [Call("busy", EXAMPLES[name].inputs).to_bytes() for name in ["one", "no entries", "two", "not an example"]]
    sockets = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(20)]
    readers = [connection.makefile("rb") for connection in sockets]

    def send(count: int) -> int:
        for turn in range(count // len(sockets)):
            for at, connection in enumerate(sockets):
                connection.sendall(calls[3 if at == turn % 200 else at % 3])
            for reader in readers:
                head = b"".join(iter(reader.readline, b"\r\n"))
                reader.read(int(head.lower().split(b"\ncontent-length:")[1].split()[0]))
        return status("RssAnon", server.process.pid)

    warm = send(10_000)
    # The smallest block that could leak with each request would come to 3 MiB.
    assert send(100_000) - warm < 1536
    assert server.statistics("busy")["inference_stats"]["success"]["count"] > 100_000
