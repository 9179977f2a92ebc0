"""Records the fixtures in testdata/ops with TensorFlow 2.22: `python testdata/record/record.py [FAMILY ...]`.

Each module in `families` has a function `record(family)`, which adds its cases.
"""

import importlib
import os
import sys
from pathlib import Path

# oneDNN replaces TensorFlow's own kernels on some processors only, and differs from them in corner cases.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def main() -> None:
    from recorder import Family

    here = Path(__file__).resolve().parent
    for name in sys.argv[1:] or sorted(path.stem for path in here.glob("families/[a-z]*.py")):
        family = Family(name)
        importlib.import_module(f"families.{name}").record(family)
        family.write(here.parent / "ops")
        print(f"recorded {name}")


if __name__ == "__main__":
    main()
