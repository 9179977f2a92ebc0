"""A real Triton on loopback, and a client for its HTTP interface with binary tensors."""

import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit import BUILT, Tensors

TYPES = {"FP32": "float32", "INT32": "int32", "INT64": "int64", "BOOL": "bool", "BYTES": "object"}
STARTUP_SECONDS = 120


def encode(array: NDArray[Any]) -> bytes:
    if array.dtype == object:
        return b"".join(len(cell).to_bytes(4, "little") + cell for cell in array.ravel())
    return array.tobytes()


def decode(data: bytes, kind: str, shape: list[int]) -> NDArray[Any]:
    if kind != "BYTES":
        return np.frombuffer(data, TYPES[kind]).reshape(shape)
    strings = []
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        strings.append(data[4:end])
        data = data[end:]
    return np.array(strings, object).reshape(shape)


class Call:
    """One request, ready to be sent any number of times."""

    def __init__(self, model: str, inputs: Tensors) -> None:
        names = {dtype: name for name, dtype in TYPES.items()}
        data = {name: encode(array) for name, array in inputs.items()}
        ports = [
            {
                "name": name,
                "datatype": names[array.dtype.name],
                "shape": array.shape or [1],
                "parameters": {"binary_data_size": len(data[name])},
            }
            for name, array in inputs.items()
        ]
        head = json.dumps({"inputs": ports, "parameters": {"binary_data_output": True}}).encode()
        self.path = f"/v2/models/{model}/infer"
        self.headers = {"Inference-Header-Content-Length": str(len(head))}
        self.body = head + b"".join(data.values())

    def send(self, connection: http.client.HTTPConnection) -> None:
        connection.request("POST", self.path, self.body, self.headers)

    def to_bytes(self) -> bytes:
        headers = self.headers | {"Host": "localhost", "Content-Length": str(len(self.body))}
        lines = [f"POST {self.path} HTTP/1.1", *(f"{key}: {value}" for key, value in headers.items()), "", ""]
        return "\r\n".join(lines).encode() + self.body


def receive(connection: http.client.HTTPConnection) -> Tensors | None:
    """The outputs, or `None` for an error."""
    reply = connection.getresponse()
    data = reply.read()
    if reply.status != 200:
        return None
    start = int(reply.headers.get("Inference-Header-Content-Length", len(data)))
    outputs = {}
    for port in json.loads(data[:start])["outputs"]:
        end = start + port.get("parameters", {}).get("binary_data_size", 0)
        outputs[port["name"]] = decode(data[start:end], port["datatype"], port["shape"])
        start = end
    return outputs


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process = process
        self.port = port

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=STARTUP_SECONDS)

    def ask(self, path: str, method: str = "GET") -> Any:
        with closing(self.connect()) as connection:
            connection.request(method, path)
            reply = connection.getresponse()
            data = reply.read()
        assert reply.status == 200, data
        return json.loads(data) if data else None

    def infer(self, model: str, inputs: Tensors) -> Tensors | None:
        return self.infer_together([Call(model, inputs)])[0]

    def infer_together(self, calls: list[Call]) -> list[Tensors | None]:
        """Sends every request before it reads any answer."""
        connections = [self.connect() for _ in calls]
        for call, connection in zip(calls, connections, strict=True):
            call.send(connection)
        answers = [receive(connection) for connection in connections]
        for connection in connections:
            connection.close()
        return answers

    def statistics(self, model: str) -> Any:
        return self.ask(f"/v2/models/{model}/stats")["model_stats"][0]

    def load(self, model: str) -> None:
        self.ask(f"/v2/repository/models/{model}/load", "POST")


@contextmanager
def serve(repository: Path) -> Iterator[Server]:
    """Starts the server that `TRITON_SERVER` names, and loads no model yet.

    That server comes without an onnxruntime backend. `TRITON_BACKENDS` may name a folder that has one. Otherwise
    tfport's backend answers to that name too.
    """
    backends = repository.with_name("backends")
    for name in ["tfport", "onnxruntime"]:
        library = Path(name, f"libtriton_{name}.so")
        real = os.environ.get("TRITON_BACKENDS") if name == "onnxruntime" else None
        (backends / name).mkdir(parents=True)
        (backends / library).symlink_to(Path(real) / library if real else BUILT / "libtriton_tfport.so")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [os.environ["TRITON_SERVER"], f"--model-repository={repository}", f"--backend-directory={backends}"]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    command += ["--model-control-mode=explicit", "--pinned-memory-pool-byte-size=0", "--log-info=false"]
    with subprocess.Popen(command) as process:
        server = Server(process, port)
        try:
            wait_until_live(server)
            yield server
            assert process.poll() is None, "the server has died"
        finally:
            process.kill()


def wait_until_live(server: Server) -> None:
    deadline = time.monotonic() + STARTUP_SECONDS
    while True:
        try:
            server.ask("/v2/health/live")
        except OSError:
            assert server.process.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.05)
        else:
            return
