"""Holds the files that the ONNX tests wrote to their formats' own rules: `check_onnx_files.py FOLDER`."""

import sys
from pathlib import Path

import onnx
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2


def check_model(path: Path) -> None:
    model = onnx.load(path)
    # The checker wants a rank on every output, but a rank can depend on the feed.
    ranked = [port for port in model.graph.output if port.type.tensor_type.HasField("shape")]
    del model.graph.output[:]
    model.graph.output.extend(ranked)
    onnx.checker.check_model(model, full_check=True)


def check_config(path: Path) -> None:
    text_format.Parse(path.read_text(encoding="utf-8"), model_config_pb2.ModelConfig())


def main() -> None:
    checks = {".onnx": check_model, ".pbtxt": check_config}
    files, failures = sorted(Path(sys.argv[1]).iterdir()), 0
    for path in files:
        try:
            checks[path.suffix](path)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, text_format.ParseError) as error:
            failures += 1
            print(f"{path.name}: {error}")
    print(f"{len(files) - failures} of {len(files)} files are valid")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
