"""Where the package keeps tfport's shared libraries. `python -m tfport.libraries` prints the paths."""

import sys
from pathlib import Path

_FOLDER = Path(__file__).with_name("lib")
_PATTERN = {"win32": "{}.dll", "darwin": "lib{}.dylib"}.get(sys.platform, "lib{}.so")

OPS = str(_FOLDER / _PATTERN.format("tfport_ops"))
"""For onnxruntime's `SessionOptions.register_custom_ops_library`."""
TRITON = str(_FOLDER / _PATTERN.format("triton_tfport"))
"""The Triton backend, which belongs in the server's `backends/tfport`."""
C = str(_FOLDER / _PATTERN.format("tfport_c"))
"""The C interface."""
C_HEADER = str(_FOLDER / "tfport.h")

if __name__ == "__main__":
    print(OPS, TRITON, C, C_HEADER, sep="\n")
