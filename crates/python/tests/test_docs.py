import re
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    (tmp_path / "testdata").symlink_to(ROOT / "testdata")
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)), {})  # noqa: S102
    assert (tmp_path / "ranker.onnx").is_file()
