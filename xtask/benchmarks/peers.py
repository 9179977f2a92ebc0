"""One workload in each engine, as a call that gives its outputs by name."""

import subprocess
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
import tensorflow as tf

from timing import assert_same, median_ms, tfport, tfport_bench
from workloads import folder_of

Call = Callable[[], Any]


class Workload:
    def __init__(self, name: str, scale: int = 10) -> None:
        self.folder = folder_of(name, scale)
        self.model = self.folder / "model"
        self.feed = dict(np.load(self.folder / "feed.npz"))
        self.has_strings = any(value.dtype.kind == "S" for value in self.feed.values())

    @cached_property
    def loaded(self) -> Any:
        return tf.saved_model.load(str(self.model))

    @cached_property
    def wanted(self) -> Any:
        return self.tensorflow()()

    def tensorflow(self, compiled: bool = False) -> Call:
        signature = self.loaded.signatures["serving_default"]
        tensors = {name: tf.constant(value) for name, value in self.feed.items()}
        function = tf.function(signature, jit_compile=True) if compiled else signature
        return lambda: {name: value.numpy() for name, value in function(**tensors).items()}

    def openvino(self) -> Call:
        # Its default on some processors is bfloat16, which gives other answers.
        compiled = openvino.Core().compile_model(str(self.model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        request = compiled.create_infer_request()
        return lambda: request.infer(self.feed, share_inputs=True)

    def onnxruntime(self, model: Path | bytes, feed: dict[str, Any] | None = None, library: Path | None = None) -> Call:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if library:
            options.register_custom_ops_library(str(library))
        session = onnxruntime.InferenceSession(model, options)
        given = self.feed if feed is None else feed
        texts = {name: value.astype(str).astype(object) for name, value in given.items() if value.dtype.kind == "S"}
        names = [port.name for port in session.get_outputs()]
        return lambda: dict(zip(names, session.run(None, given | texts), strict=True))

    def tf2onnx_command(self, output: Path) -> list[Any]:
        return [sys.executable, "-m", "tf2onnx.convert", "--opset=18", "--saved-model", self.model, "--output", output]

    def tf2onnx_file(self) -> Path:
        """It is kept, and is empty if tf2onnx failed."""
        path = self.folder / "tf2onnx.onnx"
        if not path.exists():
            subprocess.run(self.tf2onnx_command(path), capture_output=True, check=False)
            path.touch()
        return path

    def time(self, make: Callable[[], Call]) -> float | None:
        """Milliseconds, unless the engine cannot run the model or gives other answers than TensorFlow."""
        try:
            call = make()
            assert_same(call(), self.wanted)
        except Exception:  # noqa: BLE001
            return None
        return median_ms(call)

    def time_tfport(self) -> float:
        arguments = [self.model, "--feed", self.folder / "feed.npz"]
        tfport("run", *arguments, "-o", self.folder / "answers.npz")
        assert_same(np.load(self.folder / "answers.npz"), self.wanted)
        return float(tfport_bench(*arguments)["median_ms"])
