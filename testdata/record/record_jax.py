"""Records the fixtures that JAX makes: `python testdata/record/record_jax.py [FAMILY ...]`.

It needs TensorFlow 2.22, Keras 3 and jax 0.10. Each module in `compiled` has a function `record(family)`, as those in
`families` do. The answers are those of TensorFlow, which compiles each module with XLA.
"""

import importlib
import os
import sys
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["KERAS_BACKEND"] = "jax"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def main() -> None:
    from recorder import Family

    here = Path(__file__).resolve().parent
    for name in sys.argv[1:] or sorted(path.stem for path in here.glob("compiled/[a-z]*.py")):
        family = Family(name)
        importlib.import_module(f"compiled.{name}").record(family)
        family.write(here.parent / "ops")
        print(f"recorded {name}")


if __name__ == "__main__":
    main()
