"""Records the fixtures that need an add-on library: `python testdata/record/record_libraries.py [FAMILY ...]`.

It needs tensorflow-decision-forests 1.12, ydf 0.13, tensorflow-text 2.19 and sentencepiece, which need TensorFlow 2.19.
Each module in `libraries` has a function `record(family)`, as those in `families` do.
"""

import importlib
import os
import sys
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def main() -> None:
    from recorder import Family

    here = Path(__file__).resolve().parent
    # A graph names a forest's files by their path from its own folder.
    os.chdir(here.parent / "ops")
    for name in sys.argv[1:] or sorted(path.stem for path in here.glob("libraries/[a-z]*.py")):
        family = Family(name)
        importlib.import_module(f"libraries.{name}").record(family)
        family.write(Path.cwd())
        print(f"recorded {name}")


if __name__ == "__main__":
    main()
