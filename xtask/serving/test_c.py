"""The C interface, from C."""

import json
import subprocess
from pathlib import Path

import numpy as np

from kit import BUILT, MODELS, ROOT, tfport


def test_a_program_in_c_gets_the_answers_of_tensorflow(tmp_path: Path) -> None:
    model = MODELS / "hashed/model"
    tfport("convert", model, "--cut", "-o", tmp_path / "m.onnx")
    tfport("convert", MODELS / "ranker/model", "--to=vespa", "--name=m", "--schema=item", "-o", tmp_path / "app")
    include = ROOT / "crates/c/include"
    flags = ["-Wall", "-Werror", "-pthread", f"-I{include}", f"-L{BUILT}", "-ltfport_c", f"-Wl,-rpath,{BUILT}"]
    subprocess.run(["cc", Path(__file__).with_name("caller.c"), "-o", tmp_path / "caller", *flags], check=True)
    subprocess.run(["c++", "-fsyntax-only", "-xc++", include / "tfport.h"], check=True)

    command = [tmp_path / "caller", MODELS, tmp_path / "m.manifest.json", tmp_path / "app/tfport/m/manifest.json"]
    scores = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    np.testing.assert_allclose(
        np.float32(scores), json.loads((MODELS / "hashed/answers.json").read_text())["score"], 1e-5
    )
