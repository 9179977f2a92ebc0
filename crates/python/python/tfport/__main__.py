"""The `tfport` command."""

import os
import signal
import sys

from tfport import _native, libraries


def main() -> int:
    # Python only notes a Ctrl-C, and would not act on it until the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # `verify` would look beside the program, which here is Python.
    os.environ.setdefault("TFPORT_OPS_LIBRARY", libraries.OPS)
    return _native.main(["tfport", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
